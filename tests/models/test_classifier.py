"""The classifier against Bayes' rule, and its labels."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn import datasets

import mixtura as mx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, Y = (part[:130] for part in datasets.load_iris(return_X_y=True))


def test_one_component_is_the_quadratic_discriminant():
    weights = np.random.default_rng(0).integers(1, 4, len(X))
    model = mx.MixtureClassifier(1, smoothing=0.01).fit(X, Y, sample_weight=weights)
    rows, labels = X.repeat(weights, 0), Y.repeat(weights)
    for given in ([0, 1, 2, 3], [0, 1]):
        joint = []
        for own in (rows[labels == label][:, given] for label in range(3)):
            spread = np.cov(own.T, bias=True) + 0.01 * np.diag(rows[:, given].var(0))
            joint.append(len(own) * multivariate_normal(own.mean(0), spread).pdf(X[:, given]))
        gappy = np.where(np.isin(range(4), given), X, np.nan)
        np.testing.assert_allclose(model.predict_proba(gappy).T, joint / sum(joint), atol=1e-9)
    np.testing.assert_allclose(model.predict_proba([[np.nan] * 4])[0], model.priors_)


def test_each_class_gets_the_size_that_it_needs():
    centres = np.array([[0, 0], [9, 9], [0, 9], [9, 0], [20, 20]]).repeat(100, 0)
    rows = centres + np.random.default_rng(0).normal(size=centres.shape)
    labels = np.repeat([0, 0, 1, 1, 2], 100)
    model = mx.MixtureClassifier(random_state=0).fit(rows, labels)
    assert [mixture.n_components for mixture in model.mixtures_] == [2, 2, 1]
    assert model.score(rows, labels) == 1


def test_columns_that_are_constant_in_a_class_do_no_harm():
    rows, labels = datasets.load_digits(return_X_y=True)
    found = []
    for scaled in (rows, rows * 10.0 ** np.random.default_rng(0).integers(-3, 4, 64)):
        model = mx.MixtureClassifier(smoothing=0.1, random_state=0).fit(scaled[::2], labels[::2])
        scaled[1::2, 0] = 1e9  # It was always 0.
        assert model.score(scaled[1::2], labels[1::2]) > 0.96
        found.append(model.predict_proba(scaled[1::2]))
    np.testing.assert_allclose(*found, atol=1e-3)


def test_a_class_of_one_row_is_kept_and_one_without_weight_is_not():
    labels, weights = np.r_[Y, 3, 4], np.r_[np.ones(len(X)), 1, 0]
    model = mx.MixtureClassifier().fit(np.r_[X, [[20] * 4, [30] * 4]], labels, weights)
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert model.predict([[20] * 4]).tolist() == [3]


@pytest.mark.parametrize("names", [[3, 10, 20], ["007", "1", "7"], ["a", "b, c", "é"]])
def test_labels_keep_their_type_through_a_file(tmp_path, names):
    pd.DataFrame(X).add_prefix("x").assign(y=np.array(names)[Y]).to_csv(tmp_path / "t.csv")
    mx.MixtureClassifier(1).fit(tmp_path / "t.csv", "y").save(tmp_path / "model")
    model = mx.load(tmp_path / "model")
    assert (model.classes_.tolist(), model.n_features_in_) == (names, 4)


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        ([X[:60], X[60:]], Y[:100], "130 rows but 100 labels"),
        (X, "kind", "no column 'kind'"),
        (X, np.array(["a", None] * 65), "some are missing"),
        (np.where((Y == 1)[:, None] & [True, False, False, False], np.nan, X), Y, "class 1: every"),
        ("t.csv", "y", "row 2 has no label in column 'y'"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, data, labels, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("x,y\n1,a\n2,\n3,b\n")
    with pytest.raises(ValueError, match=message):
        mx.MixtureClassifier().fit(data, labels)
