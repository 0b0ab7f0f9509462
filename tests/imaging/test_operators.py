from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, signal

import mixtura as mx
from mixtura._parallel import limited_threads
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.operators import canvas
from mixtura.imaging.operators.base import Identity

RNG = np.random.default_rng(0)
sides = st.integers(1, 9)
channels = st.sampled_from([(), (1,), (3,)])


def dense(operator, shape):
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([operator.apply(unit).ravel() for unit in units]).T


@given(sides, sides, sides, sides, channels, st.sampled_from([1, 1.5, 2, 3]))
def test_every_operator_and_their_product_passes_the_adjoint_check(h, w, kh, kw, rest, factor):
    rng = np.random.default_rng([h, w])
    blur, mask = mx.Blur(rng.random((kh, kw)) + 0.1), mx.Mask(rng.random((h, w)) < 0.3)
    large = round(h * factor), round(w * factor)
    scene = large[0] + kh - 1, large[1] + kw - 1
    assert mx.check_adjoint(mask, (h, w, *rest)) < 1e-10
    assert mx.check_adjoint(blur, (*scene, *rest)) < 1e-10
    assert mx.check_adjoint(mx.Downsample(factor), (*large, *rest)) < 1e-10
    camera = mask @ mx.Bayer("GBRG") @ mx.Downsample(factor) @ blur
    assert mx.check_adjoint(camera, (*scene, 3)) < 1e-10


def test_the_adjoint_check_catches_a_wrong_adjoint():
    class Shift(mx.Operator):
        def apply(self, scene):
            return np.roll(scene, 1, axis=0)

        adjoint = apply

    class Crop(Shift):
        def apply(self, scene):
            return scene[1:]

    with pytest.raises(ValueError, match="not the transpose"):
        mx.check_adjoint(Shift(), (200, 200))
    with pytest.raises(ValueError, match="shape"):
        mx.check_adjoint(Crop(), (5, 5))


@pytest.mark.parametrize("size", [(3, 5), (4, 4), (2, 7), (1, 1)])
def test_blur_is_true_convolution_about_the_stated_centre(size):
    psf, scene = 255 * RNG.random(size), RNG.random((12, 13))
    blur = mx.Blur(psf)
    np.testing.assert_allclose(
        blur.apply(scene), signal.convolve2d(scene, psf / psf.sum(), "valid")
    )
    np.testing.assert_allclose(blur.apply(scene), blur.crop(ndimage.convolve(scene, blur.psf)))


def test_each_channel_may_have_its_own_psf():
    psf, scene = RNG.random((3, 3, 2)), RNG.random((8, 8, 2))
    np.testing.assert_allclose(
        mx.Blur(psf).apply(scene)[..., 1], mx.Blur(psf[..., 1]).apply(scene[..., 1])
    )
    with pytest.raises(ValueError, match="channels"):
        mx.Blur(psf).apply(scene[..., 0])


@pytest.mark.parametrize("threads", [1, 3])
def test_a_colour_data_step_equals_that_of_each_channel(threads):
    rng = np.random.default_rng(0)
    psf, guess = rng.random((3, 4, 3)), rng.random((20, 24, 3), np.float32)
    observed, weights = rng.random((2, 18, 21, 3), np.float32)
    with limited_threads(threads):
        found = mx.Blur(psf).solve_weighted(observed, weights, guess, 0.1)
    for c in range(3):
        alone = mx.Blur(psf[..., c]).solve_weighted
        expected = alone(observed[..., c], weights[..., c], guess[..., c], 0.1)
        np.testing.assert_allclose(found[..., c], expected, atol=1e-5)


def test_named_kernels_have_their_stated_size_and_direction():
    gaussian = mx.Blur("gaussian:2").psf
    assert gaussian.sum(axis=0) @ np.arange(-6, 7) ** 2 == pytest.approx(4, rel=0.02)
    assert 1 / mx.Blur("disc:5").psf.max() == pytest.approx(25 * np.pi, rel=0.01)
    np.testing.assert_allclose(mx.Blur("motion:5").psf, np.full((1, 5), 0.2))
    np.testing.assert_allclose(mx.Blur("motion:5,90").psf, np.full((5, 1), 0.2))
    rising = mx.Blur.motion(9, 45).psf
    assert rising[1, -2] > 0 == rising[1, 1]


def test_a_psf_is_read_from_an_image_an_array_or_a_table(tmp_path):
    psf = RNG.integers(0, 256, (4, 5), np.uint8)
    Image.fromarray(psf).convert("RGB").save(tmp_path / "psf.png")
    np.save(tmp_path / "psf.npy", psf)
    np.savetxt(tmp_path / "psf.csv", psf, delimiter=",")
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(mx.Blur(path).psf, psf / psf.sum())


