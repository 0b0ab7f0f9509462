import warnings

import numpy as np
import pytest
import tifffile
from photographs import photograph, psnr, to_bytes, with_noise
from PIL import Image, ImageDraw
from scipy import ndimage, optimize, signal

import mixtura as mx
from mixtura.imaging.blind import kernels

pytestmark = pytest.mark.filterwarnings("error")


def discs(seed, shape=(112, 128)):
    rng, canvas = np.random.default_rng(seed), Image.new("L", shape[::-1])
    for _ in range(np.prod(shape) // 300):
        centre, radius = tuple(rng.uniform(0, shape[::-1])), rng.uniform(7, 22)
        ImageDraw.Draw(canvas).circle(centre, radius, int(rng.integers(256)))
    return np.asarray(canvas) / 255


def hook(turns):
    """A shake with no symmetry, so that a PSF found flipped or turned would not pass."""
    psf = np.zeros((11, 11))
    psf[4, 2:9], psf[5:10, 2], psf[4, 8] = 1, 1, 3
    return np.rot90(ndimage.gaussian_filter(psf / psf.sum(), 0.5), turns)


def shaken(scene, psf, sigma=0.005):
    return with_noise(signal.convolve(scene, psf, "valid"), sigma)


def likeness(found, psf):
    return signal.correlate(found, psf).max() / np.linalg.norm(found) / np.linalg.norm(psf)


@pytest.mark.parametrize("seed", range(3))
def test_a_shake_is_found_in_any_units(seed):
    scale, offset = 10.0 ** (3 * seed - 3), 50 * seed
    found = mx.estimate_blur(scale * shaken(discs(seed), hook(seed)) + offset, size=17)
    assert likeness(found, hook(seed)) > 0.9
    assert found.min() >= 0
    assert found.sum() == pytest.approx(1)
    np.testing.assert_allclose(
        ndimage.center_of_mass(found), np.floor_divide(found.shape, 2), atol=0.5
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_shake_with_pauses_is_found_although_its_edges_are_hard(seed):
    psf = np.zeros((11, 11))
    psf[2, 3], psf[7 + seed, 7], psf[8, 2 - seed] = 0.45, 0.35, 0.2
    psf = np.rot90(ndimage.gaussian_filter(psf, 0.5), seed)
    assert likeness(mx.estimate_blur(shaken(discs(6 + seed), psf), size=17), psf) > 0.85


def test_the_kernel_step_is_non_negative_least_squares(monkeypatch):
    monkeypatch.setattr(kernels, "_KERNEL_STEPS", 2000)
    rng = np.random.default_rng(0)
    edges, target = rng.normal(size=(12, 12)), rng.normal(size=(16, 16))
    columns = [signal.convolve(edges, unit.reshape(5, 5)).ravel() for unit in np.eye(25)]
    own = signal.correlate(edges, edges)[7:16, 7:16]
    found = kernels._least_squares(own, signal.correlate(target, edges, "valid"), np.ones((5, 5)))
    due, _ = optimize.nnls(np.transpose(columns), target.ravel())
    np.testing.assert_allclose(found.ravel(), due, atol=1e-6)


def test_each_frame_of_a_stack_gets_its_own_blur_and_a_sharp_one_is_left_alone():
    scene, psf = discs(3), mx.Blur.motion(9, 40).psf
    clean = mx.Blur(psf).crop(scene)
    stack = np.stack([shaken(scene, psf), with_noise(clean, 0.005)])
    result = mx.deblur(stack, "auto", channel_axis=None)
    assert psnr(result[0], clean) > psnr(stack[0], clean) + 3
    np.testing.assert_array_equal(result[1], stack[1])


@pytest.mark.parametrize(
    "image",
    [
        photograph(120, 160, colour=True),
        np.ones((50, 60)),
        with_noise(np.zeros((64, 64))),
        with_noise(np.tile(discs(0)[40:52, 40:54], (8, 8)), 0.005),
    ],
    ids=["photograph", "blank", "noise", "pattern"],
)
def test_a_sharp_or_empty_picture_has_no_blur(image):
    assert mx.estimate_blur(image).tolist() == [[1]]


def test_a_large_picture_is_searched_where_its_edges_are_and_holes_do_no_harm(monkeypatch):
    monkeypatch.setattr("mixtura.imaging.blind.estimation._WINDOW", 128)
    scene = np.pad(discs(4), ((300, 0), (150, 250)), constant_values=0.5)
    observed = shaken(scene, hook(0))
    observed[::17, ::13] = np.nan
    assert likeness(mx.estimate_blur(observed, size=13), hook(0)) > 0.9


def test_a_blur_beyond_the_size_gets_a_warning():
    with pytest.warns(UserWarning, match="in doubt"):
        mx.estimate_blur(shaken(discs(5), mx.Blur.motion(19, 70).psf), size=11)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((47, 200), {}, "too few"),
        ((60, 200), {"size": 17}, "size must be"),
        ((2, 60, 60), {"channel_axis": None}, "is a stack"),
    ],
)
def test_mistakes_are_named(shape, options, message):
    with pytest.raises(ValueError, match=message):
        mx.estimate_blur(np.zeros(shape), **options)


@pytest.mark.parametrize("name", ["psf.npy", "psf.png"])
def test_the_command_saves_a_psf_that_gives_the_same_result(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(to_bytes(shaken(discs(0), hook(1)))).save("in.png")
    result = cli("restore", "in.png", "auto.png", "--blur", "auto", "--save-psf", name)
    assert result.status == 0
    assert "estimated Blur" in result.err
    assert likeness(mx.Blur(name).psf, hook(1)) > 0.9
    assert cli("restore", "in.png", "given.png", "--blur", name).status == 0
    assert psnr(*(np.asarray(Image.open(f)) for f in ("auto.png", "given.png")), 255) > 50


def test_the_command_leaves_a_sharp_picture_alone_and_refuses_what_it_cannot_do(
    cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pixels = to_bytes(with_noise(discs(1, (64, 64)), 0.01))
    tifffile.imwrite("in.tif", [pixels, pixels], photometric="minisblack")
    assert "page 2: found no blur" in cli("restore", "in.tif", "out.tif", "--blur", "auto").err
    np.testing.assert_array_equal(tifffile.imread("out.tif"), [pixels, pixels])
    for flags, cause in [
        ("--save-psf p.npy", "needs --blur auto"),
        ("--blur auto --scale 2", "cannot be combined"),
        ("--blur auto --save-psf p.jpg", ".npy, .png or .tif"),
        ("--blur auto --save-psf in.tif", "in.tif exists"),
        ("--blur auto --save-psf new.tif", "both a result"),
        ("--blur auto --save-psf p.npy", "2 pages"),
    ]:
        result = cli("restore", "in.tif", "new.tif", *flags.split())
        assert result.status
        assert cause in result.err


def test_the_search_widens_by_itself():
    psf = np.zeros((45, 45))
    psf[4, 2:43], psf[5:30, 2] = 1, 1
    with warnings.catch_warnings(action="ignore"):
        found = mx.estimate_blur(shaken(discs(1, (290, 290)), psf))
    assert max(found.shape) > 38
    assert likeness(found, psf) > 0.7
