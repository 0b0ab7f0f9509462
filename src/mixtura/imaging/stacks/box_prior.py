"""`BoxPrior`: denoising a block of a volume with patches of one shape."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixtura._kernels.stacks import add_boxes, cut_boxes
from mixtura._parallel import ordered_map
from mixtura.imaging.noise.kinds import CorrelatedNoise, Noise
from mixtura.imaging.risk import PROBE
from mixtura.imaging.stacks.boxes import BoxMixture, Component, cluster

# Correlated noise has next to none of some frequencies, which whitening must not blow up.
_LEAST_POWER = 0.01
_COMPONENTS = 32, 320
# The weight of a guess. A voxel under all of its patches has about a hundred times as much.
_GUESS = 0.05


class Design(NamedTuple):
    """The shape of a prior."""

    side: int
    #: One place in this many holds a patch: 1 or 8. In a single slice, 8 is every fourth.
    spacing: int
    #: Of the Kaiser window that weighs a patch's voxels.
    taper: float
    #: There is a component for so many of the patches that are learned from.
    members: int
    #: How many principal directions the gate sees.
    gate_size: int
    #: Of `cluster`. Less is slower and a little better.
    growth: float


class Block(NamedTuple):
    """Part of a channel, a probe for it, and their noise's variance by slice or by voxel."""

    values: np.ndarray
    probe: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class BoxPrior:
    """A mixture over a volume's patches, and the one that the probed volume would have given."""

    design: Design
    shape: tuple[int, ...]
    whitener: np.ndarray | None
    mixtures: tuple[BoxMixture, ...] = ()

    @classmethod
    def of(cls, design: Design, sides: tuple[int, ...], noise: Noise) -> "BoxPrior":
        """For a volume of these sides under a steady noise. It has yet to `learn`."""
        shape, whitener = tuple(min(design.side, side) for side in sides), None
        if isinstance(noise, CorrelatedNoise):
            powers, axes = np.linalg.eigh(noise.patch_correlation(shape[1:]))
            whitener = (axes / np.sqrt(np.maximum(powers, _LEAST_POWER))).astype(np.float32)
        return cls(design, shape, whitener)

    def sample(self, block: Block, corners: np.ndarray) -> np.ndarray:
        """The patches at `corners`, without the probe and with it."""
        return np.stack([self._cut(*pair, corners)[0] for pair in _with_and_without(block)])

    def learn(self, samples: np.ndarray) -> "BoxPrior":
        """A mixture follows the noise that it is learned from, so the probe must move it too."""
        count = int(np.clip(samples.shape[1] // self.design.members, *_COMPONENTS))
        groups = cluster(samples[0], count, self.design.gate_size, self.design.growth)

        def fitted(rows: np.ndarray) -> BoxMixture:
            found = [Component.fit(rows[group]) for group in groups]
            return BoxMixture.of(found, self.design.gate_size)

        mixtures = ordered_map(fitted, samples)
        return replace(self, mixtures=tuple(mixtures))

    def filtered(
        self,
        block: Block,
        read: list[range],
        sides: tuple[int, ...],
        wanted: np.ndarray | None = None,
        guesses: Sequence[np.ndarray | float] = (0.0, 0.0),
    ) -> list[np.ndarray]:
        """The block that was `read` from a volume, denoised without the probe and with it.

        If patches are `wanted` only at some corners, the results fade to `guesses` elsewhere.
        """
        layers, results = self._layers(read, sides, wanted), []
        doubt = np.finfo(np.float32).tiny if wanted is None else _GUESS / block.variances
        for mixture, pair, guess in zip(
            self.mixtures, _with_and_without(block), guesses, strict=True
        ):
            total, weight = self._sums(mixture, *pair, layers)
            results.append((total + doubt * guess) / (weight + doubt))
        return results

    def _layers(
        self, read: list[range], sides: tuple[int, ...], wanted: np.ndarray | None
    ) -> list[np.ndarray]:
        """The patches' corners in a block, slice by slice, on the whole volume's lattice.

        So blocks meet without seams. Along the volume's faces, the lattice is filled in.
        """
        z, y, x = (np.array(own[: len(own) - self.shape[i] + 1]) for i, own in enumerate(read))
        last, layers = np.subtract(sides, self.shape), []
        on_y, on_x = np.isin(y, (0, last[1]))[:, None], np.isin(x, (0, last[2]))
        for front in z.tolist():
            on_z, turn = front in (0, last[0]), front // 2
            if self.design.spacing == 1:
                chosen = np.ones((len(y), len(x)), bool)
            elif on_z or front % 2 == 0:
                rows, columns = (y[:, None] + turn) % 2 == 0, (x + turn + turn // 2) % 2 == 0
                chosen = (rows | on_y) & (columns | on_x)
            else:
                continue
            if wanted is not None:
                chosen &= wanted[front - z[0], : len(y), : len(x)]
            if len(places := np.argwhere(chosen)):
                layers.append(np.column_stack([np.full(len(places), front - z[0]), places]))
        return layers

    def _cut(
        self, values: np.ndarray, variances: np.ndarray, corners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whitened patches, as rows, and the sigma of each. They all start in one slice."""
        boxes, sigmas = (
            np.empty((len(corners), *self.shape), np.float32),
            np.ones(len(corners), "f"),
        )
        if variances[0].size == 1:
            sigmas *= np.sqrt(variances[corners[0, 0] :][: self.shape[0]].mean())
        else:
            cut_boxes(variances, corners, sigmas, boxes)
            sigmas = np.sqrt(boxes.mean(axis=(1, 2, 3)))
        cut_boxes(values, corners, 1 / sigmas, boxes)
        if self.whitener is not None:
            boxes = boxes.reshape(-1, len(self.whitener)) @ self.whitener
        return boxes.reshape(len(corners), -1), sigmas

    def _sums(
        self,
        mixture: BoxMixture,
        values: np.ndarray,
        variances: np.ndarray,
        layers: list[np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        tapers = [np.kaiser(side, self.design.taper).astype(np.float32) for side in self.shape]
        window = functools.reduce(np.multiply.outer, tapers)
        total, weight = np.zeros_like(values), np.zeros_like(values)
        for corners in layers:
            rows, sigmas = self._cut(values, variances, corners)
            weights = mixture.filter(rows) / sigmas
            if self.whitener is not None:
                rows = rows.reshape(-1, len(self.whitener)) @ np.linalg.inv(self.whitener)
            add_boxes(rows.reshape(-1, *self.shape), weights, window, corners, total)
            weight[corners[0, 0], corners[:, 1], corners[:, 2]] = weights / sigmas
        for axis, taper in enumerate(tapers):  # Spread each corner's weight over its patch.
            lines, weight = np.moveaxis(weight, axis, 0), np.zeros_like(values)
            for shift, height in enumerate(taper):
                np.moveaxis(weight, axis, 0)[shift:] += height * lines[: len(lines) - shift]
        return total, weight


def _with_and_without(block: Block) -> list[tuple[np.ndarray, np.ndarray]]:
    """The values and their variances, as they are and with the probe."""
    probed = block.values + np.float32(PROBE) * block.probe
    return [(block.values, block.variances), (probed, block.variances * np.float32(1 + PROBE**2))]
