"""Gaussian mixtures, fast at any scale, and image restoration with them.

The names here are the whole public interface. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mixtura._version import __version__ as __version__

if TYPE_CHECKING:
    from mixtura._loading import load as load
    from mixtura.core.coreset import Coreset as Coreset
    from mixtura.core.mixture import Mixture as Mixture
    from mixtura.imaging.prior import PatchPrior as PatchPrior
    from mixtura.io.tables import open_table as open_table
    from mixtura.training.learn import learn_prior as learn_prior

_PUBLIC = {
    "Coreset": "core.coreset",
    "Mixture": "core.mixture",
    "PatchPrior": "imaging.prior",
    "learn_prior": "training.learn",
    "load": "_loading",
    "open_table": "io.tables",
}

__all__ = sorted(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'mixtura' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"mixtura.{_PUBLIC[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
