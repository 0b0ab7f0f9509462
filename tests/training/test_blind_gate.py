"""Training a blind gate."""

import numpy as np
import pytest
from photographs import photograph, psnr

import mixtura as mx
from mixtura.imaging.priors.parts import Parts
from mixtura.training import checkpoint

PICTURES = [photograph(200, 240)[::-1]]
CLEAN = photograph(96, 96)
GRAINY = mx.CorrelatedNoise(0.08, mx.Blur.gaussian(0.8).psf).sample(CLEAN, 0)
QUICK = {"gate_steps": 0, "batch_size": 1}


@pytest.fixture(scope="module")
def told():
    """The bundled grey prior, with only its one-pass gate, which must be told the noise."""
    grey = mx.PatchPrior.bundled("grey")
    return grey.from_parts(
        Parts(grey.parts.components, tunings={"fast": grey.parts.tunings["fast"]})
    )


def test_training_improves_the_result_and_is_saved(told, tmp_path):
    barely, trained = (
        mx.learn_prior(PICTURES, start=told, blind_steps=steps, **QUICK) for steps in (1, 120)
    )
    result = mx.denoise(GRAINY, prior=trained)
    assert psnr(result, CLEAN) > psnr(mx.denoise(GRAINY, prior=barely), CLEAN) + 0.3
    trained.save(tmp_path / "prior")
    np.testing.assert_array_equal(mx.denoise(GRAINY, prior=tmp_path / "prior"), result)
    np.testing.assert_array_equal(
        *(mx.denoise(GRAINY, 0.1, preset="fast", prior=p) for p in (told, trained))
    )


def test_a_broken_run_ends_as_an_unbroken_one(told, tmp_path, monkeypatch):
    def interrupt(stage, done, total):
        if (stage, done) == ("training the blind gate", 3):
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "_SECONDS_APART", 0)
    options = {"start": told, "blind_steps": 5, **QUICK}
    with pytest.raises(KeyboardInterrupt):
        mx.learn_prior(PICTURES, checkpoint=tmp_path / "kept", progress=interrupt, **options)
    resumed = mx.learn_prior(PICTURES, checkpoint=tmp_path / "kept", **options)
    whole = mx.learn_prior(PICTURES, **options)
    np.testing.assert_equal(*(prior.parts.tunings["blind"].weights for prior in (resumed, whole)))


def test_tuning_drops_a_blind_gate_that_would_hide_it():
    tuned = mx.learn_prior(PICTURES, start="grey", tune_steps=1, presets=["fast"], **QUICK)
    assert tuned.summary()["blind gate"] == "no"
    estimated = mx.denoise(GRAINY, mx.estimate_noise(GRAINY), prior=tuned)
    np.testing.assert_array_equal(mx.denoise(GRAINY, prior=tuned), estimated)


def test_it_needs_a_tuned_preset():
    with pytest.raises(ValueError, match="tuned preset"):
        mx.learn_prior(PICTURES, blind_steps=1)
