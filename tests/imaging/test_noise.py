import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photographs import photograph, to_bytes, with_noise
from PIL import Image, ImageDraw
from scipy import fft, ndimage

import mixtura as mx
from mixtura.imaging.noise.behind_blur import at_most_what_the_blur_stops, least_sigma

SCENE = photograph(200, 300)
COLOUR = photograph(200, 300, colour=True)
SOFT = mx.Blur.gaussian(1).psf


@pytest.mark.parametrize(
    "noise",
    [
        mx.GaussianNoise(2),
        mx.GaussianNoise([1, 2, 3]),
        mx.GaussianNoise(np.full((200, 200), 3)),
        mx.PoissonGaussianNoise(2, 3, offset=10),
        mx.CorrelatedNoise(2, SOFT),
        mx.CorrelatedNoise(2, np.ones((2, 2, 3)) * [1, 2, 3], np.eye(3)[[1, 2, 0]]),
    ],
    ids=repr,
)
def test_samples_have_the_stated_mean_and_variance(noise):
    clean = np.full((200, 200, 3), 30.0)
    drawn = noise.sample(clean, 0)
    stated = np.broadcast_to(noise.variance(clean), clean.shape).mean(axis=(0, 1))
    np.testing.assert_allclose(drawn.mean(axis=(0, 1)), 30, atol=0.2)
    np.testing.assert_allclose(drawn.var(axis=(0, 1)), stated, rtol=0.06)
    np.testing.assert_array_equal(drawn, noise.sample(clean, 0))


def test_the_spectrum_is_the_variance_of_cosine_coefficients():
    noise = mx.CorrelatedNoise(3, [[1, 0.6, 0.1], [0.3, 0.1, 0]])
    draws = noise.sample(np.zeros((24, 32, 1500)), 0)
    measured = fft.dctn(draws, axes=(0, 1), norm="ortho").var(axis=2)
    np.testing.assert_allclose(noise.spectrum((24, 32))[..., 0], measured, rtol=0.2)


@pytest.mark.parametrize("photons", [0.2, 1, 5, 100])
def test_the_stabilising_transform_is_inverted_without_bias(photons):
    noise = mx.PoissonGaussianNoise(3, 1, offset=50)
    drawn = noise.sample(np.full(200_000, 50 + 3 * photons), 0)
    recovered = noise.destabilise(noise.stabilise(drawn).mean())
    assert (recovered - 50) / 3 == pytest.approx(photons, rel=0.01, abs=0.05)


def test_clipping_is_inverted_without_bias():
    noise = mx.ClippedNoise(mx.GaussianNoise(10), 0, 100)
    clean = np.tile([1.0, 5, 20, 50, 97], (100_000, 1))
    drawn = noise.sample(clean, 0)
    np.testing.assert_allclose(noise.destabilise(drawn.mean(axis=0)[None]), clean[:1], atol=0.15)
    np.testing.assert_allclose(noise.uncensored(drawn, clean).mean(axis=0), clean[0], atol=0.15)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mx.GaussianNoise(-1), "not negative"),
        (lambda: mx.GaussianNoise(np.nan), "finite"),
        (lambda: mx.GaussianNoise("5"), "number"),
        (lambda: mx.GaussianNoise([1, 2]).sample(COLOUR), "shape"),
        (lambda: mx.PoissonGaussianNoise(0), "positive"),
        (lambda: mx.CorrelatedNoise(1, np.zeros((2, 2))), "kernel"),
        (lambda: mx.CorrelatedNoise(1, SOFT, np.ones((3, 3))), "orthogonal"),
        (lambda: mx.ClippedNoise(mx.GaussianNoise(1), 1, 0), "below"),
    ],
)
def test_bad_parameters_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


@pytest.mark.parametrize("sigma", [3, 10, 25, 60])
@pytest.mark.parametrize("scene", [SCENE, COLOUR], ids=["grey", "colour"])
def test_white_noise_is_estimated_as_such(scene, sigma):
    noise = mx.estimate_noise(with_noise(scene, sigma / 255))
    assert isinstance(noise, mx.GaussianNoise)
    assert 255 * noise.sigma == pytest.approx(sigma, rel=0.05)


@given(st.floats(-12, 12), st.floats(-1e4, 1e4))
def test_the_estimate_follows_the_units(exponent, offset):
    noisy, scale = with_noise(photograph()), 10**exponent
    sigma = mx.estimate_noise((noisy + offset) * scale).sigma
    assert sigma / scale == pytest.approx(mx.estimate_noise(noisy).sigma, rel=1e-3)


def test_unequal_channels_are_estimated_apart():
    sigma = np.array([0.04, 0.02, 0.08])
    noise = mx.estimate_noise(np.moveaxis(with_noise(COLOUR, sigma), -1, 0), channel_axis=0)
    np.testing.assert_allclose(noise.sigma, sigma, rtol=0.07)


