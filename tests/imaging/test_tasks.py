"""Deblurring, inpainting, upscaling, demosaicing, and operators composed or of one's own."""

import io
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photographs import as_jpeg, photograph, psnr, to_bytes, with_noise
from PIL import Image
from scipy import ndimage

import mixtura as mx
from mixtura.imaging import tiling
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.priors import step as prior_step
from mixtura.imaging.solver import blurred_frame
from mixtura.imaging.solver.border import inside_border
from mixtura.imaging.tiling import bounding_windows

CLEAN = photograph()
COLOUR = photograph(colour=True)
HOLES = np.random.default_rng(0).random((64, 64)) < 0.5
# Lopsided and of even size, so that a flip or a wrong centre shows.
PSF = np.float64([[0, 0, 0, 0, 0, 9], [1, 2, 3, 4, 5, 6], [3, 0, 0, 0, 0, 0], [2, 0, 0, 0, 0, 0]])


def blurred_crop(colour=False, sigma=0.005):
    """The middle of a larger blurred photograph, and the same part of the sharp one."""
    scene, middle = photograph(96, 96, colour), np.s_[16:80, 16:80]
    blurred = ndimage.convolve(scene, (PSF / PSF.sum())[..., None] if colour else PSF / PSF.sum())
    return with_noise(blurred[middle], sigma), scene[middle]


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("sigma", [0.005, None])
def test_a_crop_is_deblurred_without_ringing_from_its_borders(colour, sigma):
    blurred, sharp = blurred_crop(colour)
    result = mx.deblur(blurred, PSF * 255 / PSF.sum(), sigma)
    assert result.shape == blurred.shape
    assert psnr(result, sharp) > psnr(blurred, sharp) + 8
    border = np.pad(np.zeros((58, 58), bool), 3, constant_values=True)
    assert psnr(result[border], sharp[border]) > psnr(blurred[border], sharp[border]) + 3


@pytest.mark.parametrize("width", [0.8, 1.2, 1.6, 2.0, 3.0])
def test_grain_of_any_size_leaves_deblurring_worth_while(width):
    blurred, sharp = blurred_crop(colour=True, sigma=0)
    kernel = ndimage.gaussian_filter(np.pad([[1.0]], 10), width)
    noise = mx.CorrelatedNoise(0.01, kernel)
    shot = noise.sample(blurred, 0)
    assert psnr(mx.deblur(shot, PSF, noise), sharp) > psnr(shot, sharp) + 4


@pytest.mark.parametrize(
    ("widths", "value", "quality"),
    [(((3, 3), (3, 3)), 0, None), (((0, 21), (0, 0)), 255, None), (((0, 0), (13, 11)), 0, 95)],
)
def test_a_border_around_a_blurred_picture_does_no_harm(widths, value, quality):
    blur, scene = mx.Blur.motion(7, 30), 0.2 + 0.6 * photograph(80, 80)
    picture = to_bytes(with_noise(blur.apply(scene), 0.01))
    framed = np.pad(picture, widths, constant_values=value)
    if quality:
        framed = np.asarray(Image.open(io.BytesIO(as_jpeg(framed / 255, quality=quality))))
    inside = np.pad(np.ones(picture.shape, bool), widths)
    result = mx.deblur(framed, blur, 2.6, preset="fast")
    alone = mx.deblur(framed[inside].reshape(picture.shape), blur, 2.6, preset="fast")
    np.testing.assert_array_equal(result[~inside], framed[~inside])
    assert psnr(result[inside], alone.ravel(), 255) > 50


@pytest.mark.parametrize("sigma", [0, 0.01])
def test_a_flat_sky_is_not_a_border(sigma):
    scene = np.vstack([np.full((20, 64), 0.9), 0.5 * photograph()])
    blurred = with_noise(mx.Blur.disc(1.5 if sigma == 0 else 0.6).apply(scene), sigma)
    assert inside_border(blurred, None, mx.GaussianNoise(sigma)) is None


