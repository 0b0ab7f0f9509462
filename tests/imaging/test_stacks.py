"""Volumes and videos, as arrays."""

import dask.array as da
import numpy as np
import pytest
from photographs import psnr, with_noise
from scipy import ndimage, signal, stats
from stacks import blobs, pan, unrelated

import mixtura as mx
from mixtura._kernels.patches.any_shape import add_at, cut_at
from mixtura._parallel import limited_threads
from mixtura.imaging import planar
from mixtura.imaging.cells import pooled
from mixtura.imaging.priors.adaptive.shortlists import ShortlistGate
from mixtura.imaging.priors.adaptive.spiked import LowRankFilters, SpikedGaussian
from mixtura.imaging.stacks import deconvolution, motion, scales, volume
from mixtura.imaging.stacks.stack import Stack

SIGMA = 25 / 255
KINDS = {"volume": blobs, "video": pan}
each_kind = pytest.mark.parametrize("kind", KINDS)


def denoise(stack, sigma=SIGMA, kind="frames", **options):
    return mx.denoise(
        stack, sigma, channel_axis=-1 if stack.ndim > 3 else None, stack=kind, **options
    )


def gain(clean, noisy, kind, sigma=SIGMA):
    """Over frame by frame."""
    return psnr(denoise(noisy, sigma, kind), clean) - psnr(denoise(noisy, sigma), clean)


def gaussian(*sigmas):
    lines = [signal.windows.gaussian(2 * round(3 * sigma) + 1, sigma) for sigma in sigmas]
    psf = np.einsum("i,j,k", *lines)
    return psf / psf.sum()


def test_patches_are_cut_and_added_as_by_slicing():
    rng = np.random.default_rng(0)
    values, window = rng.random((5, 9, 11), "f"), rng.random((2, 3, 4), "f")
    corners, weights = rng.integers(0, (4, 7, 8), (20, 3)), rng.random(20, "f")
    patches, total, twin = np.empty((20, 2, 3, 4), "f"), 0 * values, np.zeros(values.shape)
    cut_at(values, corners, np.ones(20, "f"), patches)
    add_at(patches, weights, window, corners, total)
    for (z, y, x), patch, weight in zip(corners, patches, weights, strict=True):
        at = np.s_[z : z + 2, y : y + 3, x : x + 4]
        np.testing.assert_array_equal(patch, values[at])
        twin[at] += weight * window * patch
    np.testing.assert_allclose(total, twin, rtol=1e-5)


def test_a_component_finds_the_signal_under_the_noise():
    rng = np.random.default_rng(0)
    axes, variances = np.linalg.qr(rng.normal(size=(100, 3)))[0], np.array([30, 5, 1.5])
    rows = rng.normal(size=(4000, 3)) * variances**0.5 @ axes.T + rng.normal(size=(4000, 100))
    found = SpikedGaussian.fit(rows.astype("f"))
    np.testing.assert_allclose(found.variances[:3], variances, rtol=0.15)
    assert found.variances[3:].sum() < 0.1


def test_each_row_gets_the_wiener_filter_of_its_likeliest_component():
    rng = np.random.default_rng(0)
    components = []
    for rank in 0, 1, 4:
        axes = np.linalg.qr(rng.normal(size=(10, 4)))[0][:, :rank]
        mean = 9 * rng.normal(size=10)
        components.append(SpikedGaussian(1, mean, axes, rng.uniform(1, 9, rank)))
    rows, expected = [], []
    for own in components:
        noisy = own.covariance + np.eye(10)
        rows.append(rng.multivariate_normal(own.mean, noisy, 20))
        expected.append(own.mean + (rows[-1] - own.mean) @ np.linalg.solve(noisy, own.covariance))
    rows = np.vstack(rows).astype("f")
    LowRankFilters(components, 6).apply(rows)
    np.testing.assert_allclose(rows, np.vstack(expected), atol=1e-4)


@pytest.mark.parametrize(("count", "d"), [(1, 5), (7, 2), (120, 12)])
def test_the_gate_finds_the_likeliest_component_even_a_rare_one(count, d):
    rng = np.random.default_rng(count)
    weights, means = rng.dirichlet(np.full(count, 0.5)), 4 * rng.normal(size=(count, d))
    roots = rng.normal(size=(count, d, 2)) * rng.uniform(0, 3, (count, 1, 1))
    spreads = roots @ roots.mT + np.eye(d)
    normals = list(map(stats.multivariate_normal, means, spreads))
    rows = np.vstack([own.rvs(200, rng) for own in normals])
    rows = np.vstack([rows, 30 * rng.normal(size=(200, d))]).astype("f")  # Unlike any of them.
    best = np.argmax([own.logpdf(rows) for own in normals] + np.log(weights)[:, None], axis=0)
    gate = ShortlistGate(mx.Mixture(weights, means, spreads))
    assert (gate(rows) == best).reshape(-1, 200).mean(axis=1).min() > 0.9
    assert np.mean(gate(rows) == best) > 0.98
    np.testing.assert_array_equal(gate(rows[::7]), gate(rows)[::7])


