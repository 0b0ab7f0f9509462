"""XMP: removing its previews and what points beyond the picture, and rescaling its sizes."""

import re
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from xml.dom import minidom
from xml.parsers.expat import ExpatError

#: How a JPEG or a PNG begins in base 64.
ENCODED_PICTURE = r"/9j/[2-7][AQgw]|iVBORw0KGgo"

# What a phone appends to its picture, by the namespace and the name of the pointers to it.
_POINTERS = {
    "HDR gain map": r"ns\.adobe\.com/hdr-gain-map/|ns\.apple\.com/HDRGainMap/",
    "video": r"ns\.google\.com/photos/1\.0/camera/(MotionPhoto|MicroVideo)",
    "depth map": r"ns\.google\.com/photos/(dd/|1\.0/depthmap/|1\.0/image/)",
    "extended XMP": r"ns\.adobe\.com/xmp/note/",
    # The directory of all these is not missed in itself.
    "": r"ns\.google\.com/photos/1\.0/container/",
}
_PREVIEW = r"ns\.adobe\.com/xap/1\.0/(Thumbnails$|g/img/.)"
# Properties that count pixels, across and down. A photo sphere's place it on the whole.
_IN_PIXELS = (
    r"/tiff/1\.0/(ImageWidth|XResolution)$|/exif/1\.0/(PixelXDimension|FocalPlaneXResolution)$"
    r"|/panorama/\w+(Width|Left)Pixels$",
    r"/tiff/1\.0/(ImageLength|YResolution)$|/exif/1\.0/(PixelYDimension|FocalPlaneYResolution)$"
    r"|/panorama/\w+(Height|Top)Pixels$",
)


def without_pointers(xmp: bytes | None) -> tuple[bytes | None, tuple[str, ...]]:
    """`xmp` as it is true of the picture alone, and names for what it pointed to."""
    if not xmp or not re.search("|".join([*_POINTERS.values(), "/camera/"]).encode(), xmp):
        return xmp, ()
    found = []

    def edit(name: str, value: str) -> str | None:
        kinds = [kind for kind, pattern in _POINTERS.items() if re.search(pattern, name)]
        found.extend(kinds)
        return None if kinds else value

    try:
        return _edited(xmp, edit), tuple(dict.fromkeys(filter(None, found)))
    except ValueError:
        return None, ("damaged XMP",)


def up_to_date(xmp: bytes, zoom: tuple[float, float]) -> bytes:
    """`xmp` without previews, for a picture that has grown by `zoom`, across first."""
    if zoom == (1, 1) and not re.search(f"Thumbnails|/g/img/|{ENCODED_PICTURE}".encode(), xmp):
        return xmp

    def edit(name: str, value: str) -> str | None:
        if re.search(_PREVIEW, name) or re.search(ENCODED_PICTURE, value[:100]):
            return None
        for pattern, factor in zip(_IN_PIXELS, zoom, strict=True):
            if factor != 1 and re.search(pattern, name):
                return _multiplied(value, factor)
        return value

    return _edited(xmp, edit)


def _multiplied(number: str, factor: float) -> str | None:
    with suppress(ValueError, ZeroDivisionError, OverflowError):
        above, is_fraction, below = number.partition("/")
        product = float(above) / float(below or 1) * factor
        if not is_fraction:
            return str(round(product))
        return "{}/{}".format(*Fraction(product).limit_denominator(1000).as_integer_ratio())
    return None


def _edited(xmp: bytes, edit: Callable[[str, str], str | None]) -> bytes:
    """`xmp` with each property's value as `edit(name, value)` gives it. None removes it."""
    try:
        document = minidom.parseString(xmp.rstrip(b"\0"))
        is_changed = any([_edit(element, edit) for element in document.getElementsByTagName("*")])  # noqa: C419
        text = "".join(node.toxml() for node in document.childNodes)
    except (ExpatError, LookupError, RecursionError) as error:
        raise ValueError("its XMP is damaged") from error
    return text.encode() if is_changed else xmp


def _edit(element: minidom.Element, edit: Callable[[str, str], str | None]) -> bool:
    """Edit an element and its attributes, which are both properties. Whether any changed."""
    is_changed = False
    for attribute in list(element.attributes.values()):
        old = attribute.value
        is_namespace = attribute.prefix == "xmlns"
        new = edit(old if is_namespace else f"{attribute.namespaceURI}{attribute.localName}", old)
        if new is None:
            element.removeAttribute(attribute.name)
        elif new != old:
            attribute.value = new
        is_changed |= new != old
    texts = [node for node in element.childNodes if isinstance(node, minidom.Text)]
    old = "".join(node.data for node in texts).strip()
    new = edit(f"{element.namespaceURI}{element.localName}", old)
    if new is None and element.parentNode:
        element.parentNode.removeChild(element)
    elif new is not None and new != old:
        texts[0].data = new
    return is_changed or new != old
