"""Metadata through the command: what is copied, what is updated, and that no preview is left."""

import base64
import io
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from photographs import photograph, to_bytes
from PIL import Image, IptcImagePlugin, PngImagePlugin

from mixtura.io.images.metadata import exif, photoshop

PIXELS = to_bytes(photograph(24, 32, colour=True))
EXIF, GPS, MAKER_NOTE = 34665, 34853, 37500
IPTC = b"\x1c\x02\x74\x00\x09(c) Zo\xc3\xab!"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.eye(24, 32, dtype=bool)).save("mask.png")


@pytest.fixture
def restore(cli):
    def run(source, target, *flags):
        result = cli("restore", source, target, "--preset", "fast", "--sigma", 0, *flags)
        assert result.status == 0, result.err
        return result.err

    return run


def jpeg(pixels=PIXELS, segments=(), **options):
    extra = b"".join(struct.pack(">BBH", 255, at, len(body) + 2) + body for at, body in segments)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", extra=extra, **options)
    return file.getvalue()


SMALL = jpeg(PIXELS[::2, ::2])
# The coded pixels, which are the same in no other picture.
TRACE = SMALL[-40:-2]


def resource(number, body):
    return b"8BIM" + struct.pack(">HxxI", number, len(body)) + body + bytes(len(body) % 2)


def camera_exif(order="<", note=b"maker's own bytes", thumbnail=b""):
    tags = Image.Exif()
    tags.endian = order
    tags.update({271: "Maker", 282: 300, 283: 300, 315: "Zoë".encode()})
    tags[EXIF] = {36867: "2020:01:02 03:04:05", 33434: 0.004, 40962: 32, 40963: 24}
    tags[EXIF] |= {37396: (10, 6), MAKER_NOTE: note}
    tags[GPS] = {1: "N", 2: (48.0, 51.0, 29.5)}
    data = bytearray(tags.tobytes()[6:])
    if thumbnail:
        struct.pack_into(f"{order}I", data, 10 + 12 * len(tags), len(data))
        strip = 273, 4, 1, len(data) + 30, 279, 4, 1, len(thumbnail)
        data += struct.pack(f"{order}HHHIIHHIII", 2, *strip, 0) + thumbnail
    return b"Exif\0\0" + bytes(data)


def tags_of(name):
    with Image.open(name) as image:
        tags = image.getexif()
        return tags[271], tags[315], tags.get_ifd(EXIF), tags.get_ifd(GPS)


def xmp(attributes="", elements=""):
    spaces = {"rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#"} | {
        prefix: f"http://ns.adobe.com/{path}/"
        for prefix, path in [("xmp", "xap/1.0"), ("g", "xap/1.0/g/img"), ("exif", "exif/1.0")]
    }
    declared = "".join(f' xmlns:{prefix}="{name}"' for prefix, name in spaces.items())
    return (
        f'<rdf:RDF{declared} xmlns:own="urn:own:"><rdf:Description xmp:Label="Grün" {attributes}>'
        f"{elements}</rdf:Description></rdf:RDF>"
    ).encode()


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("route", ["jpg", "tif tif jpg", "png tif webp jpg"])
def test_exif_crosses_every_format_that_holds_it(restore, order, route):
    Path(source := "in.jpg").write_bytes(jpeg(exif=(block := camera_exif(order))))
    for step, suffix in enumerate(route.split()):
        assert restore(source, f"{step}.{suffix}") == ""
        source = f"{step}.{suffix}"
        assert tags_of(source) == tags_of("in.jpg")
    # A maker's note may point into itself, so it has not moved.
    found = Image.open(source).info["exif"]
    assert found.index(b"maker's own") == block.index(b"maker's own")
    assert route != "jpg" or found == block


def test_every_page_of_a_bigtiff_keeps_its_exif(restore, monkeypatch):
    frames = [Image.fromarray(PIXELS)] * 2
    tags = Image.Exif()
    tags.load(camera_exif())
    frames[0].save("in.tif", save_all=True, append_images=frames[1:], exif=tags)
    monkeypatch.setattr("mixtura.io.images.tiff.writer._MOST_CLASSIC_BYTES", 0)
    restore("in.tif", "big.tif")
    restore("big.tif", "out.tif")
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile("out.tif") as after:
        assert after.is_bigtiff
        for old, new in zip(before.pages, after.pages, strict=True):
            for code in (EXIF, GPS):
                assert new.tags[code].value == old.tags[code].value


