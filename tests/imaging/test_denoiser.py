from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle_patches import blocks, epll, psnr, random_mixture

import mixtura as mx
from mixtura._kernels.vectors import shorts
from mixtura._memory import workspace
from mixtura.imaging.priors import context
from mixtura.imaging.priors.passes import grid_offset
from mixtura.imaging.priors.patches import Grid, Patches, mean_free_basis
from mixtura.imaging.priors.presets import PRESETS, SPLITTING


def noisy_blocks(shape, sigma=0.1):
    clean = blocks(shape)
    return clean, (clean + sigma * np.random.default_rng(1).normal(size=shape)).astype(np.float32)


@pytest.mark.parametrize("channels", [1, 3])
def test_basis_is_orthonormal_and_mean_free(channels):
    basis = mean_free_basis(channels)
    np.testing.assert_allclose(basis @ basis.T, np.eye(63 * channels), atol=1e-12)
    np.testing.assert_allclose(basis.reshape(-1, channels, 64).sum(2), 0, atol=1e-12)


@given(
    shape=st.tuples(st.sampled_from([1, 3]), st.integers(8, 90), st.integers(8, 40)),
    stride=st.integers(1, 8),
    turns=st.tuples(st.integers(0, 20), st.integers(0, 20)),
)
def test_averaging_unfiltered_patches_returns_the_image(shape, stride, turns):
    rng = np.random.default_rng(0)
    planes, sigma = rng.random(shape, np.float32), rng.uniform(0.05, 0.2, shape[1:])
    offset = np.add(*(grid_offset(turn, stride) for turn in turns))
    patches = Patches.cut(planes, Grid.over(planes, sigma, stride, offset))
    average = patches.average(patches.values[:, None].copy(), np.zeros_like(planes), 0.25)
    np.testing.assert_allclose(average, 0.75 * planes, atol=1e-5)


@pytest.mark.parametrize("stride", [2, 3, 4, 5])
def test_the_grid_visits_every_offset(stride):
    assert len({grid_offset(turn, stride) for turn in range(stride**2)}) == stride**2


@pytest.mark.parametrize(("channels", "spread"), [(1, 0.0), (1, 0.03), (3, 0.01)])
def test_exact_gate_on_every_patch_is_classic_epll(channels, spread):
    mixture = random_mixture(channels=channels, spread=spread)
    _, noisy = noisy_blocks((channels, 21, 26))
    result = mx.PatchPrior(mixture).denoiser("best").denoise(noisy, 0.1)
    np.testing.assert_allclose(result, epll(mixture, noisy, 0.1, SPLITTING["best"][1]), atol=2e-5)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("name", ["grey", "colour"])
def test_bundled_presets_remove_noise(name, preset):
    prior = mx.PatchPrior.bundled(name)
    clean, noisy = noisy_blocks((prior.channels, 64, 80))
    assert psnr(prior.denoiser(preset).denoise(noisy, 0.1), clean) > psnr(noisy, clean) + 7


@pytest.mark.parametrize("sigma", [0.002, 0.1])
@pytest.mark.parametrize("name", ["grey", "colour"])
def test_rough_products_change_a_result_by_a_small_part_of_its_error(name, sigma, monkeypatch):
    parts = mx.PatchPrior.bundled(name).parts
    clean, noisy = noisy_blocks((parts.components.channels, 96, 96), sigma)
    results = []
    for are_quicker in (False, True):
        monkeypatch.setattr(shorts, "ARE_QUICKER", are_quicker)
        results.append(mx.PatchPrior.from_parts(parts).denoiser("balanced").denoise(noisy, sigma))
    exact, rough = results
    assert psnr(rough, clean) == pytest.approx(psnr(exact, clean), abs=0.01)
    assert 0 < np.std(rough - exact) < 0.01 * sigma