@pytest.mark.parametrize(
    ("make", "argument", "cause"),
    [
        (mx.Blur, np.zeros((3, 3)), "positive sum"),
        (mx.Blur, [[np.nan]], "NaN"),
        (mx.Blur, [1, 2, 1], "2-D"),
        (mx.Blur, "gaussian", "gaussian:SIGMA"),
        (mx.Blur, "box:3", "gaussian:SIGMA"),
        (mx.Blur, "disc:1,2", "gaussian:SIGMA"),
        (mx.Blur, "gaussian:-1", "positive"),
        (mx.Blur, "disc:1e9", "over 1025"),
        (mx.Downsample, 0, "from 1 to 16"),
        (mx.Downsample(16).adjoint, np.zeros((900, 900)), "over the limit"),
        (mx.Bayer, "RGBG", "RGGB"),
        (mx.Mask, [True], "2-D"),
    ],
)
def test_a_bad_argument_is_named(make, argument, cause):
    with pytest.raises(ValueError, match=cause):
        make(argument)


@pytest.mark.parametrize("factor", [1.5, 2, 3])
def test_downsampling_is_pillows_bicubic(factor):
    scene = RNG.random((18, 24), np.float32)
    expected = Image.fromarray(scene).resize(
        (round(24 / factor), round(18 / factor)), Image.BICUBIC
    )
    np.testing.assert_allclose(mx.Downsample(factor).apply(scene), expected, atol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "operator",
    [mx.Blur(RNG.random((3, 4))), mx.Downsample(2), mx.Bayer("BGGR"), Identity()],
    ids=lambda operator: type(operator).__name__,
)
def test_the_data_step_matches_a_dense_solution(operator, weighted):
    shape, tie = (10, 12, 3), 0.05
    matrix, guess = dense(operator, shape), RNG.random(shape, np.float32)
    observed = operator.apply(RNG.random(shape, np.float32))
    weights = np.float32(RNG.choice([0, 1, 2], observed.shape)) if weighted else None
    pulled = matrix.T * (weights.ravel() if weighted else 1)
    normal = pulled @ matrix + tie * np.eye(guess.size)
    exact = np.linalg.solve(normal, pulled @ observed.ravel() + tie * guess.ravel())
    found = operator.solve_weighted(observed, weights, guess, tie)
    left, at_first = found.ravel() - exact, guess.ravel() - exact
    assert left @ normal @ left < 0.02 * at_first @ normal @ at_first


@given(
    psf_shape=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    seen=st.tuples(st.integers(1, 14), st.integers(1, 14)),
    tie=st.sampled_from([0.003, 0.05, 2.0]),
)
def test_iterating_on_a_blurs_margin_is_iterating_on_its_canvas(psf_shape, seen, tie):
    rng = np.random.default_rng(0)
    blur, shape = mx.Blur(rng.random(psf_shape)), tuple(np.add(seen, psf_shape) - 1)
    matrix, guess, observed = dense(blur, shape), rng.random(shape), rng.random(seen)
    normal = matrix.T @ matrix + tie * np.eye(guess.size)
    exact = np.linalg.solve(normal, matrix.T @ observed.ravel() + tie * guess.ravel())
    with mock.patch.multiple(canvas, _TOLERANCE=1e-6, _MOST_PRODUCTS=300):
        np.testing.assert_allclose(blur.solve(observed, guess, tie).ravel(), exact, atol=1e-3)
    # Gates were trained with the step as it stops early, so that must not depend on the method.
    single = blur.solve(np.float32(observed), np.float32(guess), tie)
    np.testing.assert_allclose(
        single, blur.solve_weighted(observed, np.ones(seen), guess, tie), atol=1e-3
    )


@pytest.mark.parametrize(
    ("psf_shape", "channels"), [((3, 4), ()), ((3, 4), (3,)), ((3, 4, 3), (3,))]
)
def test_a_blurs_step_never_answers_for_an_earlier_observation(psf_shape, channels):
    rng = np.random.default_rng(0)
    blur, guess = mx.Blur(rng.random(psf_shape)), rng.random((12, 14, *channels), np.float32)
    one, other = rng.random((2, 10, 11, *channels), np.float32)
    prepared = blur.prepared_for(guess.shape)
    for observed in (one, one, other, one):
        expected = blur.solve_weighted(observed, np.ones_like(observed), guess, 0.05)
        np.testing.assert_allclose(prepared.solve(observed, guess, 0.05), expected, atol=1e-3)
    # A user may refill an array.
    before, after = blur.solve(other, guess, 0.05), blur.solve(one, guess, 0.05)
    one[...] = other
    np.testing.assert_array_equal(blur.solve(one, guess, 0.05), before)
    assert not np.allclose(before, after)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 4899))
def test_one_known_pixel_fills_any_hole(height, width, position):
    missing = np.ones((height, width), bool)
    missing.flat[position % missing.size] = False
    filled = fill_holes(np.where(missing, np.nan, 3).astype(np.float32), missing)
    np.testing.assert_allclose(filled, 3, rtol=1e-4)
