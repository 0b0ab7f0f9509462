"""Fitting the mixture of a patch prior."""

import warnings

import numpy as np

from mixtura._progress import Progress
from mixtura.core.em.online import online_em
from mixtura.core.families.gaussian import ZeroMeanGaussian
from mixtura.core.mixture import Mixture
from mixtura.core.start.sample import initial_mixture
from mixtura.training.tiles import TileBank

# About the variance of rounding to 8 bits. Without it, flat regions collapse a component.
_FLOOR = 1e-6
_PATCHES_PER_COMPONENT = 200
_MIN_BATCHES = 10
# The deep fit holds its patches in memory.
_MAX_DEEP_VALUES = 1 << 26
_MIN_DEEP_PASSES = 4


def fit_flat(
    bank: TileBank, n_components: int, n_patches: int, rng: np.random.Generator, progress: Progress
) -> Mixture:
    """Zero-mean components, by online EM on patches that are drawn afresh for every batch."""
    size = max(n_components, min(_PATCHES_PER_COMPONENT * n_components, n_patches // _MIN_BATCHES))
    count = -(-n_patches // size)
    family = ZeroMeanGaussian(floor=_FLOOR)
    mixture = initial_mixture(bank.patches(size, rng), n_components, rng=rng, family=family)
    batches = (bank.patches(size, rng) for _ in range(count))
    for done, (fitted, _) in enumerate(online_em(batches, mixture), 1):
        mixture = fitted
        progress("fitting the mixture", done, count)
    return Mixture.of(mixture.weights, mixture.family.gaussians)


def fit_deep(
    bank: TileBank,
    layers: tuple[int, ...],
    n_components: int | None,
    n_patches: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Mixture:
    """A deep mixture, folded into its heaviest `n_components` paths."""
    from sklearn.exceptions import ConvergenceWarning

    from mixtura.models.deep.estimator import DeepGaussianMixture

    size = bank.tiles.shape[1] * 64
    patches = bank.patches(
        max(2, min(n_patches // _MIN_DEEP_PASSES, _MAX_DEEP_VALUES // size)), rng
    )
    patches += rng.standard_normal(patches.shape, np.float32) * np.float32(_FLOOR**0.5)
    passes = max(_MIN_DEEP_PASSES, n_patches // len(patches))
    model = DeepGaussianMixture(
        layers,
        init_params="scales",
        max_iter=passes,
        validation_fraction=None,
        random_state=int(rng.integers(2**31)),
    )
    with warnings.catch_warnings():
        # The fit is meant to stop after `n_patches`, whether or not it has converged.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(patches, progress=progress)
    return model.to_mixture(n_components)
