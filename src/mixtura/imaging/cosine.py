"""The discrete cosine transform of small square blocks."""

import functools

import numpy as np


@functools.cache
def cosine_basis(side: int, dtype: type = np.float32) -> np.ndarray:
    """The orthonormal DCT-II, with one frequency a row."""
    basis = np.cos(np.outer(np.arange(side), np.arange(side) + 0.5) * np.pi / side)
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(dtype)


@functools.cache
def _block_basis(side: int) -> np.ndarray:
    # One large product is quicker than two small ones a block.
    return np.kron(cosine_basis(side), cosine_basis(side))


def cosine_transform(blocks: np.ndarray, inverse: bool = False) -> np.ndarray:
    """The 2-D DCT over the last two axes."""
    side = blocks.shape[-1]
    basis = _block_basis(side)
    return (blocks.reshape(-1, side * side) @ (basis if inverse else basis.T)).reshape(blocks.shape)
