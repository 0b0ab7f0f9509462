"""What each preset runs: a tuned schedule where the prior has one, and splitting otherwise."""

from dataclasses import dataclass, replace

import numpy as np

from mixtura._checks import is_count
from mixtura._kernels.patches.context import CODE_SIZE
from mixtura._kernels.patches.grid import AREA, SIDE
from mixtura._kernels.vectors.product import PANEL
from mixtura.imaging.priors.blind import HINTS, LEVELS
from mixtura.imaging.priors.context import ContextGate, ContextPass
from mixtura.imaging.priors.filters import Components, FilterBank, orthonormalised
from mixtura.imaging.priors.gates import Gate, Weights
from mixtura.imaging.priors.passes import Filters, Pass, PatchDenoiser

#: The stride and the penalties, times sigma^2, for a gate that sees one patch.
#: "best" is Zoran and Weiss's own schedule; the others were chosen on held-out training images.
SPLITTING = {
    "fast": (5, (1, 2, 6, 20)),
    "balanced": (4, (1, 2, 5, 12, 32)),
    "best": (1, (1, 4, 8, 16, 32)),
}
PRESETS = tuple(SPLITTING)
#: The gates that may be trained inside the solver, and the preset whose mixture each one drives.
#: One that is named for a preset serves it alone, and carries on from the first turns of "fast".
TASKS = {
    "deblur": "fast",
    "inpaint": "fast",
    "demosaic": "fast",
    "jpeg": "fast",
    "deblur-balanced": "balanced",
    "deblur-best": "best",
}

#: The gate that is told nothing of the noise. It has a schedule and a mixture of its own.
BLIND = "blind"

#: The weights that all passes of a tuned schedule use.
SHARED_WEIGHTS = "axes", "spectra", "modes"
_MOST_HALVINGS = 3


def check_preset(preset: str) -> None:
    """Raise a ValueError that lists the presets, unless this is one."""
    if preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")


def plain_task(name: str) -> str:
    """One of the `TASKS`, without the preset that it may be named for."""
    return name.partition("-")[0]


def splitting(gate: Gate, filters: Filters, preset: str) -> PatchDenoiser:
    """Half-quadratic splitting, with the preset's stride and penalties."""
    stride, betas = SPLITTING[preset]
    passes = [Pass(gate, filters, beta**-0.5, 1 / (1 + beta)) for beta in betas]
    return PatchDenoiser(passes, stride, margin=3 * SIDE)


def pass_noise(index: int) -> float:
    """The nominal noise of a tuned pass, as a part of sigma. Its gate learns the true one."""
    return 1 / (1 + index)


@dataclass(frozen=True)
class Design:
    """The shape of a tuned schedule."""

    stride: int
    passes: int
    blended: int  # Components a patch.
    filters: int  # Linear filters whose squares the gate pools.
    width: int  # Features a patch.
    blocks: int  # Rounds of mixing with the neighbours, each pass.
    hidden: int  # Units inside a block.
    views: int = 1  # Runs on shifted grids, whose results are averaged.
    halvings: int = 0  # Ever coarser grids, each with as many blocks of its own.
    signed: int = 0  # Linear filters from which the neighbours predict a patch's mean.
    components: int = 0  # Of a mixture of its own, with zero means. With none, it has the prior's.
    coarse: int = 0  # 1 if the last of the passes works on the reduced picture.

    def __post_init__(self) -> None:
        optional = "halvings", "signed", "components", "coarse"
        if not all(is_count(value, name not in optional) for name, value in vars(self).items()):
            raise ValueError(f"{self} must be made of positive integers")
        too_large = max(self.stride, self.blended, self.views) > SIDE
        too_large |= self.halvings > _MOST_HALVINGS or self.coarse > min(1, self.passes - 1)
        if too_large or self.width % PANEL or self.signed % PANEL:
            raise ValueError(f"{self} is not a schedule that can be run")

    def shapes(self, n_components: int, size: int) -> dict[str, tuple[int, ...]]:
        """The weights' shapes. All but the `SHARED_WEIGHTS` belong to one pass."""
        count, blocks = self.components or n_components, self.blocks * (self.halvings + 1)
        outputs = CODE_SIZE + self.signed + AREA + count
        each_pass = {
            "filters": (size, self.filters),
            "pools": (self.filters, self.width),
            "embed": (self.width, self.width),
            "embed_bias": (self.width,),
            "embed_level": (self.width,),
            "taps": (blocks, 9, self.width),
            "expand": (blocks, self.width, self.hidden),
            "expand_bias": (blocks, self.hidden),
            "reduce": (blocks, self.hidden, self.width),
            "head": (self.width, outputs),
            "head_bias": (outputs,),
            "log_boost": (size,),
            "blend": (),
        }
        shared = {"spectra": (count, size), "modes": (count, CODE_SIZE, size)}
        if self.signed:
            each_pass |= {"signed": (size, self.signed), "signed_taps": (9, self.signed)}
            each_pass |= {"means": (self.signed, size)}
        if self.components:
            shared["axes"] = count, size, size
        return shared | {name: (self.passes, *shape) for name, shape in each_pass.items()}