@pytest.mark.parametrize("shape", [(1, 1), (2, 37), (19, 5), (40, 70)])
def test_the_planar_filters_are_scipys(shape):
    frames = np.random.default_rng(0).normal(size=(3, 2, *shape)).astype("f")
    twin = ndimage.gaussian_filter(frames, 2.0, axes=(2, 3), truncate=3)
    np.testing.assert_allclose(planar.smoothed(frames, 2.0), twin, atol=1e-5)
    squares = ((frames[0] - frames[2]) ** 2).mean(axis=0)
    np.testing.assert_allclose(planar.box_mean(squares, 4, 4), pooled(squares), rtol=1e-5)
    (found,) = planar.mean_square_differences(frames, np.array([[0, 2]]), 4)
    np.testing.assert_allclose(found, pooled(squares), rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (18, 23), (40, 70)])
def test_a_warp_is_scipys_cubic_spline(shape):
    rng = np.random.default_rng(0)
    planes = rng.normal(size=(3, *shape))
    flow = rng.normal(0, 3, (2, *pooled(planes[0]).shape))
    pixels = np.indices(shape)
    steps = [ndimage.map_coordinates(f, (pixels + 0.5) / 4 - 0.5, None, 1, "nearest") for f in flow]
    places = (pixels + steps).clip(0, np.reshape(shape, (2, 1, 1)) - 1)
    twin = [2 * ndimage.map_coordinates(plane, places, mode="reflect") + 1 for plane in planes]
    found = motion.warped(motion.spline_of(planes), flow, affine=np.tile([2, 1], (3, 1)))
    np.testing.assert_allclose(found, twin, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_shift_is_found_under_noise_and_undone(seed):
    step = np.random.default_rng(seed).uniform(-5, 5, 2)
    clean = pan(2, 80, step)
    flow = motion.estimate_flow(*with_noise(clean / 0.05, 1, seed).astype("f"))
    np.testing.assert_allclose(np.median(flow, axis=(1, 2)), step, atol=0.15)
    even = np.broadcast_to(step[:, None, None], flow.shape)
    back = motion.warped(motion.spline_of(clean[1:]), even)
    twin = ndimage.shift(clean[1], -step)
    assert psnr(back[0, 8:-8, 8:-8], twin[8:-8, 8:-8]) > 40


@pytest.mark.parametrize("seed", range(2))
@each_kind
def test_neighbours_help_at_any_level_and_in_any_units(kind, seed):
    rng = np.random.default_rng(seed)
    clean = blobs(seed=seed) if kind == "volume" else pan(step=rng.uniform(-3, 3, 2))
    sigma, scale = rng.uniform(0.05, 0.15), 10 ** rng.uniform(-6, 6)
    noisy = with_noise(clean, sigma, seed)
    result = denoise(noisy, sigma, kind)
    assert psnr(result, clean) > psnr(denoise(noisy, sigma), clean) + 1.8
    rescaled = denoise((noisy + 1000) * scale, sigma * scale, kind) / scale - 1000
    assert psnr(rescaled, clean) == pytest.approx(psnr(result, clean), abs=0.1)


@pytest.mark.parametrize(("seed", "large_alone"), [(0, 28.6), (1, 29.15)])
def test_a_volumes_sharp_walls_gain_from_its_small_patches(seed, large_alone):
    # The large patches alone do no better here than `large_alone` dB.
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(16, 40, 40)), 2)
    clean = 0.2 + 0.6 * (field > 0)
    assert psnr(denoise(with_noise(clean, 0.05), 0.05, "volume"), clean) > large_alone + 4


NOISES = {
    "photons": mx.PoissonGaussianNoise(0.05),
    "grain": mx.CorrelatedNoise(0.06, np.ones((2, 2))),
    "clipped": mx.ClippedNoise(mx.GaussianNoise(0.2), 0, 1),
    "impulses": mx.ImpulseNoise(mx.GaussianNoise(0.08), 0.01),
    "uneven": mx.GaussianNoise(np.linspace(0.03, 0.15, 40)[:, None] * np.ones(40)),
}


@pytest.mark.parametrize("name", NOISES)
@each_kind
def test_every_kind_of_noise(kind, name):
    clean, noise = KINDS[kind]()[:, :40, :40], NOISES[name]
    noisy = np.array([noise.sample(frame, seed) for seed, frame in enumerate(clean)])
    assert gain(clean, noisy, kind, noise) > 1.2


