"""Results that a file's integers would clip or round away, and those that they would not."""

import os

import numpy as np
import pytest
import tifffile
from photographs import photograph, to_bytes, with_noise
from PIL import Image, ImageDraw
from scipy import ndimage

import mixtura as mx

same = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def star(top):
    """A blurred point that reaches half of the `top` level, on a sky of a fiftieth."""
    squares = np.add.outer((np.arange(64) - 30) ** 2, (np.arange(64) - 35) ** 2)
    return with_noise(top * (0.02 + 0.5 * np.exp(-squares / 8)), top / 1000)


def flux(image):
    return (image[18:43, 23:48] - np.median(image)).sum()


def counts(mean, dtype="u2"):
    return np.random.default_rng(0).poisson(mean * 2 * photograph()).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "bits"), [("u1", 8), ("u2", 16), ("i2", 15), ("u2", 12)], ids=str
)
def test_a_deblurred_star_keeps_its_flux(cli, dtype, bits):
    values = np.rint(star(2**bits - 1)).astype(dtype)
    source = "in.pgm" if bits == 12 else "in.tif"
    tifffile.imwrite("in.tif", values)
    with open("in.pgm", "wb") as file:
        file.write(b"P5 64 64 4095\n" + values.astype(">u2").tobytes())
    result = cli("restore", source, "out.tif", "--blur", "gaussian:2")
    assert "as floats" in result.err
    assert flux(tifffile.imread("out.tif")) == pytest.approx(flux(values), rel=0.05)
    assert cli("restore", source, "kept.tif", "--blur", "gaussian:2", "--no-float").status == 0
    same(tifffile.imread("kept.tif"), mx.deblur(values, "gaussian:2"), strict=True)


def test_a_scaled_fits_star_keeps_its_flux(cli):
    fits = pytest.importorskip("astropy.io.fits")
    unit = fits.PrimaryHDU(star(1.0))
    unit.scale("int16", "minmax")
    unit.writeto("in.fits")
    assert cli("restore", "in.fits", "out.fits", "--blur", "gaussian:2").status == 0
    assert flux(fits.getdata("out.fits")) == pytest.approx(flux(star(1.0)), rel=0.05)


@pytest.mark.parametrize(("dtype", "offset"), [("u1", 0), ("u2", 0), ("u2", 100), ("i4", 0)])
def test_few_photons_keep_their_flux(cli, dtype, offset):
    values = counts(0.3, dtype)
    tifffile.imwrite("in.tif", values + offset)
    assert "warning" not in cli("restore", "in.tif", "out.tif").err
    assert tifffile.imread("out.tif").mean() - offset == pytest.approx(values.mean(), rel=0.1)


def test_a_faint_sky_counts_beside_bright_stars(cli):
    values = counts(0.3)
    values[20:23, 20:23] = 30000
    tifffile.imwrite("in.tif", values)
    assert cli("restore", "in.tif", "out.tif").status == 0
    assert tifffile.imread("out.tif")[32:].mean() == pytest.approx(values[32:].mean(), rel=0.1)


@pytest.mark.parametrize("cause", ["clip", "rounding"])
def test_a_format_without_floats_is_refused(cli, cause):
    values, flags = counts(0.3), ()
    if cause == "clip":
        values, flags = star(65535).astype("u2"), ("--blur", "gaussian:2")
    Image.fromarray(values).save("in.png")
    result = cli("restore", "in.png", "out.png", *flags)
    assert (result.status, os.listdir()) == (1, ["in.png"])
    assert cause in result.err
    assert "write a .tif, or pass --no-float" in result.err
    assert cli("restore", "in.png", "out.png", "--no-float", *flags).status == 0


def test_the_library_keeps_the_type_and_warns():
    with pytest.warns(match="rounding to uint16 loses much") as caught:
        mx.denoise(counts(1) // 2, mx.PoissonGaussianNoise())
    assert caught[0].filename == __file__


def printed():
    paper = Image.new("L", (96, 48), 255)
    ImageDraw.Draw(paper).multiline_text((2, 2), "Sphinx of black\nquartz, judge\nmy vow", 0)
    return np.asarray(paper) / 255


@pytest.mark.parametrize(
    ("scene", "sigma"),
    [(printed(), 1), (1 - printed(), 1), (photograph() / 10, 1), (np.zeros((48, 48)), 10)],
    ids=["print", "negative", "dusk", "black"],
)
@pytest.mark.parametrize("flags", [(), ("--blur", "gaussian:1"), ("--scale", 2)], ids=str)
def test_ordinary_pictures_keep_their_type(cli, scene, sigma, flags):
    tifffile.imwrite("in.tif", to_bytes(with_noise(ndimage.gaussian_filter(scene, 1), sigma / 255)))
    assert cli("restore", "in.tif", "out.tif", "--preset", "fast", *flags).status == 0
    assert tifffile.imread("out.tif").dtype == np.uint8
