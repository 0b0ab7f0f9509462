"""Opening a model file of any kind."""

import os
from importlib import import_module
from typing import Any

from mixtura._archive import Archive
from mixtura._files import PathLike

# Each class has `_FORMAT_VERSION`, the newest version that it reads, and `_from_archive`.
_KINDS = {
    "AttentionCaptioner": "mixtura.attention.captioner",
    "AttentionClassifier": "mixtura.attention.classifier",
    "BayesianGaussianMixture": "mixtura.models.bayesian",
    "Coreset": "mixtura.core.coreset.value",
    "CoresetStream": "mixtura.models.stream",
    "DeepGaussianMixture": "mixtura.models.deep.estimator",
    "GaussianMixture": "mixtura.models.gaussian.estimator",
    "KarklinLewickiPrior": "mixtura.training.karklin_lewicki",
    "Mixture": "mixtura.core.mixture",
    "MixtureClassifier": "mixtura.models.classifier",
    "MixtureImputer": "mixtura.models.imputer",
    "MixtureOutlierDetector": "mixtura.models.outliers",
    "PatchPrior": "mixtura.imaging.priors.patch_prior",
    "StudentMixture": "mixtura.models.student",
}


def load(path: PathLike) -> Any:
    """Open a model or prior that its ``save`` method wrote. No code in the file is run.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a newer release.
    """
    archive = Archive.read(path)
    name = os.fspath(path)
    if archive.kind not in _KINDS:
        raise ValueError(f"{name} holds an unknown kind, {archive.kind!r}: upgrade Mixtura")
    cls = getattr(import_module(_KINDS[archive.kind]), archive.kind)
    if not 1 <= archive.version <= cls._FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {archive.version}, and this release reads up to "
            f"{cls._FORMAT_VERSION}: upgrade Mixtura"
        )
    try:
        return cls._from_archive(archive)
    except KeyError as error:
        raise ValueError(f"{name} is damaged: it lacks {error}") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is damaged: {error}") from error
