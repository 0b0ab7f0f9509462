"""FITS files through the command, as astropy's own scaling reads them."""

import gzip
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile
from photographs import photograph, with_noise
from PIL import Image

import mixtura as mx
from mixtura import _extras

fits = pytest.importorskip("astropy.io.fits")

same = np.testing.assert_array_equal
CLEAN = 20 + 80 * photograph(24, 32)
NOISY = with_noise(CLEAN, 4)
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRPIX1": 16.5, "CRVAL1": 83.8, "CD1_1": -1e-4}
HEADER = fits.Header([("OBJECT", "M42", "the target"), *SKY.items(), ("HISTORY", "flat-fielded")])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def restore(cli):
    def run(*options, source="in.fits", target="out.fits"):
        result = cli("restore", source, target, "--overwrite", "--preset", "fast", *options)
        assert result.status == 0, result.err
        return result.err

    return run


def cards(name, index=0):
    with fits.open(name, do_not_scale_image_data=True) as units:
        units.verify("exception")
        found = (tuple(card) for card in units[index].header.cards if "Mixtura" not in str(card))
        return sorted(found, key=lambda card: card[0])


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_every_type_is_restored_and_keeps_its_header(restore, dtype):
    values = NOISY.astype(dtype)
    fits.writeto("in.fits", values, HEADER)
    assert restore("--sigma", 4) == ""
    same(fits.getdata("out.fits"), mx.denoise(values, 4, preset="fast"))
    assert cards("out.fits") == cards("in.fits")
    record = f"Restored by Mixtura {mx.__version__}: sigma=4.0, preset=fast"
    assert list(fits.getheader("out.fits")["HISTORY"]) == ["flat-fielded", record]


@pytest.mark.parametrize("scaling", [{}, {"BZERO": 32768}, {"BSCALE": 0.01, "BZERO": 50}], ids=str)
def test_scaled_values_are_restored_in_their_units_and_blanks_stay(restore, scaling):
    scale, zero = scaling.get("BSCALE", 1), scaling.get("BZERO", 0)
    stored, holes = np.rint((NOISY - zero) / scale).astype("i2"), np.eye(24, 32, dtype=bool)
    unit = fits.PrimaryHDU(np.where(holes, np.int16(-32768), stored), HEADER)
    unit.header.update(scaling, BLANK=-32768)
    unit.writeto("in.fits")
    values = np.where(holes, np.nan, stored * float(scale) + zero)
    # In the type that the command reads them as, since the gates magnify a last digit.
    expected = mx.denoise(values.astype("f4" if scale == 1 else "f8"), 4, preset="fast")
    restore("--sigma", 4)
    found = fits.getdata("out.fits", do_not_scale_image_data=True)
    same(found == -32768, holes)
    assert abs(found * float(scale) + zero - expected)[~holes].max() < 0.6 * scale
    assert cards("out.fits") == cards("in.fits")
    restore("--sigma", 4, "--float")
    found, header = fits.getdata("out.fits", header=True)
    np.testing.assert_allclose(found, np.where(holes, np.nan, expected), atol=1e-3)
    assert (header["OBJECT"], {"BLANK", "BZERO", "BSCALE"} & set(header)) == ("M42", set())


def test_each_plane_of_a_cube_is_restored_and_nan_stays(restore):
    cube = np.float32([[NOISY, NOISY[::-1], NOISY * np.nan]])
    cube[0, 0, 3, 4] = np.nan
    fits.writeto("in.fits", cube, HEADER)
    restore("--sigma", 4)
    found = fits.getdata("out.fits")
    same(np.isnan(found), np.isnan(cube))
    same(found[0, 1], mx.denoise(cube[0, 1], 4, preset="fast"))


@pytest.mark.parametrize("kind", ["ImageHDU", "CompImageHDU"])
def test_science_extensions_are_restored_and_the_others_copied(restore, kind):
    values, make = NOISY.astype("i2"), getattr(fits, kind)
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1.5, 2.5])])
    parts = [make(values, HEADER, name="SCI"), fits.ImageHDU(NOISY.astype("u2"), name="DQ")]
    parts += [table, make(values[::-1], name="SCI")]
    fits.HDUList([fits.PrimaryHDU(header=HEADER), *parts]).writeto("in.fits", checksum=True)
    assert restore("--sigma", 4) == "in.fits: left the extensions DQ as they are\n"
    with warnings.catch_warnings(action="error"), fits.open("out.fits", checksum=True) as units:
        assert (units[0].header["OBJECT"], units[1].header["CRPIX1"]) == ("M42", 16.5)
        same(units[1].data, mx.denoise(values, 4, preset="fast"))
        same(units["DQ"].data, NOISY.astype("u2"))
        same(units[3].data["flux"], [1.5, 2.5])
        same(units[4].data, mx.denoise(values[::-1], 4, preset="fast"))


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_compressed_files_are_found_and_stay_compressed(restore, dtype):
    Path("night").mkdir()
    fits.writeto("night/a.b.fits.gz", NOISY.astype(dtype), HEADER)
    fits.CompImageHDU(NOISY.astype(dtype), HEADER).writeto("night/c.fits.fz")
    restore("--sigma", 4, source="night", target="done")
    for name in ("a.b.fits.gz", "c.fits.fz"):
        expected = mx.denoise(fits.getdata(f"night/{name}").astype(dtype), 4, preset="fast")
        same(fits.getdata(f"done/{name}"), expected)
    assert Path("done/a.b.fits.gz").read_bytes().startswith(b"\x1f\x8b")
    with fits.open("done/c.fits.fz") as units:
        assert (type(units[1]), units[1].header["OBJECT"]) == (fits.CompImageHDU, "M42")
    restore("--sigma", 0, "--format", "tif", source="night", target="tiffs")
    assert sorted(os.listdir("tiffs")) == ["a.b.tif", "c.tif"]


