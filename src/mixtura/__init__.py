"""Gaussian mixtures, fast at any scale, and image restoration with them.

The names here are the whole public interface. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mixtura._extras import installed as _installed
from mixtura._version import __version__ as __version__

if TYPE_CHECKING:
    from mixtura._loading import load as load
    from mixtura.attention.captioner import AttentionCaptioner as AttentionCaptioner
    from mixtura.attention.classifier import AttentionClassifier as AttentionClassifier
    from mixtura.core.coreset.value import Coreset as Coreset
    from mixtura.core.mixture import Mixture as Mixture
    from mixtura.imaging.noise.estimation import estimate_noise as estimate_noise
    from mixtura.imaging.noise.kinds import ClippedNoise as ClippedNoise
    from mixtura.imaging.noise.kinds import CorrelatedNoise as CorrelatedNoise
    from mixtura.imaging.noise.kinds import GaussianNoise as GaussianNoise
    from mixtura.imaging.noise.kinds import Noise as Noise
    from mixtura.imaging.noise.kinds import PoissonGaussianNoise as PoissonGaussianNoise
    from mixtura.imaging.operators.base import Operator as Operator
    from mixtura.imaging.operators.base import check_adjoint as check_adjoint
    from mixtura.imaging.operators.blur import Blur as Blur
    from mixtura.imaging.operators.sampling import Bayer as Bayer
    from mixtura.imaging.operators.sampling import Downsample as Downsample
    from mixtura.imaging.operators.sampling import Mask as Mask
    from mixtura.imaging.priors.patch_prior import PatchPrior as PatchPrior
    from mixtura.imaging.solver.restore import restore as restore
    from mixtura.imaging.tasks import deblur as deblur
    from mixtura.imaging.tasks import dejpeg as dejpeg
    from mixtura.imaging.tasks import demosaic as demosaic
    from mixtura.imaging.tasks import denoise as denoise
    from mixtura.imaging.tasks import inpaint as inpaint
    from mixtura.imaging.tasks import upscale as upscale
    from mixtura.io.tables.file_source import open_table as open_table
    from mixtura.models.coresets import build_coreset as build_coreset
    from mixtura.models.deep.estimator import DeepGaussianMixture as DeepGaussianMixture
    from mixtura.models.gaussian.estimator import GaussianMixture as GaussianMixture
    from mixtura.models.selection import select_mixture as select_mixture
    from mixtura.models.stream import CoresetStream as CoresetStream
    from mixtura.training.karklin_lewicki import KarklinLewickiPrior as KarklinLewickiPrior
    from mixtura.training.learn import learn_prior as learn_prior

_PUBLIC = {
    "AttentionCaptioner": "attention.captioner",
    "AttentionClassifier": "attention.classifier",
    "Bayer": "imaging.operators.sampling",
    "Blur": "imaging.operators.blur",
    "ClippedNoise": "imaging.noise.kinds",
    "Coreset": "core.coreset.value",
    "CoresetStream": "models.stream",
    "CorrelatedNoise": "imaging.noise.kinds",
    "DeepGaussianMixture": "models.deep.estimator",
    "Downsample": "imaging.operators.sampling",
    "GaussianMixture": "models.gaussian.estimator",
    "GaussianNoise": "imaging.noise.kinds",
    "KarklinLewickiPrior": "training.karklin_lewicki",
    "Mask": "imaging.operators.sampling",
    "Mixture": "core.mixture",
    "Noise": "imaging.noise.kinds",
    "Operator": "imaging.operators.base",
    "PatchPrior": "imaging.priors.patch_prior",
    "PoissonGaussianNoise": "imaging.noise.kinds",
    "build_coreset": "models.coresets",
    "check_adjoint": "imaging.operators.base",
    "deblur": "imaging.tasks",
    "dejpeg": "imaging.tasks",
    "demosaic": "imaging.tasks",
    "denoise": "imaging.tasks",
    "estimate_noise": "imaging.noise.estimation",
    "inpaint": "imaging.tasks",
    "learn_prior": "training.learn",
    "load": "_loading",
    "open_table": "io.tables.file_source",
    "restore": "imaging.solver.restore",
    "select_mixture": "models.selection",
    "upscale": "imaging.tasks",
}

# Without PyTorch, listing the attention models would break `import *` and `help`.
__all__ = [name for name in _PUBLIC if not name.startswith("Attention") or _installed("torch")]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'mixtura' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"mixtura.{_PUBLIC[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