def test_a_blur_without_noise_is_undone_too():
    blurred, sharp = blurred_crop(sigma=0)
    assert psnr(mx.deblur(blurred, PSF, 0), sharp) > psnr(blurred, sharp) + 8


@pytest.mark.parametrize(
    "noise",
    [
        mx.PoissonGaussianNoise(0.001),
        mx.ClippedNoise(mx.GaussianNoise(0.02), 0, 0.9),
        mx.GaussianNoise(np.tile(np.linspace(0.002, 0.03, 64), (64, 1))),
        mx.CorrelatedNoise(0.01, np.ones((2, 2))),
    ],
    ids=lambda noise: type(noise).__name__,
)
def test_every_kind_of_noise_goes_with_a_blur(noise):
    blurred, sharp = blurred_crop(sigma=0)
    result = mx.deblur(noise.sample(blurred, 0), PSF, noise)
    assert psnr(result, sharp) > psnr(blurred, sharp) + 3
    assert result.mean() == pytest.approx(sharp.mean(), abs=0.004)


@pytest.mark.parametrize("psf", [PSF, "disc:3"], ids=["streak", "disc"])
@pytest.mark.parametrize("colour", [False, True])
def test_clipped_lamps_do_not_ring(psf, colour):
    blur, (down, across) = mx.Blur(psf), np.indices((80, 80))
    scene = 0.2 + 0.3 * ndimage.gaussian_filter(photograph(80, 80, colour), 2, axes=(0, 1))
    distance = np.minimum(np.hypot(down - 25, across - 30), np.hypot(down - 55, across - 50))
    scene[distance <= 4] = 8
    observed = np.minimum(with_noise(blur.apply(scene), 0.005), 1)
    result, distance = mx.deblur(observed, blur, 0.005, preset="fast"), blur.crop(distance)
    errors = abs(result - blur.crop(scene))[distance > 7]
    # A few pixels under the streak's tail are hidden by the lamp, and only filled in.
    assert np.quantile(errors, 0.998) < 0.05
    assert errors.max() < 0.1
    assert result[distance < 3].min() >= 1


@pytest.fixture
def sizes_as_light(monkeypatch):
    """The sizes of the parts that are solved as light, by the effort spent on them."""
    sizes, term = defaultdict(list), blurred_frame.LightTerm

    def counted(light, *others):
        sizes[others[-1]].append(light.size)
        return term(light, *others)

    monkeypatch.setattr(blurred_frame, "LightTerm", counted)
    return sizes


def test_a_white_wall_takes_fewer_steps_than_a_lamp(sizes_as_light):
    blur = mx.Blur.disc(3)
    scene = np.tile(np.linspace(0.1, 0.8, 120), (120, 1))
    scene[30:70, 30:70] = 1.1
    observed = np.minimum(with_noise(blur.apply(scene), 0.005), 1)
    result = mx.deblur(observed, blur, 0.005)
    assert list(sizes_as_light) == ["glance"]
    assert abs(result.clip(0, 1) - blur.crop(scene).clip(0, 1)).mean() < 0.005


def test_lamps_far_apart_are_sharpened_in_their_own_surroundings(sizes_as_light):
    # The PSF has an even side, and differs between the channels.
    blur = mx.Blur(np.random.default_rng(0).random((6, 7, 3)) ** 4)
    scene, lit = np.full((200, 300, 3), 0.3), np.zeros((200, 300), bool)
    lit[20:26, 30:36] = lit[170:176, 250:256] = True
    scene[lit] = 6
    observed = np.minimum(with_noise(blur.apply(scene), 0.005), 1)
    result = mx.deblur(observed, blur, 0.005, preset="fast")
    assert sizes_as_light["best"]
    assert all(sum(sizes) < observed.size / 5 for sizes in sizes_as_light.values())
    assert result[blur.crop(ndimage.binary_erosion(lit))].min() >= 1
    away = blur.crop(~ndimage.binary_dilation(lit, iterations=4))
    assert abs(result - 0.3)[away].max() < 0.1


