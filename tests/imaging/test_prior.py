import dataclasses

import numpy as np
import pytest
from oracle_patches import blocks, random_mixture

import mixtura as mx
from mixtura.formats.archive import Archive
from mixtura.imaging.intensity import IntensityMap
from mixtura.imaging.priors.blind import Reading
from mixtura.imaging.priors.survey import survey

NOISY = (blocks((1, 24, 24)) + np.random.default_rng(0).normal(0, 0.1, (1, 24, 24))).astype("f")


@pytest.mark.parametrize("channels", [1, 3])
def test_a_prior_gives_its_mixture_back(channels):
    mixture = random_mixture(3, channels, spread=0.1)
    back = mx.PatchPrior(mixture).mixture
    np.testing.assert_allclose(back.covariances, mixture.covariances, atol=1e-7)
    np.testing.assert_allclose(back.means, mixture.means, atol=1e-6)


def test_a_diagonal_mixture_is_a_prior_too():
    variances = np.geomspace(1, 1e-3, 63)[None]
    diagonal = mx.Mixture([1.0], np.zeros((1, 63)), variances, "diag")
    np.testing.assert_allclose(
        mx.PatchPrior(diagonal).mixture.covariances[0], np.diag(*variances), atol=1e-6
    )


def test_mistakes_are_named():
    prior = mx.PatchPrior(random_mixture())
    with pytest.raises(ValueError, match="63 or 189"):
        mx.PatchPrior(mx.Mixture([1.0], np.zeros((1, 2)), np.eye(2)[None]))
    with pytest.raises(ValueError, match="gates are exact, not 'context'"):
        prior.with_gate("context")
    with pytest.raises(ValueError, match="fast, balanced, best"):
        prior.denoiser("quick")
    with pytest.raises(ValueError, match="grey and colour"):
        mx.PatchPrior.bundled("sepia")


def test_saving_keeps_the_gate_and_the_results(saved, tmp_path):
    prior = mx.load(saved / "PatchPrior-v1.mixtura").with_gate("iterated")
    prior.save(tmp_path / "prior")
    back = mx.load(tmp_path / "prior")
    assert back.gate == "iterated"
    assert back.summary() == prior.summary()
    for gate in prior.gates:
        results = (p.with_gate(gate).denoiser("fast").denoise(NOISY, 0.1) for p in (prior, back))
        np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_still_opens(saved, version):
    prior = mx.load(saved / f"PatchPrior-v{version}.mixtura")
    expected = np.load(saved / f"PatchPrior-v{version}.npz")
    assert ("noisy", *prior.gates) == tuple(expected)
    for gate in prior.gates:
        result = prior.with_gate(gate).denoiser("fast").denoise(expected["noisy"], 0.1)
        np.testing.assert_allclose(result, expected[gate], atol=1e-3)


def test_a_saved_blind_gate_and_schedule_give_their_results(saved):
    """They hold only with the survey's features as they were."""
    prior, kept = mx.load(saved / "PatchPrior-v3.mixtura"), np.load(saved / "PatchPrior-v3.npz")
    denoiser, noisy = prior.denoiser("fast", "blind"), kept["noisy"]
    reading = Reading.of(denoiser.reader, survey(noisy, IntensityMap(0.0, 1.0)))
    np.testing.assert_allclose(reading.log_sigmas, kept["log_sigmas"], atol=1e-4)
    assert np.abs(denoiser.denoise(noisy[None], reading)[0] - kept["blind"]).mean() < 1e-4
    assert np.abs(mx.inpaint(noisy, np.eye(48), prior=prior) - kept["inpaint"]).mean() < 1e-4


def test_a_saved_coarse_pass_gives_its_result_and_a_task_gate_does_without_it(saved):
    prior, kept = (
        mx.load(saved / "PatchPrior-v3-coarse.mixtura"),
        np.load(saved / "PatchPrior-v3.npz"),
    )
    denoised = prior.denoiser("fast").denoise(kept["noisy"][None], 0.1)[0]
    assert np.abs(denoised - np.load(saved / "PatchPrior-v3-coarse.npz")["denoised"]).mean() < 1e-4
    filled = mx.inpaint(kept["noisy"], np.eye(48), prior=prior)
    assert np.abs(filled - kept["inpaint"]).mean() < 1e-4


def test_an_untuned_preset_falls_back_to_the_next_gate(saved):
    prior = mx.load(saved / "PatchPrior-v1.mixtura")
    assert prior.denoiser("balanced") is prior.with_gate("noise-aware").denoiser("balanced")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_no_array_reaches_the_kernels_with_a_wrong_shape_or_value(saved, tmp_path, version):
    archive = Archive.read(saved / f"PatchPrior-v{version}.mixtura")
    for name, array in archive.arrays.items():
        for wrong in (array[..., :-1], array * np.nan):
            dataclasses.replace(archive, arrays={**archive.arrays, name: wrong}).write(
                tmp_path / "p"
            )
            with pytest.raises(ValueError, match="damaged"):
                mx.load(tmp_path / "p")


@pytest.mark.parametrize("name", ["grey", "colour"])
def test_bundled_priors_record_how_they_were_made(name):
    prior = mx.PatchPrior.bundled(name)
    assert set(prior.parts.tunings) == {"fast", "balanced", "best", "blind"}
    for run in prior.parts.history:
        assert "note" in run or run["command"].startswith("mixtura learn-prior open/train")
        assert run["data"].startswith("250 images")
