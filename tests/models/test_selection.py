import numpy as np
import pandas as pd
import pytest
from oracle import TYPES, blobs, is_right
from scipy.stats import norm

from mixtura import Mixture, select_mixture
from mixtura.core.em.blurred import Blurred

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
    mixture, step = Mixture([0.5, 0.5], [[0], [1]], [sd**2, 1]), Blurred(blur=np.array([1 / 12]))
    x = np.arange(-2.0, 3)[:, None]
    cells = norm([0, 1], [sd, 1]).cdf(x + 0.5) - norm([0, 1], [sd, 1]).cdf(x - 0.5)
    scores = [step.expect(mixture, row[None], None).log_likelihood for row in x]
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
