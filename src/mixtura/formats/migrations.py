"""From every earlier format to today's. It runs at load, so no other code knows an old one.

A version that only added optional parameters or arrays needs no migration.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from mixtura.formats.archive import Archive

_FLAT = ("GaussianMixture", "BayesianGaussianMixture", "StudentMixture")
_APPLIED = ("MixtureClassifier", "MixtureImputer", "MixtureOutlierDetector")
_OF_TABLES = (*_FLAT, *_APPLIED, "DeepGaussianMixture", "Mixture", "Coreset", "CoresetStream")
_ATTENTION = ("AttentionClassifier", "AttentionCaptioner")


def migrated(archive: Archive) -> Archive:
    """The same model in today's format."""
    result = archive
    for version, kinds, migration in _MIGRATIONS:
        if archive.kind in kinds and archive.version < version:
            result = replace(migration(result), version=version)
    return result


def _schemas_for_names(archive: Archive) -> Archive:
    """A table's columns were only a list of names, or None."""

    def with_schema(meta: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(meta)
        result["schema"] = None
        if (names := result.pop("feature_names", None)) is not None:
            columns = [[name, "real", "feature"] for name in names]
            result["schema"] = {"named": True, "columns": columns}
        if "stream" in meta:
            result["stream"] = with_schema(meta["stream"])
        if "nodes" in meta:
            result["nodes"] = [with_schema(node) for node in meta["nodes"]]
        return result

    return replace(archive, meta=with_schema(archive.meta))


def _array_parameters(archive: Archive) -> Archive:
    """Parameters that are arrays lay among the fitted arrays."""
    moved = ("weights_init", "means_init", "precisions_init", "symmetries")
    arrays = {
        f"parameters/{name}" if name in moved else name: array
        for name, array in archive.arrays.items()
    }
    return replace(archive, arrays=arrays)


def _attention_checkpoints(archive: Archive) -> Archive:
    """A run's state was `meta.run`, and its arrays lay among the model's."""
    meta = {"checkpoint" if key == "run" else key: value for key, value in archive.meta.items()}
    of_the_run = ("latest/", "step/", "exp_avg/", "exp_avg_sq/")
    arrays = {
        f"checkpoint/{name}" if name.startswith(of_the_run) else name: array
        for name, array in archive.arrays.items()
    }
    return replace(archive, meta=meta, arrays=arrays)


def _task_schedules(archive: Archive) -> Archive:
    """The schedules that a prior's gates for tasks were trained with were part of the code."""
    names = "turns", "first", "last", "noise_share", "penalty", "carry", "momentum"
    deblur = dict(
        zip(names, (5, 0.025, 0.026, 4.3, 0.45, 0.5, 0.65), strict=True), least_sigma=0.002
    )
    jpeg = {"reach": 0.35, "zero_reach": 0.35, "slack": 0.3, "carry": 0.45}
    schedules = {
        "deblur": deblur,
        "deblur-best": deblur | {"sketches": 5, "closing": 3},
        "inpaint": dict(zip(names, (12, 0.15, 0.025, 1.0, 0.5, 0.7, 0.3), strict=True)),
        "demosaic": dict(zip(names, (6, 0.09, 0.011, 0.7, 0.35, 0.55, 0.5), strict=True)),
        "jpeg": {"turns": 5, "first": 1.15, "last": 0.5, **jpeg},
    }
    return replace(archive, meta={**archive.meta, "schedules": schedules})


#: In order: the version that a change came with, the kinds that it changed, and the change.
_MIGRATIONS: tuple[tuple[int, tuple[str, ...], Callable[[Archive], Archive]], ...] = (
    (3, _OF_TABLES, _schemas_for_names),
    (3, (*_FLAT, "DeepGaussianMixture"), _array_parameters),
    (3, _ATTENTION, _attention_checkpoints),
    (3, ("PatchPrior",), _task_schedules),
)
