"""Channels that do not belong together: copies, blanks, and those on quite different scales."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixtura.imaging.intensity import IntensityMap, sample_grid, sorted_sample

# More channels than colour and alpha are restored one at a time in any case.
_MOST_CHANNELS = 4
# A photograph's channels may differ by more than this in range or in noise, but not in both.
_UNLIKE = 3


@dataclass(frozen=True)
class Redundancy:
    """Each channel of a frame is either in `sources` or in `blanks`."""

    #: The first channel that is equal to it.
    sources: dict[int, int]
    #: Its one value.
    blanks: dict[int, np.generic]

    @classmethod
    def find(cls, frame: np.ndarray, missing: np.ndarray | None) -> "Redundancy | None":
        """None unless some channel adds nothing, and some other does."""
        if frame.ndim != 3 or not 1 < frame.shape[2] <= _MOST_CHANNELS:
            return None
        holes = np.broadcast_to(False, frame.shape) if missing is None else missing
        # A sample rules out nearly every frame.
        grid = sample_grid(frame.shape)
        if len(cls._of(frame[grid], holes[grid]).distinct) == frame.shape[2]:
            return None
        found = cls._of(frame, holes)
        is_seen = not holes.all(axis=(0, 1)).any()
        return found if is_seen and 0 < len(found.distinct) < frame.shape[2] else None

    @classmethod
    def _of(cls, frame: np.ndarray, holes: np.ndarray) -> "Redundancy":
        def same(a: int, b: int) -> bool:
            agree = (frame[..., a] == frame[..., b]) | holes[..., a]
            return bool(agree.all()) and np.array_equal(holes[..., a], holes[..., b])

        sources: dict[int, int] = {}
        blanks = {}
        for channel in range(frame.shape[2]):
            known = frame[..., channel][~holes[..., channel]]
            if known.size and known.min() == known.max():
                blanks[channel] = known[0]
            else:
                sources[channel] = next((c for c in sources if same(c, channel)), channel)
        return cls(sources, blanks)

    @property
    def distinct(self) -> list[int]:
        return sorted(set(self.sources.values()))

    def rebuilt(self, plane_of: Callable[[int], np.ndarray]) -> np.ndarray:
        """A frame from a new plane for each distinct channel."""
        planes = {channel: plane_of(channel) for channel in self.distinct}
        first = planes[self.distinct[0]]
        frame = np.empty((*first.shape, len(self.sources) + len(self.blanks)), first.dtype)
        for channel, source in self.sources.items():
            frame[..., channel] = planes[source]
        for channel, value in self.blanks.items():
            frame[..., channel] = value
        return frame


def as_grey(frame: np.ndarray, missing: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The one plane that a frame amounts to, and its holes. Any other frame is left as it is."""
    found = Redundancy.find(frame, missing)
    if found is None or len(found.distinct) > 1:
        return frame, missing
    [channel] = found.distinct
    return frame[..., channel], None if missing is None else missing[..., channel]


def differ_in_scale(frame: np.ndarray, sigmas: np.ndarray) -> bool:
    """Whether the channels of (H, W, C), which have noise of these `sigmas`, have unlike gains."""
    if not np.max(sigmas) > _UNLIKE * np.min(sigmas):
        return False
    samples = [sorted_sample(plane) for plane in np.moveaxis(frame, 2, 0)]
    ranges = [
        IntensityMap.fit(own, 0.0).scale if own[1:].size and np.ptp(own) else 0 for own in samples
    ]
    return max(ranges) > _UNLIKE * min(ranges)
