"""Deblurring light on a ground, correlated noise behind a blur, and large frames in blocks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from photographs import photograph, psnr, with_noise
from scipy import ndimage, signal

import mixtura as mx
from mixtura.imaging.noise.bright import with_photons
from mixtura.imaging.operators.spreading import Spreading
from mixtura.imaging.solver import deblurring


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(1, 7)] * 3), min_size=2, max_size=3))
def test_spreading_is_a_convolution_of_a_scene_that_is_dark_beyond_its_margins(axes):
    shape, sides, margins = zip(*axes, strict=True)
    rng = np.random.default_rng(0)
    psf, observed = rng.random(sides), rng.random(shape, np.float32)
    blur = Spreading(psf, shape, len(shape), margins)
    scene = rng.random(blur.extended(observed).shape, np.float32)
    dark = [((n - 1) // 2 - a, n // 2 - b) for n, (a, b) in zip(sides, blur.borders, strict=True)]
    expected = signal.convolve(np.pad(scene, dark), psf, "valid", "direct")
    np.testing.assert_allclose(blur.apply(scene), expected, rtol=1e-4)
    assert np.vdot(blur.adjoint(observed), scene) == pytest.approx(
        np.vdot(observed, expected), 1e-4
    )


def crowded_sky(channels=()):
    rng, stars = np.random.default_rng(0), np.zeros((100, 100, *channels))
    places = tuple(rng.integers(12, 88, size=(2, 80)))
    stars[places] = np.multiply.outer(10 ** rng.uniform(3, 6, 80), np.ones(channels))
    return stars * rng.uniform(0.5, 1, stars.shape)


@pytest.mark.parametrize("psf", ["gaussian:1.5", "motion:9,30"])
@pytest.mark.parametrize("ceiling", [np.inf, 20_000], ids=["unclipped", "saturated"])
def test_crowded_stars_leave_no_ring_below_the_sky(psf, ceiling):
    blur, stars = mx.Blur(psf), crowded_sky()
    counts = np.random.default_rng(1).poisson(blur.apply(300 + stars)).clip(0, ceiling)
    result = mx.deblur(counts, blur, dtype=float)
    assert result.min() > 300 - 300**0.5
    assert np.sum(result - 300) == pytest.approx(stars.sum(), rel=0.01 if ceiling > 1e6 else 0.15)


def test_stars_keep_their_colours():
    blur, stars = mx.Blur.gaussian(1.5), crowded_sky((3,))
    result = mx.restore(np.random.default_rng(1).poisson(blur.apply(300 + stars)) * 1.0, blur) - 300
    found, true = (ndimage.gaussian_filter(own, (2, 2, 0)) for own in (result, stars))
    is_bright = stars.min(axis=2) > 30_000
    np.testing.assert_allclose(found[is_bright], true[is_bright], rtol=0.03)


def test_the_gain_of_photons_is_found_among_stars_and_not_invented():
    light = mx.Blur.gaussian(2).apply(300 + crowded_sky())
    white = mx.GaussianNoise(25)
    counts = mx.PoissonGaussianNoise(2).sample(light, 0)
    assert with_photons(white, [counts], 2).gain == pytest.approx(2, rel=0.25)
    assert with_photons(white, [white.sample(light / 30, 0)], 2) is white


@pytest.mark.parametrize("contrast", [1, -1], ids=["bright", "dark"])
def test_a_volume_is_never_negative_and_is_nearer_the_truth_than_richardson_and_lucy(contrast):
    z, y, x = np.ogrid[-5:6, -6:7, -6:7]
    spread = 1 + (z / 1.5) ** 2
    psf = np.exp(-(x**2 + y**2) / (2 * spread)) / spread
    psf /= psf.sum()
    rng = np.random.default_rng(0)
    beads = ndimage.gaussian_filter(1.0 * (rng.random((26, 40, 40)) < 0.002), 1)
    scene = 3000 * (beads / beads.max() if contrast > 0 else 1 - beads / beads.max())
    counts = rng.poisson(signal.fftconvolve(scene, psf, "valid").clip(0)) * 1.0
    lucy = np.full(scene.shape, counts.mean())
    seen = signal.fftconvolve(np.ones(counts.shape), psf).clip(1e-3)
    for _ in range(30):
        lucy *= signal.fftconvolve(counts / signal.fftconvolve(lucy, psf, "valid"), psf) / seen
    result, inner = mx.deblur(counts, psf, channel_axis=None), np.s_[5:-5, 6:-6, 6:-6]
    assert result.min() >= 0
    assert np.std(result - scene[inner]) < np.std((lucy - scene)[inner])


@pytest.mark.parametrize("colour", [False, True])
def test_a_cameras_grain_is_weighed_by_its_spectrum(colour):
    blur, scene = mx.Blur.motion(11, 30), photograph(128, 128, colour)
    bell = signal.windows.gaussian(7, 0.8)
    grain = mx.CorrelatedNoise(0.01, np.outer(bell, bell))
    shot, truth = grain.sample(blur.apply(scene), 0), blur.crop(scene)
    by_hand = max(psnr(mx.deblur(shot, blur, sigma), truth) for sigma in (0.007, 0.01, 0.014, 0.02))
    assert psnr(mx.deblur(shot, blur, grain), truth) > by_hand + 0.3
    assert psnr(mx.deblur(shot, blur), truth) > by_hand - 0.5


def test_a_large_frame_is_deblurred_in_blocks_without_seams(monkeypatch):
    blur, scene = mx.Blur(np.arange(12.0).reshape(3, 4)), photograph(180, 200)
    shot = with_noise(blur.apply(scene), 0.01)
    whole = mx.restore(shot, blur, 0.01)
    monkeypatch.setattr(deblurring, "_BLOCK_VALUES", 1)
    assert 0 < np.std(mx.restore(shot, blur, 0.01) - whole) < 0.25 * np.std(whole - scene)


@pytest.mark.parametrize("fault", ["holes", "no noise", "negative PSF"])
def test_a_star_keeps_its_flux_whatever_is_odd(fault):
    psf = mx.Blur.gaussian(1.5).psf
    blur = mx.Blur(psf - 0.001 if fault == "negative PSF" else psf)
    sky = np.full((64, 64), 9000.0)
    sky[30, 30] += 1e6
    counts = blur.apply(sky)
    if fault != "no noise":
        counts = np.random.default_rng(0).poisson(counts.clip(0)) * 1.0
    if fault == "holes":
        counts[5:15, 5:15] = np.nan
    result = mx.deblur(counts, blur, 0 if fault == "no noise" else mx.PoissonGaussianNoise())
    assert np.sum(result[17:34, 17:34] - 9000) == pytest.approx(1e6, rel=0.04)
