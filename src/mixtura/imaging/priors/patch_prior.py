"""`PatchPrior`: a mixture over 8x8 patches, with the gates that were learned for it."""

import functools
import math
from dataclasses import replace
from importlib import resources
from typing import Any

from mixtura._kernels.patches.grid import AREA
from mixtura.core.mixture import Mixture
from mixtura.formats import pickles
from mixtura.formats.archive import Archive
from mixtura.formats.kinds import Saveable, load, up_to_date
from mixtura.imaging.priors.enlarger import Enlarger
from mixtura.imaging.priors.filters import Components, FilterBank
from mixtura.imaging.priors.gates import ExactGate, Gate, IteratedGate, NoiseAwareGate
from mixtura.imaging.priors.parts import Parts
from mixtura.imaging.priors.passes import PatchDenoiser
from mixtura.imaging.priors.presets import BLIND, check_preset, splitting

BUNDLED = "grey", "colour"
# For "best", a task's gate sees about this many grids in each turn, over all its passes.
_THOROUGH_GRIDS = 4
# And the blind gate's results on this many grids are averaged.
_THOROUGH_BLIND_VIEWS = 2
# The orientations in which each preset shows a picture to the upscaling gate of each factor.
# Those of "balanced" take about as long as denoising the result.
_ENLARGING_VIEWS = {"fast": {2: 1, 4: 1}, "balanced": {2: 2, 4: 4}, "best": {2: 8, 4: 8}}


