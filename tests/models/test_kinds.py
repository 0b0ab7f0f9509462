"""Each kind of mixture against its plain twin, and on the data that it is for."""

import numpy as np
import oracle_kinds as twin
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import TYPES, blobs, is_right, random_mixture, start_of
from scipy.spatial.distance import cdist
from scipy.stats import special_ortho_group
from sklearn.mixture import BayesianGaussianMixture as TheirBayesianMixture

from mixtura import BayesianGaussianMixture, GaussianMixture, StudentMixture, load

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")
X, LABELS = blobs()
CENTRES = np.array([[0.0, 0], [8, 0], [0, 8]])
cases = given(st.integers(0, 2**32), st.integers(1, 4), st.integers(2, 6))
few = settings(max_examples=8)


def problem(seed, k, d):
    """Rows, weights, a start, and the parameters that take one step from it."""
    rng = np.random.default_rng(seed)
    start = random_mixture(rng, k, d, spread=1.0)
    rows = start.sample(150, rng)[0] + rng.standard_t(4, (150, d))
    one_step = {
        "n_components": k,
        "weights_init": start.weights,
        "means_init": start.means,
        "precisions_init": np.linalg.inv(start.covariances),
        "reg_covar": 0,
        "max_iter": 1,
    }
    return rows, rng.random(150) + 0.1, (start.weights, start.means, start.covariances), one_step


def assert_step(model, expected, *first):
    found = model.lower_bound_, *first, model.weights_, model.means_, model.covariances_
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)


@few
@cases
def test_a_background_step(seed, k, d):
    rows, w, start, options = problem(seed, k, d)
    model = GaussianMixture(**options, background=True).fit(rows, sample_weight=w)
    assert_step(model, twin.background_step(rows, w, 0.1, *start), model.background_weight_)
    after = model.background_weight_, model.weights_, model.means_, model.covariances_
    assert model.score(rows, None, w) == pytest.approx(twin.background_step(rows, w, *after)[0])
    shares = model.predict_proba(rows)
    assert_array_equal(model.predict(rows) % (k + 1), shares.argmax(1))
    assert_allclose(shares.sum(1), 1)


@few
@cases
def test_a_step_with_some_labels(seed, k, d):
    rows, w, start, options = problem(seed, k, d)
    y = np.maximum(np.random.default_rng(seed).integers(-3, k, 150), -1)
    model = GaussianMixture(**options, semi_supervised=True).fit(rows, y, w)
    assert_step(model, twin.labelled_step(rows, w, y, *start))


@few
@cases
def test_a_student_step(seed, k, d):
    rows, w, start, options = problem(seed, k, d)
    model = StudentMixture(**options).fit(rows, sample_weight=w)
    freedom = model.degrees_of_freedom_
    assert_step(model, twin.student_step(rows, w, np.full(k, 6.0), *start), freedom)
    scores = twin.student_scores(rows, freedom, model.weights_, model.means_, model.covariances_)
    densities, shares = twin.shares_of(scores)
    assert_allclose(model.score_samples(rows), densities)
    assert_allclose(model.predict_proba(rows), shares, atol=1e-12)
    assert_allclose(model._estimate_log_prob(rows) + np.log(model.weights_), scores)


@few
@cases
def test_a_factor_step(seed, k, d):
    rows, w, _, options = problem(seed, k, d)
    del options["precisions_init"]
    model = GaussianMixture(**options, covariance_type="factor", n_factors=d // 2, warm_start=True)
    model.fit(rows, sample_weight=w).fit(rows, sample_weight=w)
    before = model.weights_, model.means_, model.loadings_, model.noise_variances_
    model.fit(rows, sample_weight=w)
    explained = model.loadings_ @ model.loadings_.mT
    found = model.lower_bound_, model.weights_, model.means_, explained, model.noise_variances_
    for ours, theirs in zip(found, twin.factor_step(rows, w, *before), strict=True):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)
    scores = twin.gaussian_scores(rows, model.weights_, model.means_, model.covariances_)
    assert_allclose(model.score_samples(rows), twin.shares_of(scores)[0])
    assert_allclose(model.precisions_ @ model.covariances_, [np.eye(d)] * k, atol=1e-9)


