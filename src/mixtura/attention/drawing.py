"""Sheets that show where a model looked."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_TILE, _GAP, _LINE = 160, 6, 20
_COLUMNS = 8
_COLOURS = ("#ffb000", "#3dbbff", "#ff5fa2", "#4fd66b", "#b48cff", "#ff7043")

#: A picture of at most a tile's size, and the text under it.
Tile = tuple[Image.Image, str]


def class_tiles(rgb: np.ndarray, windows: np.ndarray, label: str, size: int) -> list[Tile]:
    """The image with its windows outlined, then each window at the glimpses' resolution."""
    source = Image.fromarray(rgb)
    whole, zoom = _fitted(source)
    tiles = [(whole, label)]
    for number, (window, colour) in enumerate(zip(windows, cycle(_COLOURS)), 1):
        ImageDraw.Draw(whole).rectangle(_box(window * zoom), outline=colour, width=2)
        glimpse = source.crop(_box(window)).resize((size, size), Image.Resampling.BOX)
        glimpse = glimpse.resize((_TILE, _TILE), Image.Resampling.NEAREST)
        ImageDraw.Draw(glimpse).rectangle((0, 0, _TILE - 1, _TILE - 1), outline=colour, width=3)
        tiles.append((glimpse, f"glimpse {number}"))
    return tiles


def caption_tiles(rgb: np.ndarray, windows: np.ndarray, caption: str) -> list[Tile]:
    """The image once for each word, dimmed outside that word's glimpse."""
    whole, zoom = _fitted(Image.fromarray(rgb))
    tiles = []
    for window, word in zip(windows, caption.split(" "), strict=True):
        tile, box = whole.point(lambda level: level // 2), _box(window * zoom)
        tile.paste(whole.crop(box), box[:2])
        ImageDraw.Draw(tile).rectangle(box, outline=_COLOURS[0], width=2)
        tiles.append((tile, word))
    return tiles


def sheet(groups: Sequence[Sequence[Tile]]) -> np.ndarray:
    """Lay out each image's tiles from a new row, as uint8 of the shape (height, width, 3)."""
    rows = [tiles[at : at + _COLUMNS] for tiles in groups for at in range(0, len(tiles), _COLUMNS)]
    across, down = _TILE + _GAP, _TILE + _LINE + _GAP
    page = Image.new("RGB", (max(map(len, rows)) * across + _GAP, len(rows) * down + _GAP), "white")
    font = _font()
    for row, tiles in enumerate(rows):
        for column, (picture, text) in enumerate(tiles):
            left, top = _GAP + column * across, _GAP + row * down
            page.paste(picture, (left, top + _TILE - picture.height))
            label = Image.new("RGB", (_TILE, _LINE), "white")
            ImageDraw.Draw(label).text((0, 2), " ".join(text.split())[:60], "black", font)
            page.paste(label, (left, top + _TILE))
    return np.asarray(page)


def _fitted(picture: Image.Image) -> tuple[Image.Image, float]:
    zoom = _TILE / max(picture.size)
    size = (max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom)))
    return picture.resize(size, Image.Resampling.BICUBIC), zoom


def _box(window: np.ndarray) -> tuple[int, int, int, int]:
    row, column, height, width = window.tolist()
    left, top = round(column - width / 2), round(row - height / 2)
    return left, top, left + max(1, round(width)), top + max(1, round(height))


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        # Pillow's own font has little beyond ASCII.
        return ImageFont.truetype("DejaVuSans.ttf", 13)
    except OSError:
        return ImageFont.load_default(14)
