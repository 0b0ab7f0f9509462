"""Denoising the arrays that users really bring."""

import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photographs import photograph, psnr, to_bytes, with_noise
from PIL import Image, ImageDraw

import mixtura as mx
from mixtura.imaging import tiling

SIGMA = 20 / 255
CLEAN = photograph()
NOISY = with_noise(CLEAN)
COLOUR = photograph(colour=True)


@pytest.mark.parametrize("known", [True, False], ids=["given", "estimated"])
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("u1", 150, 50),
        ("u2", 40000, 12000),
        (">u2", 2500, 750),
        ("i2", 10000, -5000),
        ("i8", 1e6, 1e15),
        ("f2", 1, 0),
        ("f4", 1e-6, 0),
        ("f8", 1e4, -500),
        ("f8", 1, 1e9),
        ("f8", 1e-100, 0),
    ],
)
def test_type_and_units_change_nothing(dtype, scale, offset, known):
    image = NOISY * scale + offset
    image = (image if "f" in dtype else image.round()).astype(dtype)
    result = mx.denoise(image, SIGMA * scale if known else None)
    assert (result.dtype, result.shape) == (image.dtype, image.shape)
    reference = psnr(mx.denoise(NOISY, SIGMA if known else None), CLEAN)
    assert reference > psnr(NOISY, CLEAN) + 2.5
    assert psnr((result.astype(float) - offset) / scale, CLEAN) == pytest.approx(reference, abs=0.1)


def test_a_faint_ramp_comes_back_smooth_with_its_mean():
    ramp = np.tile(np.linspace(30000, 30200, 96), (96, 1))
    noisy = with_noise(ramp, 20).round().astype(np.uint16)
    result = mx.denoise(noisy)
    assert result.mean() == pytest.approx(noisy.mean(), abs=0.3)
    assert np.std(result - ramp) < 4


@pytest.mark.parametrize("mean", [0.3, 1])
def test_dtype_keeps_what_rounding_would_destroy(mean):
    counts = np.random.default_rng(0).poisson(mean * CLEAN / CLEAN.mean()).astype(np.uint16)
    with pytest.warns(UserWarning, match="dtype=float"):
        rounded = mx.denoise(counts, preset="fast")
    with warnings.catch_warnings(action="error"):
        kept = mx.denoise(counts, preset="fast", dtype="float32")
    assert (kept.dtype, kept.mean()) == (np.float32, pytest.approx(counts.mean(), rel=0.05))
    assert abs(kept - rounded).max() < 0.501
    assert mx.denoise(1000 * NOISY, 80, preset="fast", dtype=np.uint8).max() == 255
    with pytest.raises(ValueError, match="dtype must be"):
        mx.denoise(counts, dtype=bool)


def test_sigma_in_the_wrong_units_gets_a_warning():
    with pytest.warns(UserWarning, match="image's own units") as caught:
        mx.denoise(to_bytes(NOISY), sigma=0.08)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="image's own units"):
        mx.denoise(NOISY, sigma=20)


def text_page():
    page = Image.new("L", (200, 120), 255)
    ImageDraw.Draw(page).multiline_text((2, 2), "Nothing here is noise, not one dot\n" * 8, 0)
    return np.asarray(page)


