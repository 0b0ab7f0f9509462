"""The outlier detector, trained on rows that include the anomalies."""

import numpy as np
import pytest
from oracle import TYPES
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from mixtura import Mixture, MixtureOutlierDetector
from mixtura.core.normality import normal_part, typical_scores

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def clusters(rng, shares, d, n=2000):
    centres = 12 * np.arange(len(shares))[:, None] * np.eye(d)[0]
    return centres.repeat((n * np.array(shares)).astype(int), 0) + rng.normal(size=(n, d))


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(("seed", "d", "count"), [(0, 2, 20), (1, 6, 80), (2, 15, 160)])
def test_a_clump_of_anomalies_does_not_hide_itself(seed, d, count, kind):
    rng = np.random.default_rng(seed)
    X = np.r_[clusters(rng, [0.5, 0.3, 0.2], d), rng.normal(-25, 0.2, (count, d))]
    model = MixtureOutlierDetector(4, covariance_type=kind, random_state=seed).fit(X)
    assert roc_auc_score(np.arange(len(X)) < 2000, model.score_samples(X)) == 1
    assert model.set_aside_ == pytest.approx(count / len(X), abs=1e-3)
    assert model.set_params(min_support=0).fit(X).set_aside_ == 0


@pytest.mark.parametrize("shares", [[0.85, 0.15], [1 / 16] * 16], ids=["minority", "many"])
def test_normal_clusters_are_kept(shares):
    X = clusters(np.random.default_rng(0), shares, 2)
    assert MixtureOutlierDetector(len(shares), random_state=0).fit(X).set_aside_ == 0


def test_at_most_a_quarter_is_set_aside():
    rng = np.random.default_rng(0)
    X = 30 * np.eye(7).repeat([1100] + [150] * 6, 0) + rng.normal(size=(2000, 7))
    assert MixtureOutlierDetector(7, random_state=0).fit(X).set_aside_ == pytest.approx(0.225)


def test_scores_and_flags_do_not_depend_on_units():
    rng = np.random.default_rng(0)
    X = np.r_[clusters(rng, [0.6, 0.4], 3), rng.normal(-25, 0.2, (50, 3))]
    X[rng.random(X.shape) < 0.05] = np.nan
    found = [
        MixtureOutlierDetector(3, random_state=0).fit(rows).decision_function(rows)
        for rows in (X, X * [1e-5, 1, 1e4] + 7)
    ]
    np.testing.assert_allclose(*found, 1e-3, 1e-3)


def test_a_missing_cell_counts_as_a_typical_one():
    X = np.random.default_rng(0).normal(size=(500, 2)) @ [[1, 50], [0, 9]]
    model = MixtureOutlierDetector(1).fit(X)
    rest = model.mixture_.condition([0], [1.5])
    cells = norm.ppf(np.arange(0.5, 4000) / 4000, rest.means.item(), rest.covariances.item() ** 0.5)
    expected = model.score_samples(np.c_[np.full(4000, 1.5), cells]).mean()
    assert model.score_samples([[1.5, np.nan]])[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("share", [0, 0.03, 0.29])
def test_the_share_flagged_counts_weights(share):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(300, 2)), rng.integers(5, size=300)
    model = MixtureOutlierDetector(1, contamination=share)
    assert (model.fit_predict(X) < 0).sum() == round(300 * share)
    flagged = model.fit_predict(X, sample_weight=weights) < 0
    assert 0 <= share * weights.sum() - weights @ flagged < 4


@pytest.mark.parametrize("name", ["contamination", "min_support", "smoothing"])
def test_a_wrong_parameter_is_named(name):
    with pytest.raises(ValueError, match=f"{name} must be a number from 0"):
        MixtureOutlierDetector(**{name: "auto"}).fit([[0], [1]])


def test_diagonal_components_are_judged_as_their_matrices_are():
    rng = np.random.default_rng(0)
    means, variances = rng.normal(0, 5, (4, 6)), rng.uniform(0.5, 2, (4, 6))
    rows = np.where(rng.random((30, 6)) < 0.3, np.nan, rng.normal(size=(30, 6)))
    found = []
    for covariances in (variances, variances[:, None] * np.eye(6)):
        mixture = Mixture([0.5, 0.3, 0.18, 0.02], means, covariances)
        normal, set_aside = normal_part(mixture, 1e-2, 0.1)
        assert set_aside == 0.02
        found.append(typical_scores(normal, rows, None))
    np.testing.assert_allclose(*found)
