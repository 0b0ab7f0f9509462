"""A user's own family, as the manual's example defines one, gets all that the built-in ones do."""

import pickle
import runpy
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import is_right
from own_family import EXAMPLE, Poisson
from scipy.special import logsumexp
from scipy.stats import poisson
from sklearn.base import clone

import mixtura as mx

pytestmark = pytest.mark.filterwarnings("ignore:.*(did not converge|distinct rows)")
RATES = np.array([[1.0, 12, 0.1], [9, 1, 3], [25, 25, 8]])
LABELS = np.arange(1500) % 3
X = np.random.default_rng(0).poisson(RATES[LABELS])


@dataclass(frozen=True)
class Bernoulli(mx.Family):
    chances: np.ndarray | None = None

    def log_density(self, X):
        return X @ np.log(self.chances).T + (1 - X) @ np.log1p(-self.chances).T

    def statistics(self, X, responsibilities):
        return responsibilities.T @ X

    def maximise(self, statistics, counts):
        return replace(self, chances=(statistics / counts[:, None]).clip(1e-9, 1 - 1e-9))

    def sample(self, labels, rng):
        return rng.binomial(1, self.chances[labels])

    def n_parameters(self):
        return self.chances.size


def model(k=3, **options):
    return mx.FamilyMixture(Poisson(), k, random_state=0, **options)


def assert_finds_the_rates(fitted, tolerance=0.15):
    order = fitted.rates_[:, 0].argsort()
    assert_allclose(fitted.rates_[order], RATES, rtol=tolerance, atol=0.05)


def test_the_example_runs(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == [
        *("fitted", "streamed", "loaded")
    ]


def test_a_step_is_the_textbook_one():
    weights = np.random.default_rng(0).random(1500)
    fitted = model(max_iter=1, warm_start=True, init_params="random").fit(X, None, weights)
    scores = np.log(fitted.weights_) + poisson.logpmf(X[:, None], fitted.rates_).sum(2)
    densities = logsumexp(scores, axis=1)
    shares = np.exp(scores - densities[:, None]) * weights[:, None]
    assert_allclose(fitted.score_samples(X), densities)
    assert fitted.bic(X) == pytest.approx(-2 * densities.sum() + 11 * np.log(1500))
    fitted.fit(X, None, weights)
    assert fitted.lower_bound_ == pytest.approx(np.average(densities, weights=weights))
    assert_allclose(fitted.weights_, shares.sum(0) / weights.sum())
    assert_allclose(fitted.rates_, shares.T @ X / shares.sum(0)[:, None])


@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random"])
def test_it_fits_from_every_start_and_samples(start):
    fitted = model(init_params=start, n_init=3).fit(X)
    assert is_right(fitted.predict(X), LABELS, 0.99)
    assert_finds_the_rates(model().fit(fitted.sample(3000)[0]))


def test_it_streams_and_takes_files_and_coresets(tmp_path):
    streamed = model().fit(X[:300])
    for chunk in np.array_split(X[300:], 3):
        streamed.partial_fit(chunk)
    assert_finds_the_rates(streamed)
    pd.DataFrame(X, columns=list("abc")).to_parquet(tmp_path / "t.parquet")
    summarised = model(coreset_size=200, refine_passes=5).fit(tmp_path / "t.parquet")
    assert_finds_the_rates(summarised)
    assert summarised.feature_names_in_.tolist() == list("abc")


def test_gaps_labels_and_a_background_combine_with_it():
    rng = np.random.default_rng(0)
    rows = np.vstack([X, rng.integers(0, 200, (100, 3))]).astype(float)
    rows[:, 2][rng.random(1600) < 0.2] = np.nan
    y = np.r_[2, 0, 1, np.full(1597, -1)]
    fitted = model(background=True, semi_supervised=True).fit(rows, y)
    assert_finds_the_rates(fitted)
    found = fitted.predict(rows)
    assert (found[:1500] == y[LABELS]).mean() > 0.98
    assert (found[1500:] == -1).mean() > 0.95


def test_a_background_of_counts_draws_counts_and_streams():
    rows = np.vstack([X, np.random.default_rng(0).integers(0, 60, (150, 3))])
    fitted = model(background=True).fit(rows)
    drawn, labels = fitted.sample(20_000)
    assert drawn.dtype.kind == "i"
    assert (drawn[labels == -1].min(), drawn[labels == -1].max()) == (0, 59)
    assert_finds_the_rates(fitted.partial_fit(rows))


@pytest.mark.parametrize("seed", range(3))
def test_the_search_is_judged_by_the_family(seed):
    """Gaussians on yes/no items prefer spikes to the classes."""
    rng = np.random.default_rng(seed)
    chances = rng.choice([0.15, 0.85], (6, 14))
    answers = rng.binomial(1, chances[np.arange(1800) % 6])
    truth = logsumexp(Bernoulli(chances).log_density(answers) - np.log(6), axis=1).mean()
    assert mx.FamilyMixture(Bernoulli(), 6, random_state=seed).fit(answers).score(answers) > truth


def test_spare_components_stay_finite():
    fitted = model(8).fit(np.repeat([[0, 0], [900, 900]], 20, axis=0))
    assert np.isfinite(fitted.rates_).all()


def test_it_is_saved_with_its_settings(tmp_path):
    fitted = mx.FamilyMixture(Poisson(least_rate=0.5), 3, background=True).fit(X)
    fitted.save(tmp_path / "m")
    again = mx.load(tmp_path / "m")
    assert again.family.least_rate == again.family_.least_rate == again.rates_.min() == 0.5
    assert again.family.rates is None
    assert_array_equal(again.predict_proba(X), fitted.predict_proba(X))
    assert_array_equal(clone(again).fit(X).rates_.min(), 0.5)


def test_its_first_file_still_opens(saved):
    assert_finds_the_rates(mx.load(saved / "FamilyMixture-v3.mixtura"))


def test_it_is_pickled():
    fitted = mx.FamilyMixture(Bernoulli(), 2).fit(X > 5)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).chances_, fitted.chances_)


def test_a_file_imports_nothing(tmp_path):
    model().fit(X).save(tmp_path / "m")
    (tmp_path / "poisson.py").write_text("open('imported', 'w')")
    code = "import mixtura; mixtura.load('m')"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "m cannot be opened: define or import its class 'Poisson', of 'poisson'" in run.stderr
    assert not (tmp_path / "imported").exists()


def test_mistakes_are_named():
    class Transposed(Bernoulli):
        def log_density(self, X):
            return super().log_density(X).T

    @dataclass(frozen=True)
    class Weighted(Bernoulli):
        weights: np.ndarray | None = None

    with pytest.raises(ValueError, match="cannot be called 'weights'"):
        mx.FamilyMixture(Weighted(), 2).fit(X > 5)
    with pytest.raises(ValueError, match=r"shape \(rows, components\)"):
        mx.FamilyMixture(Transposed(), 2).fit(X > 5)
    with pytest.raises(ValueError, match="Bernoulli does not support missing"):
        mx.FamilyMixture(Bernoulli(), 2).fit(np.where(X > 30, np.nan, X > 5))
    with pytest.raises(ValueError, match="family must be an instance"):
        mx.FamilyMixture(Poisson, 2).fit(X)
    with pytest.raises(ValueError, match="errors cannot be combined"):
        model().fit(X, errors=X)
    with pytest.raises(ValueError, match="Poisson cannot impute"):
        model().fit(X).impute([[1, np.nan, 1]])
