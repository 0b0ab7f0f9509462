"""The one solver: tile, alternate the prior with a data term, and map back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from mixtura._parallel import ordered_map
from mixtura._progress import Progress
from mixtura.imaging.layout import cast
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.solver.terms.base import DataTerm
from mixtura.imaging.tiling import Tile, in_bands, tiles


@dataclass(frozen=True)
class Solver:
    """What stays the same from one data term to the next."""

    prior: Prior | None
    preset: str
    progress: Progress
    #: Of the tiles, if not the usual.
    side: int | None = None
    #: Any further threads help within these. Each takes up to 200 MB, and 24 megapixels should fit
    #: in 1 GB. On a GPU they take turns, so the host's work overlaps the device's.
    tiles_at_once: int = 2
    #: For `at_strength`, which the caller applies to the finished frame.
    strength: float = 1.0
    #: The GPU that runs the prior's step, if any.
    gpu: str | None = None

    @property
    def tuned(self) -> bool:
        """Whether the prior's passes were trained together, as the bundled ones' were."""
        return self.prior is None or self.prior.denoiser(self.preset).tuned

    def solve(
        self, term: DataTerm, dtype: np.dtype, step_type: type[PriorStep] = PriorStep
    ) -> np.ndarray:
        """The likeliest scene, in the observation's units and as `dtype`.

        A term that can be cut up is solved tile by tile, in the memory of a few. Any other sees the
        whole frame, and only the prior's step is tiled.
        """
        step_for = partial(step_type, self.prior, shape=term.shape, task=term.task, gpu=self.gpu)
        step = step_for(self.preset)
        if step.denoiser.schedule is not None:
            term = term.with_schedule(step.denoiser.schedule)
        sketch = step_for("fast") if term.sketches else step
        tiling = term.tiling(step.denoiser.margin, step.denoiser.period)
        side = self.side or step.side
        pieces = tiles(term.shape, *((*tiling, side) if tiling else (0, 1, max(term.shape))))
        done, total = count(1), len(pieces) * len(term.levels)

        def report(part: DataTerm) -> None:
            self.progress("denoising" if part.denoises else "restoring", next(done), total)

        def denoise(part: DataTerm, noisy: np.ndarray, turn: int) -> np.ndarray:
            sigma = part.sigma(part.levels[turn])
            if to_prior := term.to_prior:
                noisy = to_prior.forward(_checked(noisy, part.shape))
                sigma = sigma / to_prior.scale  # type: ignore[operator]
            if tiling:
                estimate = step.whole(noisy, sigma, None if part.denoises else turn)
            else:
                own = sketch if turn < term.sketches else step
                estimate = own.tiled(noisy, sigma, turn, part.unknown)
            if to_prior:
                estimate = to_prior.backward(estimate)
            if len(pieces) == 1:
                report(part)
            return part.confine(estimate)

        result = np.empty(term.shape, dtype)

        def solve_tile(tile: Tile) -> None:
            scene = alternate(term.within(tile.read), denoise)[tile.inner]
            top, columns = tile.kept[0].start, tile.kept[1]

            def store(rows: slice) -> None:
                window = slice(top + rows.start, top + rows.stop), columns
                result[window] = cast(term.to_own_units(scene[rows], window), dtype)

            if tiling:
                in_bands(store, len(scene), scene[0].size)
            else:
                store(slice(0, len(scene)))

        for _ in ordered_map(solve_tile, pieces, at_once=self.tiles_at_once):
            # Here, so that the callback is only ever called on the caller's thread.
            for _ in term.levels if len(pieces) > 1 else ():
                report(term)
        return result


def _checked(scene: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    scene = np.asarray(scene)
    if scene.shape != tuple(shape) or not np.isfinite(scene).all():
        raise ValueError("the data term returned NaN, infinity or an array of the wrong shape")
    return scene


def alternate(
    term: DataTerm, denoise: Callable[[DataTerm, np.ndarray, int], np.ndarray]
) -> np.ndarray:
    """Half-quadratic splitting, with one turn at each of the term's levels."""
    noisy = term.first_guess()
    guess = estimate = denoise(term, noisy, 0)
    for turn, level in enumerate(term.levels[1:], 1):
        removed = term.carry * (noisy - estimate) if term.carry else 0.0
        noisy = term.fit(guess - removed, level) + removed
        previous, estimate = estimate, denoise(term, noisy, turn)
        guess = estimate + term.momentum * (estimate - previous) if term.momentum else estimate
    return term.finish(estimate)
