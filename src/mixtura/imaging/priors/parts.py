"""All that a `PatchPrior` holds, and its layout in a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from mixtura._kernels.patches.grid import AREA
from mixtura.core.mixture import Mixture
from mixtura.formats.archive import Archive
from mixtura.imaging.priors.blind import reader_shapes
from mixtura.imaging.priors.enlarger import BLOCKS, enlarger_shapes
from mixtura.imaging.priors.filters import Components
from mixtura.imaging.priors.gates import IteratedGate, NoiseAwareGate, Weights
from mixtura.imaging.priors.presets import (
    BLIND,
    SHARED_WEIGHTS,
    TASKS,
    Design,
    Tuning,
    check_preset,
)
from mixtura.imaging.priors.schedules import AnySchedule, schedule_of


@dataclass(frozen=True)
class TaskGate:
    """A gate that was trained inside the solver, and the schedule that it was trained with."""

    weights: Weights
    schedule: AnySchedule


@dataclass(frozen=True)
class Parts:
    """A mixture over patches, and what has been learned for it."""

    components: Components
    #: The layers of the iterated and the noise-aware gate.
    networks: Mapping[str, Weights] = field(default_factory=dict)
    #: The context gates of each tuned preset, and the `BLIND` one.
    tunings: Mapping[str, Tuning] = field(default_factory=dict)
    task_gates: Mapping[str, TaskGate] = field(default_factory=dict)
    #: What noisy images taught it: a mixture over their patches' 64 pixels.
    own: Mixture | None = None
    #: A note of each run of learning.
    history: Sequence[Mapping[str, str]] = ()
    #: The upscaling gate of each factor.
    enlargers: Mapping[int, Weights] = field(default_factory=dict)

    def task_tuning(self, task: str) -> Tuning:
        """The mixture that a task's gate drives, behind that gate if there is one yet."""
        gate = self.task_gates.get(task)
        tuning = self.tunings[TASKS[task]]
        return tuning.with_gate(gate.weights if gate else tuning.fine_gate())

    def recording(self, **run: str) -> "Parts":
        """The same, with a note of one more run of learning."""
        return replace(self, history=[*self.history, run])

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The header's values and the arrays of a file."""
        groups = {"components": vars(self.components), **self.networks}
        groups |= {task: gate.weights for task, gate in self.task_gates.items()}
        groups |= {preset: tuning.weights for preset, tuning in self.tunings.items()}
        groups |= {f"upscale-{factor}": gate for factor, gate in self.enlargers.items()}
        if own := self.own:
            groups["own"] = {
                "weights": own.weights,
                "means": own.means,
                "covariances": own.full_covariances,
            }
        meta = {
            "designs": {preset: asdict(tuning.design) for preset, tuning in self.tunings.items()},
            "schedules": {task: asdict(gate.schedule) for task, gate in self.task_gates.items()},
            "history": list(self.history),
        }
        return meta, {f"{group}/{name}": a for group in groups for name, a in groups[group].items()}

    @classmethod
    def read(cls, archive: Archive) -> "Parts":
        """The inverse of `contents`. The kernels check no bounds, so this checks every shape."""
        arrays = archive.arrays
        components = _components(arrays)
        count, size = components.variances.shape
        tunings = {}
        for preset, fields in archive.meta["designs"].items():
            design = Design(**fields)
            shapes = design.shapes(count, size)
            if preset == BLIND:
                shapes |= reader_shapes(components.channels, design.width)
            else:
                check_preset(preset)
            tunings[preset] = Tuning(design, _group(arrays, preset, shapes))
        task_gates = {}
        for task in (task for task in TASKS if f"{task}/head" in arrays):
            passes = len(arrays[f"{task}/head"])
            design = replace(tunings[TASKS[task]].design, passes=passes, coarse=0)
            shapes = design.shapes(count, size)
            shapes = {name: shape for name, shape in shapes.items() if name not in SHARED_WEIGHTS}
            schedule = schedule_of(task, archive.meta["schedules"][task])
            task_gates[task] = TaskGate(_group(arrays, task, shapes), schedule)
        history = [dict(run) for run in archive.meta["history"]]
        networks = _networks(arrays, count, size)
        enlargers = _enlargers(arrays, components.channels)
        own = _own_mixture(arrays)
        return cls(components, networks, tunings, task_gates, own, history, enlargers)


def _group(
    arrays: Weights, name: str, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    found = {key: arrays[f"{name}/{key}"] for key in shapes}
    for key, array in found.items():
        if array.shape != shapes[key] or not array.size or array.dtype.kind != "f":
            raise ValueError(f"{name}/{key} has the wrong shape or type")
        if not np.isfinite(array).all():
            raise ValueError(f"{name}/{key} is not finite")
    return found


def _components(arrays: Weights) -> Components:
    count, size = each = arrays["components/variances"].shape
    if size not in (AREA, 3 * AREA):
        raise ValueError(f"its patches have {size} values")
    shapes = {"weights": (count,), "axes": (*each, size), "variances": each, "centres": each}
    components = Components(**_group(arrays, "components", shapes))
    if components.centres.dtype != np.float32 or components.variances.dtype != np.float32:
        raise ValueError("its components are not float32")
    if components.variances.min() <= 0 or components.weights.min() < 0:
        raise ValueError("it has a variance or weight below zero")
    return components


def _networks(arrays: Weights, count: int, size: int) -> dict[str, Weights]:
    networks: dict[str, Weights] = {}
    if "iterated/head" in arrays:
        shapes = IteratedGate.shapes(count, size, len(arrays["iterated/head"]))
        networks["iterated"] = _group(arrays, "iterated", shapes)
    if "noise-aware/head" in arrays:
        widths = *arrays["noise-aware/pools"].shape, len(arrays["noise-aware/head"])
        shapes = NoiseAwareGate.shapes(count, size, *widths)
        networks["noise-aware"] = _group(arrays, "noise-aware", shapes)
    return networks


def _enlargers(arrays: Weights, channels: int) -> dict[int, Weights]:
    if not any(name.startswith("upscale-") for name in arrays):
        return {}
    return {
        factor: _group(arrays, f"upscale-{factor}", enlarger_shapes(channels, factor))
        for factor in BLOCKS
    }


def _own_mixture(arrays: Weights) -> Mixture | None:
    if "own/weights" not in arrays:
        return None
    each = len(arrays["own/weights"]), AREA
    shapes = {"weights": each[:1], "means": each, "covariances": (*each, AREA)}
    weights, means, covariances = _group(arrays, "own", shapes).values()
    return Mixture(weights, means, covariances)
