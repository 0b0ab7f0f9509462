"""Denoising a block of a volume with patches of one shape. A picture is a volume of one slice."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixtura._kernels.patches.any_shape import add_at, cut_at
from mixtura._parallel import split_map
from mixtura.imaging.priors.adaptive.clustering import cluster
from mixtura.imaging.priors.adaptive.spiked import LowRankFilters, fit_groups
from mixtura.imaging.risk import PROBE

# Correlated noise has next to none of some frequencies, which whitening must not blow up. They
# count as having this part of the mean power: more is safer, and leaves the noise less white.
_LEAST_POWER = 0.01
# The limits on a mixture's size. More components take longer, and each has fewer rows.
_FEWEST_COMPONENTS = 32
_MOST_COMPONENTS = 320
# The weight of a fallback. A voxel under all of its patches has about a hundred times as much.
_FALLBACK_WEIGHT = 0.05


class PatchSettings(NamedTuple):
    """The patches of an adaptive mixture, and how much work goes into learning it."""

    side: int
    #: Whether there is a patch at every corner, or at every other one along each axis.
    is_dense: bool
    #: Of the Kaiser window that weighs a patch's voxels. More trusts its centre more.
    kaiser_beta: float
    #: Fewer make more components, which follow the noise more and take longer.
    patches_per_component: int
    #: How many principal components the gate and the clustering see. More are slower.
    gate_size: int
    #: Of `cluster`. Less is slower and a little better.
    growth: float

    def groups(self, rows: np.ndarray, n_components: int) -> list[np.ndarray]:
        """The members of each component, among whitened patches."""
        return cluster(rows, n_components, self.gate_size, self.growth)


class Block(NamedTuple):
    """Part of a volume, in float32, and the variance of its noise by slice or by voxel."""

    values: np.ndarray  # (depth, height, width)
    variances: np.ndarray  # The same, or (depth, 1, 1)

    def probed(self, probe: np.ndarray) -> "Block":
        """With `PROBE` times another draw of the noise added."""
        values = self.values + np.float32(PROBE) * probe
        return Block(values, self.variances * np.float32(1 + PROBE**2))


@dataclass(frozen=True)
class PatchLattice:
    """The patches of a volume: where they lie, and how they become rows with white noise."""

    settings: PatchSettings
    volume_shape: tuple[int, ...]
    #: What each slice of a patch is multiplied by, if its noise is not white already.
    whitener: np.ndarray | None = None

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """That of a patch."""
        return tuple(min(self.settings.side, side) for side in self.volume_shape)

    def whitening(self, correlation: np.ndarray) -> "PatchLattice":
        """The same, for noise with this correlation between the pixels in a slice of a patch."""
        powers, axes = np.linalg.eigh(correlation)
        whitener = axes / np.sqrt(np.maximum(powers, _LEAST_POWER))
        return PatchLattice(self.settings, self.volume_shape, whitener.astype(np.float32))

    def cut(self, block: Block, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whitened patches, as rows, and the sigma of each. The `corners` lie in one slice."""
        patches = np.empty((len(corners), *self.shape), np.float32)
        sigmas = np.ones(len(corners), np.float32)
        if block.variances[0].size == 1:
            front = corners[0, 0]
            sigmas *= np.sqrt(block.variances[front : front + self.shape[0]].mean())
        else:
            cut_at(block.variances, corners, sigmas, patches)
            sigmas = np.sqrt(patches.mean(axis=(1, 2, 3)))
        cut_at(block.values, corners, 1 / sigmas, patches)
        if self.whitener is not None:
            patches = patches.reshape(-1, len(self.whitener)) @ self.whitener
        return patches.reshape(len(corners), -1), sigmas

    def sample(self, blocks: Sequence[Block], corners: np.ndarray) -> np.ndarray:
        """The same patches of a block and of its probed twin, (2, n, d)."""
        return np.stack([self.cut(block, corners)[0] for block in blocks])

    def learn(self, samples: np.ndarray) -> list[LowRankFilters]:
        """The filters for a volume and for its probed twin, from their `sample`.

        A mixture follows the noise that it is learned from, so the probe must move it too.
        """
        wanted = samples.shape[1] // self.settings.patches_per_component
        n_components = int(np.clip(wanted, _FEWEST_COMPONENTS, _MOST_COMPONENTS))
        groups = self.settings.groups(samples[0], n_components)
        mixtures = [fit_groups(rows, groups) for rows in samples]
        return split_map(lambda own: LowRankFilters(own, self.settings.gate_size), mixtures)

    def corners(
        self, extent: Sequence[range], wanted: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """The patches' corners, (n, 3) for each slice, in the block that has this `extent`.

        They lie on the whole volume's lattice, so blocks meet without seams. Along the volume's
        faces, the lattice is filled in. `wanted` marks the only corners of the block to take.
        """
        z, y, x = (np.array(at[: len(at) - self.shape[axis] + 1]) for axis, at in enumerate(extent))
        last = np.subtract(self.volume_shape, self.shape)
        is_face_row = np.isin(y, (0, last[1]))
        is_face_column = np.isin(x, (0, last[2]))
        by_slice = []
        for index, front in enumerate(z.tolist()):
            if self.settings.is_dense:
                chosen = np.ones((len(y), len(x)), bool)
            elif front % 2 == 0 or front == last[0]:
                # Successive slices take the four offsets of the lattice in turn.
                turn = front // 2
                rows = ((y + turn) % 2 == 0) | is_face_row
                columns = ((x + turn + turn // 2) % 2 == 0) | is_face_column
                chosen = rows[:, None] & columns
            else:
                continue
            if wanted is not None:
                chosen &= wanted[index, : len(y), : len(x)]
            if len(places := np.argwhere(chosen)):
                by_slice.append(np.column_stack([np.full(len(places), index), places]))
        return by_slice

    def denoised(
        self,
        block: Block,
        filters: LowRankFilters,
        corners: Sequence[np.ndarray],
        fallback: Block | None = None,
    ) -> np.ndarray:
        """The weighted average of the filtered patches at these `corners`.

            x = sum_i w_i R_i' (K * x_i) / sum_i w_i R_i' K

        R_i cuts out patch i, K is a Kaiser window, and w_i is its filter's weight over its noise's
        variance, as in BM3D (Dabov, Foi, Katkovnik and Egiazarian, 2007). Where few patches or
        none cover a voxel, the result fades to the values of `fallback`.
        """
        beta = self.settings.kaiser_beta
        tapers = [np.kaiser(side, beta).astype(np.float32) for side in self.shape]
        window = functools.reduce(np.multiply.outer, tapers)
        unwhitener = None if self.whitener is None else np.linalg.inv(self.whitener)
        total = np.zeros_like(block.values)
        corner_weights = np.zeros_like(block.values)
        for in_slice in corners:
            rows, sigmas = self.cut(block, in_slice)
            # The rows are in units of sigma, so their weights have one factor of it less.
            weights = filters.apply(rows) / sigmas
            if unwhitener is not None:
                rows = rows.reshape(-1, len(unwhitener)) @ unwhitener
            add_at(rows.reshape(-1, *self.shape), weights, window, in_slice, total)
            corner_weights[in_slice[0, 0], in_slice[:, 1], in_slice[:, 2]] = weights / sigmas
        weight = _convolved(corner_weights, tapers)
        if fallback is None:
            return np.asarray(total / (weight + np.finfo(np.float32).tiny))
        fallback_weight = _FALLBACK_WEIGHT / fallback.variances
        return np.asarray((total + fallback_weight * fallback.values) / (weight + fallback_weight))


def _convolved(values: np.ndarray, tapers: Sequence[np.ndarray]) -> np.ndarray:
    """Each value spread over the patch whose corner it is, under a separable window."""
    for axis, taper in enumerate(tapers):
        source = np.moveaxis(values, axis, 0)
        values = np.zeros_like(values)
        target = np.moveaxis(values, axis, 0)
        for shift, height in enumerate(taper):
            target[shift:] += height * source[: len(source) - shift]
    return values
