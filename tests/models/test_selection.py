import threading
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from oracle import TYPES, blobs, is_right
from scipy.stats import norm
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from mixtura import GaussianMixture, Mixture, build_coreset, load, select_mixture
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.rows.base import Rows
from mixtura.models import sizes
from mixtura.models.flat import fitting

X, LABELS = blobs()


@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_the_table_holds_the_estimators_own_scores(criterion):
    found = select_mixture(X, range(1, 6), TYPES, criterion=criterion, random_state=0)
    table, best = pd.DataFrame(found.scores_), found.best_estimator_
    assert len(table) == 20
    assert found.best_index_ == table[criterion].idxmin()
    assert table[criterion].min() == pytest.approx(getattr(best, criterion)(X))
    assert "<- best" in str(found).splitlines()[1 + found.best_index_]
    if criterion == "bic":
        assert (best.n_components, best.covariance_type) in [(3, "tied"), (3, "spherical")]


@pytest.mark.filterwarnings("ignore:.*identical", "ignore:the weights are integers")
@pytest.mark.parametrize("n", [300, 20_000])
@pytest.mark.parametrize("step", [1, 0.001])
def test_rounded_draws_of_one_gaussian(n, step):
    data = step * np.random.default_rng(n).normal(3, 1, (n, 1)).round()
    assert select_mixture(data, random_state=0).best_estimator_.n_components == 1
    values, counts = np.unique(data, return_counts=True)
    found = select_mixture(values[:, None], sample_weight=counts, random_state=0)
    assert found.best_estimator_.n_components == 1


def test_rounded_clusters_are_still_found():
    best = select_mixture(X.round(), random_state=0).best_estimator_
    assert best.n_components == 3
    assert is_right(best.predict(X), LABELS)


@pytest.mark.parametrize("sd", [0.05, 0.3, 2.0])
def test_the_score_of_a_rounded_value_is_at_most_its_probability(sd):
    mixture = Mixture([0.5, 0.5], [[0], [1]], [sd**2, 1])
    rounded = RoundedGaussian.of(mixture.family, np.array([1 / 12]))
    x = np.arange(-2.0, 3)[:, None]
    cells = norm([0, 1], [sd, 1]).cdf(x + 0.5) - norm([0, 1], [sd, 1]).cdf(x - 0.5)
    scores = [rounded.e_step(mixture.log_weights, Rows(row[None])).log_likelihood for row in x]
    assert (scores <= np.log(cells.mean(1))).all()


def test_chunks_that_can_be_read_only_once():
    found = select_mixture(iter(np.split(X, 5)), range(1, 6), random_state=0)
    assert found.best_estimator_.n_components == 3


