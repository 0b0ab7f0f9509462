import gzip
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from mixtura.io.images.page import ImageFile, Page
from mixtura.io.images.reader import find_images, read_image
from mixtura.io.images.writer import write_image

RNG = np.random.default_rng(0)
BYTES = RNG.integers(0, 256, (12, 16, 4), np.uint8)
WORDS = RNG.integers(0, 65536, (12, 16, 4), np.uint16)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
same = np.testing.assert_array_equal


def copied(source, name=None):
    target = source.with_name(name or f"copy{source.suffix}")
    write_image(target, read_image(source))
    return target


@pytest.mark.parametrize("values", [BYTES, WORDS], ids=["8", "16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_every_bit_and_its_alpha(tmp_path, values, channels):
    stored = np.ascontiguousarray(values[..., :channels].squeeze())
    path = tmp_path / "a.png"
    path.write_bytes(imagecodecs.png_encode(stored))
    page = read_image(path).pages[0]
    assert (page.alpha is not None, page.colour) == (
        channels % 2 == 0,
        ["grey", "rgb"][channels > 2],
    )
    same(imagecodecs.png_decode(copied(path).read_bytes()), stored, strict=True)
    same(tifffile.imread(copied(path, "a.tif")), stored, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".gif", ".tif", ".bmp"])
def test_a_palette_is_expanded(tmp_path, suffix):
    image = Image.fromarray(BYTES[..., :3]).quantize(16)
    image.save(tmp_path / f"a{suffix}")
    same(read_image(tmp_path / f"a{suffix}").pixels, image.convert("RGB"))


@pytest.mark.parametrize("mode", ["P", "L"])
def test_a_transparent_value_becomes_alpha(tmp_path, mode):
    values = BYTES[..., 0] % 4
    image = Image.fromarray(values).convert(mode)
    image.save(tmp_path / "a.png", transparency=2)
    same(read_image(tmp_path / "a.png").pages[0].alpha == 0, values == 2)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_one_bit_stays_one_bit(tmp_path, suffix):
    Image.fromarray(BYTES[..., 0] > 127).save(tmp_path / f"a{suffix}")
    with Image.open(copied(tmp_path / f"a{suffix}")) as image:
        same(image, BYTES[..., 0] > 127, strict=True)


@pytest.mark.filterwarnings("ignore:.*bmp is written without the input's EXIF")
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".bmp"])
def test_orientation_is_applied_and_kept(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(BYTES[..., :3]).save(tmp_path / "a.png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    same(read_image(tmp_path / "a.png").pixels, upright)
    target = copied(tmp_path / "a.png", f"b{suffix}")
    same(ImageOps.exif_transpose(Image.open(target)), upright)
    same(read_image(target).pixels, upright)


@pytest.mark.parametrize("source", [".png", ".tif", ".jpg"])
@pytest.mark.parametrize("target", [".png", ".tif", ".jpg"])
def test_profile_and_resolution_cross_formats(tmp_path, source, target):
    path = tmp_path / f"a{source}"
    Image.fromarray(BYTES[..., :3]).save(path, icc_profile=PROFILE, dpi=(300, 150))
    with Image.open(copied(path, f"b{target}")) as image:
        assert image.info["icc_profile"] == PROFILE
        assert tuple(map(float, image.info["dpi"])) == pytest.approx((300, 150), abs=0.1)


def test_a_grey_palette_with_a_profile_is_rgb_where_it_cannot_be_a_palette(tmp_path):
    Image.fromarray(BYTES[..., 0]).convert("P").save(tmp_path / "a.png", icc_profile=PROFILE)
    with Image.open(copied(tmp_path / "a.png", "b.jpg")) as image:
        assert (image.mode, image.info["icc_profile"]) == ("RGB", PROFILE)


def test_cmyk_stays_cmyk(tmp_path):
    Image.new("CMYK", (8, 8), (10, 100, 200, 30)).save(tmp_path / "a.jpg")
    for name in ("b.jpg", "b.tif"):
        with Image.open(copied(tmp_path / "a.jpg", name)) as image:
            assert image.mode == "CMYK"
            assert image.getpixel((4, 4)) == pytest.approx((10, 100, 200, 30), abs=1)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 9, 8), {"photometric": "minisblack"}),
        ((3, 9, 8), {"photometric": "rgb", "planarconfig": "separate"}),
        ((9, 8, 7), {"photometric": "minisblack", "planarconfig": "contig"}),
        ((9, 8, 3), {"photometric": "rgb", "compression": "lzw", "byteorder": ">"}),
        ((2, 5, 9, 8), {"imagej": True, "metadata": {"axes": "TZYX"}}),
        ((5, 9, 8), {"imagej": True, "truncate": True}),
        ((5, 9, 8), {"ome": True}),
        ((9, 8), {"photometric": "miniswhite"}),
    ],
    ids=str,
)
def test_float_tiff_keeps_its_pages_and_axes(tmp_path, shape, options):
    values = RNG.normal(size=shape).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    with (
        tifffile.TiffFile(tmp_path / "a.tif") as a,
        tifffile.TiffFile(copied(tmp_path / "a.tif")) as b,
    ):
        same(b.asarray(), values, strict=True)
        assert (b.series[0].axes, b.pages[0].photometric) == (
            a.series[0].axes,
            a.pages[0].photometric,
        )