@pytest.mark.parametrize("sigma", [0.01, 0.1])
def test_a_sky_that_is_just_clipped_is_not_taken_for_a_lamp(sigma):
    blur, scene = mx.Blur(PSF), photograph(96, 96)
    scene = np.minimum(scene / np.quantile(scene, 0.8), 1.15)
    unclipped = with_noise(blur.apply(scene), sigma)
    truth = blur.crop(scene).clip(0, 1)
    whole, cut = (
        psnr(mx.deblur(own, blur, sigma).clip(0, 1), truth)
        for own in (unclipped, np.minimum(unclipped, 1))
    )
    assert cut > whole - 1.5


@pytest.mark.parametrize("psf", [PSF, "gaussian:1.5"], ids=["streak", "gaussian"])
@pytest.mark.parametrize("noise", [mx.GaussianNoise(10), mx.PoissonGaussianNoise()], ids=repr)
def test_stars_keep_their_flux_and_do_not_ring(psf, noise):
    blur, stars = mx.Blur(psf), np.zeros((120, 120))
    stars[30::60, 30::60] = np.array([[50_000, 20_000], [5_000, 2_000]]) / blur.psf.max()
    observed = noise.sample(blur.apply(100 + stars), 0)
    result = mx.restore(observed, blur, preset="fast") - 100
    assert result.min() > -10
    fluxes = ndimage.uniform_filter(result, 13)[stars > 0] * 13**2
    np.testing.assert_allclose(fluxes, stars[stars > 0], rtol=0.02)
    assert result.max() > 3 * observed.max()


@pytest.mark.parametrize(
    ("side", "radii", "height"),
    [(96, (2, 8), 3), (96, (3, 5), 1.6), (240, (1, 4), 1.6)],
    ids=["beside a star", "dim", "few pixels"],
)
def test_lamps_of_any_size_leave_no_rings_in_the_dusk(side, radii, height):
    blur, (down, across) = mx.Blur.disc(3), np.indices((side, side))
    scene = 0.2 + 0.05 * down / side
    distance = np.minimum(
        *(np.hypot(down - at, across - at) - r for at, r in zip((25, 60), radii, strict=True))
    )
    scene[distance <= 0] = height
    observed = np.minimum(with_noise(blur.apply(scene), 0.005), 1)
    errors = abs(mx.deblur(observed, blur, preset="fast") - blur.crop(scene))
    assert errors[blur.crop(distance) > 3].max() < 0.05


@pytest.mark.parametrize("psf", ["disc:3", "gaussian:2.5"])
def test_faint_stars_neither_ring_nor_vanish(psf):
    blur, stars = mx.Blur(psf), np.zeros((120, 120))
    stars[30::60, 30::60] = np.array([[60, 90], [130, 190]]) / blur.psf.max()
    result = mx.restore(with_noise(blur.apply(100 + stars), 10), blur, preset="fast") - 100
    assert result.min() > -10
    fluxes = ndimage.uniform_filter(result, 13)[stars > 0] * 13**2
    np.testing.assert_allclose(fluxes, stars[stars > 0], rtol=0.2)


def test_a_large_hole_is_filled_and_the_known_pixels_are_exact():
    clean, hole = photograph(96, 96), np.pad(np.ones((40, 40), bool), 28)
    result = mx.inpaint(np.where(hole, np.nan, clean), hole)
    np.testing.assert_array_equal(result[~hole], clean[~hole])
    assert psnr(result[hole], clean[hole]) > psnr(clean[~hole].mean(), clean[hole]) + 1
    np.testing.assert_array_equal(mx.inpaint(np.where(hole, 9, clean), 255 * hole), result)


@pytest.mark.parametrize("clean", [CLEAN, COLOUR], ids=["grey", "colour"])
def test_scattered_holes_are_filled_better_than_by_interpolation(clean):
    rough = fill_holes(clean, mx.Mask(HOLES).missing_in(clean.shape))
    assert psnr(mx.inpaint(clean, HOLES), clean) > psnr(rough, clean) + 0.25


