"""Bringing an OME description up to date with the file that it is written to."""

from xml.dom import minidom
from xml.parsers.expat import ExpatError

from mixtura.io.images.page import Page


def up_to_date(xml: bytes, page: Page, is_renamed: bool, dropped: list[str]) -> bytes | None:
    """The description for a file whose first page is `page`. None if it cannot be made true."""
    try:
        document = _parsed(xml.rstrip(b"\0"))
    except (ExpatError, LookupError):
        dropped.append("damaged OME description")
        return None
    before = document.toxml()

    def elements(*names: str) -> list[minidom.Element]:
        return [found for name in names for found in document.getElementsByTagNameNS("*", name)]

    files = {
        (own.getAttribute("FileName"), own.firstChild and own.firstChild.nodeValue)
        for own in elements("UUID")
    }
    if len(files) > 1 or elements("BinaryOnly"):
        if is_renamed:  # A reader would follow it to the set, which has the input in it.
            dropped.append("OME description, which is of a set of files with other names")
            return None
    else:
        # Planes that name no file are in this one, under whatever name it is given later.
        _remove(elements("UUID"))
        for root in elements("OME"):
            _unset(root, "UUID")
    _remove(elements("Thumbnail"))
    if page.is_resized and elements("ROI"):
        _remove(elements("ROI", "ROIRef"))
        dropped.append("regions of interest, which hold only at the old size")
    for pixels in elements("Pixels"):
        _describe(pixels, page)
    return xml if document.toxml() == before else document.toxml("UTF-8")


def _parsed(xml: bytes) -> minidom.Document:
    try:
        return minidom.parseString(xml)
    except ExpatError:  # Some microscopes declare UTF-8, and then write the µ of µm in Latin-1.
        return minidom.parseString(xml.decode("latin-1"))


def _describe(pixels: minidom.Element, page: Page) -> None:
    """Give one image the size, channels and type that it now has."""
    if page.pixels.dtype.kind == "f" and "int" in pixels.getAttribute("Type"):
        pixels.setAttribute("Type", "double" if page.pixels.itemsize == 8 else "float")
        _unset(pixels, "SignificantBits")
    for axis in "XY" * page.is_resized:
        old = int(pixels.getAttribute(f"Size{axis}"))
        new = round(old * page.enlarged_by)
        pixels.setAttribute(f"Size{axis}", str(new))
        if pitch := pixels.getAttribute(f"PhysicalSize{axis}"):
            pixels.setAttribute(f"PhysicalSize{axis}", repr(float(pitch) * old / new))
    if page.has_gained_colour:
        pixels.setAttribute("SizeC", str(3 * int(pixels.getAttribute("SizeC"))))
        pixels.setAttribute("Interleaved", "true")
        for channel in pixels.getElementsByTagNameNS("*", "Channel"):
            channel.setAttribute("SamplesPerPixel", "3")


def _unset(element: minidom.Element, name: str) -> None:
    if element.hasAttribute(name):
        element.removeAttribute(name)


def _remove(elements: list[minidom.Element]) -> None:
    for element in elements:
        if element.parentNode:
            element.parentNode.removeChild(element)