def test_a_card_against_the_standard_is_passed_on_quietly(restore):
    fits.writeto("in.fits", NOISY, HEADER)
    card = b"OBJECT  ='M42'  as noted"
    data = Path("in.fits").read_bytes().replace(b"OBJECT  = 'M42     '    ", card)
    Path("in.fits").write_bytes(data)
    assert restore("--sigma", 0) == ""
    assert card in Path("out.fits").read_bytes()


@pytest.mark.parametrize("order", ["BOTTOM-UP", "TOP-DOWN", None])
def test_other_formats_and_masks_are_as_a_viewer_shows_the_image(restore, order):
    values = NOISY.astype("u1")
    shown = values if order == "TOP-DOWN" else values[::-1]
    fits.writeto("in.fits", values, fits.Header({"ROWORDER": order} if order else {}))
    assert "FITS header" in restore("--sigma", 0, target="out.png")
    same(Image.open("out.png"), shown)
    restore("--sigma", 0, source="out.png")
    same(Image.open("out.fits"), shown)
    holes = np.zeros(values.shape, np.uint8)
    holes[2:5, 3:9] = 1
    Image.fromarray(holes).save("mask.png")
    fits.writeto("mask.fits", holes[::-1])
    for mask in ("mask.png", "mask.fits"):
        restore("--mask", mask, target="out.png")
        changed = np.asarray(Image.open("out.png")) != shown
        assert (changed[2:5, 3:9].any(), changed[holes == 0].any()) == (True, False)


@pytest.mark.parametrize("rows", [3, 4])
def test_a_psf_lies_the_same_way_up_as_its_picture(restore, rows):
    psf = np.uint8([[0, 9, 40], [5, 90, 0], [20, 30, 0], [0, 0, 9]])[:rows]
    fits.writeto("in.fits", NOISY)
    fits.writeto("psf.fits", psf)
    np.save("psf.npy", psf)
    centred = np.pad(psf, [(0, 1 - rows % 2), (0, 0)])
    Image.fromarray(centred[::-1]).save("psf.png")
    for name, array in {"psf.fits": psf, "psf.npy": psf, "psf.png": centred}.items():
        restore("--blur", name, "--sigma", 4)
        expected = mx.deblur(NOISY, array, 4, preset="fast")
        np.testing.assert_allclose(fits.getdata("out.fits"), expected, atol=0.01)


WORLDS = {
    "CD": {"CD1_1": -1e-3, "CD1_2": 3e-4, "CD2_1": 2e-4, "CD2_2": 1e-3},
    "PC": {"CDELT1": -1e-3, "CDELT2": 2e-3, "PC1_2": 0.4, "PC2_1": -0.3},
    "PC alone": {"PC1_1": -1e-3, "PC1_2": 4e-4, "PC2_2": 1e-3},
    "CROTA": {"CDELT1": -1e-3, "CDELT2": 1e-3, "CROTA2": 30.0},
    "SIP": {"CD1_1": -1e-3, "CD2_2": 1e-3, "CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP"}
    | {"A_ORDER": 2, "B_ORDER": 2, "CRPIX2": 4, "A_2_0": 1e-3, "A_1_1": -2e-3, "B_0_2": 3e-3},
}


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize("kind", WORLDS)
def test_an_enlarged_image_stays_where_it_was_on_the_sky(restore, kind):
    from astropy.wcs import WCS

    header = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRPIX1": 9, "CRVAL1": 83.8}
    header |= {"CTYPE1A": "X", "CTYPE2A": "Y", "CRVAL2A": 7.0} | WORLDS[kind]
    fits.writeto("in.fits", NOISY[:23], fits.Header(header))
    assert restore("--scale", 1.5, "--sigma", 0) == ""
    old = np.array([[0, 0], [31, 22], [5, 17.5]])
    new = (old + 0.5) * np.divide(fits.getdata("out.fits").shape, (23, 32))[::-1] - 0.5
    for key in " " if kind == "SIP" else " A":
        before, after = (WCS(fits.getheader(f"{name}.fits"), key=key) for name in ("in", "out"))
        np.testing.assert_allclose(
            after.all_pix2world(new, 0), before.all_pix2world(old, 0), atol=1e-9
        )