def test_inpainting_with_noise_cleans_the_known_pixels_too():
    noisy = with_noise(CLEAN)
    told, untold = mx.inpaint(noisy, HOLES, 20 / 255), mx.inpaint(noisy, HOLES)
    assert psnr(told[~HOLES], CLEAN[~HOLES]) > psnr(untold[~HOLES], CLEAN[~HOLES]) + 2
    assert psnr(told[HOLES], CLEAN[HOLES]) > psnr(untold[HOLES], CLEAN[HOLES])


def test_a_full_or_misfitting_mask_is_an_error_and_an_empty_one_changes_nothing():
    with pytest.raises(ValueError, match="every pixel is missing"):
        mx.inpaint(CLEAN, np.ones((64, 64)))
    with pytest.raises(ValueError, match=r"mask has the shape \(63, 64\)"):
        mx.inpaint(CLEAN, HOLES[1:])
    np.testing.assert_array_equal(mx.inpaint(CLEAN, np.zeros((64, 64))), CLEAN)


def test_each_frame_of_a_stack_may_have_its_own_mask():
    result = mx.inpaint(np.stack([CLEAN, CLEAN]), np.stack([HOLES, ~HOLES]), channel_axis=None)
    np.testing.assert_array_equal(result[1], mx.inpaint(CLEAN, ~HOLES))


def test_upscaling_beats_bicubic_and_reduces_to_its_input():
    small = mx.Downsample(2).apply(CLEAN)
    result = mx.upscale(small, 2)
    bicubic = Image.fromarray(small.astype(np.float32)).resize((64, 64), Image.BICUBIC)
    assert psnr(result, CLEAN) > psnr(bicubic, CLEAN) + 0.6
    assert psnr(mx.Downsample(2).apply(result), small) > 55


@pytest.mark.parametrize("pattern", ["RGGB", "gbrg"])
def test_demosaicing_beats_interpolation_and_keeps_the_samples(pattern):
    bayer = mx.Bayer(pattern)
    raw = bayer.apply(to_bytes(COLOUR)).astype(np.uint8)
    result = mx.demosaic(raw, pattern)
    np.testing.assert_array_equal(bayer.apply(result), raw)
    assert psnr(result / 255, COLOUR) > psnr(bayer.rough_inverse(raw / 255), COLOUR) + 0.2


@pytest.mark.parametrize(("gate", "least_gain"), [("context", 4.8), ("noise-aware", 2.8)])
def test_demosaicing_takes_enough_turns_to_clear_false_colour(gate, least_gain):
    # A zone plate gains 6.3 dB on the schedule of the task's own gate, and 3.5 on the plain one.
    # With half of their turns it gains 3.0 and 2.0, while a photograph hardly shows a change.
    y, x = np.mgrid[:64, :64]
    clean = (0.5 + 0.4 * np.cos((x**2 + y**2) / 60))[..., None] * [1, 0.9, 0.8]
    bayer = mx.Bayer("RGGB")
    raw = bayer.apply(clean)
    result = mx.demosaic(raw, "RGGB", prior=mx.PatchPrior.bundled("colour").with_gate(gate))
    assert psnr(result, clean) > psnr(bayer.rough_inverse(raw), clean) + least_gain


def test_a_noisy_mosaic_is_cleaned_with_its_noise_estimated():
    raw = with_noise(mx.Bayer("RGGB").apply(COLOUR), 0.12)
    cleaned, plain = mx.demosaic(raw, "RGGB", None), mx.demosaic(raw, "RGGB")
    assert psnr(cleaned, COLOUR) > psnr(plain, COLOUR) + 1.5


TASKS = {
    "deblur": lambda image, scale: mx.deblur(image, PSF, 0.02 * scale),
    "inpaint": lambda image, _: mx.inpaint(image, np.eye(*image.shape, 1)),
    "upscale": lambda image, _: mx.upscale(image, 1.5),
    "demosaic": lambda image, _: mx.demosaic(image, "RGGB"),
}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_units_change_nothing(task):
    image = CLEAN[:32, 16:48]
    assert psnr((task(image * 1e-6 + 5, 1e-6) - 5) / 1e-6, task(image, 1)) > 55


