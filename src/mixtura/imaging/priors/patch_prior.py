"""`PatchPrior`: a mixture over 8x8 patches, with the gates that were learned for it."""

import functools
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib import resources
from types import MappingProxyType

import numpy as np

from mixtura._files import PathLike
from mixtura._kernels.patches.grid import AREA
from mixtura.core.mixture import Mixture
from mixtura.formats.archive import Archive
from mixtura.imaging.priors.blind import reader_shapes
from mixtura.imaging.priors.filters import Components, FilterBank
from mixtura.imaging.priors.gates import ExactGate, Gate, IteratedGate, NoiseAwareGate, Weights
from mixtura.imaging.priors.passes import PatchDenoiser
from mixtura.imaging.priors.presets import (
    BLIND,
    SHARED_WEIGHTS,
    TASKS,
    Design,
    Tuning,
    check_preset,
    splitting,
)

BUNDLED = "grey", "colour"
# For "best", a task's gate sees about this many grids in each turn, over all its passes.
_THOROUGH_GRIDS = 4
# And the blind gate's results on this many grids are averaged.
_THOROUGH_BLIND_VIEWS = 2

#: A note of each run of learning.
History = list[dict[str, str]]


class PatchPrior:
    """A Gaussian mixture over mean-free 8x8 patches, and gates that choose its components.

    Get one from `learn_prior`, `load` or `PatchPrior.bundled`, and pass it as ``prior=`` to any
    restoring function. It is immutable.

    Parameters
    ----------
    mixture : Mixture
        A density over 63 numbers a channel, for one channel or three: the orthonormal 8x8 DCT of
        each in row order, less its first coefficient, for intensities of about 0 to 1. A prior
        built this way has only the exact gate.

    Examples
    --------
    >>> import mixtura as mx
    >>> prior = mx.PatchPrior.bundled("grey")
    >>> prior.gates
    ('context', 'noise-aware', 'iterated', 'exact')
    >>> prior.with_gate("exact").gate
    'exact'
    """

    FORMAT_VERSION = 3
    #: What noisy images taught it: a mixture over their patches' 64 pixels.
    _own: Mixture | None = None
    #: By task, the gates that were trained inside the solver.
    _task_gates: Mapping[str, Weights] = MappingProxyType({})

    def __init__(self, mixture: Mixture) -> None:
        dimension = mixture.means.shape[1]
        if dimension not in (AREA - 1, 3 * (AREA - 1)):
            raise ValueError(f"a patch prior needs 63 or 189 dimensions, not {dimension}")
        self._components, self._gate = Components.of(mixture), "exact"
        self._networks: Mapping[str, Weights] = {}
        self._tunings: Mapping[str, Tuning] = {}
        self._history: History = []
        self._denoisers: dict[tuple[str, str], PatchDenoiser] = {}

    @classmethod
    def _assemble(
        cls,
        components: Components,
        networks: Mapping[str, Weights],
        tunings: Mapping[str, Tuning],
        history: History,
    ) -> "PatchPrior":
        prior = cls.__new__(cls)
        prior._components, prior._networks, prior._tunings = components, networks, tunings
        prior._history, prior._gate, prior._denoisers = history, prior.gates[0], {}
        return prior

    def _recording(self, **run: str) -> "PatchPrior":
        """The same prior, with a note of one more run of learning."""
        return self._changed(_history=[*self._history, run])

    def _with_own(self, mixture: Mixture) -> "PatchPrior":
        return self._changed(_own=mixture)

    def _with_task_gates(self, gates: Mapping[str, Weights]) -> "PatchPrior":
        return self._changed(_task_gates=gates, _denoisers={})

    def _changed(self, **attributes: object) -> "PatchPrior":
        """A copy, which shares the weights that are already laid out."""
        other = self.__new__(type(self))
        vars(other).update(vars(self), **attributes)
        return other

    @staticmethod
    @functools.cache
    def bundled(name: str) -> "PatchPrior":
        """The prior of photographs that comes with Mixtura: "grey" or "colour"."""
        if name not in BUNDLED:
            raise ValueError(f"the bundled priors are {' and '.join(BUNDLED)}, not {name!r}")
        with resources.as_file(resources.files("mixtura") / "priors" / f"{name}.mixtura") as path:
            return PatchPrior.from_archive(Archive.read(path))

    @property
    def channels(self) -> int:
        """1 for a grey prior and 3 for a colour one."""
        return self._components.channels

    @functools.cached_property
    def mixture(self) -> Mixture:
        """The density, over the coefficients that the constructor describes."""
        return self._components.mixture()

    @property
    def gates(self) -> tuple[str, ...]:
        """The gates that this prior has, the default first."""
        learned = [name for name in ("noise-aware", "iterated") if name in self._networks]
        return (*(["context"] if self._tunings else []), *learned, "exact")

    @property
    def gate(self) -> str:
        """The gate in use. Where "context" was not tuned for a preset, the next one serves it."""
        return self._gate

    def with_gate(self, gate: str) -> "PatchPrior":
        """The same prior, using another of its `gates`."""
        if gate not in self.gates:
            raise ValueError(f"this prior's gates are {', '.join(self.gates)}, not {gate!r}")
        return self._changed(_gate=gate)

    def __setstate__(self, state: dict[str, object]) -> None:
        # Weights that were laid out for another release's kernels, or another processor's.
        vars(self).update(state, _denoisers={})
        vars(self).pop("_bank", None)

    def __repr__(self) -> str:
        count = len(self._components.weights)
        own = f" and {self._own.n_components} of its own" if self._own else ""
        return (
            f"<PatchPrior: {count} components{own}, {self.channels} channel(s), {self.gate} gate>"
        )

    @functools.cached_property
    def _bank(self) -> FilterBank:
        return FilterBank.of(self._components)

    def _patch_gate(self, name: str) -> Gate:
        if name == "noise-aware":
            return NoiseAwareGate(self._networks[name])
        if name == "iterated":
            return IteratedGate(self._networks[name], self._bank)
        return ExactGate(self._components, self._bank)

    def _denoiser(self, preset: str) -> PatchDenoiser:
        check_preset(preset)
        untuned = self.gate == "context" and preset not in self._tunings
        gate = self.gates[1] if untuned else self.gate
        if (gate, preset) not in self._denoisers:
            self._denoisers[gate, preset] = (
                self._tunings[preset].denoiser(self._components)
                if gate == "context"
                else splitting(self._patch_gate(gate), self._bank, preset)
            )
        return self._denoisers[gate, preset]

    def _blind_denoiser(self, preset: str) -> PatchDenoiser:
        if (self.gate, BLIND) not in self._denoisers:
            self._denoisers[self.gate, BLIND] = self._tunings[BLIND].denoiser(self._components)
        views = _THOROUGH_BLIND_VIEWS if preset == "best" else 1
        return replace(self._denoisers[self.gate, BLIND], views=views)

    def _task_gate(self, task: str, preset: str) -> str:
        """The name of the gate that serves a task with this preset, or "" if none does."""
        # In holes a gate only saves time: given many turns, the deepest denoiser does better.
        is_outdone = (task, preset) == ("inpaint", "best") and preset in self._tunings
        if self.gate != "context" or task not in self._task_gates or is_outdone:
            return ""
        return own if (own := f"{task}-{preset}") in self._task_gates else task

    def _task_tuning(self, name: str) -> Tuning:
        return self._tunings[TASKS[name]].with_gate(self._task_gates.get(name, {}))

    def _task_denoiser(self, name: str, preset: str) -> PatchDenoiser:
        if (self.gate, name) not in self._denoisers:
            self._denoisers[self.gate, name] = self._task_tuning(name).denoiser(self._components)
        denoiser = self._denoisers[self.gate, name]
        views = math.ceil(_THOROUGH_GRIDS / len(denoiser.passes)) if preset == "best" else 1
        return replace(denoiser, turn_views=views)

    def summary(self) -> dict[str, object]:
        summary: dict[str, object] = {
            "channels": self.channels,
            "components": len(self._components.weights),
            "gate": self.gate,
            "gates": ", ".join(self.gates),
            "tuned presets": ", ".join(n for n in self._tunings if n != BLIND) or "none",
            "blind gate": "yes" if BLIND in self._tunings else "no",
        }
        summary |= {"tuned tasks": ", ".join(self._task_gates)} if self._task_gates else {}
        summary |= {"components from noisy images": self._own.n_components} if self._own else {}
        for number, run in enumerate(self._history, 1):
            prefix = f"run {number} " if len(self._history) > 1 else ""
            summary |= {prefix + key: value for key, value in run.items()}
        return summary

    def save(self, path: PathLike) -> None:
        """Write a file that `mixtura.load` opens."""
        self.to_archive().write(path)

    def to_archive(self) -> Archive:
        groups = {"components": vars(self._components), **self._networks, **self._task_gates}
        groups |= {preset: tuning.weights for preset, tuning in self._tunings.items()}
        arrays = {f"{group}/{name}": a for group in groups for name, a in groups[group].items()}
        if own := self._own:
            arrays |= {"own/weights": own.weights, "own/means": own.means}
            arrays["own/covariances"] = own.full_covariances
        designs = {preset: asdict(tuning.design) for preset, tuning in self._tunings.items()}
        meta = {"gate": self.gate, "designs": designs, "history": self._history}
        return Archive("PatchPrior", self.FORMAT_VERSION, meta, arrays)

    @classmethod
    def from_archive(cls, archive: Archive) -> "PatchPrior":
        arrays = archive.arrays

        def group(name: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
            # The kernels check no bounds, so every shape is checked here.
            found = {key: arrays[f"{name}/{key}"] for key in shapes}
            for key, array in found.items():
                if array.shape != shapes[key] or not array.size or array.dtype.kind != "f":
                    raise ValueError(f"{name}/{key} has the wrong shape or type")
                if not np.isfinite(array).all():
                    raise ValueError(f"{name}/{key} is not finite")
            return found

        count, size = arrays["components/variances"].shape
        if size not in (AREA, 3 * AREA):
            raise ValueError(f"its patches have {size} values")
        each = count, size
        shapes = {"weights": (count,), "axes": (*each, size), "variances": each, "centres": each}
        components = Components(**group("components", shapes))
        if components.centres.dtype != np.float32 or components.variances.dtype != np.float32:
            raise ValueError("its components are not float32")
        if components.variances.min() <= 0 or components.weights.min() < 0:
            raise ValueError("it has a variance or weight below zero")
        networks = {}
        if "iterated/head" in arrays:
            networks["iterated"] = group(
                "iterated", IteratedGate.shapes(count, size, len(arrays["iterated/head"]))
            )
        if "noise-aware/head" in arrays:
            widths = *arrays["noise-aware/pools"].shape, len(arrays["noise-aware/head"])
            networks["noise-aware"] = group(
                "noise-aware", NoiseAwareGate.shapes(count, size, *widths)
            )
        tunings = {}
        for preset, fields in archive.meta["designs"].items():
            design = Design(**fields)
            shapes = design.shapes(count, size)
            if preset == BLIND:
                shapes |= reader_shapes(components.channels, design.width)
            else:
                check_preset(preset)
            tunings[preset] = Tuning(design, group(preset, shapes))
        history = [dict(run) for run in archive.meta["history"]]
        prior = cls._assemble(components, networks, tunings, history)
        task_gates = {}
        for task in (task for task in TASKS if f"{task}/head" in arrays):
            shapes = tunings[TASKS[task]].design.shapes(count, size)
            shapes = {name: shape for name, shape in shapes.items() if name not in SHARED_WEIGHTS}
            task_gates[task] = group(task, shapes)
        prior = prior._with_task_gates(task_gates)
        if "own/weights" in arrays:
            own = len(arrays["own/weights"]), AREA
            shapes = {"weights": own[:1], "means": own, "covariances": (*own, AREA)}
            weights, means, covariances = group("own", shapes).values()
            prior = prior._with_own(Mixture(weights, means, covariances))
        return prior.with_gate(archive.meta["gate"])
