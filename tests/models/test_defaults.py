"""Ties, typing errors, errors of measurement and weights, under the default settings."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import blobs, is_right
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import mixtura as mx

X, LABELS = blobs()
seeds = pytest.mark.parametrize("seed", range(3))


def heaped(rng, centres, decimals, step):
    x = rng.normal(rng.choice(centres, 900), 7).round(decimals)
    return np.where(rng.random(900) < 0.3, (x / step).round() * step, x)[:, None]


TIED = {
    "rounded": (lambda rng: rng.normal(3, 0.6, (2000, 2)).round(), 1),
    "narrow clusters": (lambda rng: (X / 2).round(), 3),
    "flags": (lambda rng: np.c_[X, rng.random((1500, 3)) < [0.5, 0.2, 0.02]], 3),
    "heaps on tens": (lambda rng: heaped(rng, [70], 1, 10), 1),
    "heaps on fives": (lambda rng: heaped(rng, [70], 0, 5), 1),
    "heaps in other units": (lambda rng: 0.37 * heaped(rng, [60, 100], 0, 10) - 5, 2),
}


@pytest.mark.filterwarnings("ignore:.*identical")
@pytest.mark.parametrize("name", TIED)
def test_tied_values_have_one_likelihood_and_win_no_component(name, tmp_path):
    make, k = TIED[name]
    data = make(np.random.default_rng(0))
    found = mx.select_mixture(data, range(1, 6), columns="gaussian", random_state=0)
    loop = [mx.GaussianMixture(size, random_state=0).fit(data).bic(data) for size in range(1, 6)]
    best = found.best_estimator_
    assert best.n_components == np.argmin(loop) + 1 == k
    best.save(tmp_path / "m")
    scores = [
        found.scores_["log_likelihood"][k - 1] / len(data),
        best.lower_bound_,
        pickle.loads(pickle.dumps(best.mixture_)).log_density(data).mean(),
        mx.load(tmp_path / "m").score(data),
    ]
    assert_allclose(scores, best.score(data), atol=1e-4)


def test_the_parameters_are_the_rows_own_and_only_the_scores_are_wider():
    flags = 1.0 * (np.random.default_rng(0).random((2000, 1)) < 0.05)
    with pytest.warns(UserWarning, match="identical"):
        model = mx.GaussianMixture().fit(flags)
    assert model.covariances_.item() == pytest.approx(flags.var(), rel=1e-3)
    expected = multivariate_normal(flags.mean(), model.resolution_).logpdf(flags)
    assert_allclose(model.score_samples(flags), expected)


@seeds
@pytest.mark.parametrize("special", [0, 12, 99])
def test_a_value_that_recurs_wins_no_component(seed, special):
    rng = np.random.default_rng(seed)
    data = np.c_[X, np.where(rng.random(1500) < 0.35, special, rng.normal(12, 2, 1500))]
    best = mx.select_mixture(data, range(2, 7), random_state=seed).best_estimator_
    assert best.n_components == 3
    assert is_right(best.predict(data), LABELS)


@pytest.mark.parametrize("typo", [-400, 9e4])
def test_a_typing_error_is_left_out_and_named(typo, tmp_path):
    data = X[::5].copy()
    data[6, 1] = typo
    with pytest.warns(UserWarning, match="left row 7 out"):
        model = mx.GaussianMixture(3, random_state=0).fit(data)
    assert is_right(model.predict(X), LABELS)
    with pytest.warns(UserWarning, match="left row 7 out"):
        found = mx.select_mixture(data, range(1, 6), random_state=0)
    found.best_estimator_.save(tmp_path / "m")
    assert found.best_estimator_.n_components == 3
    assert min(found.scores_["bic"]) == pytest.approx(mx.load(tmp_path / "m").bic(data))


def measured():
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.01, 6, X.shape)
    return rng.normal(X, np.sqrt(variances)), variances


def test_every_method_allows_for_errors():
    data, variances = measured()
    model = mx.GaussianMixture(3, random_state=0).fit(data, errors=variances)
    data, variances = data[::30], variances[::30]
    parts = list(zip(model.means_, model.covariances_, strict=True))
    scores = np.log(model.weights_) + [
        [multivariate_normal(mean, own + np.diag(error)).logpdf(row) for mean, own in parts]
        for row, error in zip(data, variances, strict=True)
    ]
    densities = logsumexp(scores, 1)
    shares = np.exp(scores - densities[:, None])
    expected = {
        "predict": scores.argmax(1),
        "predict_proba": shares,
        "uncertainty": 1 - shares.max(1),
        "score_samples": densities,
        "score": densities.mean(),
        "bic": 17 * np.log(50) - 2 * densities.sum(),
        "aic": 34 - 2 * densities.sum(),
        "impute": data,
    }
    for name, values in expected.items():
        assert_allclose(getattr(model, name)(data, errors=variances), values, atol=1e-9)
        with pytest.raises(ValueError, match="fitted with errors"):
            getattr(model, name)(data)
    assert_array_equal(model.score_samples(data, errors=0), model.mixture_.log_density(data))
    assert model.score(data, errors=2) == model.score(data, errors=np.full_like(data, 2))
    data[0, 0] = np.nan
    mean = model.deconvolve(data, errors=variances).mean[0, 0]
    assert model.impute(data, errors=variances)[0, 0] == pytest.approx(mean)


def test_named_errors_are_found_again(tmp_path, cli):
    import dask.dataframe as dd

    data, variances = measured()
    frame = pd.DataFrame(np.c_[data, variances], columns=["x", "y", "vx", "vy"])
    found = mx.select_mixture(frame, range(2, 5), errors=["vx", "vy"], random_state=0)
    model = found.best_estimator_
    assert model.n_components == 3
    assert_allclose(model.covariances_, [np.eye(2)] * 3, atol=0.4)
    assert min(found.scores_["bic"]) == pytest.approx(model.bic(frame))
    expected = model.predict(frame[["x", "y"]], errors=variances)
    frame[["vy", "y", "x", "vx"]].to_csv(path := tmp_path / "t.csv", index=False)
    for labels in model.predict(path), model.predict(dd.from_pandas(frame, 2)).compute():
        assert_array_equal(labels, expected)
    model.save(tmp_path / "m")
    assert cli("predict", tmp_path / "m", path).out.split()[1:] == list(map(str, expected))
    frame[["x", "y"]].to_csv(path, index=False)
    assert "--errors none" in cli("predict", tmp_path / "m", path).err
    assert cli("predict", tmp_path / "m", path, "--errors", "none").status == 0


def test_partial_fit_takes_errors():
    data, variances = measured()
    model = mx.GaussianMixture(3, random_state=0).fit(data[::2], errors=variances[::2])
    model.partial_fit(data[1::2], errors=variances[1::2])
    assert_allclose(model.covariances_, [np.eye(2)] * 3, atol=0.5)


def test_what_depends_on_the_type_of_the_weights_asks_for_it():
    weights = np.random.default_rng(0).integers(1000, 3000, 1500)
    model = mx.GaussianMixture(3, random_state=0).fit(X, sample_weight=weights)
    for call in (
        model.standard_errors,
        model.bic,
        mx.BayesianGaussianMixture(6).fit,
        mx.MixtureImputer((3, 8), random_state=0).fit,
    ):
        with pytest.raises(ValueError, match="set weight_type"):
            call(X, sample_weight=weights)
    errors = model.set_params(weight_type="relative").standard_errors(X, sample_weight=weights)
    assert errors.means.mean() == pytest.approx(500**-0.5, rel=0.2)


@seeds
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_variational_bayes_keeps_small_clusters_that_are_far_apart(seed, kind):
    rng, labels = np.random.default_rng(seed), np.arange(480) % 12
    data = 9 * np.c_[labels // 3, labels % 3] + rng.normal(size=(480, 2))
    model = mx.BayesianGaussianMixture(12, covariance_type=kind, random_state=seed)
    assert adjusted_rand_score(labels, model.fit_predict(data)) > 0.95


@pytest.mark.parametrize(("n", "d"), [(150, 25), (400, 40)])
def test_the_detector_flags_its_share_of_new_rows(n, d):
    flagged = []
    for seed in range(4):
        data = np.random.default_rng(seed).normal(size=(n + 2000, d))
        model = mx.MixtureOutlierDetector(1, contamination=0.1)
        assert (model.fit_predict(data[:n]) < 0).sum() == n // 10
        flagged.append((model.predict(data[n:]) < 0).mean())
    assert np.mean(flagged) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("seed", range(6))
def test_a_tight_cluster_inside_nested_broad_ones(seed):
    rng = np.random.default_rng(seed)
    deviations = np.repeat([0.08, 1, 3, 12, 60], [100, 1300, 1200, 350, 50])
    data = rng.normal(size=(3000, 3)) * deviations[:, None]
    data[:100] += 0.6
    assert mx.GaussianMixture(5, random_state=seed).fit(data).covariances_[:, 0, 0].min() < 0.02


@pytest.mark.filterwarnings("ignore")
def test_a_broad_component_is_kept_without_the_search():
    gaps = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        data = (
            rng.normal(size=(8000, 12))
            + 1.5 * rng.normal(size=(60, 12))[rng.integers(60, size=8000)]
        )
        data[::50] += 5 * rng.standard_t(2, data[::50].shape) ** 2
        model = mx.GaussianMixture(30, reg_covar=1e-3, max_iter=19, random_state=seed)
        gaps.append(model.fit(data[:4000]).score(data[:4000]) - model.score(data[4000:]))
    assert np.median(gaps) < 5


def test_the_classifier_spends_no_component_on_tied_values():
    rng, labels = np.random.default_rng(0), np.arange(3000) % 2
    data = np.c_[rng.normal(labels), rng.binomial(2, 0.5, (3000, 2))]
    model = mx.MixtureClassifier(random_state=0).fit(data, labels)
    assert [mixture.n_components for mixture in model.mixtures_] == [1, 1]
