"""TIFF files through the command, as libtiff and Pillow see them before and after."""

import functools
import io
import os
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from photographs import photograph, psnr, to_bytes, with_noise
from PIL import Image, TiffImagePlugin

import mixtura as mx
from mixtura.io.images.reader import read_image

same = np.testing.assert_array_equal
RNG = np.random.default_rng(0)
BYTES = RNG.integers(0, 256, (12, 16, 4), np.uint8)
GEO_TAGS = [
    (33550, "d", 3, (30.0, 30.0, 0.0)),
    (33922, "d", 6, (0, 0, 0, 440720.5, 3751320.25, 0)),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32611)),
    (34736, "d", 2, (6378137.0, 298.257223563)),
    (34737, "s", 0, "WGS 84 / UTM zone 11N|"),
]
OTHER_TAGS = [
    (270, "s", 0, "5 µm".encode()),
    (271, "s", 0, "Maker"),
    (286, "2I", 1, (7, 2)),
    (297, "H", 2, (1, 300)),
    (306, "s", 0, "2020:01:02 03:04:05"),
    (315, "s", 0, "Zoë".encode("latin-1")),
    (318, "2I", 2, (3127, 10000, 329, 1000)),
    (700, "B", 12, b"<x:xmpmeta/>"),
    (34264, "d", 16, tuple(np.arange(16) / 3)),
    (34675, 7, 9, b"a profile"),
    (42112, "s", 0, '<GDALMetadata><Item name="unit">m</Item></GDALMetadata>'),
    (50844, "d", 92, tuple(np.arange(92) / 7)),
    (65000, "s", 0, "private text"),
    (65001, "d", 2, (0.5, 1e-9)),
    (65002, 7, 20, bytes(range(20))),
]
# How the pixels are cut up and compressed may change.
STORAGE = {259, 273, 278, 279, 305, 317, 322, 323, 324, 325}
CHANNELS = {"minisblack": 1, "miniswhite": 1, "rgb": 3, "separated": 4, "cielab": 3, "ycbcr": 3}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def copy(cli):
    """Pass a file through the command with nothing to remove, and return what it says."""

    def run(target="out.tif", source="in.tif"):
        result = cli("restore", source, target, "--sigma", 0, "--overwrite")
        assert result.status == 0, result.err
        return result.err

    return run


def tags_of(name):
    """The tags of each page, by Pillow's parser."""
    with open(name, "rb") as file:
        header = file.read(16)
        big = 43 in header[2:4]
        start = b"II+\0" + header[4:] if big else header[:8]
        directory, pages = TiffImagePlugin.ImageFileDirectory_v2(start, prefix=header[:2]), []
        while directory.next:
            file.seek(directory.next)
            directory.load(file)
            pages.append({254: 0} | {c: directory[c] for c in directory if c not in STORAGE})
    return pages


def by_libtiff(name, index=0):
    """A page's samples. It is passed off as grey, or CMYK and YCbCr would be converted."""
    with tifffile.TiffFile(file := io.BytesIO(Path(name).read_bytes())) as tiff:
        tiff.pages[index].tags["PhotometricInterpretation"].overwrite(1)
        return imagecodecs.tiff_decode(file.getvalue(), index=index)


def by_pillow(name, mode="RGBA"):
    with Image.open(name) as image:
        return np.asarray(image.convert(mode))


def write_strip(data, shape, bits, photometric, order="<", more=()):
    """A file of one strip, written without a library."""
    height, width, samples = shape
    shorts = {256: [width], 257: [height], 258: bits, 259: [1], 262: [photometric], 273: [8]}
    shorts |= {277: [samples], 278: [height], 279: [len(data)], **dict(more)}
    body, entries = data + bytes(len(data) % 2), b""
    for code, values in sorted(shorts.items()):
        value = struct.pack(f"{order}{len(values)}H", *values)
        if len(value) > 4:
            value, body = struct.pack(f"{order}I", 8 + len(body)), body + value
        entries += struct.pack(f"{order}HHI4s", code, 3, len(values), value)
    header = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(body))
    count = struct.pack(f"{order}H", len(shorts))
    Path("in.tif").write_bytes(header + body + count + entries + bytes(4))