@pytest.mark.parametrize("given", [True, False])
@each_kind
def test_noise_that_grows_along_the_stack(kind, given):
    clean = blobs((16, 64, 64)) if kind == "volume" else pan(side=64)
    sigmas = np.linspace(0.04, 0.14, len(clean))
    assert (
        gain(clean, with_noise(clean, sigmas[:, None, None]), kind, sigmas if given else None) > 1
    )


@each_kind
def test_unrelated_frames_and_cuts_are_no_worse_than_frame_by_frame(kind):
    assert gain(unrelated(), with_noise(unrelated(), SIGMA), kind) > -0.03
    clean = np.concatenate([pan(6), pan(6)[:, ::-1]])
    noisy = with_noise(clean, SIGMA)
    for frame, own, alone in zip(clean, denoise(noisy, kind=kind), denoise(noisy), strict=True):
        assert psnr(own, frame) > psnr(alone, frame)


def test_repeated_frames_are_not_taken_for_fresh_evidence():
    clean = pan(1).repeat(8, axis=0)
    noisy = with_noise(clean[:1], SIGMA).repeat(8, axis=0)
    assert gain(clean, noisy, "video") > -0.1


@each_kind
def test_what_shows_in_one_frame_alone_is_kept(kind):
    clean = np.full((14, 48, 48), 0.2)
    clean[7, 20:23, 30:33] = 1
    assert denoise(with_noise(clean, 0.05), 0.05, kind)[7, 20:23, 30:33].mean() > 0.9


@each_kind
def test_colour_types_and_layouts(kind):
    clean = pan(colour=True)
    noisy = np.rint(with_noise(clean, SIGMA) * 4000 + 3000).astype(np.uint16)
    result = denoise(noisy, 4000 * SIGMA, kind)
    assert (result.shape, result.dtype) == (noisy.shape, noisy.dtype)
    alone = denoise(noisy, 4000 * SIGMA)
    assert psnr(result, clean * 4000 + 3000) > psnr(alone, clean * 4000 + 3000) + 0.3
    first = mx.denoise(np.moveaxis(noisy, 3, 1), 4000 * SIGMA, channel_axis=1, stack=kind)
    np.testing.assert_array_equal(np.moveaxis(first, 1, 3), result)


@each_kind
def test_unlike_and_blank_channels_keep_their_own_scales(kind):
    clean = KINDS[kind]()
    noisy = np.stack([with_noise(clean, SIGMA), with_noise(clean, SIGMA, 1) / 100, 0 * clean], -1)
    result, floor = denoise(noisy, None, kind), psnr(denoise(noisy[..., 0], None), clean) + 1.5
    assert min(psnr(result[..., 0], clean), psnr(100 * result[..., 1], clean)) > floor
    assert not result[..., 2].any()


@each_kind
def test_holes_are_filled(kind):
    clean = KINDS[kind]()
    noisy = with_noise(clean, SIGMA)
    holes = np.random.default_rng(1).random(clean.shape) < 0.02
    result = denoise(np.where(holes, np.nan, noisy), kind=kind)
    assert psnr(result, clean) > psnr(denoise(noisy), clean) + 1
    np.testing.assert_allclose(denoise(np.ma.masked_array(noisy, holes), kind=kind), result)


@pytest.mark.parametrize("shape", [(1, 20, 20), (2, 20, 20), (5, 1, 1), (3, 2, 40), (9, 7, 5)])
@each_kind
def test_tiny_stacks(kind, shape):
    noisy = with_noise(np.full(shape, 0.5), 0.05)
    result = denoise(noisy, 0.05, kind)
    assert abs(result - 0.5).mean() <= 1.2 * abs(denoise(noisy, 0.05) - 0.5).mean() + 0.005
    if len(noisy) == 1:
        np.testing.assert_allclose(result, denoise(noisy, 0.05))


@each_kind
def test_no_noise_changes_nothing(kind):
    clean = KINDS[kind]()
    np.testing.assert_array_equal(denoise(clean, 0, kind), clean)
    assert not denoise(np.zeros((7, 16, 16), np.uint8), None, kind).any()


def test_blocks_and_threads_leave_no_trace(monkeypatch):
    noisy = with_noise(blobs(), SIGMA)
    whole = denoise(noisy, kind="volume")
    with limited_threads(1):
        np.testing.assert_array_equal(denoise(noisy, kind="volume"), whole)
    monkeypatch.setattr(volume, "_TILE_SIDE", 16)
    monkeypatch.setattr(Stack, "slab_thickness", lambda _: 4)
    assert psnr(denoise(noisy, kind="volume"), whole) > 70