def test_sixteen_bit_colour_pnm_keeps_its_depth(tmp_path):
    data = b"P6\n16 12\n65535\n" + WORDS[..., :3].astype(">u2").tobytes()
    (tmp_path / "a.ppm").write_bytes(data)
    same(read_image(data).pixels, WORDS[..., :3], strict=True)
    assert copied(tmp_path / "a.ppm").read_bytes() == data


def test_an_animation_keeps_its_frames(tmp_path):
    first, *others = (Image.fromarray(BYTES[..., index]) for index in range(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=70)
    with Image.open(copied(tmp_path / "a.gif")) as image:
        assert (image.n_frames, image.info["duration"]) == (3, 70)


@pytest.mark.parametrize(
    ("pages", "name", "cause"),
    [
        ([Page(WORDS[..., 0], "grey")], "a.jpg", "uint16"),
        ([Page(np.zeros((2, 2), "f4"), "grey")], "a.png", "float32"),
        ([Page(BYTES[..., 0], "grey", BYTES[..., 1])], "a.jpg", "transparency"),
        ([Page(BYTES, "cmyk")], "a.png", "CMYK"),
        ([Page(BYTES[..., 0], "grey")] * 2, "a.png", "2 pages"),
        ([Page(BYTES[..., 0], "grey")], "a.xyz", "format"),
    ],
)
def test_a_format_that_would_lose_something_is_refused(tmp_path, pages, name, cause):
    with pytest.raises(ValueError, match=cause):
        write_image(tmp_path / name, ImageFile(tuple(pages), "TIFF"))
    assert not any(tmp_path.iterdir())


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for suffix in ("png", "jpg", "bmp", "gif", "webp", "ppm"):
        Image.fromarray(BYTES[..., :3]).save(folder / f"a.{suffix}")
    (folder / "deep.png").write_bytes(imagecodecs.png_encode(WORDS))
    with tifffile.TiffWriter(folder / "a.tif") as tiff:
        for _ in range(4):
            tiff.write(WORDS[..., 0], compression="zlib", metadata=None)
    return [path.read_bytes() for path in sorted(folder.iterdir())]


@given(share=st.floats(0, 0.9))
def test_a_truncated_file_is_an_error(samples, share):
    for data in samples:
        with pytest.raises(ValueError, match="cannot read"):
            read_image(data[: int(share * len(data))])


@pytest.mark.filterwarnings("ignore")
@given(position=st.integers(0, 300), value=st.integers(0, 255))
def test_a_damaged_file_is_read_or_refused(samples, position, value):
    for data in samples:
        with suppress(ValueError):
            assert read_image(data[:position] + bytes([value]) + data[position + 1 :]).pixels.size


def test_a_header_that_claims_ten_gigapixels_is_refused(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 100_000, 100_000, 16, 2, 0, 0, 0)
    png = imagecodecs.png_encode(WORDS)
    (tmp_path / "a.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )
    tifffile.imwrite(tmp_path / "a.tif", BYTES[..., 0], metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[name].overwrite(100_000)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="170,000,000"):
            read_image(path)


def test_images_are_found_in_folders_and_globs(tmp_path):
    names = ["b.PNG", "a[1].jpg", "sub/c.tif", "notes.txt", "._b.png", ".cache/d.png"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    b, a, c, notes, *_ = (tmp_path / name for name in names)
    assert find_images(tmp_path) == [a, b, c]
    assert find_images([tmp_path / "**" / "*.tif", a, notes, c]) == [c, a, notes]
    with pytest.raises(FileNotFoundError):
        find_images(tmp_path / "absent.png")
    with pytest.raises(ValueError, match="no image matches"):
        find_images(tmp_path / "*.bmp")


def test_an_ordinary_file_needs_only_pillow(tmp_path):
    Image.fromarray(BYTES[..., :3]).save(tmp_path / "a.jpg")
    script = (
        "import sys; from mixtura.io.images.reader import read_image; read_image(sys.argv[1]);"
        "print(*{'tifffile', 'imagecodecs', 'numba'} & set(sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.jpg"]) == b""


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.mp4", b"\0\0\0\x18ftypmp42" + bytes(99), "only mixtura restore reads a video"),
        ("a.avi", b"RIFF\0\0\0\0AVI LIST", "AVI files are not read"),
        ("a.nii", struct.pack("<i340x4s", 348, b"n+1"), "NIfTI files are not read"),
        ("a.nii.gz", gzip.compress(struct.pack("<i340x4s", 348, b"n+1"), mtime=0), "NIfTI files"),
        ("a.wav", b"RIFF\0\0\0\0WAVEfmt ", "it is not a PNG"),
        ("a.png", b"", "it is empty"),
    ],
)
def test_a_file_of_another_kind_is_not_called_damaged(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=cause) as caught:
        read_image(tmp_path / name)
    assert "damaged" not in str(caught.value)
