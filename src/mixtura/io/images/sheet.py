"""A sheet of pictures side by side, each with a caption."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mixtura.io.images.page import ImageFile, Page

#: A caption, and a picture as uint8 of shape (H, W, 3).
Panel = tuple[str, np.ndarray]

_GAP, _CAPTION, _FONT_SIZE = 8, 24, 15
_NARROWEST = 160
# A reduced picture would hide the very noise that the sheet is about, so a large one is cropped.
_LARGEST_SIDE = 800


def before_and_after(name: str, before: Page, after: Page) -> list[Panel]:
    """The middle of two pages, at the size of the second and with the same grey scale."""
    height, width = after.pixels.shape[:2]
    top, left = (max(0, side - _LARGEST_SIDE) // 2 for side in (height, width))
    rows, columns = np.arange(top, height - top), np.arange(left, width - left)
    panels = []
    for label, page in (("before", before), ("after", after)):
        own_height, own_width = page.pixels.shape[:2]
        middle = page.pixels[np.ix_(rows * own_height // height, columns * own_width // width)]
        shown = replace(page, pixels=middle, alpha=None)
        panels.append((f"{label}: {name}", shown))
    is_bytes = before.pixels.dtype == np.uint8  # Even if the result is floats.
    value_range = panels[0 if is_bytes else 1][1].value_range()
    return [(caption, page.rgb(value_range)) for caption, page in panels]


def draw_sheet(rows: Sequence[Sequence[Panel]]) -> ImageFile:
    """Lay out rows of panels on white."""
    cell = max(_NARROWEST, *(picture.shape[1] for row in rows for _, picture in row)) + _GAP
    heights = [max(len(picture) for _, picture in row) + _CAPTION + _GAP for row in rows]
    sheet = Image.new("RGB", (cell * max(map(len, rows)) + _GAP, sum(heights)), "white")
    font = ImageFont.load_default(_FONT_SIZE)
    top = 0
    for row, height in zip(rows, heights, strict=True):
        for column, (caption, picture) in enumerate(row):
            label = Image.new("RGB", (cell - _GAP, _CAPTION), "white")
            line = "".join(c if c.isprintable() else "?" for c in caption)
            ImageDraw.Draw(label).text((0, 4), line, "black", font)
            sheet.paste(label, (_GAP + column * cell, top))
            sheet.paste(Image.fromarray(picture), (_GAP + column * cell, top + _CAPTION))
        top += height
    return ImageFile((Page(np.asarray(sheet), "rgb"),), "PNG")