class PatchPrior(Saveable):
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

    def __init__(self, mixture: Mixture) -> None:
        dimension = mixture.means.shape[1]
        if dimension not in (AREA - 1, 3 * (AREA - 1)):
            raise ValueError(f"a patch prior needs 63 or 189 dimensions, not {dimension}")
        self._hold(Parts(Components.of(mixture)))

    def _hold(self, parts: Parts) -> None:
        #: Its mixture and its gates' weights, for the code that trains them.
        self.parts = parts
        self._gate = self.gates[0]
        # By gate and name, with their weights laid out for this processor's kernels.
        self._denoisers: dict[tuple[str, str], PatchDenoiser] = {}

    @classmethod
    def from_parts(cls, parts: Parts) -> "PatchPrior":
        """The prior that has these `parts`, with its default gate."""
        prior = cls.__new__(cls)
        cls._hold(prior, parts)
        return prior

    @staticmethod
    @functools.cache
    def bundled(name: str) -> "PatchPrior":
        """The prior of photographs that comes with Mixtura: "grey" or "colour"."""
        if name not in BUNDLED:
            raise ValueError(f"the bundled priors are {' and '.join(BUNDLED)}, not {name!r}")
        with resources.as_file(resources.files("mixtura") / "priors" / f"{name}.mixtura") as path:
            return load(path)

    @property
    def channels(self) -> int:
        """1 for a grey prior and 3 for a colour one."""
        return self.parts.components.channels

    @functools.cached_property
    def mixture(self) -> Mixture:
        """The density, over the coefficients that the constructor describes."""
        return self.parts.components.mixture()

    @property
    def own_mixture(self) -> Mixture | None:
        """What noisy images taught it, if anything: a mixture over their patches' 64 pixels."""
        return self.parts.own

    @property
    def gates(self) -> tuple[str, ...]:
        """The gates that this prior has, the default first."""
        learned = [name for name in ("noise-aware", "iterated") if name in self.parts.networks]
        return (*(["context"] if self.parts.tunings else []), *learned, "exact")

    @property
    def gate(self) -> str:
        """The gate in use. Where "context" was not tuned for a preset, the next one serves it."""
        return self._gate

    def with_gate(self, gate: str) -> "PatchPrior":
        """The same prior, using another of its `gates`."""
        if gate not in self.gates:
            raise ValueError(f"this prior's gates are {', '.join(self.gates)}, not {gate!r}")
        other = self.__new__(type(self))
        # It shares the weights that are already laid out.
        vars(other).update(vars(self), _gate=gate)
        return other

    def __repr__(self) -> str:
        count = len(self.parts.components.weights)
        own = f" and {self.parts.own.n_components} of its own" if self.parts.own else ""
        return (
            f"<PatchPrior: {count} components{own}, {self.channels} channel(s), {self.gate} gate>"
        )

    def denoiser(self, preset: str, task: str = "") -> PatchDenoiser:
        """The patch step that the solver runs: that of its own gate for the task, if it has one."""
        check_preset(preset)
        tunings = self.parts.tunings if self.gate == "context" else {}
        if task == BLIND and task in tunings:
            views = _THOROUGH_BLIND_VIEWS if preset == "best" else 1
            return replace(self._laid_out("context", BLIND), views=views)
        if task == "upscale" and self.gate == self.gates[0] and self.parts.enlargers:
            enlarger = replace(self._enlarger, views=_ENLARGING_VIEWS[preset])
            return replace(self.denoiser(preset), enlarger=enlarger)
        # In holes a gate only saves time: given many turns, the deepest denoiser does better.
        is_outdone = (task, preset) == ("inpaint", "best") and preset in tunings
        name = own if (own := f"{task}-{preset}") in self.parts.task_gates else task
        if tunings and name in self.parts.task_gates and not is_outdone:
            denoiser = self._laid_out("context", name)
            views = math.ceil(_THOROUGH_GRIDS / len(denoiser.passes)) if preset == "best" else 1
            schedule = self.parts.task_gates[name].schedule
            return replace(denoiser, turn_views=views, schedule=schedule)
        is_untuned = self.gate == "context" and preset not in tunings
        return self._laid_out(self.gates[1] if is_untuned else self.gate, preset)

    def _laid_out(self, gate: str, name: str) -> PatchDenoiser:
        """The denoiser of a preset, of a task or of the blind gate."""
        if (gate, name) not in self._denoisers:
            parts = self.parts
            if gate != "context":
                denoiser = splitting(self._patch_gate(gate), self._bank, name)
            elif name in parts.tunings:
                denoiser = parts.tunings[name].denoiser(parts.components)
            else:
                denoiser = parts.task_tuning(name).denoiser(parts.components)
            self._denoisers[gate, name] = denoiser
        return self._denoisers[gate, name]

    @functools.cached_property
    def _bank(self) -> FilterBank:
        return FilterBank.of(self.parts.components)

    @functools.cached_property
    def _enlarger(self) -> Enlarger:
        return Enlarger.of(self.parts.enlargers, self.channels)

    def _patch_gate(self, name: str) -> Gate:
        if name == "noise-aware":
            return NoiseAwareGate(self.parts.networks[name])
        if name == "iterated":
            return IteratedGate(self.parts.networks[name], self._bank)
        return ExactGate(self.parts.components, self._bank)

    def summary(self) -> dict[str, object]:
        """What ``mixtura info`` prints."""
        parts = self.parts
        summary: dict[str, object] = {
            "channels": self.channels,
            "components": len(parts.components.weights),
            "gate": self.gate,
            "gates": ", ".join(self.gates),
            "tuned presets": ", ".join(name for name in parts.tunings if name != BLIND) or "none",
            "blind gate": "yes" if BLIND in parts.tunings else "no",
            "upscaling gate": "yes" if parts.enlargers else "no",
        }
        summary |= {"tuned tasks": ", ".join(parts.task_gates)} if parts.task_gates else {}
        summary |= {"components from noisy images": parts.own.n_components} if parts.own else {}
        for number, run in enumerate(parts.history, 1):
            prefix = f"run {number} " if len(parts.history) > 1 else ""
            summary |= {prefix + key: value for key, value in run.items()}
        return summary

    def to_archive(self) -> Archive:
        """What its file holds."""
        meta, arrays = self.parts.contents()
        return self._archive({"gate": self.gate, **meta}, arrays)

    @classmethod
    def from_archive(cls, archive: Archive) -> "PatchPrior":
        """The inverse of `to_archive`."""
        return cls.from_parts(Parts.read(archive)).with_gate(archive.meta["gate"])

    def __getstate__(self) -> dict[str, Any]:
        """The prior's file, which later releases migrate."""
        return {"archive": vars(self.to_archive())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        archive = Archive(**state["archive"]) if "archive" in state else pickles.patch_prior(state)
        vars(self).update(vars(self.from_archive(up_to_date(archive, "a pickled prior"))))