def packed(values, bits):
    """Rows of samples as the specification packs them: highest bit first, to whole bytes."""
    digits = values.reshape(len(values), -1, 1).astype(int) >> np.arange(bits)[::-1] & 1
    return np.packbits(digits.reshape(len(values), -1), axis=1).tobytes()


def write_any_tiff(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    photometric = pick(*CHANNELS)
    dtype = np.dtype(pick("u1", "u2", "u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4", "f8"))
    kinds = [(), (), (1,), (2,), (0,), (2, 0), (0, 0, 1)]
    extras = pick(*kinds[: {"ycbcr": 1, "cielab": 4}.get(photometric)])
    samples, planar = CHANNELS[photometric] + len(extras), pick(False, True)
    tags = [tag for tag in GEO_TAGS + OTHER_TAGS if rng.random() < 0.5]
    tags += [(274, "H", 1, int(rng.integers(2, 9)))] * pick(0, 1)
    options = {
        "photometric": photometric,
        "planarconfig": None if samples == 1 else "separate" if planar else "contig",
        "extrasamples": extras or None,
        "compression": pick(None, "zlib", "lzw", "packbits"),
        "resolution": pick(None, (300, 150), ((1000, 7), (1000, 7))),
        "resolutionunit": pick(1, 2, 3),
        **pick({}, {"rowsperstrip": 3}, {"tile": (16, 16)}),
    }
    pages = pick(1, 1, 3)
    with tifffile.TiffWriter("in.tif", byteorder=pick("<", ">"), bigtiff=pick(0, 0, 1)) as tiff:
        for _ in range(pages):
            shape = (*rng.integers(5, 20, 2), samples)
            values = np.frombuffer(rng.bytes(np.prod(shape) * dtype.itemsize), dtype)
            values = (rng.normal(size=shape) if dtype.kind == "f" else values).astype(dtype)
            values = values.reshape(shape)
            stored = values[..., 0] if samples == 1 else np.moveaxis(values, 2, 0 if planar else 2)
            tiff.write(stored, extratags=tags, metadata=None, **options)
    return pages


@pytest.mark.parametrize("seed", range(int(os.environ.get("MIXTURA_TIFF_SEEDS", 60))))
def test_any_tiff_keeps_its_values_and_its_tags(copy, seed):
    pages = write_any_tiff(np.random.default_rng(seed))
    assert copy() == ""
    assert tags_of("out.tif") == tags_of("in.tif")
    for index in range(pages):
        same(by_libtiff("out.tif", index), by_libtiff("in.tif", index), strict=True)


@pytest.mark.parametrize("order", "<>")
def test_a_geotiff_keeps_its_place_in_either_byte_order(copy, order):
    tifffile.imwrite("in.tif", BYTES[..., 0], byteorder=order, extratags=GEO_TAGS)
    copy()
    [found] = tags_of("out.tif")
    assert [found[tag[0]] for tag in GEO_TAGS] == [tag[3] for tag in GEO_TAGS]


def test_tags_that_an_output_cannot_keep_are_named(copy):
    tifffile.imwrite("in.tif", BYTES[..., 0], extratags=[*GEO_TAGS, (37724, 7, 8, b"8BIMLayr")])
    assert "Photoshop layers and GeoTIFF tags" in copy("out.png")
    assert copy().endswith("without the input's Photoshop layers\n")


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("bits", [2, 4, 10, 12, 14])
@pytest.mark.parametrize("photometric", [0, 1, 2])
def test_white_stays_white_at_any_depth(copy, order, bits, photometric):
    shape, top = (5, 7, 3 if photometric == 2 else 1), 2**bits - 1
    values = np.resize([0, top, *RNG.integers(0, top, 99)], shape)
    write_strip(packed(values, bits), shape, [bits] * shape[2], photometric, order)
    copy()
    copy("out.png")
    shown = imagecodecs.png_decode(Path("out.png").read_bytes()).reshape(shape)
    brightness = values / top if photometric else 1 - values / top
    assert abs(shown / np.iinfo(shown.dtype).max - brightness).max() < 1e-5
    [found] = tags_of("out.tif")
    assert (found[258][0], found[262]) == (max(bits, 8), photometric)
    if bits > 8:
        assert packed(values, bits) in Path("out.tif").read_bytes()
    else:
        same(by_libtiff("out.tif").reshape(shape), values * (255 // top))


def test_rgb565_looks_as_it_did(copy):
    write_strip(struct.pack("<H", 16 << 11 | 32 << 5 | 31) * 4, (2, 2, 3), [5, 6, 5], 2)
    for name in ("out.tif", "out.png"):
        copy(name)
        same(by_pillow(name, "RGB"), np.full((2, 2, 3), (132, 130, 255)))


def test_premultiplied_alpha_is_divided_out_for_png(copy):
    stored = np.dstack([BYTES[..., :3] * (BYTES[..., 3:] / 255), BYTES[..., 3]]).astype(np.uint8)
    tifffile.imwrite("in.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    copy("out.png")
    same(by_pillow("out.png"), by_pillow("in.tif"))


def test_restored_colour_stays_below_its_premultiplied_alpha(cli):
    alpha = np.tile(np.uint8([255, 40]).repeat(8), (32, 2))
    colour = to_bytes(with_noise(np.ones((32, 32, 3)), 0.1) * 0.9) * (alpha[..., None] / 255)
    tifffile.imwrite("in.tif", np.dstack([colour, alpha]).astype(np.uint8), extrasamples=[1])
    assert cli("restore", "in.tif", "out.tif", "--sigma", 30).status == 0
    assert (by_libtiff("out.tif") <= alpha[..., None]).all()


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_cielab_is_restored_across_the_neutral_axis(cli, dtype):
    unit, signed = 256 ** (np.dtype(dtype).itemsize - 1), dtype.replace("u", "i")
    grey = photograph()
    clean = np.dstack([30 + 190 * grey, 10 * (grey - 0.5), -6 * (grey - 0.5)])
    noisy = np.rint(with_noise(clean, 5) * unit).astype(int)
    tifffile.imwrite("in.tif", noisy.astype(dtype), photometric="cielab")
    assert cli("restore", "in.tif", "out.tif").status == 0
    stored = by_libtiff("out.tif")
    error = np.dstack([stored[..., 0], stored.view(signed)[..., 1:]]) / unit - clean
    assert (np.sqrt(np.mean(error**2, axis=(0, 1))) < [5, 2, 2]).all()
    assert "cannot hold CIELab" in cli("restore", "in.tif", "out.png").err


def test_a_jpeg_compressed_tiff_keeps_its_colours(copy):
    tifffile.imwrite("in.tif", to_bytes(photograph(colour=True)), compression="jpeg")
    copy()
    assert psnr(by_pillow("out.tif"), by_pillow("in.tif"), 255) > 45


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("truncate", [False, True])
def test_imagej_keeps_its_tables_labels_ranges_and_notes(copy, order, truncate):
    values = RNG.integers(0, 4096, (3, 2, 9, 8), np.uint16)
    ramp, dark = np.arange(256, dtype=np.uint8), np.zeros(256, np.uint8)
    metadata = {
        "axes": "ZCYX",
        "mode": "composite",
        "spacing": 0.5,
        "LUTs": [np.stack([ramp, dark, dark]), np.stack([dark, ramp, ramp])],
        "Labels": [f"µ{index}" for index in range(6)],
        "Ranges": (0.0, 900.5, 10.0, 4000.0),
        "Info": "objective = 63×\n",  # noqa: RUF001
    }
    options = {"imagej": True, "byteorder": order, "truncate": truncate}
    tifffile.imwrite("in.tif", values, metadata=metadata, **options)
    copy()
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile("out.tif") as after:
        assert {"LUTs", "Labels", "Ranges", "Info"} < set(after.imagej_metadata)
        np.testing.assert_equal(after.imagej_metadata, before.imagej_metadata)
        same(after.asarray(), values, strict=True)
        assert after.series[0].dataoffset, "ImageJ reads all pages as one run"


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_imagej_keeps_the_table_of_a_single_channel(copy, dtype):
    green = np.outer([0, 256, 0], np.arange(256)).astype(np.uint16)
    values = BYTES[..., 0].astype(dtype)
    tifffile.imwrite("in.tif", values, imagej=True, colormap=green)
    copy()
    assert tags_of("out.tif") == tags_of("in.tif")
    same(tifffile.imread("out.tif"), values, strict=True)


def test_one_file_of_an_ome_set_is_that_file(cli, copy):
    names = ["in.ome.tif", "other.ome.tif"]
    parts = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(names)
    )
    Path("set").mkdir()
    for z, name in enumerate(names):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint8" '
            'DimensionOrder="XYZCT" SizeX="16" SizeY="12" SizeZ="2" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{parts}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"set/{name}", BYTES[..., z], description=xml, metadata=None)
    whole = tifffile.imread("set/in.ome.tif")
    assert whole.shape == (2, 12, 16)
    assert copy("done", "set").startswith("restored 2 of 2")
    same(tifffile.imread("done/in.ome.tif"), whole)
    assert "OME description" in copy("set/out.ome.tif", "set/other.ome.tif")
    same(tifffile.imread("set/out.ome.tif"), BYTES[..., 1], strict=True)


@pytest.mark.parametrize("thumbnail_first", [False, True])
def test_a_thumbnail_is_not_a_page(copy, thumbnail_first):
    pictures = [(BYTES[..., :3], 0), (BYTES[::4, ::4, :3], 1)][:: -1 if thumbnail_first else 1]
    with tifffile.TiffWriter("in.tif") as tiff:
        for values, kind in pictures:
            tiff.write(values, subfiletype=kind, metadata=None)
    copy("out.png")
    same(by_pillow("out.png", "RGB"), BYTES[..., :3])
    copy()
    assert tags_of("out.tif") == tags_of("in.tif")


def test_an_overview_shows_the_restored_page(cli):
    clean = photograph()
    noisy, label = to_bytes(with_noise(clean)), BYTES[:4, :, 0]
    with tifffile.TiffWriter("in.tif") as tiff:
        for values in (noisy, noisy[::2, ::2], label):
            tiff.write(values, subfiletype=int(values is not noisy), metadata=None)
    assert cli("restore", "in.tif", "out.tif").status == 0
    halved = by_libtiff("out.tif").reshape(32, 2, 32, 2).mean(axis=(1, 3))
    assert abs(by_libtiff("out.tif", 1) - halved).max() <= 0.5
    same(by_libtiff("out.tif", 2), label)


def test_rare_kinds_are_refused_by_name(cli):
    def refusal(target="out.tif"):
        result = cli("restore", "in.tif", target)
        assert (result.status, os.path.exists(target)) == (1, False)
        return result.err

    tifffile.imwrite("in.tif", np.ones((4, 4), np.complex64))
    assert "complex64" in refusal()
    tifffile.imwrite("in.tif", np.eye(4, dtype="f4"), compression="lerc")
    assert "LERC" in refusal()
    write_strip(bytes(48), (4, 4, 1), [24], 1)
    assert "24-bit" in refusal()
    write_strip(bytes(64), (4, 4, 4), [8] * 4, 8, more={338: [0]})
    assert "CIELab" in refusal()
    write_strip(bytes(24), (4, 4, 3), [8] * 3, 6, more={530: [2, 2]})
    assert "subsampling" in refusal()
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(BYTES[..., :3], subfiletype=1, subifds=1)
        tiff.write(BYTES[..., 0], photometric="cfa")
    assert "raw file" in refusal()
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(BYTES[..., 0])
        tiff.write(BYTES[..., 0] > 9, subfiletype=4, photometric="mask")
    assert "transparency mask" in refusal("out.png")


def test_a_cut_imagej_stack_is_refused():
    tifffile.imwrite(file := io.BytesIO(), np.ones((5, 9, 8), "u2"), imagej=True, truncate=True)
    with pytest.raises(ValueError, match="truncated"):
        read_image(file.getvalue()[:-50])


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("f4", "-9999"), ("f4", "nan"), ("f4", "-3.40282e+38"), ("i2", "-32768"), ("u2", "0")],
)
@pytest.mark.parametrize("options", [(), ("--blur", "gaussian:0.5")], ids=str)
def test_no_data_is_missing_and_comes_back(cli, dtype, nodata, options):
    clean, gaps = 100 + 900 * photograph(32, 32), np.tri(32, k=-20, dtype=bool)
    gaps[5, 9] = True
    marker = np.finfo("f4").min if "e" in nodata else float(nodata)
    values = np.where(gaps, marker, with_noise(clean, 20)).astype(dtype)
    tifffile.imwrite("in.tif", values, extratags=[*GEO_TAGS, (42113, "s", 0, nodata)])
    assert cli("restore", "in.tif", "out.tif", "--preset", "fast", *options).status == 0
    masked = np.ma.masked_array(values, gaps)
    task = functools.partial(mx.deblur, psf=options[1]) if options else mx.denoise
    found, expected = by_libtiff("out.tif"), task(masked, preset="fast")
    same(found[gaps], values[gaps], strict=True)
    assert psnr(found[~gaps], clean[~gaps]) > psnr(expected[~gaps], clean[~gaps]) - 0.2
    assert tags_of("out.tif") == tags_of("in.tif")


def test_the_tiles_that_a_sparse_file_omits_are_no_data(copy):
    lowest, tile = np.finfo("f4").min, np.ones((16, 16), "f4")
    options = {"shape": (16, 32), "dtype": "f4", "tile": (16, 16)}
    tags = [(42113, "s", 0, "-3.40282346638528898e+38")]
    tifffile.imwrite("in.tif", iter([tile, None]), extratags=tags, **options)
    copy()
    same(by_libtiff("out.tif"), np.hstack([tile, lowest * tile]))


def test_what_a_transparency_mask_hides_is_missing(cli):
    shown = np.tri(32, dtype=bool)
    noisy, results = to_bytes(with_noise(photograph(32, 32))), []
    for hidden in np.uint8([0, 255]):
        with tifffile.TiffWriter("in.tif") as tiff:
            tiff.write(np.where(shown, noisy, hidden), metadata=None)
            tiff.write(shown, subfiletype=4, photometric="mask", metadata=None)
        assert cli("restore", "in.tif", "out.tif", "--sigma", 20, "--overwrite").status == 0
        same(by_libtiff("out.tif")[~shown], hidden)
        results.append(by_libtiff("out.tif")[shown])
    same(*results)
    assert tags_of("out.tif") == tags_of("in.tif")


def test_a_result_is_never_taken_for_no_data_and_a_mask_fills_it(cli):
    values = np.random.default_rng(0).choice(np.int16([-3, 3]), (24, 24))
    values[:2] = 0
    tifffile.imwrite("in.tif", values, extratags=[(42113, "s", 0, "0")])
    Image.fromarray(np.arange(24 * 24).reshape(24, 24) < 24).save("mask.png")
    assert cli("restore", "in.tif", "out.tif", "--sigma", 3, "--mask", "mask.png").status == 0
    same(np.flatnonzero((by_libtiff("out.tif") == 0).any(axis=1)), [1])


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_floats_keep_the_units_and_the_axes(cli, kind):
    counts = RNG.poisson(1 + photograph(16, 16), (2, 2, 16, 16)).astype(np.uint16)
    tifffile.imwrite("in.tif", counts, metadata={"axes": "TZYX"}, **{kind: True})
    assert cli("restore", "in.tif", "out.tif", "--float", "--sigma", 1).status == 0
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == (kind, "TZYX")
        assert kind != "ome" or 'Type="float"' in tiff.ome_metadata
        twin = mx.denoise(counts[1].astype("f4"), 1, channel_axis=None, stack="volume")
        same(tiff.asarray()[1], twin, strict=True)


@pytest.mark.parametrize("tags", [[], [(42113, "s", 0, "-9999")]], ids=["plain", "no-data"])
def test_what_is_not_finite_stays_unless_it_is_masked(cli, tags):
    values = with_noise(photograph(32, 32)).astype("f4")
    values[:9, :12], values[20, 5], values[25, 25] = np.nan, np.inf, np.nan
    tifffile.imwrite("in.tif", values, extratags=tags)
    gaps = ~np.isfinite(values)
    assert cli("restore", "in.tif", "out.tif").status == 0
    same(np.isfinite(found := tifffile.imread("out.tif")), ~gaps)
    same(found[gaps], values[gaps])
    assert cli("restore", "in.tif", "big.tif", "--scale", 2).status == 0
    same(np.isnan(tifffile.imread("big.tif")), np.isnan(values).repeat(2, 0).repeat(2, 1))
    Image.fromarray(gaps).save("mask.png")
    assert cli("restore", "in.tif", "filled.tif", "--mask", "mask.png").status == 0
    assert np.isfinite(tifffile.imread("filled.tif")).all()
