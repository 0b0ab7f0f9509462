"""Bringing a FITS header up to date with an enlarged image."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from astropy.io.fits import Header

# A last letter names an alternative set of world coordinates.
_WORLD = re.compile(r"(?:CRPIX|CRVAL|CDELT|CTYPE|CD\d_)[12]([A-Z]?)")
_MATRIX = re.compile(r"(CD|PC|LTM)0*(\d)(?:_|00)(\d)[A-Z]?")
_POLYNOMIAL = re.compile(r"([AB])P?_(\d+)_(\d+)")
# For each further card that counts pixels: its axis, and the power of the zoom that it grows by.
_LENGTHS = {
    **dict.fromkeys(("XPIXSZ", "PIXSIZE1", "PIXSCALE", "PIXSCAL1", "SECPIX", "SECPIX1"), (1, -1)),
    **dict.fromkeys(("YPIXSZ", "PIXSIZE2", "PIXSCAL2", "SECPIX2"), (2, -1)),
    **dict.fromkeys(("IMAGEW", "A_DMAX"), (1, 1)),
    **dict.fromkeys(("IMAGEH", "B_DMAX"), (2, 1)),
}
_UNSCALABLE = {
    "plate solution": r"AMD(RE)?[XY]\d+|PPO\d|CNPIX\d|[XY]PIXELSZ|PLT(RA[HMS]|DEC(SN|[DMS]))",
    "distortion tables": r"(C[PQ](DIS|ERR)|D[PQ]|D2IM(DIS|ERR)?)\d[A-Z]?(\..*)?|D2IM\w*|AXISCORR",
}
# Such as DATASEC = '[1:2048,1:4096]'.
_SECTION = re.compile(r"\[ *\d+ *: *\d+ *, *\d+ *: *\d+ *\]")


def rescale(header: "Header", zoom: tuple[float, float]) -> list[str]:
    """Make `header` true of an image grown by `zoom` along its first two axes.

    Returns names for what had to go. Pixel n spans n - 1/2 to n + 1/2, so 1/2 stays where it is.
    """
    along = dict.fromkeys(range(10), 1.0) | {1: zoom[0], 2: zoom[1]}
    _state_defaults(header)
    dropped = []
    for key in dict.fromkeys(header):
        if name := _unscalable(key, header):
            header.remove(key, remove_all=True)
            dropped.append(name)
        elif (factor := _factor(key, along)) != 1 and _is_number(value := header[key]):
            is_position = key.startswith(("CRPIX", "LTV"))
            scaled = (value - 0.5) * factor + 0.5 if is_position else value * factor
            header[key] = round(scaled) if key.startswith("IMAGE") else scaled
    return dropped


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _unscalable(key: str, header: "Header") -> str | None:
    if key.endswith("SEC") and _SECTION.match(str(header[key])):
        return "sections such as DATASEC"
    return next((name for name, cards in _UNSCALABLE.items() if re.fullmatch(cards, key)), None)


def _state_defaults(header: "Header") -> None:
    """Add the cards whose defaults are true only at the old size."""
    for letter in sorted({found[1] for found in map(_WORLD.fullmatch, header) if found}):
        has_matrix = any(re.fullmatch(rf"CD0*\d(_|00)\d{letter}", key) for key in header)
        for axis in (1, 2):
            header.setdefault(f"CRPIX{axis}{letter}", 0.0)
            if not has_matrix:
                header.setdefault(f"CDELT{axis}{letter}", 1.0)
    if any(key.startswith(("LTV", "LTM")) for key in header):  # IRAF's detector coordinates.
        for axis in (1, 2):
            header.setdefault(f"LTV{axis}", 0.0)
            header.setdefault(f"LTM{axis}_{axis}", 1.0)


def _factor(key: str, along: dict[int, float]) -> float:
    """What a card's value is multiplied by, given the zoom `along` each axis."""
    if found := re.fullmatch(r"(CRPIX|LTV|CDELT)(\d)[A-Z]?", key):
        return along[int(found[2])] ** (-1 if found[1] == "CDELT" else 1)
    if found := _MATRIX.fullmatch(key):
        row, column = along[int(found[2])], along[int(found[3])]
        # CDELT has taken the row's zoom out of PC's row.
        return {"CD": 1 / column, "PC": row / column, "LTM": row}[found[1]]
    if found := _POLYNOMIAL.fullmatch(key):  # SIP: a shift in pixels, as a polynomial of pixels.
        own = along[1 if found[1] == "A" else 2]
        return own / along[1] ** int(found[2]) / along[2] ** int(found[3])
    axis, power = _LENGTHS.get(key, (1, 0))
    return along[axis] ** power
