"""Objects that the first release pickled, from modules that have since moved, still work."""

import lzma
import pickle

import numpy as np
import pytest

import mixtura as mx

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", "ignore:X does not have valid"
)


@pytest.fixture
def old(saved):
    return pickle.loads(lzma.decompress((saved / "objects-v1.pickle.xz").read_bytes()))


def test_estimators_score_refit_and_save(old, tmp_path):
    models, X = old["models"], old["X"]
    np.testing.assert_allclose(models["fitted"].score_samples(X), old["scores"])
    assert "<- best" in repr(models["selected"])
    assert len(models["coreset"].compress(10)) == 10
    assert models["streamed"].partial_fit(X).score(X) == pytest.approx(old["scores"].mean(), 1e-3)
    for model in models["selected"].best_estimator_, models["fitted"].fit(X):
        assert repr(model).startswith("GaussianMixture(")
        model.save(tmp_path / "model")
        np.testing.assert_array_equal(mx.load(tmp_path / "model").means_, model.means_)


def test_a_deep_mixture_scores_as_it_did(old):
    scores = old["models"]["deep"].score_samples(old["deep_rows"])
    np.testing.assert_allclose(scores, old["deep_scores"], rtol=1e-5)
    assert old["models"]["deep"].get_params()["symmetries"] is None


def test_a_karklin_lewicki_prior_denoises_as_it_did(saved):
    prior, image, denoised = pickle.loads(
        lzma.decompress((saved / "karklin-lewicki-v1.pickle.xz").read_bytes())
    )
    np.testing.assert_allclose(
        mx.denoise(image, 0.1, prior=prior, preset="fast"), denoised, atol=0.01
    )


def test_priors_operators_and_noises(old):
    denoised = mx.denoise(old["image"], 0.1, prior=old["prior"], preset="fast")
    np.testing.assert_allclose(denoised, old["denoised"], atol=2e-3)
    np.testing.assert_allclose(old["operator"].apply(old["image"]), old["observed"])
    assert old["noise"].sample(old["image"], 0).max() == 1
