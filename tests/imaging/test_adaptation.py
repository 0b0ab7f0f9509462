"""`adapt=True`, and priors that are learned from noisy pictures."""

import numpy as np
import pytest
from photographs import photograph, psnr, to_bytes, with_noise
from PIL import Image
from scipy import ndimage

import mixtura as mx
from mixtura.imaging.risk import PROBE, Estimate, best_step
from mixtura.imaging.solver import adaptation

SIGMA = 0.1


def spots(seed, side=128):
    points = np.random.default_rng(seed).random((side, side)) < 0.004
    return 0.1 + 9 * ndimage.gaussian_filter(points.astype(float), 1.5)


def gain(clean, noisy, sigma=SIGMA, **options):
    return psnr(mx.denoise(noisy, sigma, **options), clean) - psnr(mx.denoise(noisy, sigma), clean)


@pytest.fixture(scope="module")
def prior():
    return mx.learn_prior([with_noise(spots(seed), SIGMA, seed) for seed in (1, 2)], noise="auto")


def test_the_blend_of_two_filters_is_nearly_the_best_one():
    clean, rng = photograph(192, 256), np.random.default_rng(0)
    noise, probe = SIGMA * rng.standard_normal((2, *clean.shape))
    first, second = (
        Estimate.of(
            *(ndimage.gaussian_filter(clean + noise + k * probe, width) for k in (0, PROBE)), probe
        )
        for width in (0.5, 2)
    )
    mixes = (first.values + k * (second.values - first.values) for k in np.linspace(0, 1, 21))
    found = first.values + best_step(clean + noise, first, second, np.array(SIGMA**2))
    assert psnr(found, clean) > max(psnr(mix, clean) for mix in mixes)


@pytest.mark.parametrize("seed", range(2))
def test_adapting_helps_with_spots_and_does_a_photograph_no_harm(seed):
    clean, scale = spots(seed), 1000.0**seed
    assert (
        gain(clean * scale, with_noise(clean, SIGMA, seed) * scale, SIGMA * scale, adapt=True) > 0.7
    )
    clean = np.rot90(photograph(128, 128), seed)
    assert gain(clean, with_noise(clean, SIGMA, seed), adapt=True) > -0.03


@pytest.mark.parametrize(
    "noise",
    [
        mx.PoissonGaussianNoise(0.04),
        mx.CorrelatedNoise(0.06, np.ones((2, 2))),
        mx.GaussianNoise(np.linspace(0.07, 0.13, 128) * np.ones((128, 1))),
    ],
    ids=["photons", "grain", "uneven"],
)
def test_other_noises(noise, prior):
    clean = spots(5)
    assert gain(clean, noise.sample(clean, 0), noise, adapt=True) > 0.1
    assert gain(clean, noise.sample(clean, 0), noise, prior=prior) > 0.1


def test_colour_grey_saved_as_colour_and_holes():
    clean = spots(0)
    colour = clean[..., None] * [1, 0.9, 0.7]
    assert gain(colour, with_noise(colour, SIGMA), adapt=True) > 0.3
    grey = with_noise(clean, SIGMA)
    alone = mx.denoise(grey, SIGMA, adapt=True)
    copies = mx.denoise(np.dstack([grey] * 3), SIGMA, adapt=True)
    assert not np.ptp(copies, axis=2).any()
    assert psnr(copies[..., 0], clean) == pytest.approx(psnr(alone, clean), abs=0.2)
    assert gain(clean, np.where(np.eye(128), np.nan, grey), adapt=True) > 0.5


def test_tiles_leave_no_trace(monkeypatch):
    noisy = with_noise(spots(0), SIGMA)
    whole = mx.denoise(noisy, SIGMA, adapt=True)
    monkeypatch.setattr(adaptation, "_TILE_SIDE", 50)
    monkeypatch.setattr(adaptation, "_CONCURRENT_VALUES", 0)
    assert psnr(mx.denoise(noisy, SIGMA, adapt=True), whole) > 70


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_wild_pixel_spoils_only_itself(prior):
    clean = spots(0)
    noisy = with_noise(clean, SIGMA)
    noisy[3, 3] = 1e30
    for options in ({"adapt": True}, {"prior": prior}):
        result = mx.denoise(noisy, SIGMA, **options)
        assert result[3, 3] == pytest.approx(1e30)
        assert psnr(result[20:], clean[20:]) > psnr(mx.denoise(noisy, SIGMA)[20:], clean[20:]) - 0.1


