"""What keeps the pickles of the first two releases opening.

Those name internal classes and hold their attributes. Estimators now pickle through the file
format, so this file grows only when a class that is named here moves. Importing the package
imports it, so it imports everything else late.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mixtura.formats.archive import Archive

_TREE = "core.coreset.tree"
_DISCARDED = "formats.pickles:Discarded"

#: Modules that no longer exist, and where their classes are: in a list of modules under the same
#: names, or as "module:name".
_FORMER_MODULES: dict[str, list[str] | dict[str, str]] = {
    "core.merge_tree": {"MergeTree": f"{_TREE}:MergeTree", "Plan": f"{_TREE}:CoresetPlan"},
    "core.coreset.merge_tree": {"MergeTree": f"{_TREE}:MergeTree", "Plan": f"{_TREE}:CoresetPlan"},
    "core.kinds": {},
    "core.kinds.background": {"OnBackground": _DISCARDED},
    "core.kinds.factor": {"Factors": _DISCARDED},
    "core.kinds.noisy": ["core.rows.errors"],
    "core.kinds.student": {"Students": _DISCARDED},
    "core.kinds.variational": {"Posterior": _DISCARDED},
    "imaging.blur": ["imaging.operators.blur"],
    "imaging.covariance_model": ["imaging.priors.karklin_lewicki_model"],
    "imaging.covariance_step": ["imaging.priors.karklin_lewicki_step"],
    "imaging.denoiser": ["imaging.priors.passes"],
    "imaging.filters": ["imaging.priors.filters"],
    "imaging.gates": ["imaging.priors.gates", "imaging.priors.context"],
    "imaging.network": ["imaging.priors.network"],
    "imaging.presets": ["imaging.priors.presets"],
    "imaging.prior": ["imaging.priors.patch_prior"],
    "imaging.sampling": ["imaging.operators.sampling"],
}
#: Modules that have become packages, which take their `__getattr__` from `former_classes`.
_NOW_PACKAGES: dict[str, list[str] | dict[str, str]] = {
    "core.coreset": ["core.coreset.value"],
    "models.deep": ["models.deep.estimator"],
    "models.gaussian": ["models.gaussian.estimator"],
}


def register_former_modules() -> None:
    """Let `pickle` import this package's former modules."""
    for former in _FORMER_MODULES:
        name = f"mixtura.{former}"
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(__getattr__=former_classes(name), __path__=[])


def former_classes(module: str) -> Callable[[str], Any]:
    """A module's ``__getattr__`` that gives the classes which it used to define."""
    homes = (_FORMER_MODULES | _NOW_PACKAGES)[module.removeprefix("mixtura.")]

    def find(name: str) -> Any:
        # Tools probe every loaded module for attributes, and only a class is worth an import.
        if isinstance(homes, dict):
            places = [homes[name]] if name in homes else []
        else:
            places = [f"{home}:{name}" for home in homes if name[0].isupper()]
        for place in places:
            if (found := _imported(place)) is not None:
                return found
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class Discarded:
    """Stands for a flat estimator's cached density, which its attributes give again."""

    @staticmethod
    def _joined(*parts: object) -> None:
        return None


def coreset(points: Any, *arguments: Any) -> Any:
    """A `Coreset`, from the arguments of `unchecked` with the columns' names for a schema."""
    *arguments_but_names, names = arguments
    schema = _imported("core.schema:Schema").of(names, points.shape[1])
    return _imported("core.coreset.value:Coreset").unchecked(points, *arguments_but_names, schema)


def stream_attributes(state: dict[str, Any]) -> dict[str, Any]:
    """A `CoresetStream`'s, which had names and a width in place of a schema."""
    state = dict(state)
    names = state.pop("_names")
    width = state.pop("_width")
    return state | {"_schema": width and _imported("core.schema:Schema").of(names, width)}


def estimator_attributes(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's, without its cached density. Its newer parameters take their defaults."""
    return {name: value for name, value in state.items() if name != "_mixture"}


def patch_prior(state: dict[str, Any]) -> "Archive":
    """The file, in format 2, of a `PatchPrior` that has these attributes."""
    tunings = state["_tunings"]
    groups = {"components": vars(state["_components"]), **state["_networks"]}
    groups |= state.get("_task_gates", {})
    groups |= {preset: tuning.weights for preset, tuning in tunings.items()}
    if own := state.get("_own"):
        groups["own"] = {
            "weights": own.weights,
            "means": own.means,
            "covariances": own.full_covariances,
        }
    arrays = {f"{group}/{name}": a for group in groups for name, a in groups[group].items()}
    designs = {preset: vars(tuning.design) for preset, tuning in tunings.items()}
    meta = {"gate": state["_gate"], "designs": designs, "history": state["_history"]}
    return _imported("formats.archive:Archive")("PatchPrior", 2, meta, arrays)


def karklin_lewicki(state: dict[str, Any]) -> "Archive":
    """The file of a `KarklinLewickiPrior` that has these attributes."""
    step = state["_step"]
    arrays = {"scales": step.scales, "features": step.model.features, "weights": step.model.weights}
    arrays |= {f"network/{name}": array for name, array in step.weights.items()}
    # Only the second format's network is told the noise level.
    version = 2 if "embed_level" in step.weights else 1
    meta = {"inference": state["_inference"]}
    return _imported("formats.archive:Archive")("KarklinLewickiPrior", version, meta, arrays)


def _imported(place: str) -> Any:
    module, _, name = place.partition(":")
    return getattr(import_module(f"mixtura.{module}"), name, None)