@given(st.sampled_from(sorted(TASKS)), st.integers(1, 9), st.integers(1, 9), st.integers(0, 65535))
def test_a_constant_of_any_size_stays_constant(name, height, width, value):
    result = TASKS[name](np.full((height, width), value, np.uint16), 100)
    assert result.dtype == np.uint16
    assert (result == value).all()


@pytest.mark.parametrize("task", ["deblur", "inpaint"])
def test_tiles_leave_no_seams(task, monkeypatch):
    image = with_noise(mx.Blur(PSF).apply(photograph(100, 260)), 0.02)
    whole = TASKS[task](image, 1)
    monkeypatch.setattr(tiling, "TILE_SIDE", 100)
    monkeypatch.setattr(prior_step, "_SPARSE_TILE_SIDE", 100)
    assert abs(TASKS[task](image, 1) - whole).max() < 2 / 255


def test_blur_holes_and_noise_are_undone_together():
    blurred, sharp = blurred_crop(sigma=0.01)
    blur, mask = mx.Blur(PSF), mx.Mask(np.random.default_rng(0).random((64, 64)) < 0.3)
    scene = mx.restore(mask.apply(blurred), mask @ blur, mx.GaussianNoise(0.01))
    assert psnr(blur.crop(scene), sharp) > psnr(blurred, sharp) + 4
    holed = np.where(mask.missing, np.nan, blurred)
    np.testing.assert_array_equal(mx.deblur(holed, PSF, mx.GaussianNoise(0.01)), blur.crop(scene))


class Shade(mx.Operator):
    """A gain at each pixel."""

    def __init__(self, gains):
        self.gains = gains

    def apply(self, scene):
        return self.gains * scene

    adjoint = apply


@pytest.mark.parametrize("gain", [1, 1000])
def test_a_users_operator_needs_only_two_methods(gain):
    shade = Shade(gain * np.linspace(0.3, 1, 64))
    observed = with_noise(shade.apply(CLEAN + 100), 0.04 * gain)
    result = mx.restore(observed, shade, 0.04 * gain)
    # The gain is 2.8 to 3.2 dB from one draw of the noise to another, so 3 would test the draw.
    assert psnr(result - 100, CLEAN) > psnr(observed / shade.gains - 100, CLEAN) + 2.5


def test_a_users_direct_solution_is_used():
    class Direct(Shade):
        calls = 0

        def solve(self, observed, guess, tie):
            self.calls += 1
            return (self.gains * observed + tie * guess) / (self.gains**2 + tie)

    direct = Direct(np.linspace(0.3, 1, 64))
    observed = with_noise(direct.apply(CLEAN), 0.04)
    result = mx.restore(observed, direct, 0.04)
    assert direct.calls > 0
    assert psnr(result, mx.restore(observed, Shade(direct.gains), 0.04)) > 45


BUILT_IN = {
    "Blur": (mx.Blur, PSF, CLEAN),
    "Downsample": (mx.Downsample, 2, CLEAN),
    "Bayer": (mx.Bayer, "RGGB", COLOUR),
}


@pytest.mark.parametrize(("kind", "argument", "clean"), BUILT_IN.values(), ids=BUILT_IN)
def test_a_subclass_of_a_built_in_operator_has_its_solve_called(kind, argument, clean):
    ties = []

    class Watched(kind):
        def solve(self, observed, guess, tie):
            ties.append(tie)
            return super().solve(observed, guess, tie)

    observed = with_noise(kind(argument).apply(clean), 0.01)
    # An upscaling gate would take the place of the turns.
    prior = (
        mx.PatchPrior.bundled("grey").with_gate("noise-aware") if kind is mx.Downsample else None
    )
    restore = partial(mx.restore, preset="fast", prior=prior)
    turns = []
    plain = restore(observed, kind(argument), 0.01, progress=lambda *said: turns.append(said[2]))
    own = restore(observed, Watched(argument), 0.01)
    assert len(ties) >= turns[-1] > 1
    np.testing.assert_array_equal(own, plain)


