"""What a TIFF says of its place, its axes and its own name stays true of the result."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

same = np.testing.assert_array_equal
STACK = np.random.default_rng(0).integers(900, 1100, (2, 3, 15, 20), np.uint16)
PICTURE = STACK[0, 0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def restore(cli):
    def run(*flags, source="in.tif", target="out.tif"):
        result = cli("restore", source, target, "--preset", "fast", *flags)
        assert result.status == 0, result.err
        return result.err

    return run


def corners(name):
    """Where each of GeoTIFF's three models puts the outer corners of the picture."""
    with tifffile.TiffFile(name) as tiff:
        page = tiff.pages[0]
        scale, tie, matrix, rpc = (
            np.array(page.tags[c].value) for c in (33550, 33922, 34264, 50844)
        )
        outer = np.array([[0, 0], page.shape[1::-1]])
        raster = outer - 0.5 * (page.tags[34735].value[7] == 2)
    by_scale = tie[3:5] + (raster - tie[:2]) * scale[:2] * (1, -1)
    by_matrix = raster @ matrix.reshape(4, 4)[:2, :2].T + matrix.reshape(4, 4)[:2, 3]
    return by_scale, by_matrix, (outer[:, ::-1] - 0.5 - rpc[2:4]) / rpc[7:9]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("raster_type", [1, 2], ids=["area", "point"])
@pytest.mark.parametrize("flags", [("--scale", 1.5, "--sigma", 0), ("--bayer", "RGGB")], ids=str)
def test_a_map_stays_in_its_place(restore, order, raster_type, flags):
    items = '<Item name="STATISTICS_MEAN" sample="0">9</Item><Item name="unit">m</Item>'
    tags = [
        (33550, "d", 3, (30, 20, 0)),
        (33922, "d", 6, (2, 3, 0, 5e5, 4e6, 0)),
        (34264, "d", 16, (30, 4, 0, 5e5, 5, -20, 0, 4e6, *[0] * 7, 1)),
        (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, raster_type)),
        (42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>"),
        (50844, "d", 92, tuple(range(92))),
    ]
    tifffile.imwrite("in.tif", PICTURE, byteorder=order, extratags=tags, resolution=(10, 15))
    assert restore(*flags) == ""
    np.testing.assert_allclose(corners("out.tif"), corners("in.tif"), atol=1e-8)
    with tifffile.TiffFile("out.tif") as tiff:
        page = tiff.pages[0]
        assert np.divide(page.shape[1::-1], page.resolution) == pytest.approx((2, 1))
        assert page.tags[42112].value == '<GDALMetadata><Item name="unit">m</Item></GDALMetadata>'


@pytest.mark.parametrize("kind", ["imagej", "ome", "shaped"])
@pytest.mark.parametrize(
    ("flags", "axes", "sides"),
    [(("--scale", 1.5), "ZCYX", (22, 30)), (("--bayer", "RGGB"), "ZCYXS", (15, 20, 3))],
    ids=["scale", "bayer"],
)
def test_a_hyperstack_keeps_its_axes(restore, kind, flags, axes, sides):
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.3, "PhysicalSizeZ": 2.0, "xorigin": 4}
    tifffile.imwrite("in.tif", STACK, photometric="minisblack", metadata=metadata, **{kind: True})
    restore(*flags)
    with tifffile.TiffFile("out.tif") as tiff:
        [series], zoom = tiff.series, sides[1] / 20
        assert (series.kind, series.axes, series.asarray().shape) == (kind, axes, (2, 3, *sides))
        if kind == "ome":
            pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
            found = pixels["PhysicalSizeX"] * zoom, pixels["PhysicalSizeZ"]
            assert found == pytest.approx((0.3, 2))
        elif kind == "imagej":
            assert tiff.imagej_metadata["xorigin"] == 4 * zoom


@pytest.mark.parametrize("order", "<>")
def test_an_enlargement_drops_imagejs_selections_and_keeps_its_notes(restore, order):
    notes = {"Info": "a note", "Overlays": [b"Iout" + bytes(60)] * 2, "Ranges": (0.0, 9.0)}
    tifffile.imwrite("in.tif", PICTURE, imagej=True, byteorder=order, metadata=notes)
    assert "regions of interest" in restore("--scale", 2)
    with tifffile.TiffFile("out.tif") as tiff:
        assert [tiff.imagej_metadata.get(key) for key in notes] == ["a note", None, (0.0, 9.0)]


def test_a_transparency_mask_is_enlarged(restore):
    shown = np.tri(15, 20, dtype=bool)
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(PICTURE, metadata=None)
        tiff.write(shown, subfiletype=4, photometric="mask", metadata=None)
    assert restore("--scale", 2, "--sigma", 0) == ""
    same(tifffile.imread("out.tif", key=1), shown.repeat(2, 0).repeat(2, 1))


def write_ome(body):
    xml = (
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:a">{body}</OME>'
    )
    options = {"photometric": "minisblack", "metadata": None}
    tifffile.imwrite("in.tif", STACK[0], description=f'<?xml version="1.0"?>{xml}', **options)


def test_an_ome_file_no_longer_names_its_input(restore):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="{c}"><UUID FileName="in.tif">urn:a</UUID></TiffData>'
        for c in range(3)
    )
    write_ome(
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="20" '
        f'SizeY="15" SizeZ="1" SizeC="3" SizeT="1">{planes}</Pixels></Image>'
    )
    restore("--sigma", 50)
    assert not any(word in Path("out.tif").read_bytes() for word in (b"in.tif", b"urn:a"))
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == ("ome", "CYX")
        assert tiff.asarray().std() < STACK.std() / 1.5


def test_a_renamed_ome_file_leaves_the_set_that_a_companion_describes(restore):
    write_ome('<BinaryOnly MetadataFile="all.companion.ome" UUID="urn:b"/>')
    assert "OME description" in restore("--sigma", 0)
    assert b"companion" not in Path("out.tif").read_bytes()


def test_an_ome_description_in_latin_1_is_still_updated(restore):
    tifffile.imwrite("in.tif", PICTURE, ome=True, metadata={"Name": "5 um"})
    Path("in.tif").write_bytes(Path("in.tif").read_bytes().replace(b"5 um", b"5 \xb5m"))
    assert restore("--scale", 2, "--sigma", 0) == ""
    image = tifffile.xml2dict(tifffile.tiffcomment("out.tif"))["OME"]["Image"]
    assert (image["Name"], image["Pixels"]["SizeX"]) == ("5 µm", 40)
