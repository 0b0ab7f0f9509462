"""The default fit on the kinds of table where plain EM from k-means ends wrong."""

from unittest import mock

import numpy as np
import pytest
from oracle import blobs, is_right, start_of
from scipy.stats import special_ortho_group
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from mixtura import GaussianMixture, Mixture, select_mixture
from mixtura.core.backend import cpu_backend, label_moments
from mixtura.core.em.acceleration import distance_to_go
from mixtura.core.em.steps import expect
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.rows.base import Rows
from mixtura.core.start import evidence, moves, search
from mixtura.core.start.sample import mixture_of
from mixtura.models.diagnosis import collinear_columns

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
seeds = pytest.mark.parametrize("seed", range(5))


def disguised(X, rng):
    """Turned at random, and in other units."""
    d = X.shape[1]
    turn = special_ortho_group.rvs(d, random_state=rng) if d > 1 else 1
    return np.dot(X, turn) * 10 ** rng.uniform(-3, 3, d) + rng.normal(size=d)


def agreement(X, labels, seed=0, **options):
    model = GaussianMixture(labels.max() + 1, random_state=seed, **options)
    return adjusted_rand_score(labels, model.fit_predict(X))


def chosen_size(X, seed):
    return select_mixture(X, range(1, 5), random_state=seed).best_estimator_.n_components


@pytest.mark.parametrize(("n", "d", "share"), [(20_000, 1, 0.02), (5000, 3, 0.03), (9000, 8, 0.02)])
def test_a_small_cluster_in_the_tail_of_a_large_one(n, d, share):
    rng = np.random.default_rng(d)
    X = rng.normal(size=(n, d))
    X[: int(share * n), 0] += 4
    X = disguised(X, rng)
    assert GaussianMixture(2, random_state=0).fit(X).weights_.min() == pytest.approx(share, rel=0.2)
    assert chosen_size(X, 0) == 2


@pytest.mark.parametrize(("share", "distance"), [(0.01, 3.5), (0.005, 4)])
def test_a_rare_cluster_behind_a_low_plateau(share, distance):
    X = np.random.default_rng(0).normal(size=(20_000, 1))
    X[: int(share * len(X))] += distance
    assert GaussianMixture(2, random_state=0).fit(X).weights_.min() < 2 * share


@seeds
def test_the_floor_of_a_rounded_column_leaves_a_regression_on_it_alone(seed):
    rng = np.random.default_rng(seed)
    flag = rng.random(2000) < 0.3
    X = np.c_[flag, 5 * flag + rng.normal(size=2000)]
    mixture = GaussianMixture().fit(X).mixture_
    slope = np.diff(mixture.regress([[0], [1]], given=[0]).mean.ravel())
    assert slope == pytest.approx(np.polyfit(*X.T, 1)[0], rel=0.01)


@seeds
def test_parallel_clusters_in_any_basis(seed):
    rng, labels = np.random.default_rng(seed), np.arange(600) % 2
    X = rng.normal(size=(600, 2 + seed)) * np.r_[1, np.full(1 + seed, 30)]
    X[:, 0] += 8 * labels
    X = disguised(X, rng)
    assert agreement(X, labels, seed) > 0.99
    assert chosen_size(X, seed) == 2


@seeds
def test_clusters_that_cross_at_their_centres(seed):
    rng, labels = np.random.default_rng(seed), np.arange(1000) % 2
    X = rng.normal(size=(1000, 2)) * np.array([[10, 0.3], [0.3, 10]])[labels]
    assert agreement(disguised(X, rng), labels, seed) > 0.85


@seeds
def test_unrelated_discrete_columns_attract_no_component(seed):
    rng, labels = np.random.default_rng(seed), np.arange(800) % 2
    discrete = rng.random((800, 3)) < [0.5, 0.3, 0.03]
    X = np.c_[rng.normal(size=(800, 7)), discrete * rng.uniform(0.1, 100, 3)]
    X[:, seed] += 5 * labels
    assert agreement(X, labels, seed) > 0.9
    assert chosen_size(X, seed) == 2


@seeds
def test_the_zeros_of_a_sparse_column_attract_no_component(seed):
    rng, labels = np.random.default_rng(seed), np.arange(800) % 2
    X = np.c_[rng.normal(size=(800, 3)), rng.exponential(size=800) * (rng.random(800) < 0.4)]
    X[:, 0] += 7 * labels
    assert agreement(X, labels, seed) > 0.95


@pytest.mark.filterwarnings("ignore:.*(constant|collinear|collapsed)")
@pytest.mark.parametrize(("kind", "least"), [("full", 0.67), ("tied", 0.62), ("diag", 0.51)])
def test_digits(kind, least):
    assert agreement(*load_digits(return_X_y=True), seed=1, covariance_type=kind) > least


