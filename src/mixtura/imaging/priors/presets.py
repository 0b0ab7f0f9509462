"""What each preset runs: a tuned schedule where the prior has one, and splitting otherwise."""

from dataclasses import dataclass, replace

import numpy as np

from mixtura._checks import is_count
from mixtura._kernels.patches.grid import AREA, SIDE
from mixtura._kernels.vectors.product import PANEL
from mixtura.imaging.priors.filters import FilterBank
from mixtura.imaging.priors.gates import CODE_SIZE, ContextGate, Gate, Weights
from mixtura.imaging.priors.passes import Filters, Pass, PatchDenoiser

#: The stride and the penalties, times sigma^2, for a gate that sees one patch.
#: "best" is Zoran and Weiss's own schedule; the others were chosen on held-out training images.
SPLITTING = {
    "fast": (5, (1, 2, 6, 20)),
    "balanced": (4, (1, 2, 5, 12, 32)),
    "best": (1, (1, 4, 8, 16, 32)),
}
PRESETS = tuple(SPLITTING)

#: The weights that all passes of a tuned schedule use.
SHARED_WEIGHTS = "spectra", "modes"


def check_preset(preset: str) -> None:
    """Raise a ValueError that lists the presets, unless this is one."""
    if preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")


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

    def __post_init__(self) -> None:
        if not all(map(is_count, vars(self).values())):
            raise ValueError(f"{self} must be made of positive integers")
        if max(self.stride, self.blended, self.views) > SIDE or self.width % PANEL:
            raise ValueError(f"{self} is not a schedule that can be run")

    def shapes(self, n_components: int, size: int) -> dict[str, tuple[int, ...]]:
        """The weights' shapes. All but the spectra and their modes belong to one pass."""
        outputs = CODE_SIZE + AREA + n_components
        each_pass = {
            "filters": (size, self.filters),
            "pools": (self.filters, self.width),
            "embed": (self.width, self.width),
            "embed_bias": (self.width,),
            "embed_level": (self.width,),
            "taps": (self.blocks, 9, self.width),
            "expand": (self.blocks, self.width, self.hidden),
            "expand_bias": (self.blocks, self.hidden),
            "reduce": (self.blocks, self.hidden, self.width),
            "head": (self.width, outputs),
            "head_bias": (outputs,),
            "log_boost": (size,),
            "blend": (),
        }
        shared = {"spectra": (n_components, size), "modes": (n_components, CODE_SIZE, size)}
        return shared | {name: (self.passes, *shape) for name, shape in each_pass.items()}


@dataclass(frozen=True)
class Tuning:
    """A schedule whose gates and filters were trained together for restoration error."""

    design: Design
    weights: Weights

    def denoiser(self, bank: FilterBank) -> PatchDenoiser:
        """Lay the weights out for the kernels."""
        design, passes = self.design, []
        bank = bank.tuned(self.weights["spectra"], self.weights["modes"])
        for index in range(design.passes):
            own = {name: self.weights[name][index] for name in self.weights.keys() - SHARED_WEIGHTS}
            gate = ContextGate(own, len(bank.spectra), design.blended)
            filters = replace(bank, boost=np.exp(own["log_boost"], dtype=np.float32))
            passes.append(Pass(gate, filters, pass_noise(index), float(own["blend"])))
        # The gates could reach further, but what they take from beyond this is negligible.
        margin = min(48, 2 * SIDE + design.stride * design.passes * design.blocks)
        return PatchDenoiser(passes, design.stride, margin, tuned=True, views=design.views)
