"""Objects that earlier releases pickled still work, and new pickles go through the file format."""

import lzma
import pickle
import pickletools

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


@pytest.fixture
def second(saved):
    return pickle.loads(lzma.decompress((saved / "objects-v2.pickle.xz").read_bytes()))


def result(model, X):
    if hasattr(model, "transform"):
        return model.transform(np.where(X > 6.5, np.nan, X))
    return model.score_samples(X) if hasattr(model, "score_samples") else model.predict_log_proba(X)


def test_the_second_releases_estimators_give_what_they_did(second, tmp_path):
    for name, model in second["models"].items():
        model.save(tmp_path / name)
        for each in model, mx.load(tmp_path / name), pickle.loads(pickle.dumps(model)):
            assert each.feature_names_in_.tolist() == ["a", "b", "c"]
            found = result(each, second["X"])
            np.testing.assert_allclose(found, second["results"][name], 1e-6, 1e-9, err_msg=name)


def test_the_second_releases_other_objects_go_on(second):
    X = second["X"]
    assert second["unfitted"].fit(X).n_components == 4
    assert second["stream"].update(X).coreset().feature_names == ("a", "b", "c")
    assert second["models"]["imputer"].mixture_.feature_names == ("a", "b", "c")
    assert len(second["coreset"].compress(10)) == 10
    assert second["models"]["streamed"].partial_fit(X).summary()["rows"] == "240"
    np.testing.assert_allclose(second["mixture"].log_density(X), second["results"]["plain"])


@pytest.mark.filterwarnings("ignore:EM was still gaining")
def test_a_new_pickle_names_only_the_estimators_class(second):
    for model in second["models"].values():
        data = pickle.dumps(model.fit(second["X"], np.arange(120) % 2))
        words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
        assert {word for word in words if word.startswith("mixtura.")} == {type(model).__module__}


def test_a_model_that_was_assembled_by_hand_is_pickled():
    model = mx.GaussianMixture(1, covariance_type="spherical")
    model.weights_, model.means_, model.covariances_ = np.ones(1), np.zeros((1, 2)), np.ones(1)
    before = model.score([[0.0, 0.0]])
    assert pickle.loads(pickle.dumps(model)).score([[0.0, 0.0]]) == before
