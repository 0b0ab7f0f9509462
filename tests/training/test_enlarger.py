"""The upscaling gate: its kernels against PyTorch, its use at any factor, and its training."""

import numpy as np
import pytest
import torch
from photographs import photograph, psnr
from PIL import Image
from scipy import ndimage

import mixtura as mx
from mixtura._kernels.vectors import shorts
from mixtura.imaging.priors import enlarger
from mixtura.imaging.priors.parts import Parts
from mixtura.training import enlarger as training


@pytest.mark.parametrize("factor", enlarger.BLOCKS)
@pytest.mark.parametrize("shape", [(45, 30, 3), (1, 2, 3), (9, 50, 1)])
def test_the_kernels_in_tiles_match_pytorch(factor, shape, monkeypatch):
    monkeypatch.setattr(enlarger, "_TILE_SIDE", 20)
    monkeypatch.setattr(shorts, "ARE_QUICKER", False)
    monkeypatch.setattr(training, "short_products", lambda _: torch.autocast("cpu", enabled=False))
    gates = mx.PatchPrior.bundled("colour").parts.enlargers
    small = np.random.default_rng(0).random(shape, np.float32)
    weights = {name: torch.tensor(array).float() for name, array in gates[factor].items()}
    planes = torch.tensor(small).permute(2, 0, 1).expand(3, -1, -1)
    expected = training.enlarged(weights, planes[None])[0].permute(1, 2, 0).numpy()
    expected = expected if shape[2] == 3 else expected.mean(axis=2, keepdims=True)
    found = enlarger.Enlarger.of(gates, 3).enlarge(small, factor)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("factor", enlarger.BLOCKS)
def test_rough_products_change_no_pixel_by_half_a_level(factor, monkeypatch):
    gates = mx.PatchPrior.bundled("colour").parts.enlargers
    small, results = photograph(48, 48, True).astype(np.float32), []
    for are_quicker in (False, True):
        monkeypatch.setattr(shorts, "ARE_QUICKER", are_quicker)
        results.append(enlarger.Enlarger.of(gates, 3).enlarge(small, factor))
    assert 0 < abs(results[1] - results[0]).max() < 0.5 / 255


@pytest.mark.parametrize("factor", [1.5, 3, 4, 8])
def test_any_factor_beats_bicubic(factor):
    clean, reduction = photograph(96, 96, True), mx.Downsample(factor)
    small = reduction.apply(clean)
    bicubic = reduction.rough_inverse(small)
    assert psnr(mx.upscale(small, factor), clean) > psnr(bicubic, clean) + 0.2


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_pixel_art_has_weaker_halos_than_by_lanczos(factor):
    rng = np.random.default_rng(0)
    regions = np.digitize(ndimage.gaussian_filter(rng.normal(size=(32, 32)), 2), [-0.1, 0, 0.1])
    art = rng.integers(30, 226, (4, 3), np.uint8)[regions]
    low, high = (
        extreme(art, (3, 3, 1)).repeat(factor, 0).repeat(factor, 1)
        for extreme in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    lanczos = np.asarray(Image.fromarray(art).resize(low.shape[:2], Image.Resampling.LANCZOS))
    ours, theirs = (
        abs(1.0 * x - x.clip(low, high)).mean() for x in (mx.upscale(art, factor), lanczos)
    )
    assert ours < theirs


def test_training_improves_the_result_and_is_saved(tmp_path):
    grey, clean = mx.PatchPrior.bundled("grey"), photograph()
    start = grey.from_parts(Parts(grey.parts.components))
    options = {"start": start, "gate_steps": 0, "batch_size": 1}
    barely, trained = (
        mx.learn_prior([photograph(256, 256)], upscale_steps=steps, **options) for steps in (1, 40)
    )
    small = mx.Downsample(2).apply(clean)
    result = mx.upscale(small, 2, prior=trained)
    assert psnr(result, clean) > psnr(mx.upscale(small, 2, prior=barely), clean) + 0.3
    trained.save(tmp_path / "prior")
    np.testing.assert_array_equal(mx.upscale(small, 2, prior=tmp_path / "prior"), result)