def test_learned_gates_come_near_the_exact_one():
    prior = mx.PatchPrior.bundled("grey")
    clean, noisy = noisy_blocks((1, 96, 96))
    quality = {
        gate: psnr(prior.with_gate(gate).denoiser("balanced").denoise(noisy, 0.1), clean)
        for gate in prior.gates
    }
    assert quality["noise-aware"] > quality["exact"] - 0.3
    assert quality["iterated"] > quality["exact"] - 1.5
    assert quality["context"] > quality["exact"]


@pytest.mark.parametrize("gate", ["context", "noise-aware", "iterated", "exact"])
def test_result_is_the_same_from_any_thread_and_thread_count(gate, monkeypatch):
    denoiser = mx.PatchPrior.bundled("grey").with_gate(gate).denoiser("fast")
    _, noisy = noisy_blocks((1, 130, 101))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: denoiser.denoise(noisy, 0.1), range(4)))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for result in results:
        np.testing.assert_array_equal(result, denoiser.denoise(noisy, 0.1))


@given(
    name=st.sampled_from(["grey", "colour"]),
    shape=st.tuples(st.integers(8, 90), st.integers(8, 220)),
    height=st.integers(1, 7),
)
def test_result_depends_neither_on_the_bands_nor_on_what_their_memory_held(name, shape, height):
    prior = mx.PatchPrior.bundled(name)
    _, noisy = noisy_blocks((prior.channels, *shape))
    sigma = np.random.default_rng(0).uniform(0.05, 0.15, shape)
    expected = prior.denoiser("balanced").denoise(noisy, sigma)

    def backwards(function, shape):
        for band in reversed(list(pairwise([*range(0, shape[0], height), shape[0]]))):
            function(*band)

    def spoilt(*shapes):
        arrays = workspace(*shapes)
        for array in arrays:
            array.fill(np.nan)
        return arrays

    with mock.patch.multiple(context, _in_bands=backwards, workspace=spoilt):
        np.testing.assert_array_equal(prior.denoiser("balanced").denoise(noisy, sigma), expected)


@pytest.mark.parametrize("gate", ["context", "exact"])
def test_a_noise_map_acts_locally(gate):
    denoiser = mx.PatchPrior.bundled("grey").with_gate(gate).denoiser("fast")
    _, noisy = noisy_blocks((1, 40, 160))
    sigma = np.where(np.arange(160) < 80, 0.02, 0.1) * np.ones((40, 1))
    result = denoiser.denoise(noisy, sigma)
    np.testing.assert_allclose(result[..., :40], denoiser.denoise(noisy, 0.02)[..., :40], atol=1e-3)
    np.testing.assert_allclose(
        result[..., 120:], denoiser.denoise(noisy, 0.1)[..., 120:], atol=1e-3
    )


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("sigma", [1e-30, 1e-5])
def test_vanishing_noise_leaves_the_image_alone(preset, sigma):
    _, noisy = noisy_blocks((1, 30, 30))
    result = mx.PatchPrior.bundled("grey").denoiser(preset).denoise(noisy, sigma)
    np.testing.assert_allclose(result, noisy, atol=5e-4)


@given(height=st.integers(1, 12), width=st.integers(1, 12), turn=st.integers(0, 9))
def test_a_constant_image_of_any_size_stays_constant(height, width, turn):
    planes = np.full((1, height, width), 0.4, np.float32)
    planes.flags.writeable = False
    result = mx.PatchPrior.bundled("grey").denoiser("balanced").denoise(planes, 0.1, turn)
    np.testing.assert_allclose(result, planes, atol=1e-5)


@pytest.mark.parametrize("name", ["grey", "colour"])
def test_a_negative_gives_the_negative(name):
    prior = mx.PatchPrior.bundled(name)
    _, noisy = noisy_blocks((prior.channels, 50, 61))
    denoiser = prior.denoiser("balanced")
    np.testing.assert_allclose(denoiser.denoise(-noisy, 0.1), -denoiser.denoise(noisy, 0.1))