@pytest.mark.parametrize("truth", [(1, 0, 3), (1, 0, 20), (4, 10, 100)], ids=str)
def test_photon_noise_is_estimated_as_such(truth):
    gain, sigma, peak = truth
    true = mx.PoissonGaussianNoise(gain, sigma)
    noise = mx.estimate_noise(true.sample(gain * peak * SCENE, 0))
    assert isinstance(noise, mx.PoissonGaussianNoise)
    values = gain * peak * np.array([0.4, 0.9])
    np.testing.assert_allclose(noise.variance(values), true.variance(values), rtol=0.15)


def test_noise_clipped_at_black_is_estimated_as_such():
    noise = mx.estimate_noise(to_bytes(with_noise(0.15 * SCENE)))
    assert isinstance(noise, mx.ClippedNoise)
    assert isinstance(noise.noise, mx.GaussianNoise)
    assert (noise.low, noise.high, noise.sigma) == (0, np.inf, pytest.approx(20, rel=0.05))


@pytest.mark.parametrize(
    "scene",
    [SCENE, COLOUR, np.outer(np.hanning(200), np.hanning(300))],
    ids=["grey", "colour", "smooth"],
)
@pytest.mark.parametrize("kernel", [SOFT, np.ones((2, 2))], ids=["gaussian", "box"])
def test_correlated_noise_is_estimated_as_such(scene, kernel):
    noise = mx.estimate_noise(mx.CorrelatedNoise(0.05, kernel).sample(scene, 0))
    assert isinstance(noise, mx.CorrelatedNoise)
    assert noise.sigma == pytest.approx(0.05, rel=0.15)


def small_print(size, softness):
    """A crop of a page, with no margin."""
    page, rng = Image.new("L", (300, 220), 225), np.random.default_rng(size)
    for top in range(-3, 220, round(1.25 * size)):
        line = "".join(rng.choice(list("the quick brown fox jumps"), 90))
        ImageDraw.Draw(page).text((-3, top), line, fill=30, font_size=size)
    return ndimage.gaussian_filter(np.asarray(page, float), softness)


@pytest.mark.parametrize("sigma", [3, 10, 20])
@pytest.mark.parametrize(("size", "softness"), [(10, 0), (12, 0), (14, 0.6)])
def test_small_print_is_not_taken_for_noise(size, softness, sigma):
    page = small_print(size, softness)
    for clean in (page, page.T, page[..., None] * [1, 0.95, 0.8]):
        noisy = mx.GaussianNoise(sigma).sample(clean, 0).clip(0, 255).round().astype(np.uint8)
        noise = mx.estimate_noise(noisy).underlying()
        assert isinstance(noise, mx.GaussianNoise)
        np.testing.assert_allclose(noise.sigma, sigma, rtol=0.15)


def test_correlated_noise_that_is_cut_off_at_white_is_not_taken_for_print():
    noisy = mx.CorrelatedNoise(0.05, SOFT).sample(np.full((200, 300), 0.96), 0)
    assert isinstance(mx.estimate_noise(to_bytes(noisy)).underlying(), mx.CorrelatedNoise)


@pytest.mark.parametrize("value", [0, 128, 255])
def test_a_blank_border_does_not_hide_the_noise(value):
    framed = np.pad(to_bytes(with_noise(0.2 + 0.6 * SCENE, 10 / 255)), 50, constant_values=value)
    assert mx.estimate_noise(framed).sigma == pytest.approx(10, rel=0.08)


def test_noise_is_estimated_through_scattered_holes():
    noisy = with_noise(SCENE)
    noisy[np.random.default_rng(1).random(noisy.shape) < 0.5] = np.nan
    assert 255 * mx.estimate_noise(noisy).sigma == pytest.approx(20, rel=0.2)


@pytest.mark.parametrize("seed", range(6))
def test_a_blur_bounds_the_noise_behind_it(seed):
    rng = np.random.default_rng(seed)
    blur, sigma = mx.Blur.motion(rng.uniform(5, 12), rng.uniform(0, 180)), rng.uniform(0.02, 0.05)
    observed = blur.apply(0.1 * rng.normal(size=rng.integers(100, 400, 2)))
    observed += rng.normal(7, sigma, observed.shape)
    bounded = at_most_what_the_blur_stops(mx.GaussianNoise(0.2), observed, blur.psf)
    assert least_sigma(observed, blur.psf) < sigma < bounded.sigma < 1.5 * sigma


@pytest.mark.parametrize("blank", [np.s_[200:500, 200:500], np.s_[:300], np.s_[:, 400:]])
def test_a_blank_part_does_not_hide_the_noise_behind_a_blur(blank):
    observed = np.random.default_rng(0).normal(0.5, 0.02, (700, 700))
    observed[blank] = 0.5
    bounded = at_most_what_the_blur_stops(mx.GaussianNoise(1), observed, mx.Blur.disc(2).psf)
    assert 0.02 < bounded.sigma < 0.03
