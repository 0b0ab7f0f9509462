"""A user's operator, noise or data term is served as well as a built-in one."""

import numpy as np
import pytest
from photographs import photograph, psnr, with_noise
from scipy import ndimage, signal

import mixtura as mx
from mixtura.imaging import tiling
from mixtura.imaging.operators.probing import simplest

SCENE = photograph(80, 96)
BLUR = mx.Blur.motion(7, 30)
GREY_AS_RGB = np.dstack([with_noise(SCENE, 0.08)] * 3)


class Convolution(mx.Operator):
    """A twin of `Blur`, with only the two required methods."""

    def __init__(self, psf):
        self.psf = psf

    def apply(self, scene):
        return signal.fftconvolve(scene, self.psf, "valid", (0, 1))

    def adjoint(self, observed):
        return signal.fftconvolve(observed, self.psf[::-1, ::-1], "full", (0, 1))


def shading(image):
    return np.linspace(0.3, 1, image.shape[1])


class ShadedBlur(mx.Blur):
    def apply(self, scene):
        return shading(blurred := super().apply(scene)) * blurred

    def adjoint(self, observed):
        return super().adjoint(shading(observed) * observed)


class ShadedConvolution(Convolution):
    def apply(self, scene):
        return shading(blurred := super().apply(scene)) * blurred

    def adjoint(self, observed):
        return super().adjoint(shading(observed) * observed)


def test_a_subclass_that_changes_the_mathematics_is_solved_as_what_it_is():
    observed = with_noise(ShadedBlur(BLUR.psf).apply(SCENE), 0.005)
    subclass, plain = (
        mx.restore(observed, kind(BLUR.psf), 0.005, preset="fast")
        for kind in (ShadedBlur, ShadedConvolution)
    )
    assert psnr(subclass, plain) > 60
    assert psnr(BLUR.crop(subclass), BLUR.crop(SCENE)) > 25


def test_a_mask_that_only_dims_is_not_taken_for_holes():
    class Dimming(mx.Mask):
        def apply(self, scene):
            return np.where(self.missing, 0.5, 1) * scene

    operator = Dimming(np.indices(SCENE.shape).sum(0) % 40 < 20)
    assert psnr(mx.restore(operator.apply(SCENE), operator, 0.001, preset="fast"), SCENE) > 35


def test_an_empty_subclass_keeps_its_parents_shortcuts():
    class Mine(mx.Blur):
        pass

    observed = with_noise(BLUR.apply(SCENE), 0.01)
    np.testing.assert_array_equal(*(mx.restore(observed, b, 0.01) for b in (Mine(BLUR.psf), BLUR)))


def test_a_twin_of_blur_is_solved_as_one_even_beside_a_clipped_lamp():
    scene = 0.6 * SCENE
    scene[40:44, 50:54] = 9
    observed = with_noise(BLUR.apply(scene), 0.005).clip(None, 1)
    twin, built_in = (mx.restore(observed, each, 0.005) for each in (Convolution(BLUR.psf), BLUR))
    np.testing.assert_allclose(twin, built_in, atol=2e-3)


@pytest.mark.parametrize("seed", range(6))
def test_any_convolution_is_recognised_and_nothing_else(seed):
    rng = np.random.default_rng(seed)
    channels = (3,) * (seed % 2)
    psf = rng.random((*rng.integers(2, 7, 2), *channels))
    psf /= psf.sum(axis=(0, 1))
    np.testing.assert_allclose(simplest(Convolution(psf), (20, 24, *channels)).psf, psf, atol=1e-9)
    for other in (Convolution(2 * psf), ShadedConvolution(psf[..., 0] if channels else psf)):
        shape = (20, 24, *other.psf.shape[2:])
        assert simplest(other, shape) is other


def test_an_operators_own_solve_is_used():
    penalties = []

    class Direct(Convolution):
        def solve(self, observed, guess, penalty):
            penalties.append(penalty)
            return BLUR.solve(observed, guess, penalty)

    result = mx.restore(with_noise(BLUR.apply(SCENE), 0.01), Direct(BLUR.psf), 0.01, preset="fast")
    assert len(penalties) > 3
    assert psnr(BLUR.crop(result), BLUR.crop(SCENE)) > 25


class Uneven(mx.Noise):
    """A variance map of one frame's shape, with only the two required methods."""

    def __init__(self, sigmas):
        self.sigmas = sigmas

    def sample(self, clean, random_state=None):
        return clean + self.sigmas * np.random.default_rng(random_state).normal(size=clean.shape)

    def variance(self, clean):
        return self.sigmas**2