@few
@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(1, 5), st.booleans())
def test_a_step_with_known_errors_and_gaps(seed, k, d, full):
    rows, w, start, options = problem(seed, k, d)
    rng = np.random.default_rng(seed)
    rows[:, 1:][rng.random((150, d - 1)) < 0.1] = np.nan
    roots = rng.normal(size=(150, d, d)) * (1 if full else np.eye(d))
    matrices = roots @ roots.mT
    errors = matrices if full else np.where(np.isnan(rows), np.nan, np.einsum("nii->ni", matrices))
    model = GaussianMixture(**options).fit(rows, sample_weight=w, errors=errors)
    assert_step(model, twin.noisy_step(rows, w, matrices, *start))
    after = model.weights_, model.means_, model.covariances_
    _, shares, centres, spreads = twin.noisy_posterior(rows, matrices, *after)
    mean, covariance = model.deconvolve(rows, errors=errors)
    assert_allclose(mean, np.einsum("nk,nkd->nd", shares, centres), atol=1e-9)
    gaps = centres - mean[:, None]
    spreads += gaps[..., None] * gaps[..., None, :]
    assert_allclose(covariance, np.einsum("nk,nkij->nij", shares, spreads), atol=1e-9)


@few
@cases
def test_a_step_with_gaps_labels_errors_and_a_background_at_once(seed, k, d):
    rows, w, start, options = problem(seed, k, d)
    rng = np.random.default_rng(seed)
    rows[:, 1:][rng.random((150, d - 1)) < 0.1] = np.nan
    y, errors = np.maximum(rng.integers(-3, k, 150), -1), rng.random((150, d))
    model = GaussianMixture(**options, background=True, semi_supervised=True)
    model.fit(rows, y, w, errors=errors)
    box, matrices = [np.nanmin(rows, 0), np.nanmax(rows, 0)], errors[:, None] * np.eye(d)
    expected = twin.described_step(rows, w, y, matrices, box, 0.1, None, *start)[:-1]
    assert_step(model, expected, model.background_weight_)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
@pytest.mark.parametrize("priors", [{}, {"mean_prior": [1, 2], "mean_precision_prior": 0.3}])
def test_the_bayesian_iterates_are_scikit_learns(kind, prior, priors):
    options = {"covariance_type": kind, "weight_concentration_prior_type": prior, **priors}
    options |= {"n_components": 5, "reg_covar": 1e-4, "max_iter": 1, "warm_start": True, "tol": 0}
    theirs = TheirBayesianMixture(**options, random_state=0).fit(X)
    ours = BayesianGaussianMixture(**options)
    names = [name for name in vars(theirs) if name.endswith("_")]
    vars(ours).update({name: getattr(theirs, name) for name in names})
    for model in (ours, theirs):
        model.set_params(max_iter=15).fit(X)
    for name in names:
        values = (np.squeeze(getattr(model, name)) for model in (ours, theirs))
        assert_allclose(*values, 1e-8, 1e-9, err_msg=name)
    for method in ("score_samples", "predict_proba", "_estimate_log_prob"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_a_dirichlet_process_empties_spare_components(seed):
    data = (blobs(seed)[0] * 10.0 ** (4 * seed - 6)).astype(np.float32)
    model = BayesianGaussianMixture(8, random_state=seed).fit(data)
    assert (model.weights_ > 0.01).sum() == 3
    assert is_right(model.predict(data), LABELS)


MODELS = {
    "bayesian": (BayesianGaussianMixture, {}),
    "student": (StudentMixture, {}),
    "background": (GaussianMixture, {"background": True}),
    "labels": (GaussianMixture, {"semi_supervised": True}),
    "errors": (GaussianMixture, {}),
    "frozen": (GaussianMixture, {"frozen": {"means": [1], "weights": [0]}}),
}


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, kind) for name in MODELS for kind in TYPES),
        *(("plain", kind) for kind in ["factor", "VEI", "EVI", "VEE", "EVE", "VVE", "VEV"]),
    ],
)
def test_the_objective_never_falls(name, kind, accelerated):
    (rows, w, start, _), (cls, options) = problem(3, 3, 4), MODELS.get(name, (GaussianMixture, {}))
    if name == "frozen":
        options = options | {"weights_init": start[0], "means_init": start[1]}
    model = cls(
        3, covariance_type=kind, reg_covar=0, init_params="random", random_state=0, **options
    )
    model.set_params(tol=1e-9 * accelerated, max_iter=20)
    errors = {"errors": np.abs(rows) / 5} if name == "errors" else {}
    bounds = model.fit(rows, np.r_[0, 1, 2, np.full(147, -1)], w, **errors).lower_bounds_
    assert np.diff(bounds).min() > -1e-9
    assert bounds[-1] > bounds[0] + 1e-4


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.parametrize("seed", range(6))
def test_gross_outliers_move_no_mean(seed):
    rng = np.random.default_rng(seed)
    clean, reach = blobs(seed)[0], [30, 100, 1000][seed % 3]
    outliers = rng.uniform(-reach, reach, (167, 2)) * (rng.random((167, 1)) ** 2 if seed > 2 else 1)
    turn = special_ortho_group.rvs(2, random_state=rng) * 10.0 ** rng.integers(-3, 4)
    data, centres = np.r_[clean, outliers] @ turn, clean.reshape(3, 500, 2).mean(1)
    for model in StudentMixture(3), GaussianMixture(3, background=True):
        model.set_params(random_state=seed).fit(data)
        assert cdist(centres, model.means_ @ np.linalg.inv(turn)).min(1).max() < 0.1
    found = model.predict(data)
    assert is_right(found[:1500] + 1, LABELS, 0.97)
    assert (found[1500:][cdist(outliers, CENTRES).min(1) > 7] == -1).all()


