"""Camera raw files, as small DNGs of a known scene."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from photographs import photograph, psnr, to_bytes
from PIL import Image

from mixtura.io.images.reader import read_image

SCENE = 0.9 * photograph(96, 128, colour=True)
BLACK, WHITE, NEUTRAL = 256, 4095, (0.5, 1.0, 0.7)
# The camera's primaries are those of sRGB.
XYZ_TO_CAMERA = [3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.204, 1.057]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fractions(values):
    return [number for value in values for number in (round(10_000 * value), 10_000)]


def save_dng(name, photons=1e9, orientation=1):
    """A preview, with the mosaic below it, as cameras write them."""
    light = np.where(SCENE > 0.04045, ((SCENE + 0.055) / 1.055) ** 2.4, SCENE / 12.92) * NEUTRAL
    rows, columns = np.indices(SCENE.shape[:2])
    counts = np.random.default_rng(0).poisson(
        light[rows, columns, rows % 2 + columns % 2] * photons
    )
    mosaic = np.rint(BLACK + counts / photons * (WHITE - BLACK)).clip(0, WHITE).astype(np.uint16)
    camera = [
        (271, "s", 0, "Maker"),
        (272, "s", 0, "Model"),
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50721, "2i", 9, fractions(XYZ_TO_CAMERA)),
        (50728, "2I", 3, fractions(NEUTRAL)),
        (50778, "H", 1, 21),
    ]
    sensor = [
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50714, "H", 1, BLACK),
        (50717, "H", 1, WHITE),
    ]
    with tifffile.TiffWriter(name) as tiff:
        preview = to_bytes(SCENE[::4, ::4])
        tiff.write(preview, subfiletype=1, subifds=1, extratags=camera, metadata=None)
        tiff.write(mosaic, photometric="cfa", extratags=sensor, metadata=None)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, -1), (8, 1)])
def test_it_is_developed_upright_with_the_camera_s_white_balance(orientation, turns):
    save_dng("a.dng", orientation=orientation)
    developed, scene = read_image("a.dng").pixels / 65535, np.rot90(SCENE, turns)
    assert psnr(developed, scene) > 25  # Demosaicing loses the rest.
    np.testing.assert_allclose(developed.mean((0, 1)), scene.mean((0, 1)), atol=0.01)


def test_a_folder_s_raw_file_becomes_a_cleaner_tiff_without_the_preview(cli):
    os.mkdir("shots")
    save_dng("shots/a.DNG", photons=100)
    save_dng("clean.dng")
    assert cli("restore", "shots", "done").status == 0
    with tifffile.TiffFile("done/a.tif") as tiff:
        [page] = tiff.pages
        pixels = page.asarray()
        assert (page.tags["Make"].value, page.subifds) == ("Maker", None)
        assert "DNGVersion" not in page.tags
    assert pixels.dtype == np.uint16
    assert Image.open(io.BytesIO(Path("done/a.tif").read_bytes())).info["icc_profile"]
    clean, noisy = (read_image(name).pixels for name in ("clean.dng", "shots/a.DNG"))
    assert psnr(pixels, clean, 65535) > psnr(noisy, clean, 65535) + 2


def test_what_cannot_be_done_is_refused(cli, monkeypatch):
    save_dng("a.dng")
    data = Path("a.dng").read_bytes()
    assert "only read" in cli("restore", "a.dng", "b.dng").err
    for length in (30, len(data) // 2):
        Path("cut.dng").write_bytes(data[:length])
        assert "damaged" in cli("restore", "cut.dng", "out.tif").err
    monkeypatch.setattr("mixtura.io.images.page.MAX_PIXELS", 1000)
    assert "the limit is" in cli("restore", "a.dng", "out.tif").err
    assert sorted(os.listdir()) == ["a.dng", "cut.dng"]
