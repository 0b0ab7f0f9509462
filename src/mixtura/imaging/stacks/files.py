"""Which pages of a file belong together, and as what kind of stack."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mixtura.io.images.page import ImageFile
from mixtura.io.images.reader import decoding, open_source

# The axes that a kind may run along, the likeliest first. I and Q are of no stated kind.
_AXES = {"volume": "ZIQT", "video": "TIQZ"}


class Stacking(NamedTuple):
    """The pages of each stack in a file, and what they were taken for, if that is any news."""

    kind: str
    groups: list[list[int]]
    finding: str


def stacking(path: Path, image: ImageFile, kind: str | None) -> Stacking:
    """The stacks of `kind`. With None, slices are a volume, or else times are a video."""
    count = len(image.pages)
    series = []
    if image.format == "TIFF" and count > 1:
        from mixtura.io.images.tiff.axes import read_series

        with open_source(path) as file, decoding(path):
            series = read_series(file, count)
    if image.clip:
        kind = kind or "video"
    axes = "".join(dict.fromkeys("".join(own.axes for own in series)))
    # tifffile calls the pages of an ImageJ stack channels, unless it is told otherwise.
    last_resort = "C" if kind else ""
    kind = kind or ("volume" if "Z" in axes else "video" if "T" in axes else "frames")
    if kind == "frames":
        is_news = "Z" in axes or "T" in axes
        return Stacking(kind, [], f"taking its {count} pages one by one" * is_news)
    groups = [] if series else [list(range(count))]
    for own in series:
        names = (name for name in _AXES[kind] + last_resort if name in own.axes)
        axis = next(map(own.axes.index, names), None)
        pages = own.pages[..., None] if axis is None else np.moveaxis(own.pages, axis, -1)
        groups += pages.reshape(-1, pages.shape[-1]).tolist()
    stacks = f"a {kind}" if len(groups) == 1 else f"{len(groups)} {kind}s"
    length = max(map(len, groups))
    parts = "slice" if kind == "volume" else "frame"
    source = f"its axes, {axes}YX," if series else "it"
    finding = f"taking {source} as {stacks} of {length} {parts}{'s' * (length > 1)}"
    return Stacking(kind, groups, finding)
