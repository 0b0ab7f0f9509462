"""The patch step on a GPU, against the compiled one."""

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

import mixtura as mx

pytestmark = pytest.mark.usefixtures("gpu")

CLEAN = load_sample_image("china.jpg")[120:208, 180:276].astype(np.float32)
DRAWS = np.random.default_rng(0).standard_normal(CLEAN.shape, np.float32)
MAP = np.broadcast_to(np.linspace(5, 30, CLEAN.shape[1])[:, None], CLEAN.shape)


def psnr(picture, clean):
    return 20 * np.log10(255 / np.sqrt(np.mean((picture - clean) ** 2)))


def assert_level(noisy, clean, *arguments, **options):
    found, twin = (mx.denoise(noisy, *arguments, device=d, **options) for d in ("cuda", "cpu"))
    assert found.dtype == twin.dtype
    assert psnr(found, clean) == pytest.approx(psnr(twin, clean), abs=0.01)
    assert 50 < psnr(found, twin) < np.inf, "it is another implementation of the same thing"


@pytest.mark.parametrize(
    ("index", "sigma", "preset"),
    [
        (np.s_[:], 20, "balanced"),
        (np.s_[:40, :50], 20, "best"),
        (np.s_[:, :, 1], 20, "fast"),
        (np.s_[:5, :30, 1], 20, "balanced"),
        (np.s_[:40], MAP[:40], "fast"),
    ],
)
def test_given_noise(index, sigma, preset):
    assert_level(CLEAN[index] + sigma * DRAWS[index], CLEAN[index], sigma, preset=preset)


def test_unknown_noise_through_the_blind_gate(monkeypatch):
    from mixtura.imaging.priors.twin.denoiser import GpuDenoiser

    told, run = [], GpuDenoiser._run

    def watched(denoiser, planes, sigma, turn):
        told.append(type(sigma).__name__)
        return run(denoiser, planes, sigma, turn)

    monkeypatch.setattr(GpuDenoiser, "_run", watched)
    grain = DRAWS + np.roll(DRAWS, 1, 0) + np.roll(DRAWS, 1, 1)
    noisy = CLEAN + np.sqrt(CLEAN) * grain / 2
    assert_level(noisy, CLEAN)
    assert told == ["Reading"]


def test_tiles_and_holes(monkeypatch):
    monkeypatch.setattr("mixtura.imaging.priors.step._GPU_TILE_SIDE", 90)
    noisy = (CLEAN + 20 * DRAWS)[:, :, 0]
    noisy[10:13, 20:24] = np.nan
    assert_level(noisy, CLEAN[:, :, 0], 20, preset="fast")


def test_a_tile_waits_once_and_the_weights_go_up_once(card):
    mx.denoise(CLEAN[:16, :16], 20, device="cuda")
    card.traffic.clear()
    mx.denoise(CLEAN[:16, :16], 20, device="cuda")
    assert card.traffic["waits"] == 1
    assert card.traffic["up"] < 2 * CLEAN[:16, :16].nbytes


def test_the_command(cli, tmp_path, card):
    noisy, results = tmp_path / "noisy.png", {}
    Image.fromarray((CLEAN + 20 * DRAWS)[:32, :32].clip(0, 255).astype(np.uint8)).save(noisy)
    for device in ("cpu", "cuda"):
        out = tmp_path / f"{device}.png"
        assert cli("restore", noisy, out, "--sigma", 20, "--device", device).status == 0
        results[device] = np.asarray(Image.open(out), int)
    assert card.traffic["down"]
    assert np.abs(results["cpu"] - results["cuda"]).mean() < 0.02
    assert "--adapt cannot" in cli("restore", noisy, out, "--adapt", "--device", "cuda").err


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"adapt": True}, "adapt"),
        ({"stack": "video"}, "stack='video'"),
        ({"prior": mx.PatchPrior.bundled("grey").with_gate("exact")}, "tuned context gate"),
        ({"device": "mps"}, "device must be"),
    ],
)
def test_what_a_gpu_cannot_serve_is_refused_by_name(options, name):
    with pytest.raises(ValueError, match=name):
        mx.denoise(CLEAN, 20, **{"device": "cuda"} | options)
