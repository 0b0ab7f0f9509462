"""The blind gate, on damage that no kind of `Noise` describes; its survey; and `strength`."""

import dataclasses
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from photographs import photograph, psnr, to_bytes, with_noise
from PIL import Image, ImageDraw
from scipy import fft, ndimage

import mixtura as mx
from mixtura.imaging import tiling
from mixtura.imaging.intensity import IntensityMap
from mixtura.imaging.noise.wording import described
from mixtura.imaging.priors.survey import KNOTS, feature_counts, knot_weights, survey

GREY, COLOUR = photograph(192, 240), photograph(192, 240, colour=True)
SOFT = ndimage.gaussian_filter(COLOUR, (1, 1, 0))
GRAIN = mx.CorrelatedNoise(0.04, mx.Blur.gaussian(0.9).psf)
GRAINY = GRAIN.sample(SOFT, 0)


def through(format, image, quality):
    file = io.BytesIO()
    Image.fromarray(to_bytes(image)).save(file, format, quality=quality)
    return np.asarray(Image.open(file).convert("RGB" if image.ndim == 3 else "L")) / 255


def gain(damaged, clean):
    return psnr(mx.denoise(damaged), clean) - psnr(damaged, clean)


def test_a_phones_noise_goes_better_than_with_any_sigma():
    bayer = mx.Bayer("GRBG")
    raw = mx.PoissonGaussianNoise(0.004, 0.004).sample(bayer.apply(0.5 * SOFT**2.2), 0)
    shot = to_bytes(bayer.rough_inverse(raw).clip(0) ** (1 / 2.2)) / 255
    clean = 0.5 ** (1 / 2.2) * SOFT
    picked = max(psnr(mx.denoise(shot, sigma), clean) for sigma in (0.04, 0.06, 0.09, 0.13))
    assert psnr(mx.denoise(shot), clean) > picked + 0.5


def test_the_coarse_pass_takes_blotches_from_a_phones_wall():
    wall = np.linspace(0.25, 0.6, 320)[:, None, None] * np.ones((320, 1)) * [1, 0.9, 0.7]
    wall[:24, :160], wall[:24, 160:] = 0.05, 0.9
    bayer = mx.Bayer("RGGB")
    raw = mx.PoissonGaussianNoise(0.015, 0.01).sample(bayer.apply(wall**2.2), 0)
    shot = to_bytes(bayer.rough_inverse(raw).clip(0) ** (1 / 2.2)) / 255
    parts = mx.PatchPrior.bundled("colour").parts
    blind = parts.tunings["blind"]
    tunings = {**parts.tunings, "blind": blind.with_gate(blind.fine_gate())}
    fine = mx.PatchPrior.from_parts(dataclasses.replace(parts, tunings=tunings))

    def blotches(prior):
        errors = (mx.denoise(shot, prior=prior) - wall)[64:]
        block_means = errors.reshape(32, 8, 40, 8, 3).mean((1, 3))
        return block_means.std(axis=1).mean()

    assert blotches(None) < 0.95 * blotches(fine)


def test_a_frame_is_surveyed_once_and_again_if_it_has_changed(monkeypatch):
    seen = []
    monkeypatch.setattr(
        "mixtura.imaging.priors.survey.survey", lambda *args: seen.append(1) or survey(*args)
    )
    frame = GRAINY.copy()
    first = mx.denoise(frame)
    assert len(seen) == 1
    frame[:] = frame[::-1].copy()
    assert not np.array_equal(mx.denoise(frame), first)
    assert len(seen) == 2


@pytest.mark.parametrize("clean", [SOFT[..., 1], SOFT], ids=["grey", "colour"])
def test_film_grain_goes(clean):
    assert gain((clean.T + GRAIN.sample(0 * GREY, 1).T).T, clean) > 3


