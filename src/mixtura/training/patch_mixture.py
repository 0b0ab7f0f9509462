"""Fitting the mixture of a patch prior."""

import numpy as np

from mixtura._progress import Progress
from mixtura.core.em import online_em
from mixtura.core.mixture import Mixture
from mixtura.core.start import initial_mixture
from mixtura.training.tiles import TileBank

# About the variance of rounding to 8 bits. Without it, flat regions collapse a component.
_FLOOR = 1e-6
_PATCHES_PER_COMPONENT = 200
_MIN_BATCHES = 10
# The deep fit holds its patches in memory.
_MAX_DEEP_VALUES = 1 << 26


def fit_flat(
    bank: TileBank, n_components: int, n_patches: int, rng: np.random.Generator, progress: Progress
) -> Mixture:
    """Zero-mean components, by online EM on patches that are drawn afresh for every batch."""
    size = max(n_components, min(_PATCHES_PER_COMPONENT * n_components, n_patches // _MIN_BATCHES))
    count = -(-n_patches // size)
    mixture = initial_mixture(
        bank.patches(size, rng), n_components, rng=rng, floor=_FLOOR, zero_means=True
    )
    batches = (bank.patches(size, rng) for _ in range(count))
    for done, (fitted, _) in enumerate(
        online_em(batches, mixture, floor=_FLOOR, zero_means=True), 1
    ):
        mixture = fitted
        progress("fitting the mixture", done, count)
    return mixture


def fit_deep(
    bank: TileBank,
    layers: tuple[int, ...],
    n_components: int | None,
    n_patches: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Mixture:
    """A deep mixture, folded into its heaviest `n_components` paths."""
    from mixtura.models.deep import DeepGaussianMixture

    size = bank.tiles.shape[1] * 64
    patches = bank.patches(min(n_patches, _MAX_DEEP_VALUES // size), rng)
    patches += rng.standard_normal(patches.shape, np.float32) * np.float32(_FLOOR**0.5)
    model = DeepGaussianMixture(layers, max_iter=30, random_state=int(rng.integers(2**31)))
    return model.fit(patches, progress=progress).to_mixture(n_components)