def test_grey_stored_as_rgb_is_restored_as_grey_with_any_noise_or_prior():
    class Mine(mx.GaussianNoise):
        pass

    expected = mx.denoise(GREY_AS_RGB, mx.GaussianNoise(0.08))
    np.testing.assert_array_equal(mx.denoise(GREY_AS_RGB, Mine(0.08)), expected)
    np.testing.assert_array_equal(mx.denoise(GREY_AS_RGB, 0.08, prior="colour"), expected)
    assert psnr(mx.denoise(GREY_AS_RGB, Uneven(np.full((80, 96, 1), 0.08))), expected) > 60
    in_colour = mx.denoise(GREY_AS_RGB, 0.08, prior=mx.PatchPrior.bundled("colour"))
    assert psnr(in_colour[..., 0], SCENE) > psnr(expected[..., 0], SCENE) - 0.5


def test_a_subclass_with_another_variance_is_obeyed():
    class Doubled(mx.GaussianNoise):
        def variance(self, clean):
            return 4 * super().variance(clean)

    noisy = GREY_AS_RGB[..., 0]
    assert psnr(mx.denoise(noisy, Doubled(0.04)), mx.denoise(noisy, mx.GaussianNoise(0.08))) > 60


def test_a_variance_map_serves_a_picture_with_a_border_and_one_in_tiles(monkeypatch):
    blurred = BLUR.apply(SCENE)
    sigmas = np.pad(0.01 * shading(blurred) * np.ones(blurred.shape), 10, "edge")
    framed = np.pad(Uneven(sigmas[10:-10, 10:-10]).sample(blurred, 0), 10)
    own, built_in = (mx.deblur(framed, BLUR, n) for n in (Uneven(sigmas), mx.GaussianNoise(sigmas)))
    assert psnr(own, built_in) > 60
    monkeypatch.setattr(tiling, "TILE_SIDE", 64)
    own, built_in = (mx.denoise(framed, n) for n in (Uneven(sigmas), mx.GaussianNoise(sigmas)))
    assert psnr(own, built_in) > 60


def test_a_noise_may_bring_its_own_stabilising_transform():
    class LogNormal(mx.Noise):
        def sample(self, clean, random_state=None):
            return clean * np.random.default_rng(random_state).lognormal(0, 0.5, clean.shape)

        def variance(self, clean):
            return (0.6 * clean) ** 2

    class Logged(LogNormal):
        def stabilise(self, observed):
            return np.log(observed)

        def stabilised(self):
            return mx.GaussianNoise(0.5)

        def destabilise(self, denoised):
            return np.exp(denoised)

    clean = SCENE + 0.05
    noisy = LogNormal().sample(clean, 0)
    by_hand = np.exp(mx.denoise(np.log(noisy), mx.GaussianNoise(0.5)))
    np.testing.assert_allclose(mx.denoise(noisy, Logged()), by_hand, rtol=1e-4)
    assert psnr(by_hand, clean) > psnr(mx.denoise(noisy, LogNormal()), clean) + 1


def test_deblurring_copes_with_channels_that_are_clipped_apart():
    noise = mx.ChannelNoise([mx.ClippedNoise(mx.GaussianNoise(0.01), 0, 0.9)] * 2)
    clipped = mx.ClippedNoise(noise, high=0.8).cropped((9, 9, 2), np.s_[:, :, 1])
    assert clipped.clipping_range() == (0, 0.8)


class Holes(mx.DataTerm):
    def __init__(self, picture, missing):
        self.picture, self.missing = picture, missing

    def first_guess(self):
        nearest = ndimage.distance_transform_edt(self.missing, return_indices=True)[1]
        return self.picture[tuple(nearest)]

    def fit(self, guess, level):
        return np.where(self.missing, guess, self.picture)

    def finish(self, estimate):
        return self.fit(estimate, 0)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (255, 0), (1e-6, 0), (1e3, 1e9)])
def test_a_data_term_in_any_units_does_about_as_well_as_the_built_in_one(scale, offset):
    missing = np.random.default_rng(0).random(SCENE.shape) < 0.5
    result = (mx.restore(Holes(scale * SCENE + offset, missing)) - offset) / scale
    assert psnr(result, SCENE) > psnr(mx.inpaint(SCENE, missing), SCENE) - 1
    np.testing.assert_allclose(result[~missing], SCENE[~missing], atol=1e-6)


def test_a_faulty_data_term_is_named():
    class Shrinking(Holes):
        def fit(self, guess, level):
            return guess[1:]

    term = Shrinking(SCENE, SCENE > 0.9)
    with pytest.raises(ValueError, match="data term returned"):
        mx.restore(term)
    with pytest.raises(ValueError, match="its own operator and noise"):
        mx.restore(term, noise=0.1)