@pytest.mark.parametrize(("format", "crop"), [("JPEG", 0), ("JPEG", 3), ("WEBP", 0)])
@pytest.mark.parametrize("clean", [SOFT[..., 1], SOFT], ids=["grey", "colour"])
def test_the_artefacts_of_a_decoded_file_go(format, crop, clean):
    assert gain(through(format, clean, 20)[crop:, crop:], clean[crop:, crop:]) > 0.4


def test_a_dim_frame_from_a_photomultiplier_beats_any_blur_and_keeps_its_light():
    rng, rates = np.random.default_rng(0), 1.5 * ndimage.gaussian_filter(GREY, 1.5)
    frame = (
        2 + 20 * rng.gamma(3 * rng.poisson(rates) + 1e-9, 1 / 3) + rng.normal(0, 0.6, rates.shape)
    )
    result, clean = mx.denoise(frame.round()), 2 + 20 * rates
    blurs = (ndimage.gaussian_filter(frame, width) for width in (2, 3, 4, 6))
    assert psnr(result, clean) > max(psnr(each, clean) for each in blurs)
    assert result.mean() == pytest.approx(frame.mean(), rel=0.03)


def test_a_halftone_becomes_its_tone():
    tone = ndimage.gaussian_filter(GREY, 2)
    y, x = np.indices(tone.shape)
    screen = np.cos(0.9 * x + 0.5 * y) + np.cos(0.9 * y - 0.5 * x)
    screen = screen.argsort(None).argsort().reshape(tone.shape) / tone.size
    assert gain(ndimage.gaussian_filter(1.0 * (tone > screen), 0.9), tone) > 10


def test_a_thin_coloured_mark_on_a_noisy_grey_picture_survives():
    canvas = Image.new("1", GREY.shape[::-1])
    ImageDraw.Draw(canvas).line((120, 20, 220, 20), 1)
    ImageDraw.Draw(canvas).text((150, 24), "10 um", 1)
    is_drawn, noisy = np.asarray(canvas), with_noise(SOFT[..., 1], 0.06)
    result = mx.denoise(np.where(is_drawn[..., None], [1, 0, 0], noisy[..., None]))
    assert np.abs(result[is_drawn] - [1, 0, 0]).mean() < 0.06
    grey = psnr(mx.denoise(noisy)[50:], SOFT[50:, :, 1])
    assert psnr(result[50:], SOFT[50:, :, 1:2]) > grey - 1


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.floats(-9, 9), st.floats(-100, 100))
def test_units_change_nothing(exponent, offset):
    picture, scale = GRAINY[:96, :96], 10**exponent
    moved = mx.denoise((picture + offset) * scale) / scale - offset
    assert psnr(moved, mx.denoise(picture)) > 50


def test_tiles_leave_no_seams(monkeypatch):
    whole = mx.denoise(GRAINY)
    monkeypatch.setattr(tiling, "TILE_SIDE", 128)
    assert psnr(mx.denoise(GRAINY), whole) > 55


def test_holes_do_no_harm_to_the_rest():
    holed = GRAINY.copy()
    holed[100:140, 30:90] = holed[::17, ::13] = np.nan
    known = np.isfinite(holed)
    errors = [psnr(mx.denoise(each)[known], SOFT[known]) for each in (holed, GRAINY)]
    assert errors[0] > errors[1] - 0.3


def test_best_is_no_worse_and_another_gate_takes_the_estimate():
    assert psnr(mx.denoise(GRAINY, preset="best"), SOFT) > psnr(mx.denoise(GRAINY), SOFT)
    other, part = mx.PatchPrior.bundled("colour").with_gate("noise-aware"), GRAINY[:96, :96]
    told = mx.denoise(part, mx.estimate_noise(part), prior=other)
    np.testing.assert_array_equal(mx.denoise(part, prior=other), told)


def test_too_large_a_sigma_does_not_darken_a_clipped_picture():
    clean = 0.2 * GREY
    shot = to_bytes(with_noise(clean, 0.06))
    for sigma in (15, 60):
        assert mx.denoise(shot, sigma, dtype=float).mean() == pytest.approx(
            255 * clean.mean(), abs=1
        )


