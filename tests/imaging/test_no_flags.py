"""Pictures that people really bring, restored with nothing said about their noise."""

import io

import numpy as np
import pytest
from photographs import as_jpeg, photograph, psnr, to_bytes, with_noise
from PIL import Image
from scipy import ndimage

import mixtura as mx
from mixtura.imaging.noise.impulses import median_of_nine

GREY, COLOUR = photograph(160, 240), photograph(160, 240, colour=True)


def fast(image, sigma=None, **options):
    return mx.denoise(image, sigma, preset="fast", **options)


@pytest.mark.parametrize(("quality", "subsampling"), [(95, 2), (75, 2), (90, 0)])
def test_noise_that_was_then_compressed_goes_as_with_a_picked_sigma(quality, subsampling):
    data = as_jpeg(with_noise(COLOUR), quality=quality, subsampling=subsampling)
    decoded = np.asarray(Image.open(io.BytesIO(data)))
    picked = max(psnr(fast(decoded, sigma) / 255, COLOUR) for sigma in (16, 20, 25))
    whole, cropped = fast(decoded)[1:, 1:], fast(decoded[1:, 1:])
    assert psnr(whole / 255, COLOUR[1:, 1:]) > picked - 0.3
    assert psnr(cropped / 255, COLOUR[1:, 1:]) > picked - 0.3


@pytest.mark.parametrize("seed", range(2))
def test_a_clean_picture_that_is_all_fibres_is_left_alone(seed):
    rng, fur = np.random.default_rng(seed), np.zeros((192, 192))
    for angle in range(0, 180, 30):
        fibres = ndimage.convolve(rng.normal(size=fur.shape), mx.Blur.motion(9, angle).psf)
        fur += fibres * np.exp(25 * ndimage.gaussian_filter(rng.normal(size=fur.shape), 8))
    fur = ndimage.gaussian_filter(fur, 0.6)
    image = to_bytes((0.5 + 0.15 * fur / fur.std())[..., None] * [1, 0.8, 0.6])
    assert psnr(fast(image), image, 255) > 45


@pytest.mark.parametrize(
    "gains", [(1, 1, 0.01), (30, 1, 1), (1, 0.1), (1, 50, 0.02, 1, 3)], ids=str
)
@pytest.mark.parametrize("given", [False, True])
def test_no_channel_is_worse_than_alone(gains, given):
    planes = [photograph(64, 96), photograph(64, 96)[::-1], photograph(64, 96)[:, ::-1]]
    clean = np.dstack((2 * planes)[: len(gains)])
    noisy, sigmas = with_noise(clean, 0.05) * gains, 0.05 * np.array(gains)
    result = fast(noisy, sigmas if given else None)
    for channel, gain in enumerate(gains):
        alone = fast(noisy[..., channel], sigmas[channel] if given else None)
        scores = [psnr(own / gain, clean[..., channel]) for own in (result[..., channel], alone)]
        assert scores[0] > scores[1] - 0.01


def test_each_channel_may_have_its_own_kind_of_noise():
    truth = mx.ChannelNoise([mx.PoissonGaussianNoise(), mx.GaussianNoise(200)])
    clean = np.dstack([5 * GREY, 4000 * GREY])
    noisy = truth.sample(clean, 0)
    counts, white = mx.estimate_noise(noisy).noises
    assert (counts.gain, white.sigma) == (1, pytest.approx(200, rel=0.05))
    np.testing.assert_array_equal(fast(noisy, truth)[..., 0], fast(noisy[..., 0], counts))
    with pytest.raises(ValueError, match="channels do not match"):
        fast(COLOUR, truth)


def test_sigma_may_be_given_for_each_frame():
    stack = with_noise(np.stack([photograph(24, 32, colour=True)] * 2))
    for sigmas in ([0.02, 0.1], [[0.02, 0.03, 0.04], [0.1, 0.1, 0.1]]):
        np.testing.assert_array_equal(fast(stack, sigmas)[1], fast(stack[1], sigmas[1]))


@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("bars", [((27, 26), (0, 0)), ((0, 0), (75, 5))], ids=["wide", "tall"])
def test_nearly_flat_bars_do_not_hide_the_noise(clean, bars):
    widths = [*bars, (0, 0)][: clean.ndim]
    sigma = np.pad(np.full(clean.shape, 15.0), widths, constant_values=0.6)
    framed = with_noise(np.pad(255 * clean, widths, constant_values=16), sigma).round()
    assert mx.estimate_noise(framed).sigma == pytest.approx(15, rel=0.05)


@pytest.mark.parametrize("mean", [0.1, 0.3])
def test_a_few_photons_are_restored(mean):
    rates = mean * GREY / GREY.mean()
    counts = np.random.default_rng(0).poisson(rates).astype(float)
    result = mx.denoise(counts)
    assert result.mean() == pytest.approx(counts.mean(), rel=0.1)
    assert np.std(result - rates) < 0.8 * rates.std()


@pytest.mark.parametrize(("photons", "gain"), [(20, 7), (60, 2)])
def test_bright_cells_on_a_dark_ground_have_photon_noise(photons, gain):
    rng = np.random.default_rng(photons)
    blobs = ndimage.gaussian_filter(rng.normal(size=(192, 192)), 10)
    rates = 1 + photons * ndimage.gaussian_filter(0.5 * (blobs > 0.6 * blobs.std()), 1.5)
    # A photomultiplier gives each photon its own gain.
    image = to_bytes(with_noise(gain * rng.gamma(4 * rng.poisson(rates) + 1e-9, 0.25), 2) / 255)
    assert psnr(fast(image), gain * rates) > psnr(image, gain * rates) + 6