@pytest.mark.filterwarnings("ignore:.*(constant|collapsed)")
@pytest.mark.parametrize("unit", [1e-6, 1, 1e4])
def test_a_column_that_was_constant_does_not_ruin_the_score_of_new_rows(unit):
    X = np.c_[blobs()[0], np.zeros(1500)]
    model = GaussianMixture(3, covariance_type="diag", random_state=0).fit(unit * X)
    new = X.copy()
    new[0, 2] = 1
    assert 0 < model.score(unit * X) - model.score(unit * new) < 1


@pytest.mark.filterwarnings("ignore:.*too few")
@pytest.mark.parametrize("k", [2, 5, 8])
def test_few_rows_are_imputed_better_than_by_column_means(k):
    X = load_wine().data
    gaps = np.random.default_rng(k).random(X.shape) < 0.2
    holed = np.where(gaps, np.nan, X)
    errors = (GaussianMixture(k, random_state=0).fit(holed).impute(holed) - X) / X.std(0)
    assert np.sqrt(np.mean(errors[gaps] ** 2)) < 0.85


def many_clusters(seed, k=14, d=6):
    """Unequal, elongated and turned clusters, which k-means divides wrongly in every basis."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(k), np.geomspace(40, 1200, k).astype(int))
    roots = special_ortho_group.rvs(d, k, random_state=rng) * np.geomspace(0.1, 2, d)
    X = np.einsum("nij,nj->ni", roots[labels], rng.normal(size=(len(labels), d)))
    return X + 2.5 * rng.normal(size=(k, d))[labels], labels


def test_split_and_merge_moves_find_what_no_start_does():
    cases = [many_clusters(seed) for seed in range(3)]
    assert min(agreement(X, labels) for X, labels in cases) > 0.99
    with mock.patch.object(moves.Moves, "changes", return_value=([], [])):
        assert max(agreement(X, labels) for X, labels in cases) < 0.99


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("basis", range(4))
def test_each_basis_of_the_race_wins_on_some_table(basis):
    rng, labels = np.random.default_rng(0), np.arange(900) % 6
    noise, centres = rng.normal(size=(900, 12)), rng.normal(size=(6, 12))[labels]
    turn = special_ortho_group.rvs(12, random_state=0)
    X = [
        (noise + 1.2 * centres) * np.geomspace(1, 1e6, 12),
        np.c_[noise[:, :2] + 8 * centres[:, :2], 1e-2 * noise[:, 2:] ** 3],
        np.c_[noise[:, :3] + 30 * centres[:, :3], 1e4 * noise[:, 3]] @ turn[:4, :4],
        (noise * np.geomspace(1, 8, 12) + 2 * centres) @ turn,
    ][basis]
    raced, real = [], search.SplitMergeSearch._clustered
    model = GaussianMixture(6, covariance_type="tied", random_state=0)
    with (
        mock.patch.object(evidence, "look_gaussian", return_value=False),
        mock.patch.object(search, "_KIN", np.inf),  # So that every basis has its place in the list.
        mock.patch.object(
            search.SplitMergeSearch, "_clustered", lambda *args: raced.extend(real(*args)) or raced
        ),
    ):
        model.fit(X)
    bounds = np.array([fit.lower_bound for fit in raced])
    assert bounds[basis] > bounds.max() - 0.01
    assert bounds[basis] > bounds[:basis].max(initial=-np.inf) + 0.01
    # The default, which races only on evidence, does as well.
    assert model.fit(X).lower_bound_ > bounds.max() - 0.01


@pytest.mark.parametrize("seed", range(4))
def test_rare_clusters_that_a_first_sample_cannot_tell_apart(seed):
    rng, d, sizes = np.random.default_rng(seed), 16, [15_000] * 2 + [60] * 4
    roots, means = rng.normal(size=(6, d, d)) / 4, 1.5 * rng.normal(size=(6, d))
    X = np.vstack([means[k] + rng.normal(size=(n, d)) @ roots[k] for k, n in enumerate(sizes)])
    found = GaussianMixture(6, random_state=seed).fit_predict(X)
    assert adjusted_rand_score(np.repeat(range(4), 60), found[30_000:]) > 0.95


def test_a_few_flat_rows_cannot_outbid_a_real_cluster_in_the_search():
    X, labels = np.random.default_rng(0).normal(size=(600, 18)), np.arange(600) % 2
    X[:, 0] += 6 * labels

    def gain_of_the_clusters(family):
        real, flat = (
            mixture_of(label_moments(cpu_backend(), X, each, 2), family)
            for each in (labels, 1 * (np.arange(600) < 15))
        )
        return expect(real, Rows(X)).log_likelihood - expect(flat, Rows(X)).log_likelihood

    assert gain_of_the_clusters(RoundedGaussian(floor=1e-9, rounding=np.zeros(18))) < 0
    assert gain_of_the_clusters(RoundedGaussian(floor=1e-9, rounding=np.zeros(18), n_rows=600)) > 0


def test_acceleration_reaches_the_plain_optimum_in_far_fewer_steps(capsys):
    X = np.random.default_rng(0).normal([0, 0, 0, 2.5], size=(2000, 4)).reshape(-1, 1)
    start = start_of(X, 2, "full") | {
        "means_init": [[-1.0], [1.0]],
        "tol": 1e-7,
        "max_iter": 10_000,
    }
    plain = GaussianMixture(**start).fit(X)
    del start["precisions_init"]
    fast = GaussianMixture(**start, verbose=1, verbose_interval=1).fit(X)
    assert fast.lower_bound_ >= plain.lower_bound_
    assert capsys.readouterr().out.count("Iteration") < plain.n_iter_ / 3


def test_aitkens_estimate_is_the_rest_of_a_geometric_series():
    assert distance_to_go(1.0, 0.9) == pytest.approx(sum(0.9**n for n in range(2, 999)))
    assert distance_to_go(1.0, 1.1) == np.inf


def test_an_accelerated_fit_that_runs_out_of_iterations_says_so():
    X = np.random.default_rng(0).random((3000, 2))
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not GaussianMixture(30, tol=1e-9, max_iter=20, random_state=0).fit(X).converged_


@pytest.mark.parametrize("weight", [None, 4, 0.37])
def test_standard_errors_of_clear_clusters_are_those_of_a_mean_and_a_proportion(weight):
    X, labels = blobs()
    weights, n = weight and np.full(1500, weight), 1500 * (weight if weight == 4 else 1)
    kind = "counts" if weight == 4 else "auto"
    model = GaussianMixture(3, random_state=0, weight_type=kind).fit(X, sample_weight=weights)
    errors = model.standard_errors(X, sample_weight=weights, n_resamples=200)
    np.testing.assert_allclose(errors.weights, np.sqrt(2 / 9 / n), rtol=0.2)
    np.testing.assert_allclose(errors.means.mean(), np.sqrt(3 / n), rtol=0.07)
    assert is_right(model.predict(X), labels)


def test_standard_errors_of_overlapping_clusters_match_the_spread_over_samples():
    draws = np.random.default_rng(0).normal([0, 3], size=(40, 500, 2)).reshape(40, -1, 1)
    fits = [GaussianMixture(2, means_init=[[0], [3]], random_state=0).fit(X) for X in draws]
    errors = np.mean(
        [
            fit.standard_errors(X, n_resamples=20).means
            for fit, X in zip(fits, draws[:4], strict=False)
        ],
        0,
    )
    np.testing.assert_allclose(errors, np.std([fit.means_ for fit in fits], 0), rtol=0.35)


def test_uncertainty_is_one_less_the_largest_probability():
    X = blobs()[0]
    model = GaussianMixture(5, random_state=0).fit(X)
    np.testing.assert_allclose(model.uncertainty(X), 1 - model.predict_proba(X).max(1))


@pytest.mark.parametrize(("k", "n", "every"), [(20, 3000, 100), (30, 4000, 50)])
def test_wild_rows_share_broad_components_under_a_given_floor(k, n, every):
    gaps, d = [], 12
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2 * n, d))
        X += 1.5 * rng.normal(size=(60, d))[rng.integers(60, size=2 * n)]
        X[::every] += 5 * rng.standard_t(2, X[::every].shape) ** 2
        model = GaussianMixture(k, reg_covar=1e-3, random_state=seed).fit(X[:n])
        assert model.weights_.min() * n > d
        gaps.append(model.score(X[:n]) - model.score(X[n:]))
    # Flat components on a few wild rows each would cost the new wild rows thousands of nats.
    assert np.median(gaps) < 5


def test_rows_that_were_drawn_with_the_fits_own_seed():
    centres = 12.0 * np.indices((4, 3)).reshape(2, -1).T
    truth = Mixture(np.full(12, 1 / 12), centres, np.ones(12), "spherical")
    X, labels = truth.sample(200_000, 0)
    assert agreement(X, labels, seed=0) > 0.99


@pytest.mark.filterwarnings("ignore")
def test_many_components_on_one_value_do_not_break_the_search():
    X = np.zeros((300, 2))
    assert np.isfinite(GaussianMixture(80, random_state=0).fit(X).score(X))


@pytest.mark.parametrize("far_rows", [5, 1000])
def test_a_very_far_cluster_neither_makes_nor_hides_a_linear_relation(far_rows):
    X = np.random.default_rng(0).normal(size=(2000, 4))
    X[:far_rows] += 999_999
    assert not collinear_columns(X, by_near_rows=True).any()
    X[:, 3] = X[:, 0] - 2 * X[:, 1] + 7
    assert collinear_columns(X, by_near_rows=True).tolist() == [True, True, False, True]