@pytest.mark.parametrize("reach", [1e2, 1e4])
def test_outliers_however_far_take_no_student_component(reach):
    rng = np.random.default_rng(0)
    rows = CENTRES[np.arange(1800) % 3] + rng.normal(size=(1800, 2))
    model = StudentMixture(3, random_state=0)
    model.fit(np.vstack([rows, rng.uniform(-reach, reach, (200, 2))]))
    assert cdist(CENTRES, model.means_).min(1).max() < 0.2


@pytest.mark.parametrize("flags", [1, 6])
def test_the_background_gains_nothing_from_rounded_columns(flags):
    rng = np.random.default_rng(flags)
    rows = CENTRES[np.arange(900) % 3] + rng.normal(size=(900, 2))
    rows = np.c_[rows, rng.random((900, flags)) < 0.5]
    assert GaussianMixture(3, background=True, random_state=0).fit(rows).background_weight_ < 0.1


@pytest.mark.parametrize("seed", range(2))
def test_badly_measured_rows_take_no_component(seed):
    rng = np.random.default_rng(seed)
    variances = np.where(rng.random((1500, 1)) < 0.3, 900, 0.1) * np.ones(2)
    rows = rng.normal(CENTRES[np.arange(1500) % 3], np.sqrt(1 + variances))
    model = GaussianMixture(3, random_state=seed).fit(rows, errors=variances)
    assert cdist(CENTRES, model.means_).min(1).max() < 0.3


def test_spare_components_are_emptied_however_many_the_rows():
    rows = CENTRES[np.arange(60_000) % 3] + np.random.default_rng(0).normal(size=(60_000, 2))
    model = BayesianGaussianMixture(8, random_state=0).fit(rows)
    assert model.converged_
    assert (model.weights_ > 0.001).sum() == 3


def test_a_warm_start_refuses_another_number_of_factors():
    rows = np.random.default_rng(0).normal(size=(200, 6))
    model = GaussianMixture(covariance_type="factor", n_factors=1, warm_start=True).fit(rows)
    with pytest.raises(ValueError, match="n_factors"):
        model.set_params(n_factors=2).fit(rows)


@pytest.mark.parametrize(
    ("frozen", "saved"),
    [
        ({"means"}, ["means"]),
        ({"means": range(2)}, {"means": [0, 1]}),
        ({"means": {2}}, {"means": [2]}),
    ],
)
def test_any_collection_of_frozen_parts_is_saved(frozen, saved, tmp_path):
    GaussianMixture(3, means_init=CENTRES, frozen=frozen).fit(X).save(tmp_path / "m")
    assert load(tmp_path / "m").frozen == saved


def test_draws_follow_the_density():
    rng = np.random.default_rng(0)
    data = np.r_[X + rng.standard_t(3, X.shape), rng.uniform(-30, 30, (150, 2))]
    for model in StudentMixture(3), GaussianMixture(3, background=True):
        drawn = model.set_params(random_state=0).fit(data).sample(20_000)[0]
        again = type(model)(**model.get_params()).fit(drawn)
        assert model.score(drawn) == pytest.approx(again.score(drawn), abs=2e-3)


def test_the_degrees_of_freedom_are_learned():
    rng = np.random.default_rng(0)
    freedom = np.repeat([2.0, 10.0], 5000)[:, None]
    data = rng.normal(size=(10_000, 3)) * np.sqrt(freedom / rng.chisquare(freedom)) + 5 * freedom
    model = StudentMixture(2, random_state=0).fit(data.astype(np.float32))
    assert_allclose(np.sort(model.degrees_of_freedom_), [2, 10], rtol=0.15)
    assert_array_equal(StudentMixture(2, degrees_of_freedom=4).fit(data).degrees_of_freedom_, 4)