@pytest.mark.parametrize("route", ["jpg", "tif tif jpg", "png png jpg"])
def test_iptc_and_comments_cross_formats(restore, route):
    paths = resource(0x07D0, bytes(70_001))  # More than one segment holds.
    resources = resource(0x0404, IPTC) + paths
    parts = [(0xED, b"Photoshop 3.0\0" + part) for part in (resources[:27], resources[27:60_000])]
    parts += [(0xED, b"Photoshop 3.0\0" + resources[60_000:]), (0xFE, "für Zoë".encode())]
    Path(source := "in.jpg").write_bytes(jpeg(segments=parts))
    for step, suffix in enumerate(route.split()):
        assert restore(source, f"{step}.{suffix}") == ""
        source = f"{step}.{suffix}"
        if suffix == "tif":
            assert IptcImagePlugin.getiptcinfo(Image.open(source)) == {(2, 116): IPTC[5:]}
    with Image.open(source) as image:
        found = b"".join(body[14:] for name, body in image.applist if name == "APP13")
    assert found == resources
    assert "für Zoë".encode() in Path(source).read_bytes()


def test_private_data_is_copied_and_what_a_format_cannot_hold_is_named(restore):
    private = 0xE5, b"Vendor\0 settings"
    Path("in.jpg").write_bytes(jpeg(segments=[private], comment=b"hello", exif=camera_exif()))
    assert restore("in.jpg", "out.jpg") == ""
    assert ("APP5", private[1]) in Image.open("out.jpg").applist
    assert "EXIF and comments and private JPEG segments" in restore("in.jpg", "out.bmp")


ENCODED = base64.b64encode(SMALL).decode()
THUMBNAILS = f"<xmp:Thumbnails><rdf:Alt><rdf:li g:image='{ENCODED}'/></rdf:Alt></xmp:Thumbnails>"
HIDING_PLACES = {
    "EXIF strips": {"exif": camera_exif(">", thumbnail=TRACE)},
    "EXIF, unlisted": {"exif": camera_exif() + SMALL},
    "maker's note": {"exif": camera_exif(note=b"settings" + SMALL)},
    "XMP": {"xmp": xmp(elements=THUMBNAILS)},
    "XMP, private": {"xmp": xmp(f'own:Original="{ENCODED}"')},
    "XMP, damaged": {"xmp": xmp(elements=THUMBNAILS)[:-9]},
    "Photoshop": {"segments": [(0xED, b"Photoshop 3.0\0" + resource(0x040C, bytes(28) + SMALL))]},
    "IPTC": {
        "segments": [
            (
                0xED,
                b"Photoshop 3.0\0"
                + resource(0x0404, IPTC + b"\x1c\x02\xca" + len(SMALL).to_bytes(2) + SMALL),
            )
        ]
    },
    "JFIF": {"segments": [(0xE0, b"JFXX\0\x10" + SMALL)]},
    "private segment": {"segments": [(0xE2, b"FPXR\0" + SMALL)]},
}


def shows_the_old_picture(name):
    data = Path(name).read_bytes()
    if name.endswith("png"):
        data += "".join("".join(Image.open(name).text.values()).split()).encode()
    return any(form in data for form in (TRACE, TRACE.hex().encode(), ENCODED[-60:].encode()))


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_no_preview_in_a_jpeg_shows_what_was_painted_out(restore, place):
    Path("in.jpg").write_bytes(jpeg(**HIDING_PLACES[place]))
    assert shows_the_old_picture("in.jpg")
    for name in ("out.jpg", "out.png", "out.tif", "out.webp"):
        restore("in.jpg", name, "--mask", "mask.png")
        assert not shows_the_old_picture(name)
        if place in ("EXIF strips", "EXIF, unlisted"):
            assert tags_of(name) == tags_of("in.jpg")
        elif place in ("XMP", "XMP, private"):
            assert "Grün".encode() in Path(name).read_bytes()
    assert place != "IPTC" or IPTC in Path("out.jpg").read_bytes()