@pytest.mark.parametrize(
    "image",
    [
        to_bytes(photograph(128, 192)),
        to_bytes(photograph(128, 192, colour=True)),
        to_bytes(3 * photograph(128, 192) - 1),
        np.full((32, 32), 255, np.uint8),
        np.zeros((32, 32, 3)),
        text_page(),
        np.uint8([[238, 255, 34], [34, 102, 255]])[(np.indices((32, 32)) // 4).sum(axis=0) % 2],
        np.uint8(Image.fromarray(to_bytes(CLEAN)).convert("1")) * 255,
    ],
    ids=["grey", "colour", "saturated", "white", "black", "text", "chequered", "dithered"],
)
def test_a_clean_image_is_all_but_unchanged(image):
    result = mx.denoise(image)
    assert psnr(result, image, 255) > 45
    assert abs(result.astype(float) - image).max() < 25


@pytest.mark.parametrize("sigma", [SIGMA, None])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_pixel_is_filled_and_does_not_spread(bad, sigma):
    holed = NOISY.copy()
    holed[10, 50] = bad
    result, reference = mx.denoise(holed, sigma), mx.denoise(NOISY, sigma)
    assert abs(result - reference).max() < 0.1
    assert psnr(result, CLEAN) == pytest.approx(psnr(reference, CLEAN), abs=0.15)


def test_masked_values_are_missing():
    image = to_bytes(NOISY)
    image[8:10, 50:52] = 0
    result = mx.denoise(np.ma.masked_equal(image, 0), 20)
    assert result.dtype == np.uint8
    assert abs(result[8:10, 50:52] - 255 * CLEAN[8:10, 50:52]).max() < 30


def test_what_is_mirrored_into_a_wide_hole_does_not_stay_there():
    scene = np.zeros((64, 96))
    scene[28:36, 24:32] = 1
    holed = np.where(np.arange(96) < 48, with_noise(scene, 0.03), np.nan)
    assert abs(mx.denoise(holed, 0.03)[:, 48:]).max() < 0.15


@pytest.mark.parametrize("scattered", [False, True])
def test_many_missing_pixels_cost_the_others_little(scattered):
    holes = np.random.default_rng(0).random((64, 64)) < 0.1 if scattered else np.tri(64) > 0
    whole, holed = (
        mx.denoise(image, 20 / 255) for image in (NOISY, np.where(holes, np.nan, NOISY))
    )
    assert psnr(holed[~holes], CLEAN[~holes]) > psnr(whole[~holes], CLEAN[~holes]) - 0.5


def test_a_few_bright_pixels_above_a_plateau_are_not_clipped():
    image = np.minimum(with_noise(np.tile(CLEAN, (3, 3)), 0.02), 0.8)
    image[100:102, 100:102] = 3
    assert mx.denoise(image, 0.02)[100, 100] > 2.5


def test_a_wild_pixel_harms_only_its_neighbours():
    spiked = NOISY.copy()
    spiked[2, 2] = 1e30
    result = mx.denoise(spiked, SIGMA)
    assert np.isfinite(result).all()
    assert psnr(result[24:], CLEAN[24:]) > psnr(mx.denoise(NOISY, SIGMA)[24:], CLEAN[24:]) - 0.2


@given(st.integers(1, 20), st.sampled_from([1, 2, 8, 64]), st.sampled_from([(), (1,), (2,), (3,)]))
def test_any_small_shape_is_kept(height, width, channels):
    image = np.random.default_rng(height).random((height, width, *channels), np.float32)
    for sigma in (None, 0.05):
        result = mx.denoise(image, sigma)
        assert (result.shape, result.dtype) == (image.shape, image.dtype)
        assert -0.5 < result.min() <= result.max() < 1.5


def test_a_strided_read_only_view_is_left_alone():
    base = with_noise(photograph(128, 128))
    view, copy = base[::-2, ::2].T, base.copy()
    view.flags.writeable = False
    np.testing.assert_allclose(mx.denoise(view), mx.denoise(view.copy()), atol=1e-6)
    np.testing.assert_array_equal(base, copy)
    assert not np.shares_memory(mx.denoise(view, 0), base)


@pytest.mark.parametrize("sigma", [None, 20])
def test_noise_clipped_at_black_leaves_no_bias(sigma):
    dark = 0.15 * photograph(128, 128) ** 3
    noisy = to_bytes(with_noise(dark))
    assert noisy.mean() - 255 * dark.mean() > 2
    assert mx.denoise(noisy, sigma).mean() == pytest.approx(255 * dark.mean(), abs=0.6)


@pytest.mark.parametrize("noise", [None, mx.PoissonGaussianNoise()], ids=["estimated", "given"])
def test_poisson_counts_keep_their_brightness(noise):
    rates = 8 * photograph(128, 128)
    counts = np.random.default_rng(0).poisson(rates).astype(float)
    result = mx.denoise(counts, noise)
    assert result.mean() == pytest.approx(rates.mean(), rel=0.015)
    assert psnr(result, rates) > psnr(counts, rates) + 8


@pytest.mark.parametrize("colour", [False, True])
def test_correlated_noise_is_removed_better_than_as_white(colour):
    clean = photograph(128, 192, colour)
    noise = mx.CorrelatedNoise(0.06, mx.Blur.gaussian(0.8).psf)
    noisy = noise.sample(clean, 0)
    result, as_white = mx.denoise(noisy), psnr(mx.denoise(noisy, 0.06), clean)
    assert result.mean() == pytest.approx(noisy.mean(), abs=0.002)
    assert psnr(mx.denoise(noisy, noise), clean) > as_white + 1.5
    assert psnr(result, clean) > as_white + 1


@pytest.mark.parametrize(
    "sigma",
    [np.array([0.01, 0.15, 0.04]), np.tile(np.linspace(0.01, 0.2, 64), (64, 1))],
    ids=["by channel", "by pixel"],
)
def test_knowing_uneven_noise_beats_its_average(sigma):
    noisy = mx.GaussianNoise(sigma).sample(COLOUR, 0)
    average = mx.denoise(noisy, np.sqrt(np.mean(sigma**2)))
    assert psnr(mx.denoise(noisy, sigma), COLOUR) > psnr(average, COLOUR) + 1


def test_a_users_own_noise_is_used():
    class Speckle(mx.Noise):
        def sample(self, clean, random_state=None):
            return clean * with_noise(np.ones_like(clean), 0.15, random_state)

        def variance(self, clean):
            return (0.15 * clean) ** 2

    noisy = Speckle().sample(CLEAN, 0)
    assert psnr(mx.denoise(noisy, Speckle()), CLEAN) > psnr(noisy, CLEAN) + 3


def test_channels_and_stacks_are_the_same_work_in_another_order():
    noisy = with_noise(COLOUR[:32, :40])
    colour = mx.denoise(noisy, SIGMA)
    first = noisy.transpose(2, 0, 1)
    greys = np.stack([mx.denoise(plane, SIGMA) for plane in first])
    same = np.testing.assert_array_equal
    same(mx.denoise(first, SIGMA, channel_axis=0), colour.transpose(2, 0, 1))
    same(mx.denoise(first, SIGMA, channel_axis=None), greys)
    same(mx.denoise(np.stack([noisy, noisy]), SIGMA)[1], colour)
    same(mx.denoise(np.stack([first, first]), SIGMA, channel_axis=1)[1], colour.transpose(2, 0, 1))
    same(mx.denoise(noisy[..., [0, 1, 2, 0, 1]], SIGMA)[..., 4], greys[1])
    same(mx.denoise(noisy, SIGMA, prior=mx.PatchPrior.bundled("grey"))[..., 2], greys[2])
    assert psnr(colour, COLOUR[:32, :40]) > psnr(greys.transpose(1, 2, 0), COLOUR[:32, :40]) + 0.5


def test_an_opaque_alpha_channel_stays_opaque():
    rgba = np.dstack([to_bytes(with_noise(COLOUR)), np.full((64, 64), 255, np.uint8)])
    result = mx.denoise(rgba)
    assert (result[..., 3] == 255).all()
    assert psnr(result[..., :3] / 255, COLOUR) > psnr(rgba[..., :3] / 255, COLOUR) + 2


@pytest.mark.parametrize(
    "noise",
    [
        mx.GaussianNoise(SIGMA),
        mx.ClippedNoise(mx.GaussianNoise(np.tile(np.linspace(0.02, 0.1, 300), (200, 1))), 0, 1),
        mx.PoissonGaussianNoise(0.02),
        mx.CorrelatedNoise(0.05, np.ones((2, 2))),
    ],
    ids=lambda noise: type(noise).__name__,
)
def test_tiles_leave_no_seams(noise, monkeypatch):
    noisy = noise.sample(photograph(200, 300), 0)
    whole = mx.denoise(noisy, noise)
    monkeypatch.setattr(tiling, "TILE_SIDE", 110)
    assert abs(mx.denoise(noisy, noise) - whole).max() < 1 / 255


@given(st.integers(1, 99), st.integers(0, 9), st.integers(1, 7), st.integers(5, 40))
def test_tiles_cover_each_pixel_once(side, margin, period, largest):
    image = np.arange(side * 31).reshape(side, 31)
    total = np.zeros_like(image)
    for tile in tiling.tiles(image.shape, margin, period, largest):
        total[tile.kept] += image[tile.read][tile.inner]
        assert tile.read[0].start % period == 0
        assert tile.read[0].start <= max(0, tile.kept[0].start - margin)
    np.testing.assert_array_equal(total, image)


def test_memory_beyond_the_result_is_that_of_a_tile(monkeypatch):
    copier = SimpleNamespace(
        margin=8, period=1, schedule=None, denoise=lambda planes, *_: planes.copy()
    )
    prior = SimpleNamespace(channels=1, own_mixture=None, denoiser=lambda *_: copier)
    monkeypatch.setattr(tiling, "TILE_SIDE", 128)
    image = np.tile(to_bytes(NOISY), (32, 32))
    tracemalloc.start()
    result = mx.denoise(image, mx.GaussianNoise(20), prior=prior)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * image.nbytes
    np.testing.assert_array_equal(result, image)


def test_many_threads_get_the_same_result():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(mx.denoise, [NOISY] * 8))
    np.testing.assert_array_equal(results, [mx.denoise(NOISY)] * 8)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"image": np.zeros(9)}, "must be"),
        ({"image": np.zeros((0, 9))}, "empty"),
        ({"image": "photo.png"}, "read the file"),
        ({"image": NOISY + 0j}, "complex"),
        ({"image": np.full((9, 9), np.nan)}, "every pixel is missing"),
        ({"image": COLOUR, "channel_axis": 3}, "not an axis"),
        ({"sigma": -1}, "not negative"),
        ({"sigma": [1, 2, 3]}, "shape"),
        ({"preset": "quick"}, "fast, balanced, best"),
        ({"prior": 3}, "must be a prior"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        mx.denoise(**{"image": NOISY, **arguments})