@pytest.mark.parametrize("channels", [1, 3])
def test_a_survey_measures_the_calmest_blocks_as_a_plain_loop_does(channels):
    frame = with_noise(np.atleast_3d(COLOUR[:160, :160, :channels]), 0.05)
    found = survey(frame, IntensityMap(0.0, 1.0))
    assert (found.overall.shape[1], found.by_brightness.shape[1]) == feature_counts(channels)
    down, across = np.indices((8, 8))
    rings = np.digitize(down + across, (1, 2, 3, 4, 5, 7, 9, 11))
    bands = [rings == ring for ring in range(1, 9)]
    bands += [(across == 0) & (down > 1), (down == 0) & (across > 1)]
    energies = []
    for top, left in np.ndindex(20, 20):
        spectrum = fft.dctn(frame[8 * top :, 8 * left :][:8, :8], norm="ortho")
        energies.append([np.mean(spectrum[..., c][b] ** 2) for c in range(channels) for b in bands])
    ranked = np.array(sorted(energies, key=sum))
    measured = np.exp(4 * found.overall[0, : 10 * channels] + 2 * found.log_sigma[0])
    np.testing.assert_allclose(measured, ranked[:20].mean(0), rtol=1e-3)


@given(st.floats(-5, 50))
def test_knots_interpolate_linearly(brightness):
    weights = knot_weights(np.array(brightness))
    assert weights.sum() == pytest.approx(1)
    assert weights @ KNOTS == pytest.approx(np.clip(brightness, KNOTS[0], KNOTS[-1]), abs=1e-5)


@pytest.mark.parametrize("sigma", [None, 0.05, GRAIN], ids=["blind", "sigma", "kind"])
def test_strength_scales_what_is_removed(sigma):
    noisy = GRAINY[:96, :96]
    none, half, full, double = (mx.denoise(noisy, sigma, strength=s) for s in (0, 0.5, 1, 2.5))
    np.testing.assert_array_equal(none, noisy)
    np.testing.assert_allclose(half, (noisy + full) / 2, atol=1e-9)
    assert np.std(double - noisy) > np.std(full - noisy)
    assert np.abs(np.diff(double, axis=0)).mean() < np.abs(np.diff(full, axis=0)).mean()


def test_strength_serves_stacks_and_integers_and_still_fills_holes():
    stack = to_bytes(with_noise(np.stack([GREY[:40, :40]] * 4)))
    options = {"channel_axis": None, "stack": "video", "preset": "fast"}
    full, half = (mx.denoise(stack, 20, strength=s, **options) for s in (1, 0.5))
    assert half.dtype == np.uint8
    assert np.abs(half - (stack / 2 + full / 2)).max() <= 1
    holed = np.where(np.eye(40), np.nan, stack[0])
    assert np.isfinite(mx.denoise(holed, 20, strength=0)).all()


@pytest.mark.parametrize("strength", [-0.1, 11, np.nan, "strong", None])
def test_a_wrong_strength_is_named(strength):
    with pytest.raises(ValueError, match="strength must be"):
        mx.denoise(GREY, strength=strength)


@pytest.mark.parametrize(
    ("noise", "words"),
    [
        (mx.GaussianNoise(0), ""),
        (mx.ClippedNoise(mx.GaussianNoise(0.1), 0, 1), "strong fine grain (sigma 0.1)"),
        (mx.CorrelatedNoise(0.01, np.ones((4, 4))), "faint coarse grain with colour blotches"),
        (mx.PoissonGaussianNoise(0.001), "moderate shot noise"),
        (mx.StripedNoise(mx.ImpulseNoise(mx.GaussianNoise(0), 0.1), 1), "stripes and hot or dead"),
        (mx.ChannelNoise([mx.GaussianNoise(s) for s in (0, 0.3, 0)]), "0.3) in channel 2"),
    ],
)
def test_a_noise_is_described_in_words(noise, words):
    text = described(noise, COLOUR)
    assert words in text
    assert bool(text) == bool(words)
    assert "Noise" not in text
