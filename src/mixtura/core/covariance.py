"""The four covariance types. Other modules see them as a *stack*, which has only two forms.

A stack is matrices, (K, d, d) or (1, d, d) when they are tied, or else diagonals, (K, d).
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from mixtura._parallel import has_own_threads, split_map
from mixtura.core.buffers import row_blocks

TYPES = ("full", "tied", "diag", "spherical")
# Tried in turn, as shares of each variance, on a matrix that rounding has left indefinite.
_JITTERS = (0.0, 1e-12, 1e-9, 1e-6, 1e-3, 1.0, 1e3)
# Eigenvectors take about this many times as long as a root.
_EIGH_COST = 16


def is_diagonal(kind: str) -> bool:
    """Whether covariances of this type are diagonal."""
    return kind in ("diag", "spherical")


def n_parameters(kind: str, k: int, d: int) -> int:
    """The free numbers in the covariances of k components in d columns."""
    matrix = d * (d + 1) // 2
    return {"full": k * matrix, "tied": matrix, "diag": k * d, "spherical": k}[kind]


def check(
    values: np.ndarray, kind: str | None, count: int, d: int, name: str = "covariances"
) -> str:
    """Check the shape and symmetry of covariances or precisions, and return their type."""
    shapes = {"full": (count, d, d), "tied": (d, d), "diag": (count, d), "spherical": (count,)}
    if kind is not None and kind not in TYPES:
        raise ValueError(f"covariance_type must be one of {TYPES}, not {kind!r}")
    allowed = TYPES if kind is None else (kind,)
    fitting = [each for each in allowed if shapes[each] == values.shape]
    if not fitting:
        expected = " or ".join(f"{shapes[each]} if {each}" for each in allowed)
        raise ValueError(f"{name} must have the shape {expected}, not {values.shape}")
    if len(fitting) > 1 and d > 1:
        raise ValueError(f"{name} of shape {values.shape} need a covariance_type: tied or diag")
    kind = fitting[0]
    if not is_diagonal(kind):
        deviations = np.sqrt(np.abs(np.diagonal(values, axis1=-2, axis2=-1)))
        tolerance = 1e-4 * deviations[..., None] * deviations[..., None, :]
        if (np.abs(values - values.mT) > tolerance).any():
            raise ValueError(f"{name} must be symmetric")
    return kind


def stacked(values: np.ndarray, kind: str, d: int) -> np.ndarray:
    """The stack of covariances that have their type's own shape."""
    if kind == "spherical":
        return np.repeat(values[:, None], d, axis=1)
    return values[None] if kind == "tied" else values


def unstacked(stack: np.ndarray, kind: str) -> np.ndarray:
    """The inverse of `stacked`."""
    if kind == "spherical":
        return stack[:, 0]
    return stack[0] if kind == "tied" else stack


def constrained(stack: np.ndarray, weights: np.ndarray, kind: str) -> np.ndarray:
    """The most likely stack of a type, given each component's own covariance and weight."""
    if kind == "tied":
        return np.tensordot(weights, stack, 1)[None]
    if kind == "spherical":
        return np.repeat(diagonals(stack).mean(1, keepdims=True), stack.shape[1], axis=1)
    return diagonals(stack) if kind == "diag" else stack


def at_least(stack: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The most likely stack whose entries all exceed the diagonal `least`, which may hold zeros."""
    if stack.ndim == 2:
        return np.maximum(stack, least)
    with suppress(ValueError):  # Most often none is too narrow, which one factorisation shows.
        roots(stack - np.diag(least))
        return stack
    return _in_parts(partial(_widened, least=least), stack, _EIGH_COST)


def _widened(stack: np.ndarray, least: np.ndarray) -> np.ndarray:
    bounded = np.flatnonzero(least)
    units = np.sqrt(least[bounded])[:, None]
    count = len(bounded)
    spreads = stack
    if count < len(least):
        # With the bounded columns last, the Cholesky factor ends in their spread given the others.
        order = np.argsort(least > 0, kind="stable")
        root = repaired_roots(stack[:, order[:, None], order])[:, -count:, -count:]
        spreads = root @ root.mT
    values, vectors = np.linalg.eigh(spreads / units / units.T)
    lacking = np.zeros((*stack.shape[:2], count))
    lacking[:, bounded] = units * vectors * np.sqrt(np.maximum(1 - values, 0))[:, None]
    return stack + lacking @ lacking.mT


def diagonals(stack: np.ndarray) -> np.ndarray:
    """A view of the diagonal of each entry, writeable if the stack is."""
    return stack if stack.ndim == 2 else np.einsum("kii->ki", stack)


def roots(stack: np.ndarray, name: str = "covariances") -> np.ndarray:
    """Lower Cholesky factors, or standard deviations."""
    try:
        if stack.ndim == 3:
            return _in_parts(np.linalg.cholesky, stack)
        if stack.min() > 0:
            return np.sqrt(stack)
    except np.linalg.LinAlgError:
        pass
    raise ValueError(f"{name} must be positive definite")


def repaired_roots(stack: np.ndarray, first: int = 0) -> np.ndarray:
    """The roots of a stack, which is widened where it is singular.

    Halving finds its few singular entries without a call for each.
    """
    try:
        return roots(stack)
    except ValueError:
        pass
    if not (half := len(stack) // 2):
        return _repair(stack[0], first)[None]
    parts = repaired_roots(stack[:half], first), repaired_roots(stack[half:], first + half)
    return np.concatenate(parts)


def _repair(entry: np.ndarray, k: int) -> np.ndarray:
    """The root of one entry of a stack, which is changed in place as far as that needs."""
    variances = diagonals(entry[None])
    if entry.ndim == 2:
        # When a component collapses in one step, its covariances are all rounding error.
        bounds = np.sqrt(variances.T) * np.sqrt(variances)
        np.clip(entry, -bounds, bounds, out=entry)
    for jitter in _JITTERS:
        variances *= 1 + jitter
        try:
            return roots(entry[None])[0]
        except ValueError:
            continue
    raise ValueError(
        f"component {k} has no variance left in some column: raise reg_covar, or leave it as "
        "'auto', or fit fewer components"
    )


def inverse_roots(factors: np.ndarray) -> np.ndarray:
    """The inverse of each entry of what `roots` gave."""
    if factors.ndim == 2:
        return 1 / factors
    return _in_parts(_inverted, factors)


def _inverted(factors: np.ndarray) -> np.ndarray:
    # Imported here so that opening a model does not load the compiler.
    from mixtura._kernels.em.densities import invert_lower

    inverse = np.zeros(factors.shape)
    invert_lower(factors, inverse)
    return inverse


def inverses(whiteners: np.ndarray) -> np.ndarray:
    """The inverse of a stack, from its `inverse_roots`."""
    if whiteners.ndim == 2:
        return whiteners**2
    return _in_parts(lambda part: part.mT @ part, whiteners)


def _in_parts(
    function: Callable[[np.ndarray], np.ndarray], stack: np.ndarray, cost: int = 1
) -> np.ndarray:
    """Share among threads a `function` that takes `cost` times d^3 for each matrix on its own."""
    blocks = row_blocks(len(stack), cost * stack.shape[1] ** 3, min_rows=1)
    if len(blocks) == 1 or not has_own_threads():
        return function(stack)
    return np.concatenate(split_map(function, [stack[block] for block in blocks]))