@dataclass(frozen=True)
class Tuning:
    """A schedule whose gates and filters were trained together for restoration error."""

    design: Design
    weights: Weights

    @property
    def is_blind(self) -> bool:
        """Whether it also has the networks by which it finds the noise for itself."""
        return f"{LEVELS}_out" in self.weights

    def axes_and_centres(self, components: Components) -> tuple[np.ndarray, np.ndarray]:
        """Those of its own mixture, or else of the prior's `components`."""
        if not self.design.components:
            return components.axes, components.centres
        # They were stored in half precision.
        return orthonormalised(self.weights["axes"].astype("f")), 0 * self.weights["spectra"]

    def with_gate(self, weights: Weights) -> "Tuning":
        """The same mixture behind a task's gate, which has its own number of passes, all fine."""
        design = replace(self.design, passes=len(weights["blend"]), coarse=0)
        return Tuning(design, {**self.weights, **weights})

    def fine_gate(self) -> Weights:
        """The weights of its own that each pass has, without the coarse pass's."""
        fine = self.design.passes - self.design.coarse
        names = self.design.shapes(*self.weights["spectra"].shape).keys() - SHARED_WEIGHTS
        return {name: array[:fine] for name, array in self.weights.items() if name in names}

    def denoiser(self, components: Components) -> PatchDenoiser:
        """Lay the weights out for the kernels. `components` are the prior's."""
        design, passes, spectra = self.design, [], self.weights["spectra"]
        axes, centres = self.axes_and_centres(components)
        bank = FilterBank.packed(axes, centres, spectra, self.weights["modes"], rough=True)
        names = design.shapes(*spectra.shape).keys() - SHARED_WEIGHTS
        for index in range(design.passes):
            own = {name: self.weights[name][index] for name in names}
            gate = ContextGate(own, len(bank.spectra), design.blended, design.halvings)
            filters = replace(bank, boost=np.exp(own["log_boost"], dtype=np.float32))
            passes.append(ContextPass(gate, filters, pass_noise(index), float(own["blend"])))
        # The gates could reach further, but what they take from beyond this is negligible.
        reach = design.stride * design.passes * design.blocks << design.halvings
        margin = min(48 + 8 * design.halvings, 2 * SIDE + reach)
        reading = (name for name in self.weights if name.startswith((LEVELS, HINTS)))
        reader = {name: self.weights[name].astype(np.float32) for name in reading}
        return PatchDenoiser(
            passes,
            design.stride,
            margin,
            True,
            design.views,
            design.halvings,
            bool(design.coarse),
            reader=reader or None,
            origin=Origin(self, components),
        )


@dataclass(frozen=True, eq=False)
class Origin:
    """The weights of a tuned denoiser as they are stored, from which its twin is made."""

    tuning: Tuning
    components: Components
