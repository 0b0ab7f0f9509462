"""Saying what the components are: the profile, the picture, and one column's thresholds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import blobs
from scipy.stats import norm
from small_tables import mixed

import mixtura as mx

FRAME, CLASSES = mixed()


@pytest.fixture(scope="module")
def model():
    return mx.LatentClassMixture(3, columns={"visits": "count"}, random_state=0).fit(FRAME)


def test_the_profile_is_that_of_the_rows_in_each_component(model):
    profile, groups = model.profile(), FRAME.groupby(model.predict(FRAME))
    table = profile.to_frame()
    assert_allclose(profile.shares, groups.size() / 600, atol=0.01)
    for name in "income", "age", "visits":
        own = table[table["column"] == name]
        assert_allclose(own["mean"], groups[name].mean(), rtol=0.02)
        assert_allclose(own["sd"], groups[name].std(), rtol=0.15)
    cars = table[table["category"] == "car"]["probability"]
    assert_allclose(cars, groups["travel"].agg(lambda words: (words == "car").mean()), atol=0.02)
    poorest = model.means_[:, 0].argmin()
    assert {"low income", "travel = bus"} <= set(profile.traits[poorest])
    assert "travel = on foot" in repr(profile)


def test_a_column_of_noise_is_no_trait():
    X = np.c_[blobs()[0], np.random.default_rng(0).normal(0, 100, 1500)]
    for cls in mx.GaussianMixture, mx.StudentMixture, mx.BayesianGaussianMixture:
        profile = cls(3, random_state=0).fit(X).profile()
        assert profile.ranked()[-1] == 2
        assert all(traits and "x3" not in str(traits) for traits in profile.traits)


def test_names_stay_text_and_a_large_model_is_cut_short():
    names = ["<script>\x1b[2J", *map(str, range(39))]
    means = np.random.default_rng(0).normal(size=(30, 40)) * np.r_[9, np.ones(39)]
    profile = mx.Mixture(np.full(30, 1 / 30), means, np.ones(30), feature_names=names).profile()
    assert "&lt;script&gt;" in profile._repr_html_()
    assert "<script>" not in profile._repr_html_()
    assert "\x1b" not in repr(profile)
    assert max(map(len, repr(profile).splitlines())) <= 100
    assert len(profile.to_frame()) == 1200


@given(st.integers(1, 5), st.integers(0, 999))
def test_quantiles_invert_the_distribution_function(k, seed):
    rng = np.random.default_rng(seed)
    weights, means, deviations = (
        rng.dirichlet(np.ones(k)),
        rng.normal(0, 9, k),
        rng.lognormal(size=k),
    )
    mixture = mx.Mixture(weights, means[:, None], deviations**2, "spherical")
    x = rng.normal(0, 9, (2, 3))
    assert_allclose(mixture.cdf(x), norm(means, deviations).cdf(x[..., None]) @ weights)
    p = np.array([1e-12, 0.01, 0.5, 0.9])
    assert_allclose(mixture.cdf(mixture.quantile(p)), p, rtol=1e-9)
    assert mixture.quantile([0, 1]).tolist() == [-np.inf, np.inf]
    order = np.argsort(means)
    for at, threshold in enumerate(mixture.thresholds()):
        pair = order[at : at + 2]
        places = np.linspace(-60, 60, 99) if np.isnan(threshold) else threshold + np.r_[-1e-6, 1e-6]
        scores = np.log(weights[pair]) + norm(means[pair], deviations[pair]).logpdf(places[:, None])
        winners = scores.argmax(1)
        assert len(set(winners)) == 1 if np.isnan(threshold) else winners.tolist() == [0, 1]


def test_several_columns_have_no_quantiles():
    with pytest.raises(ValueError, match="marginal"):
        mx.Mixture([1], [[0, 0]], [1]).quantile(0.5)


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


def test_the_plot_has_the_columns_that_separate_and_robust_limits(pyplot):
    noise = np.random.default_rng(0).normal(size=(1500, 3))
    X = np.c_[noise[:, :2], blobs()[0][:, 0], noise[:, 2], blobs()[0][:, 1]]
    model = mx.GaussianMixture(3, random_state=0).fit(X)
    X[0, 2] = 1e6
    axes = mx.plot(model, X).axes[-1]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x3", "x5")
    assert 10 < axes.get_xlim()[1] < 15
    assert mx.plot(model.mixture_, columns=[0, 1]).axes[-1].get_xlabel() == "x1"


def test_one_column_gets_a_histogram_with_curves(pyplot):
    x = FRAME[["income"]]
    [axes] = mx.plot(mx.GaussianMixture(3, random_state=0).fit(x), x).axes
    assert sum(bar.get_width() * bar.get_height() for bar in axes.patches) == pytest.approx(1, 0.02)
    assert np.trapezoid(*axes.lines[-1].get_xydata().T[::-1]) == pytest.approx(1, 0.02)


def test_categories_are_charted(model, pyplot):
    labels = [t.get_text() for axes in mx.plot(model, FRAME).axes for t in axes.get_yticklabels()]
    assert {"income", "visits", "travel = bus", "owner = True"} <= set(labels)
    with pytest.raises(ValueError, match="'travel' is not Gaussian"):
        mx.plot(model, columns=["income", "travel"])
