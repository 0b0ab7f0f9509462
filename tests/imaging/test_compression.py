import io

import numpy as np
import pytest
from oracle_patches import psnr
from photographs import photograph
from PIL import Image

import mixtura as mx
from mixtura.imaging.noise.compression import compression_sigma

BLURS = mx.Blur.gaussian(1.6), mx.Blur.disc(3), mx.Blur.motion(9, 30), mx.Blur.gaussian(0.8)


def shot(scene, blur, sigma, rng):
    blurred = blur.apply(scene)
    return np.uint8(np.rint(255 * (blurred + sigma * rng.normal(size=blurred.shape)).clip(0, 1)))


def decoded(pixels, quality):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file))


@pytest.mark.parametrize("seed", range(8))
def test_a_compressed_picture_deblurs_about_as_well_as_with_its_true_error(seed):
    rng = np.random.default_rng(seed)
    scene, blur = photograph(144, 144, colour=seed in (2, 5)), BLURS[seed % 4]
    pixels = decoded(shot(scene, blur, rng.uniform(0, 0.015), rng), int(rng.integers(30, 93)))
    error = np.std(pixels - 255 * blur.apply(scene))
    found, told = (mx.deblur(pixels, blur.psf, sigma) / 255 for sigma in (None, error))
    clean = blur.crop(scene)
    assert psnr(found, clean) > max(psnr(told, clean) - 0.7, psnr(pixels / 255, clean))


@pytest.mark.parametrize("seed", range(8))
def test_it_is_found_in_any_units_and_crop_and_around_holes(seed):
    rng = np.random.default_rng(seed)
    pixels = shot(photograph(160, 160, colour=seed % 2), BLURS[seed % 3], 0.005, rng)
    pixels, (top, left) = decoded(pixels, int(rng.integers(20, 85))), rng.integers(8, size=2)
    gain = 10 ** rng.uniform(-3, 3)
    moved = gain * (np.rot90(pixels[top:, left:], seed) - 7.0)
    moved[40:60, 10:50] = np.nan
    assert compression_sigma(pixels) > 1
    assert compression_sigma(moved) == pytest.approx(gain * compression_sigma(pixels), rel=0.2)


@pytest.mark.parametrize("sigma", [0, 0.001, 0.01])
@pytest.mark.parametrize("blur", BLURS)
def test_photographs_and_charts_of_squares_do_not_pass_for_compressed(blur, sigma):
    rng = np.random.default_rng(0)
    cells = rng.random((20, 20)), np.indices((20, 20)).sum(axis=0) % 2
    for scene in (photograph(160, 160), *(np.kron(each, np.ones((8, 8))) for each in cells)):
        assert compression_sigma(shot(0.1 + 0.8 * scene, blur, sigma, rng)) == 0


def test_the_command_deblurs_a_jpeg_file(cli, tmp_path):
    scene, blur = photograph(128, 128), mx.Blur.disc(3)
    pixels = shot(scene, blur, 0.005, np.random.default_rng(0))
    Image.fromarray(pixels).save(tmp_path / "in.jpg")
    assert cli("restore", tmp_path / "in.jpg", tmp_path / "out.png", "--blur", "disc:3").status == 0
    result, clean = np.array(Image.open(tmp_path / "out.png")) / 255, blur.crop(scene)
    assert psnr(result, clean) > psnr(pixels / 255, clean) + 1
