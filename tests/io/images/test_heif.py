"""HEIC and AVIF, as the libraries that phones' files are read with see them."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from photographs import photograph, psnr, to_bytes, with_noise
from PIL import Image, ImageCms, ImageOps

from mixtura.io.images.reader import read_image
from mixtura.io.images.writer import write_image

CLEAN = photograph(64, 96, colour=True)
NOISY = to_bytes(with_noise(CLEAN))
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"></x:xmpmeta>'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exif_of(orientation):
    exif = Image.Exif()
    exif.update({271: "Maker", 274: orientation})
    return exif.tobytes()


def save(name, pixels, **options):
    if name.endswith(".avif"):
        chroma = "4:4:4" if pixels.ndim == 3 else "4:0:0"
        return Image.fromarray(pixels).save(name, quality=100, subsampling=chroma, **options)
    mode = Image.fromarray(pixels.astype(np.uint8)).mode + ";16" * (pixels.itemsize - 1)
    size, options = pixels.shape[1::-1], {"quality": 100, "chroma": 444} | options
    return pillow_heif.encode(mode, size, pixels.tobytes(), name, **options)


def shown(name):
    """The picture as a viewer has it, and its metadata."""
    if name.endswith(".heic"):
        file = pillow_heif.open_heif(name, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        return np.asarray(file), file.info
    with Image.open(name) as image:
        return np.asarray(ImageOps.exif_transpose(image)), image.info


@pytest.mark.parametrize("source", ["in.heic", "in.avif"])
@pytest.mark.parametrize(
    ("target", "orientation"), [("out.heic", 6), ("out.avif", 7), ("out.jpg", 8)]
)
def test_noise_goes_and_profile_and_orientation_stay(cli, source, target, orientation):
    save(source, NOISY, exif=exif_of(orientation), icc_profile=PROFILE, xmp=XMP)
    result = cli("restore", source, target)
    assert result.status == 0
    assert "warning" not in result.err
    clean = Image.fromarray(to_bytes(CLEAN))
    clean.getexif()[274] = orientation
    upright = np.asarray(ImageOps.exif_transpose(clean))
    pixels, info = shown(target)
    assert psnr(pixels, upright, 255) > psnr(shown(source)[0], upright, 255) + 5
    assert (info["icc_profile"], info["xmp"]) == (PROFILE, XMP)
    assert b"Maker" in info["exif"]


@pytest.mark.parametrize("name", ["in.heic", "in.avif"])
@pytest.mark.parametrize("channels", [0, slice(3), [0, 1, 2, 1]], ids=["grey", "rgb", "rgba"])
def test_channels_and_an_odd_size_are_kept(cli, name, channels):
    pixels = np.ascontiguousarray(to_bytes(CLEAN)[:63, :75, channels])
    save(name, pixels, exif=exif_of(6))
    assert cli("restore", name, name, "--sigma", 0, "--overwrite").status == 0
    assert psnr(shown(name)[0], np.rot90(pixels, -1), 255) > 37


def test_a_tiled_picture_is_not_shifted(cli):
    pixels = np.tile(to_bytes(CLEAN), (1, 6, 1))[:63, :531].copy()
    save("in.heic", pixels, exif=exif_of(6), chroma=420)
    assert cli("restore", "in.heic", "out.heic", "--sigma", 0).status == 0
    assert psnr(shown("out.heic")[0], shown("in.heic")[0], 255) > 37


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_depth_and_an_hdr_colour_space_are_kept(cli, suffix, bits):
    top, source = 2**bits - 1, f"in.{suffix}"
    levels = np.rint(CLEAN * top).astype(np.uint16)
    if suffix == "heic":
        colours = {"color_primaries": 9, "transfer_characteristics": 18, "full_range_flag": 1}
        save(source, levels << (16 - bits), bit_depth=bits, **colours)
    else:
        data = imagecodecs.avif_encode(levels, 95, bitspersample=bits, primaries=9, transfer=18)
        Path(source).write_bytes(data)
    assert psnr(read_image(source).pixels / 65535, CLEAN) > 44
    for target in ("out.heic", "out.avif"):
        assert cli("restore", source, target, "--sigma", 0).status == 0
        info = pillow_heif.open_heif(target).info
        assert (info["bit_depth"], info["nclx_profile"]["transfer_characteristics"]) == (bits, 18)
        assert psnr(read_image(target).pixels / 65535, CLEAN) > 38
    assert cli("restore", source, "out.png", "--sigma", 0).err == ""
    assert b"cICP\x09\x12\x00\x01" in Path("out.png").read_bytes()
    assert "without the input's colour space" in cli("restore", source, "a.tif", "--sigma", 0).err
    assert "cannot hold uint16" in cli("restore", source, "out.jpg").err
    assert "cannot hold uint16" in cli("restore", "out.png", "deep.heic").err


def test_nothing_shows_what_was_painted_out(cli):
    Image.fromarray(NOISY).save(preview := io.BytesIO(), "JPEG")
    exif = Image.Exif()
    exif.get_ifd(34665)[37500] = preview.getvalue()
    file = pillow_heif.from_bytes("RGB", (96, 64), NOISY.tobytes())
    file.add_frombytes("RGB", (96, 64), NOISY.tobytes())
    file.save("in.heic", thumbnails=[48], exif=exif.tobytes())
    assert pillow_heif.open_heif("in.heic").info["thumbnails"]
    Image.fromarray(np.eye(64, 96, dtype=bool)).save("mask.png")
    assert "further pictures" in cli("restore", "in.heic", "out.heic", "--mask", "mask.png").err
    result = pillow_heif.open_heif("out.heic")
    assert (len(result), result.info["thumbnails"]) == (1, [])
    assert preview.getvalue()[-200:] not in Path("out.heic").read_bytes()


@pytest.mark.parametrize("name", ["in.heic", "in.avif"])
def test_a_file_that_is_cut_or_too_large_is_refused(name, monkeypatch):
    save(name, NOISY)
    data = Path(name).read_bytes()
    for length in (20, 200, len(data) // 2):
        with pytest.raises(ValueError, match="cannot read"):
            read_image(data[:length])
    monkeypatch.setattr("mixtura.io.images.page.MAX_PIXELS", 1000)
    with pytest.raises(ValueError, match="the limit is"):
        read_image(name)


def test_an_animation_is_not_cut_to_its_first_frame():
    first, second = (Image.fromarray(pixels) for pixels in (NOISY, ~NOISY))
    first.save("in.avif", save_all=True, append_images=[second], speed=10)
    with pytest.raises(ValueError, match="animated AVIF"):
        read_image("in.avif")


def test_a_grey_avif_with_alpha_stays_grey():
    grey, alpha = NOISY[..., 0], NOISY[..., 1]
    Image.fromarray(np.dstack([grey, alpha])).save("in.png")
    write_image("out.avif", read_image("in.png"))
    [page] = read_image("out.avif").pages
    assert page.pixels.shape == grey.shape
    np.testing.assert_allclose([page.pixels, page.alpha], [grey / 1, alpha / 1], atol=8)
