"""How a HEIC or AVIF file codes its picture, so that a new file can do the same."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# Code points of ITU-T H.273. Viewers take an unspecified (2) or BT.601 or BT.709 picture as sRGB.
_PLAIN_PRIMARIES, _PLAIN_TRANSFERS = (1, 2), (1, 2, 6, 13)


@dataclass(frozen=True)
class Coding:
    """The defaults are those of a phone's picture in sRGB."""

    bits: int = 8
    #: The subsampling of colour: 420, 422 or 444.
    chroma: int = 420
    #: The colour space, as the code points of ITU-T H.273.
    primaries: int = 1
    transfer: int = 13
    #: What else stays true, such as an HDR picture's light levels, by pillow-heif's names.
    properties: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_srgb(self) -> bool:
        """Whether the colours look right in a file that does not state them."""
        return self.primaries in _PLAIN_PRIMARIES and self.transfer in _PLAIN_TRANSFERS

    @property
    def is_bare_in_avif(self) -> bool:
        """Whether AVIF needs the encoder that takes any coding, but no metadata."""
        return self.bits > 8 or not self.is_srgb

    def png_chunk(self) -> tuple[bytes, bytes]:
        """The colour space as PNG states it, for red, green and blue over their full range."""
        return b"cICP", bytes([self.primaries, self.transfer, 0, 1])