def test_an_operator_may_give_a_vector_of_measurements():
    class Projections(mx.Operator):
        matrix = np.random.default_rng(0).normal(size=(300, 576))

        def apply(self, scene):
            return self.matrix @ scene.ravel()

        def adjoint(self, observed):
            return (observed @ self.matrix).reshape(24, 24)

    scene = CLEAN[20:44, 20:44]
    assert psnr(mx.restore(Projections().apply(scene), Projections(), 0), scene) > 24


def test_a_faulty_operator_is_named():
    with pytest.raises(ValueError, match="every scene to zero"):
        mx.restore(CLEAN, Shade(0), 0.1)
    with pytest.raises(ValueError, match="must be an Operator"):
        mx.restore(CLEAN, PSF, 0.1)


def test_progress_counts_the_turns_of_each_frame():
    calls = []
    stack = np.stack([CLEAN[:16, :16]] * 2)
    mx.upscale(stack, 2, channel_axis=None, progress=lambda *call: calls.append(call))
    stage, done, total = calls[-1]
    assert (stage, done) == ("frame 2 of 2: restoring", total)


@pytest.mark.parametrize("pattern", ["RGGB", "BGGR", "GRBG", "GBRG"])
@pytest.mark.parametrize("black", [0, 500])
def test_greens_that_differ_leave_no_grid(pattern, black):
    sky = np.linspace(0.2, 0.9, 64)[:, None, None] * np.ones((64, 64, 1)) * [0.5, 0.7, 1]
    even = with_noise(mx.Bayer(pattern).apply(sky), 0.002)
    uneven = even.copy()
    uneven[0::2, pattern.index("G") :: 2] *= 1.02
    uneven[1::2, 1 - pattern.index("G") :: 2] *= 0.98
    errors = [np.std(mx.demosaic(raw + black, pattern) - black - sky) for raw in (even, uneven)]
    assert errors[1] < 1.1 * errors[0]


@pytest.mark.parametrize("peak", [3, 1e4])
def test_greens_that_agree_are_left_exactly_as_they_are(peak):
    bayer = mx.Bayer("RGGB")
    raw = np.random.default_rng(0).poisson(peak * bayer.apply(photograph(200, 300, colour=True)))
    assert bayer.calibrated(raw) is raw


@given(st.integers(0, 2**32), st.integers(0, 12))
def test_windows_hold_every_hole_with_its_margin_and_do_not_overlap(seed, margin):
    rng = np.random.default_rng(seed)
    marked = rng.random((60, 80)) < rng.uniform(0, 0.004)
    covered = np.zeros(marked.shape, int)
    for window in bounding_windows(marked, margin):
        assert marked[window].any()
        covered[window] += 1
    assert covered.max() <= 1
    assert covered[ndimage.maximum_filter(marked, 2 * margin + 1, mode="constant")].all()


def test_two_far_specks_are_filled_as_each_would_be_alone():
    picture = np.tile(CLEAN, (10, 10))
    first, second = np.zeros((2, *picture.shape), bool)
    first[20:25, 20:25] = second[-25:-20, -25:-20] = True
    in_turn = mx.inpaint(mx.inpaint(picture, first), second)
    np.testing.assert_array_equal(mx.inpaint(picture, first | second), in_turn)


@pytest.mark.parametrize("damage", ["grain", "jpeg"])
def test_enlarging_removes_damage_first(damage):
    clean = photograph(192, 240, colour=True)
    small = mx.Downsample(2).apply(clean)
    if damage == "grain":
        small = mx.CorrelatedNoise(0.05, np.ones((2, 2))).sample(small, 0)
    else:
        small = np.asarray(Image.open(io.BytesIO(as_jpeg(small, quality=30)))) / 255
    assert psnr(mx.upscale(small, 2, None), clean) > psnr(mx.upscale(small, 2), clean) + 0.3