@pytest.mark.parametrize("options", [{}, {"background": True}, {"covariance_type": "factor"}])
def test_known_errors_are_removed(options):
    rng = np.random.default_rng(0)
    clean = np.vstack([blobs(seed)[0] for seed in range(4)])
    variances = rng.uniform(0.2, 4, clean.shape)
    noisy = clean + np.sqrt(variances) * rng.normal(size=clean.shape)
    model = GaussianMixture(3, random_state=0, **options).fit(noisy, errors=variances)
    assert_allclose(model.covariances_, [np.eye(2)] * 3, atol=0.2)
    mean, covariance = model.deconvolve(noisy, errors=variances)
    assert ((mean - clean) ** 2).mean() == pytest.approx(
        np.einsum("nii->ni", covariance).mean(), rel=0.1
    )


def test_the_bayesian_mixture_removes_known_errors_too():
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.2, 2, X.shape)
    noisy = X + np.sqrt(variances) * rng.normal(size=X.shape)
    model = BayesianGaussianMixture(5, random_state=0).fit(noisy, errors=variances)
    assert np.diff(model.lower_bounds_).min() > -1e-6
    assert_allclose(model.covariances_[model.weights_ > 0.01], [np.eye(2)] * 3, atol=0.35)


def test_an_outlier_on_the_background_is_deconvolved_to_itself():
    rows = np.r_[X, np.random.default_rng(0).uniform(-60, 60, (100, 2))]
    model = GaussianMixture(3, background=True, random_state=0).fit(rows)
    mean, covariance = model.deconvolve([[50.0, -50.0]], errors=[[2.0, 3.0]])
    assert_allclose(mean, [[50, -50]])
    assert_allclose(covariance, [np.diag([2, 3])], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_tells_clusters_apart_by_their_factors(seed):
    """Their diagonals say little, so a search among diagonal Gaussians misses some."""
    rng, labels = np.random.default_rng(seed), np.arange(1200) % 6
    data = np.einsum("ndr,nr->nd", rng.normal(size=(6, 20, 2))[labels], rng.normal(size=(1200, 2)))
    data += rng.normal(0, 0.6, (6, 20))[labels] + 0.5 * rng.normal(size=data.shape)
    model = GaussianMixture(6, covariance_type="factor", random_state=0)
    assert is_right(model.fit_predict(data), labels, 0.98)


def test_factors_of_full_rank_fit_missing_cells_as_full_covariances_do():
    rows = problem(0, 1, 3)[0]
    rows[np.random.default_rng(0).random(rows.shape) < 0.15] = np.nan
    full, factor = (
        GaussianMixture(covariance_type=kind, n_factors=3, tol=1e-9).fit(rows)
        for kind in ("full", "factor")
    )
    assert_allclose(factor.covariances_, full.covariances_, atol=1e-3)
    assert_allclose(factor.impute(rows), full.impute(rows), atol=1e-3)


def test_factors_are_recovered_from_few_rows():
    rng = np.random.default_rng(0)
    loadings, labels = rng.normal(size=(2, 40, 2)), np.repeat([0, 1], 300)
    data = np.einsum("ndr,nr->nd", loadings[labels], rng.normal(size=(600, 2)))
    data += 2 * labels[:, None] + 0.3 * rng.normal(size=data.shape)
    model = GaussianMixture(2, covariance_type="factor", random_state=0).fit(data[::2])
    assert is_right(model.predict(data), labels)
    assert_allclose(model.noise_variances_.mean(1), 0.09, rtol=0.1)
    assert model.score(data[1::2]) > GaussianMixture(2).fit(data[::2]).score(data[1::2]) + 3
    assert model._n_parameters() == 1 + 2 * (40 + 40 + 79)
    drawn, own = model.sample(20_000)
    assert_allclose(np.cov(drawn[own == 0].T), model.covariances_[0], atol=0.5)


@pytest.mark.parametrize("seed", range(4))
def test_a_few_labels_number_the_components(seed):
    truth = np.random.default_rng(seed).permutation(3)[LABELS]
    y = np.where(np.arange(1500) % 250 == 0, truth, -1)
    y[y == seed] = -1  # One component may have no labelled row.
    model = GaussianMixture(3, semi_supervised=True, random_state=seed).fit(X, y)
    assert (model.predict(X) == truth).mean() > 0.995
    ignored = GaussianMixture(3, random_state=seed)
    assert_array_equal(
        ignored.fit(X, y).means_, GaussianMixture(3, random_state=seed).fit(X).means_
    )


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("coreset", [None, 300])
def test_frozen_values_keep_every_bit(kind, coreset):
    start = start_of(X, 3, kind) | {"weights_init": [0.2, 0.3, 0.5], "coreset_size": coreset}
    held = [0, 1, 2] if kind == "tied" else [2]
    frozen = {"weights": [0], "means": [1], "covariances": held}
    model = GaussianMixture(**start, frozen=frozen, random_state=0).fit(X)
    assert model.weights_[0] == 0.2
    assert model.weights_.sum() == pytest.approx(1)
    assert_array_equal(model.means_[1], start["means_init"][1])
    assert not np.array_equal(model.means_[0], start["means_init"][0])
    at = slice(None) if kind == "tied" else held
    assert_array_equal(model.precisions_[at], start["precisions_init"][at])


def test_a_frame_of_starting_means_is_matched_by_name(tmp_path):
    start = pd.DataFrame({"b": CENTRES[:, 1], "a": CENTRES[:, 0]})
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = GaussianMixture(3, means_init=start, frozen="means").fit(frame)
    assert_array_equal(model.means_, CENTRES)
    model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").fit(frame).means_, CENTRES)
    with pytest.raises(ValueError, match=r"means_init.*lacks the columns \['c'\]"):
        model.fit(frame.rename(columns={"b": "c"}))


def test_a_frozen_mean_is_what_the_covariance_is_about():
    model = GaussianMixture(means_init=[[1.0, 2]], frozen="means", reg_covar=0).fit(X)
    assert_allclose(model.covariances_[0], (X - [1, 2]).T @ (X - [1, 2]) / 1500)
    assert model._n_parameters() == 3


def test_a_warm_start_freezes_the_last_fit():
    model = GaussianMixture(3, random_state=0, warm_start=True).fit(X)
    means, covariances = model.means_, model.covariances_
    model.set_params(frozen=["means", "covariances"]).fit(X[250:])
    assert_array_equal(model.means_, means)
    assert_array_equal(model.covariances_, covariances)
    assert_allclose(np.sort(model.weights_), [0.2, 0.4, 0.4], atol=0.005)


@pytest.mark.parametrize("weights", [[0.1, 0.9], [0.9, 0.1]])
def test_frozen_weights_find_their_own_clusters(weights):
    model = GaussianMixture(2, weights_init=weights, frozen="weights").fit(X[:555])
    assert model.predict(CENTRES[:1]) == np.argmax(weights)


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({"algorithm": "truncated"}, {"errors": X**2}, "errors.*truncated"),
        ({"algorithm": "truncated", "semi_supervised": True}, {}, "semi_supervised.*truncated"),
        ({"frozen": "means", "covariance_type": "factor"}, {}, "frozen.*factor"),
        ({"frozen": {"covariances": [0]}, "covariance_type": "tied"}, {}, "frozen.*tied"),
        ({"frozen": "weights", "background": True}, {}, "frozen weights.*background"),
        ({"frozen": "means"}, {}, "need means_init"),
        ({"frozen": {"means": [3]}}, {}, "from 0 to 2"),
        ({"frozen": "centres"}, {}, "frozen must name"),
        ({"semi_supervised": True}, {}, "requires y"),
        ({"semi_supervised": True}, {"y": LABELS + 1}, "from 0 to 2.*not 3"),
        ({"semi_supervised": True}, {"y": np.c_[LABELS, LABELS]}, "one label a row"),
        ({"semi_supervised": True}, {"y": LABELS[1:]}, "1500 rows"),
        ({"covariance_type": "factor", "n_factors": 3}, {}, "n_factors"),
        ({}, {"errors": X}, "errors of row 0"),
        ({}, {"errors": np.ones((1500, 3))}, "2 variances"),
        ({}, {"errors": np.tile([[1, 2], [2, 1]], (1500, 1, 1))}, "positive semi-definite"),
        ({}, {"errors": ["a", "b"]}, "no column 'a'"),
    ],
)
def test_what_cannot_be_done_is_named(options, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        GaussianMixture(3, **options).fit(X, **arguments)


def test_other_kinds_name_what_they_lack():
    with pytest.raises(ValueError, match=r"errors.*StudentMixture"):
        StudentMixture().fit(X, errors=X**2)
    with pytest.raises(ValueError, match="kind of mixture"):
        GaussianMixture(warm_start=True).fit(X).set_params(background=True).fit(X)