def test_no_preview_in_a_png_shows_what_was_painted_out(restore):
    chunks, block = PngImagePlugin.PngInfo(), camera_exif(thumbnail=TRACE)
    chunks.add_text("Raw profile type exif", f"\nexif\n{len(block):8}\n{block.hex()}\n", zip=True)
    chunks.add_text("workflow", f'{{"input": "{ENCODED}"}}', zip=True)
    chunks.add_text("Author", "Zoë")
    chunks.add(b"prVw", zlib.compress(SMALL, 0))
    Image.fromarray(PIXELS).save("in.png", pnginfo=chunks)
    restore("in.png", "out.png", "--mask", "mask.png")
    assert not shows_the_old_picture("out.png")
    assert (tags_of("out.png"), Image.open("out.png").text) == (
        tags_of("in.png"),
        {"Author": "Zoë"},
    )
    restore("in.png", "copy.png")
    assert b"prVw" in Path("copy.png").read_bytes()


def test_no_preview_in_a_tiff_shows_what_was_painted_out(restore):
    values = {34377: resource(0x040C, SMALL), 700: xmp(elements=THUMBNAILS), 65001: SMALL}
    barred = np.pad(PIXELS[::2, ::2], [(2, 2), (0, 0), (0, 0)])
    with tifffile.TiffWriter("in.tif") as tiff:
        tags = [(code, 1, len(value), value) for code, value in values.items()]
        tiff.write(PIXELS * np.uint16(257), extratags=tags, metadata=None)
        for small in (barred, PIXELS[::2, ::2], PIXELS[::2, ::2] * np.uint16(257)):
            tiff.write(small, subfiletype=1, metadata=None)
    restore("in.tif", "out.tif", "--mask", "mask.png")
    assert not shows_the_old_picture("out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        page, small = (own.asarray() for own in tiff.pages)
    assert abs(small - page.reshape(12, 2, 16, 2, 3).mean(axis=(1, 3))).max() <= 0.5


def test_a_mask_also_covers_the_colour_under_alpha_zero(restore):
    stored = np.dstack([PIXELS, np.full((24, 32), 255, np.uint8)])
    stored[5, 5] = 255, 0, 255, 0
    Image.fromarray(stored).save("in.png")
    restore("in.png", "out.png", "--mask", "mask.png")
    assert Image.open("out.png").getpixel((5, 5))[:3] != (255, 0, 255)


@pytest.mark.parametrize("target", ["out.jpg", "out.tif"])
def test_sizes_follow_an_enlargement(restore, target):
    sizes = xmp('exif:PixelXDimension="32"', "<exif:PixelYDimension>24</exif:PixelYDimension>")
    guides = 0xED, b"Photoshop 3.0\0" + resource(0x0408, b"guides")
    Path("in.jpg").write_bytes(
        jpeg(segments=[guides], exif=camera_exif(), xmp=sizes, dpi=(300, 300))
    )
    restore("in.jpg", target, "--scale", 2)
    found, data = tags_of(target)[2], Path(target).read_bytes()
    assert (found[40962], found[40963], found[37396]) == (64, 48, (20, 12))
    assert Image.open(target).getexif()[282] == 600
    assert (b'Dimension="64"' in data, b">48<" in data, b"guides" in data) == (True, True, False)


@given(
    st.lists(st.tuples(st.integers(6, 320), st.integers(0, 255)), max_size=6), st.integers(0, 99)
)
def test_damaged_metadata_is_mended_or_refused(changes, cut):
    block = bytearray(camera_exif(thumbnail=TRACE))
    for position, value in changes:
        block[position] = value
    with suppress(ValueError):
        mended = exif.up_to_date(bytes(block[: len(block) - cut]), (64, 48), (2.0, 2.0))
        assert exif.up_to_date(mended, (64, 48), (1, 1)) == mended
    resources = resource(0x0404, IPTC) + resource(0x040C, SMALL)
    assert photoshop.up_to_date(resources[: len(resources) - cut], False) == resource(0x0404, IPTC)
