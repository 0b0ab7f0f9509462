"""The compiled schedule against its PyTorch twin, which shares no arithmetic with it."""

import numpy as np
import pytest
import torch
from oracle_patches import blocks, random_mixture

from mixtura._kernels.vectors import shorts
from mixtura.imaging.intensity import IntensityMap
from mixtura.imaging.priors.blind import Reading, reader_shapes
from mixtura.imaging.priors.filters import Components
from mixtura.imaging.priors.passes import grid_offset
from mixtura.imaging.priors.patches import mean_free_basis
from mixtura.imaging.priors.presets import Design, Tuning
from mixtura.imaging.priors.survey import Survey, survey
from mixtura.imaging.priors.twin import unrolled
from mixtura.imaging.priors.twin.unrolled import unroll
from mixtura.imaging.priors.twin.wiener import blend_filters, blend_in_blocks
from mixtura.training.teacher import Teacher


def random_schedule(channels, design, count=7):
    components = Components.of(random_mixture(count, channels, spread=0.02))
    rng = np.random.default_rng(0)
    shapes = design.shapes(count, 64 * channels)
    weights = {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    weights["spectra"] -= 5
    weights["log_boost"] -= 2
    if design.components:
        weights["axes"] = np.linalg.qr(weights["axes"]).Q
        return components, weights, torch.zeros(weights["spectra"].shape)
    return components, weights, torch.tensor(components.centres)


@pytest.mark.parametrize(
    ("channels", "design", "turn"),
    [
        (1, Design(4, 3, 2, 128, 64, 2, 64), 0),
        (1, Design(3, 2, 3, 100, 128, 1, 70), 2),
        (3, Design(4, 2, 1, 64, 64, 1, 128), 5),
        (1, Design(4, 3, 2, 128, 64, 2, 64, halvings=2, signed=64, components=5), 3),
        (3, Design(5, 2, 2, 64, 64, 1, 64, halvings=3, signed=128, components=9), 1),
        (1, Design(4, 1, 2, 64, 64, 1, 64, halvings=1, signed=64), 0),
        (1, Design(4, 2, 2, 64, 64, 1, 64, halvings=1, signed=64, coarse=1), 0),
        (3, Design(4, 3, 2, 64, 64, 1, 64, halvings=2, signed=64, components=5, coarse=1), 3),
    ],
)
def test_kernels_match_the_twin(channels, design, turn, monkeypatch):
    monkeypatch.setattr(unrolled, "blend_filters", blend_in_blocks)
    monkeypatch.setattr(shorts, "ARE_QUICKER", False)
    components, weights, centres = random_schedule(channels, design)
    rng = np.random.default_rng(1)
    noisy = (blocks((channels, 37, 45)) + rng.normal(0, 0.1, (channels, 37, 45))).astype("f")
    result = Tuning(design, weights).denoiser(components).denoise(noisy, 0.1, turn)
    tensors = {
        name: torch.tensor(array) for name, array in ({"axes": components.axes} | weights).items()
    }
    inputs = torch.tensor(noisy)[None], torch.tensor([0.1])
    *_, last = unroll(
        design, tensors, centres, *inputs, torch.tensor(grid_offset(turn, design.stride))
    )
    assert np.abs(result - noisy).mean() > 0.01
    np.testing.assert_allclose(result, last.estimate[0], atol=1e-4)


@pytest.mark.parametrize("shape", [(28, 50), (29, 30), (32, 64), (43, 29)])
def test_the_coarse_pass_matches_the_twin_at_any_size_and_with_a_map(shape, monkeypatch):
    monkeypatch.setattr(unrolled, "blend_filters", blend_in_blocks)
    monkeypatch.setattr(shorts, "ARE_QUICKER", False)
    design = Design(4, 2, 2, 64, 64, 1, 64, signed=64, components=5, coarse=1)
    components, weights, centres = random_schedule(1, design)
    rng = np.random.default_rng(1)
    sigmas = rng.uniform(0.05, 0.2, shape).astype("f")
    noisy = (blocks((1, *shape)) + rng.normal(0, sigmas)).astype("f")
    tuning = Tuning(design, weights)
    result = tuning.denoiser(components).denoise(noisy, sigmas)

    tensors = {name: torch.tensor(array) for name, array in weights.items()}
    inputs = torch.tensor(noisy)[None], torch.tensor(sigmas)[None], torch.zeros(2).int()
    *_, last = unroll(design, tensors, centres, *inputs)
    np.testing.assert_allclose(result, last.estimate[0], atol=1e-4)
    fine = tuning.with_gate(tuning.fine_gate()).denoiser(components).denoise(noisy, sigmas)
    # A quarter of the first shape holds no patch.
    assert np.array_equal(result, fine) == (shape == (28, 50))


@pytest.mark.parametrize("channels", [1, 3])
def test_a_blind_gate_matches_the_twin(channels, monkeypatch):
    monkeypatch.setattr(unrolled, "blend_filters", blend_in_blocks)
    monkeypatch.setattr(shorts, "ARE_QUICKER", False)
    design = Design(4, 3, 2, 64, 64, 1, 64, halvings=1, signed=64, components=5, coarse=1)
    components, weights, centres = random_schedule(channels, design)
    rng = np.random.default_rng(1)
    shapes = reader_shapes(channels, design.width)
    reader = {name: rng.normal(0, 0.05, shape).astype("f") for name, shape in shapes.items()}
    noisy = (blocks((channels, 37, 45)) + rng.normal(0, 0.1, (channels, 37, 45))).astype("f")
    found = survey(np.moveaxis(noisy, 0, 2), IntensityMap(0.0, 1.0))
    result = Tuning(design, weights).denoiser(components).denoise(noisy, Reading.of(reader, found))

    tensors = {name: torch.tensor(array) for name, array in (weights | reader).items()}
    batch = Survey._make(torch.tensor(part)[None] for part in found)
    reading = Reading.of({name: tensors.pop(name) for name in reader}, batch)
    *_, last = unroll(
        design, tensors, centres, torch.tensor(noisy)[None], reading, torch.zeros(2).int()
    )
    assert np.abs(result - noisy).mean() > 0.005
    np.testing.assert_allclose(result, reading.unbiased(last.estimate, torch.exp)[0], atol=1e-4)


def test_teacher_gives_the_mixtures_posterior():
    mixture = random_mixture(spread=0.02)
    components = Components.of(mixture)
    teacher = Teacher(np.zeros((1, 1, 8, 8), np.float16), components, torch.device("cpu"))
    noisy = type(mixture)(mixture.weights, mixture.means, mixture.covariances + 0.09 * np.eye(63))
    coefficients, _ = noisy.sample(50, random_state=0)
    patches = torch.tensor(coefficients @ mean_free_basis(1) + 0.7).float()
    posterior = teacher.posterior(patches, torch.tensor([0.3]))
    np.testing.assert_allclose(posterior, noisy.responsibilities(coefficients), atol=1e-3)


def test_stored_crops_keep_their_brightness_and_some_lose_fine_colour():
    components = random_schedule(3, Design(4, 1, 2, 64, 64, 1, 64))[0]
    teacher = Teacher(np.zeros((1, 3, 8, 8), np.float16), components, torch.device("cpu"))
    torch.manual_seed(0)
    crops = torch.randn(200, 3, 16, 16)
    before, after = crops.numpy(), teacher.as_stored(crops).numpy()
    luma = np.einsum("nchw,c->nhw", after - before, [0.299, 0.587, 0.114])
    np.testing.assert_allclose(luma, 0, atol=1e-5)
    changed = (after != before).any((1, 2, 3))
    assert 0.35 < changed.mean() < 0.65
    assert np.diff(after[changed], axis=1).std() < 0.5 * np.diff(before, axis=1).std()


@pytest.mark.parametrize("channels", [1, 3])
def test_compiled_gradients_match_autograd(channels):
    components, weights, centres = random_schedule(channels, Design(4, 1, 2, 64, 64, 1, 64))
    rng, size = np.random.default_rng(2), 64 * channels
    arrays = rng.normal(size=(300, size)), rng.random((300, 2)), rng.normal(size=(300, 16))
    arrays += components.axes, weights["spectra"], weights["modes"], rng.random(size)
    inputs = [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays]
    fixed = torch.tensor(rng.integers(1, 7, (300, 2))), torch.linspace(0.02, 0.3, 300)
    upstream = torch.tensor(rng.normal(size=(300, size))).float()
    compiled, plain = (
        torch.autograd.grad(blend(*fixed, centres, *inputs), inputs, upstream)
        for blend in (blend_filters, blend_in_blocks)
    )
    # Axes stay orthonormal, so only the part of their gradient that turns them counts.
    twists = [inputs[3].mT @ slopes[3] for slopes in (compiled, plain)]
    torch.testing.assert_close(*(twist - twist.mT for twist in twists), atol=2e-3, rtol=1e-3)
    others = (slopes[:3] + slopes[4:] for slopes in (compiled, plain))
    torch.testing.assert_close(*others, atol=1e-3, rtol=1e-3)