def test_noise_whose_variance_is_near_the_brightness_is_not_taken_for_counts():
    noisy = to_bytes(with_noise(np.pad(0.3 + 0.3 * GREY, 1), 10 / 255))
    assert mx.estimate_noise(noisy).sigma == pytest.approx(10, rel=0.05)


def test_the_quick_median_is_scipys():
    image = np.random.default_rng(0).integers(9, size=(7, 9, 2))
    expected = ndimage.median_filter(image, (3, 3, 1), mode="mirror")
    np.testing.assert_array_equal(median_of_nine(image), expected)


@pytest.mark.parametrize(("clean", "share"), [(GREY, 0.05), (GREY, 0.003), (COLOUR, 0.01)])
def test_salt_and_pepper_go(clean, share):
    noise = mx.ImpulseNoise(mx.GaussianNoise(0.05), share)
    noisy, plain = (own.sample(clean, 0) for own in (noise, noise.noise))
    found = mx.estimate_noise(noisy)
    assert isinstance(found, mx.ImpulseNoise)
    assert found.sigma == pytest.approx(0.05, rel=0.12)
    errors = [np.mean((result - clean) ** 2) for result in (fast(noisy, found), fast(plain, 0.05))]
    # Some hide in the roof's texture.
    assert errors[0] - errors[1] < 0.4 * np.mean((noisy - plain) ** 2)


@pytest.mark.parametrize("width", [0.8, 1.5])
def test_hot_pixels_and_cosmic_rays_go_and_stars_stay(width):
    rng, points = np.random.default_rng(0), np.zeros((200, 200))
    points[10::20, 10::20] = rng.uniform(300, 3000, (10, 10)) * 2 * np.pi * width**2
    sky = 100 + ndimage.gaussian_filter(points, width)
    stars = with_noise(sky, 10)
    assert not isinstance(mx.estimate_noise(stars), mx.ImpulseNoise)
    hit = np.zeros(sky.shape, bool)
    hit[20:200:40, 20:200:20] = True
    for left in range(18, 180, 40):
        hit[40, left : left + 5] = hit[np.arange(78, 83), np.arange(left, left + 5)] = True
    result = mx.denoise(np.where(hit, 4000, stars).round().astype(np.uint16))
    assert abs(result - sky)[hit].max() < 40
    assert abs(result / sky - 1)[points > 0].max() < 0.1


@pytest.mark.parametrize(("width", "peak"), [(0.5, 1e5), (0.5, 100), (0.8, 30), (1.2, 30)])
def test_sharp_points_of_light_are_not_hot_pixels(width, peak):
    rng = np.random.default_rng(0)
    points = ndimage.gaussian_filter(1.0 * (rng.random((128, 128)) < 0.01), width)
    counts = rng.poisson(peak * (0.005 + points / points.max()))
    assert not isinstance(mx.estimate_noise(counts), mx.ImpulseNoise)
    hit = rng.random(counts.shape) < 0.03
    assert isinstance(mx.estimate_noise(counts + 2 * peak * hit), mx.ImpulseNoise)


@pytest.mark.parametrize(("rows", "columns"), [(0.04, 0), (0, 0.04), (0.03, 0.03)])
def test_stripes_go(rows, columns):
    noisy = mx.StripedNoise(mx.GaussianNoise(0.03), rows, columns).sample(GREY, 0)
    found = mx.estimate_noise(noisy)
    assert (found.rows, found.columns) == pytest.approx((rows, columns), rel=0.3)
    assert found.sigma == pytest.approx(0.03, rel=0.1)
    assert psnr(fast(noisy, found), GREY) > psnr(fast(noisy, 0.03), GREY) + 2
    assert fast(to_bytes(noisy)).dtype == np.uint8


def test_a_fence_is_not_stripes():
    posts = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(0, 0.2, 240), 1)
    assert isinstance(mx.estimate_noise(with_noise(GREY + posts, 0.02)), mx.GaussianNoise)


@pytest.mark.parametrize(
    "noise",
    [
        mx.ImpulseNoise(mx.GaussianNoise(0.01), 0.02),
        mx.StripedNoise(mx.GaussianNoise(0.01), columns=0.03),
        mx.ChannelNoise([mx.ImpulseNoise(mx.GaussianNoise(0.01), 0.02)] * 3),
    ],
    ids=lambda noise: type(noise).__name__,
)
def test_faults_go_behind_a_blur_and_around_a_hole(noise):
    blur = mx.Blur.disc(1.5)
    noisy, clean = noise.sample(blur.apply(COLOUR[:96, :64]), 0), blur.crop(COLOUR[:96, :64])
    noisy[40:43, 30:33] = np.nan
    known, unknown = (mx.deblur(noisy, blur, own, preset="fast") for own in (noise, 0.01))
    assert psnr(known, clean) > psnr(unknown, clean) + 2
    assert np.isfinite(fast(noisy, noise)).all()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mx.ImpulseNoise(0.1, 0.1), "must be a Noise"),
        (lambda: mx.ImpulseNoise(mx.GaussianNoise(1), 0), "share"),
        (lambda: mx.StripedNoise(mx.GaussianNoise(1), np.nan), "finite"),
        (lambda: mx.ChannelNoise([1, 2]), "a Noise for each"),
    ],
)
def test_bad_parameters_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shape", [(64, 64), (200, 200), (300, 300, 3)])
def test_a_flat_field_has_white_noise(shape, seed):
    rng = np.random.default_rng(seed)
    sigma = 10 ** rng.uniform(-3, 3)
    noise = mx.estimate_noise(sigma * rng.normal(rng.choice([0, 20, -300]), 1, shape))
    assert type(noise) is mx.GaussianNoise
    assert noise.sigma == pytest.approx(sigma, rel=0.06)