@pytest.mark.parametrize("shape", [(1, 1), (5, 40), (8, 8), (12, 9)])
def test_a_tiny_picture_is_no_worse(shape, prior):
    noisy = with_noise(np.full(shape, 0.5), SIGMA)
    for options in ({"adapt": True}, {"prior": prior}):
        np.testing.assert_allclose(
            mx.denoise(noisy, SIGMA, **options), mx.denoise(noisy, SIGMA), atol=0.03
        )


def test_a_prior_from_noisy_pictures_gains_as_much_as_one_from_clean_ones(prior):
    clean = spots(9)
    noisy = with_noise(clean, SIGMA, 9)
    taught = mx.learn_prior([spots(1), spots(2)], n_components=32, n_patches=100_000, gate_steps=0)
    assert gain(clean, noisy, prior=prior) > max(1, 0.8 * gain(clean, noisy, prior=taught))
    assert gain(500 * clean + 90, 500 * with_noise(clean, 0.15) + 90, 75, prior=prior) > 0.7
    other = photograph(128, 128)
    assert gain(other, with_noise(other, SIGMA), prior=prior) > -0.02


def test_it_is_saved_whole_and_serves_the_other_tasks(prior, tmp_path):
    prior.save(tmp_path / "own.mixtura")
    noisy = with_noise(spots(3, 48), SIGMA)
    opened = mx.denoise(noisy, SIGMA, prior=tmp_path / "own.mixtura")
    np.testing.assert_allclose(opened, mx.denoise(noisy, SIGMA, prior=prior), atol=1e-6)
    np.testing.assert_array_equal(
        mx.deblur(noisy, "disc:1", prior=prior), mx.deblur(noisy, "disc:1")
    )


def test_a_saved_file_of_this_kind_gives_its_result(saved):
    kept = np.load(saved / "PatchPrior-v2-own.npz")
    result = mx.denoise(kept["noisy"], SIGMA, prior=saved / "PatchPrior-v2-own.mixtura")
    np.testing.assert_allclose(result, kept["denoised"], atol=5e-3)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([with_noise(np.zeros((20, 20)))], {}, "169 noisy patches to learn from"),
        ([np.zeros((99, 99))], {}, "leave out the noise if they are clean"),
        ([], {}, "0 noisy patches"),
        ([np.zeros(99)], {}, "image 0: an image must be"),
        ([spots(0)], {"noise": "loud"}, "noise must be None"),
        ([spots(0)], {"tune_steps": 5}, "leave out layers"),
    ],
)
def test_bad_input(images, options, message):
    with pytest.raises(ValueError, match=message):
        mx.learn_prior(images, **{"noise": "auto"} | options)


def test_the_commands(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = to_bytes(with_noise(0.2 + spots(0) / 2, 0.05))
    Image.fromarray(pixels).save("in.png")
    assert "from the images" in cli("learn-prior", "in.png", "-o", "own.mixtura", "--noisy").err
    assert "--noisy" in cli("info", "own.mixtura").out
    for flags, options in (
        (["--adapt"], {"adapt": True}),
        (["--prior", "own.mixtura"], {"prior": "own.mixtura"}),
    ):
        assert cli("restore", "in.png", "out.png", "--overwrite", *flags).status == 0
        with Image.open("out.png") as result:
            np.testing.assert_array_equal(result, mx.denoise(pixels, **options))
    assert cli("restore", "in.png", "out.png", "--adapt", "--scale", 2).status == 2


def test_a_faint_pattern_on_a_huge_offset_keeps_its_digits():
    clean = spots(0)
    noisy = with_noise(clean, SIGMA)
    plain, raised = (mx.denoise(noisy + k, SIGMA, adapt=True) - k for k in (0, 1e9))
    assert psnr(raised, clean) == pytest.approx(psnr(plain, clean), abs=0.05)