@pytest.mark.parametrize("kind", ["frames", *KINDS])
def test_a_dask_array_gives_the_same_result_lazily(kind, monkeypatch):
    monkeypatch.setattr(Stack, "slab_thickness", lambda _: 4)
    noisy, reads = with_noise(blobs((27, 24, 28)), SIGMA).astype("f"), []
    source = da.from_array(noisy, (5, 10, 28)).map_blocks(
        lambda a: reads.append(a.size) or a, meta=noisy
    )
    lazy = denoise(source, None, kind)
    assert isinstance(lazy, da.Array)
    assert (lazy.dtype, lazy.numblocks[0] > 1, sum(reads)) == (noisy.dtype, True, 0)
    np.testing.assert_allclose(lazy.compute(), denoise(noisy, None, kind), atol=1e-6)


def test_a_volume_of_large_frames_learns_as_well_from_its_tiles(monkeypatch):
    clean = blobs()
    noisy = with_noise(clean, SIGMA)
    whole = psnr(denoise(noisy, kind="volume"), clean)
    monkeypatch.setattr(scales, "_SAMPLED_SIDE", clean.shape[1] // 2)
    assert psnr(denoise(noisy, kind="volume"), clean) > whole - 0.3


def test_a_lazy_picture_with_channels_first():
    noisy = np.moveaxis(with_noise(pan(1, colour=True)[0]), 2, 0)
    lazy = mx.deblur(da.from_array(noisy, 20), "disc:1", channel_axis=0)
    np.testing.assert_allclose(lazy.compute(), mx.deblur(noisy, "disc:1", channel_axis=0))


@pytest.fixture(scope="module")
def blurred():
    scene, psf = blobs((28, 40, 40)), gaussian(2, 1, 1)
    psf = psf * np.linspace(0.5, 1.5, len(psf))[:, None, None]  # So that a flip would show.
    psf /= psf.sum()
    return scene[6:-6, 3:-3, 3:-3], with_noise(signal.fftconvolve(scene, psf, "valid"), 0.01), psf


def test_a_volume_is_deblurred_along_all_three_axes(blurred):
    clean, observed, psf = blurred
    result = mx.deblur(observed, psf, channel_axis=None)
    flat = mx.deblur(observed, psf.sum(axis=0), channel_axis=None)
    assert psnr(result, clean) > psnr(flat, clean) + 3
    with pytest.warns(UserWarning, match="flat background"):
        raised = mx.deblur(observed, np.pad(psf, 1) + 0.02 * psf.max(), channel_axis=None)
    assert psnr(raised, clean) > psnr(result, clean) - 0.5
    with pytest.warns(UserWarning, match="wraps around"):
        wrapped = mx.deblur(observed, np.fft.ifftshift(psf), channel_axis=None)
    np.testing.assert_allclose(wrapped, result, atol=1e-4)


def test_a_psf_that_is_deeper_than_the_volume_is_cropped(blurred):
    _, observed, psf = blurred
    deep = np.multiply.outer(np.hanning(13)[1:-1], psf.sum(axis=0))
    results = (
        mx.deblur(observed[:4], own, 0.01, channel_axis=None, preset="fast")
        for own in (deep, deep[3:7])
    )
    np.testing.assert_allclose(*results, atol=1e-4)


def test_a_volume_is_deblurred_in_blocks_without_seams(blurred, monkeypatch):
    clean, observed, psf = blurred
    whole = mx.deblur(observed, psf, 0.01, channel_axis=None, preset="fast")
    monkeypatch.setattr(Stack, "slab_thickness", lambda _: 8)
    monkeypatch.setattr(deconvolution, "_BLOCK_VOXELS", 1)
    monkeypatch.setattr(deconvolution, "_SMALLEST_TILE", 20)
    lazy = mx.deblur(da.from_array(observed), psf, 0.01, channel_axis=None, preset="fast")
    assert psnr(lazy.compute(), whole) > psnr(whole, clean) + 12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: denoise(x, kind="film"), "stack must be one of frames, volume, video"),
        (lambda x: mx.denoise(x, stack="volume"), "pass channel_axis=None for a volume"),
        (lambda x: mx.deblur(x, np.ones((3, 3, 999)), channel_axis=None), "larger than the volume"),
        (lambda x: mx.deblur(x, np.zeros((3, 3, 3)), channel_axis=None), "positive sum"),
        (lambda x: mx.deblur(x, "auto", channel_axis=None, stack="volume"), "cannot be estimated"),
        (lambda x: mx.deblur(x, "disc:1", channel_axis=None, stack="video"), "frame by frame"),
        (lambda x: denoise(da.from_array(x > 0), kind="video"), "integers or floats"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((6, 16, 16)))
