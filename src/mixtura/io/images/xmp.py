"""Removing from XMP what points to data that a phone appends to its picture."""

import re
from xml.dom import minidom
from xml.parsers.expat import ExpatError

# What is pointed to, by the namespace and the name of the properties that do so.
_POINTERS = {
    "HDR gain map": r"ns\.adobe\.com/hdr-gain-map/|ns\.apple\.com/HDRGainMap/",
    "video": r"ns\.google\.com/photos/1\.0/camera/(MotionPhoto|MicroVideo)",
    "depth map": r"ns\.google\.com/photos/(dd/|1\.0/depthmap/|1\.0/image/)",
    "extended XMP": r"ns\.adobe\.com/xmp/note/",
    # The directory of all these is not missed in itself.
    "": r"ns\.google\.com/photos/1\.0/container/",
}


def without_pointers(xmp: bytes | None) -> tuple[bytes | None, tuple[str, ...]]:
    """`xmp` as it is true of the picture alone, and names for what it pointed to."""
    if not xmp or not re.search("|".join([*_POINTERS.values(), "/camera/"]).encode(), xmp):
        return xmp, ()
    try:
        document = minidom.parseString(xmp.rstrip(b"\0"))
    except ExpatError:
        return None, ("damaged XMP",)
    found = []
    for element in document.getElementsByTagName("*"):
        for attribute in list(element.attributes.values()):
            if attribute.prefix == "xmlns":
                if _kinds(attribute.value):
                    element.removeAttribute(attribute.name)
            elif kinds := _kinds(f"{attribute.namespaceURI}{attribute.localName}"):
                found += kinds
                element.removeAttribute(attribute.name)
        if element.parentNode and (kinds := _kinds(f"{element.namespaceURI}{element.localName}")):
            found += kinds
            element.parentNode.removeChild(element)
    if not found:
        return xmp, ()
    text = "".join(node.toxml() for node in document.childNodes)
    return text.encode(), tuple(dict.fromkeys(filter(None, found)))


def _kinds(name: str) -> list[str]:
    return [kind for kind, pattern in _POINTERS.items() if re.search(pattern, name)]