def test_what_cannot_be_rescaled_goes_and_flags_stay_over_their_pixels(restore):
    old = {"DATASEC": "[1:32,1:24]", "AMDX1": 67.2, "CNPIX1": 9, "XPIXSZ": 3.8, "DATAMAX": 999}
    flags = np.uint16(NOISY > 70) * 40000
    units = [fits.PrimaryHDU(NOISY, fits.Header(old)), fits.ImageHDU(flags, HEADER, name="DQ")]
    fits.HDUList(units).writeto("in.fits")
    assert "sections such as DATASEC and plate solution" in restore("--scale", 2)
    found, header = fits.getdata("out.fits", header=True)
    assert set(old) & set(header) == {"XPIXSZ", "DATAMAX"}
    assert (header["XPIXSZ"], header["DATAMAX"]) == (1.9, pytest.approx(found.max()))
    same(fits.getdata("out.fits", "DQ"), flags.repeat(2, 0).repeat(2, 1))
    assert fits.getheader("out.fits", "DQ")["CRPIX1"] == 32.5


@pytest.mark.parametrize("kind", ["ImageHDU", "CompImageHDU"])
def test_an_unnamed_extension_is_copied(restore, kind):
    parts = [getattr(fits, kind)(values) for values in (NOISY, NOISY[::-1].astype("f4"))]
    fits.HDUList([fits.PrimaryHDU(), *parts]).writeto("in.fits")
    restore("--sigma", 4)
    assert np.std(fits.getdata("out.fits", 1) - CLEAN) < 3.5
    same(fits.getdata("out.fits", 2), fits.getdata("in.fits", 2))


def test_a_thumbnail_goes_with_what_is_painted_out(restore):
    small = fits.ImageHDU(NOISY[::2, ::2], name="Thumbnail")
    fits.HDUList([fits.PrimaryHDU(NOISY), small]).writeto("in.fits")
    Image.fromarray(np.eye(24, 32, dtype=bool)).save("mask.png")
    assert "without the input's thumbnail" in restore("--mask", "mask.png")
    assert len(fits.info("out.fits", output=False)) == 1


def test_a_mosaic_is_denoised_colour_by_colour(cli, restore):
    gains = np.tile([[30, 15], [15, 5]], (33, 33))[:63, :63]
    clean = gains * (60 + 40 * photograph(63, 63))
    fits.writeto("in.fits", with_noise(clean, 60).astype("u2"), fits.Header({"BAYERPAT": "RGGB"}))
    assert "Bayer mosaic" in restore()
    found, header = fits.getdata("out.fits", header=True)
    assert (header["BAYERPAT"], np.std(found - clean) < 55) == ("RGGB", True)
    for row, column in np.ndindex(2, 2):
        assert abs(np.mean((found - clean)[row::2, column::2])) < 8
    assert "--bayer" in cli("restore", "in.fits", "big.fits", "--scale", 2).err


def test_a_mosaic_and_a_colour_tiff_become_three_planes(restore):
    raw = NOISY.astype("u2")
    fits.writeto("in.fits", raw, fits.Header([("BAYERPAT", "RGGB")]))
    restore("--bayer", "RGGB")
    found, header = fits.getdata("out.fits", header=True)
    same(found, np.moveaxis(colour := mx.demosaic(raw, "RGGB", preset="fast"), 2, 0))
    assert "BAYERPAT" not in header
    tifffile.imwrite("in.tif", colour)
    restore("--sigma", 0, source="in.tif")
    same(fits.getdata("out.fits"), np.moveaxis(colour[::-1], 2, 0))


def test_a_file_that_cannot_be_read_says_why(cli, monkeypatch):
    fits.writeto("whole.fits", NOISY)
    Path("cut.fits").write_bytes(Path("whole.fits").read_bytes()[:5000])
    fits.PrimaryHDU(np.arange(9.0)).writeto("line.fits")
    assert "truncated" in cli("restore", "cut.fits", "out.fits").err
    assert "holds no image" in cli("restore", "line.fits", "out.fits").err
    Path("odd.fits").write_bytes(Path("whole.fits").read_bytes().replace(b"NAXIS1", b"NAXISX"))
    assert "header is damaged" in cli("restore", "odd.fits", "out.fits").err
    Path("other.gz").write_bytes(gzip.compress(bytes(99)))
    assert "unpack it first" in cli("restore", "other.gz", "out.fits").err
    tifffile.imwrite("in.tif", NOISY)
    monkeypatch.setattr(_extras, "installed", lambda module: False)
    assert "pip install 'mixtura[fits]'" in cli("restore", "in.tif", "out.fits").err
    assert not Path("out.fits").exists()