def test_a_coreset_does_not_inflate_the_choice():
    data = np.vstack([blobs(seed)[0] for seed in range(20)])
    for source in (data, iter([data])):
        found = select_mixture(source, range(2, 7), coreset_size=600, random_state=0)
        assert found.best_estimator_.n_components == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"n_components": []}, "at least one"),
        ({"n_components": [0, 1]}, "n_components"),
        ({"n_components": [2000]}, "n_samples"),
        ({"covariance_types": "round"}, "covariance_type"),
        ({"criterion": "best"}, "criterion"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        select_mixture(X, **arguments)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_relative_weights_count_their_effective_number(seed):
    data, rng = blobs(seed)[0][::5], np.random.default_rng(seed)
    survey = rng.uniform(500, 5000, 300)
    for weights in np.full(300, 1 / 300), survey:
        found = select_mixture(data, range(1, 7), sample_weight=weights, random_state=seed)
        assert found.best_estimator_.n_components == 3
        assert min(found.scores_["bic"]) == pytest.approx(found.best_estimator_.bic(data, weights))
    n = survey.sum() ** 2 / (survey @ survey)
    model = found.best_estimator_
    assert model.aic(data, survey) == pytest.approx(
        2 * 17 - 2 * n * model.score(data, None, survey)
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_few_heavy_rows_of_a_survey_are_no_cluster(seed, tmp_path):
    data, weights = blobs(seed)[0][::3], np.random.default_rng(seed).lognormal(7, 1.3, 500)
    found = select_mixture(data, range(1, 8), sample_weight=weights, random_state=seed)
    assert found.best_estimator_.n_components == 3
    assert np.inf in found.scores_["bic"]
    found.best_estimator_.save(tmp_path / "m")
    assert load(tmp_path / "m").selection == ("bic", found.scores_)


@pytest.mark.parametrize("span", [(5, 25), (1, 30), (500, 5000)])
def test_integer_weights_whose_type_decides_the_choice_are_asked_about(span):
    weights = np.random.default_rng(0).integers(*span, 300)
    with pytest.raises(ValueError, match="set weight_type"):
        select_mixture(X[::5], range(2, 8), sample_weight=weights, random_state=0)
    with warnings.catch_warnings(action="error"):
        found = select_mixture(X[::5], range(2, 6), sample_weight=weights, weight_type="relative")
    assert found.best_estimator_.n_components == 3


def test_icl_counts_clusters_where_bic_counts_gaussians():
    data = np.random.default_rng(0).normal([-1.3, 1.3, 20], size=(1500, 3)).reshape(-1, 1)
    found = select_mixture(data, range(1, 5), criterion="icl", random_state=0)
    assert (found.best_estimator_.n_components, np.argmin(found.scores_["bic"]) + 1) == (2, 3)
    sure = np.log(found.best_estimator_.predict_proba(data).max(1)).sum()
    assert found.scores_["icl"][1] == pytest.approx(found.scores_["bic"][1] - 2 * sure)


def test_held_out_scores_are_close_to_aic_and_survive_saving(tmp_path):
    found = select_mixture(X, range(1, 4), criterion="held-out", random_state=0)
    assert found.best_estimator_.n_components == 3
    np.testing.assert_allclose(found.scores_["held-out"][::2], found.scores_["aic"][::2], atol=20)
    found.best_estimator_.save(tmp_path / "m")
    assert load(tmp_path / "m").selection == ("held-out", found.scores_)


@pytest.mark.parametrize(
    ("data", "family", "bic", "agreement"),
    # The families that mclust chooses, and its scores.
    [(load_iris, "VEV", 562.56, 0.90), (load_wine, "VVE", 6849.4, 0.93)],
)
def test_the_family_is_the_one_that_mclust_chooses(data, family, bic, agreement):
    rows, classes = data(return_X_y=True)
    best = select_mixture(rows, 3, "all", random_state=0).best_estimator_
    assert best.covariance_type == family
    assert best.bic(rows) < bic + 0.1
    assert adjusted_rand_score(classes, best.predict(rows)) > agreement


def test_entropy_and_the_further_criteria_are_those_of_the_literature():
    data = X / [3, 3] + np.random.default_rng(0).normal(size=X.shape)
    found = select_mixture(data, [1, 3], criterion="sabic", random_state=0)
    row = pd.DataFrame(found.scores_).iloc[1]
    shares = found.best_estimator_.predict_proba(data)
    assert row["entropy"] == pytest.approx(1 + (shares * np.log(shares)).sum() / 1500 / np.log(3))
    assert row["sabic"] == pytest.approx(17 * np.log(1502 / 24) - 2 * row["log_likelihood"])
    assert row["caic"] == pytest.approx(row["bic"] + 17)


def test_the_bootstrap_test_stops_at_the_true_size(tmp_path):
    found = select_mixture(X[::10], range(1, 7), criterion="blrt", n_draws=19, random_state=0)
    p = found.scores_["blrt"]
    assert (found.best_estimator_.n_components, p[1:3]) == (3, [0.05, 0.05])
    assert p[3] > 0.05
    assert np.isnan(p[:1] + p[4:]).all()
    found.best_estimator_.save(tmp_path / "m")
    np.testing.assert_equal(load(tmp_path / "m").selection, ("blrt", found.scores_))


def test_the_bootstrap_test_seldom_rejects_a_true_model():
    rng = np.random.default_rng(0)
    options = {"criterion": "blrt", "n_draws": 19, "random_state": 0}
    tables = [rng.random((150, 5)) < 0.4 for _ in range(20)]
    chosen = [select_mixture(each, [1, 2], **options).best_index_ for each in tables]
    assert sum(chosen) <= 3


def test_a_winner_after_sizes_that_gain_nothing_is_still_searched():
    rng = np.random.default_rng(0)
    corners = 6.0 * np.indices((3, 3)).reshape(2, -1).T
    X = rng.normal(size=(270, 2)) + corners[np.arange(270) % 9]
    with mock.patch.object(sizes, "_SIZES_PAST_BEST", 99):
        every = select_mixture(X, range(1, 13), "EII", random_state=0)
    found = select_mixture(X, range(1, 13), "EII", random_state=0)
    assert found.best_estimator_.n_components == every.best_estimator_.n_components == 9
    assert min(found.scores_["bic"]) == pytest.approx(min(every.scores_["bic"]), abs=0.5)


def test_bootstrap_draws_are_the_same_on_any_number_of_threads():
    X = blobs()[0][:300]

    def results(n_jobs):
        found = select_mixture(
            X, [3, 4], criterion="blrt", n_draws=19, random_state=0, n_jobs=n_jobs
        )
        return found.scores_["blrt"], found.best_estimator_.standard_errors(X, n_resamples=6).means

    with mock.patch.object(fitting, "_THREADED_FIT", 0):
        np.testing.assert_equal(results(1), results(3))


@pytest.mark.filterwarnings("error:left .* out of the fit")
def test_a_rare_cluster_in_a_coreset_is_no_typing_error():
    X = np.random.default_rng(0).normal(size=(100_000, 2))
    X[:30] += 40
    coreset = build_coreset(X, 500, n_components=3, random_state=0)
    best = select_mixture(coreset, range(1, 4), random_state=0).best_estimator_
    assert best.means_.max() > 35


@pytest.mark.parametrize("seed", range(6))
def test_a_few_close_rows_of_a_small_table_are_no_cluster(seed):
    X = np.random.default_rng(seed).lognormal(0, 0.5, (25, 3))
    found = select_mixture(X, range(1, 11), ["diag"], random_state=0)
    assert found.best_estimator_.n_components <= 3


def blobs_for_threads():
    rng = np.random.default_rng(3)
    return (
        rng.normal(size=(12_000, 8)) + 1.5 * rng.normal(size=(4, 8))[rng.integers(4, size=12_000)]
    )


@pytest.mark.parametrize("seed", [lambda: 0, lambda: np.random.default_rng(0)], ids=["int", "rng"])
def test_sizes_searched_side_by_side_give_one_result_on_any_threads(seed):
    X, callers = blobs_for_threads(), set()

    def select(n_jobs):
        options = {"progress": lambda *_: callers.add(threading.get_ident()), "n_jobs": n_jobs}
        return select_mixture(X, range(1, 9), ["diag", "full"], random_state=seed(), **options)

    one, *others = map(select, (1, 2, 5))
    assert one.best_estimator_.n_components == 4
    assert [each.scores_ for each in others] == [one.scores_] * 2
    assert callers == {threading.get_ident()}
    assert (np.diff(np.reshape(one.scores_["log_likelihood"], (2, 8)))[:, :5] > 0).all()


def test_restarts_side_by_side_give_one_result_on_any_threads_and_never_lose():
    X = blobs_for_threads()
    options = {"init_params": "random_from_data", "random_state": 0}
    once = GaussianMixture(6, **options).fit(X)
    one, three = (GaussianMixture(6, n_init=4, n_jobs=n, **options).fit(X) for n in (1, 3))
    np.testing.assert_array_equal(one.means_, three.means_)
    assert one.lower_bound_ > once.lower_bound_
