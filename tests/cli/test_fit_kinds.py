"""Every kind of mixture, from mixtura fit to the commands that use it."""

import io

import numpy as np
import pandas as pd
import pytest
from oracle import blobs, is_right
from PIL import Image

import mixtura as mx

X, LABELS = (each[::3] for each in blobs())
FRAME = pd.DataFrame(X, columns=["x", "y"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_parquet("t.parquet")


@pytest.fixture
def run(cli):
    def checked(line):
        result = cli(*line.split())
        assert result.status == 0, result.err
        return result.out

    return checked


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_without_k_the_size_and_the_family_are_chosen(run):
    FRAME[::3].to_parquet("t.parquet")
    lines = run("fit t.parquet -o m --plot m.png").splitlines()
    assert sum("True" in line or "False" in line for line in lines) == 5
    assert len(mx.load("m").selection[1]["bic"]) == 140
    assert next(line for line in lines if "<- best" in line).split()[:2] == ["3", "EII"]
    assert Image.open("m.png").width > 1000


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("--kind bayesian", mx.BayesianGaussianMixture),
        ("--kind student -k 3", mx.StudentMixture),
        ("--kind student -k 3 --background", mx.StudentMixture),
        ("--background -k 3", mx.GaussianMixture),
        ("--factors 1 -k 2-4", mx.GaussianMixture),
        ("--covariance VEV -k 3 --coreset 200", mx.GaussianMixture),
    ],
)
def test_the_commands_agree_with_the_library(run, options, kind):
    run(f"fit t.parquet -o m {options}")
    model, found = mx.load("m"), table(run("predict m t.parquet --probabilities --uncertainty"))
    assert type(model) is kind
    assert is_right(found.component + 1, LABELS, 0.98)
    np.testing.assert_allclose(found.filter(like="probability"), model.predict_proba(FRAME))
    np.testing.assert_allclose(found.uncertainty, model.uncertainty(FRAME))
    assert f"BIC: {model.bic(FRAME):.10g}" in run("score m t.parquet")
    assert table(run("sample m -n 7")).shape == (7, 2)
    run("plot m t.parquet --axes x")


def test_known_labels_and_errors_are_columns(run):
    known = np.where(np.arange(500) % 50 == 0, 2 - LABELS, np.nan)
    FRAME.assign(known=known, ex=0.5, ey=0.0).to_csv("t.csv", index=False)
    run("fit t.csv -k 3 -o m --labels known --columns x,y")
    assert (table(run("predict m t.csv")).component == 2 - LABELS).mean() > 0.99
    run("fit t.csv -k 3 -o m --errors ex,ey --exclude known")
    np.testing.assert_allclose(mx.load("m").covariances_, [np.diag([0.5, 1])] * 3, atol=0.25)
    run("fit t.csv -k 3 -o m --errors ex,ey --labels known")
    np.testing.assert_allclose(mx.load("m").covariances_, [np.diag([0.5, 1])] * 3, atol=0.25)
    assert (table(run("predict m t.csv")).component == 2 - LABELS).mean() > 0.99


def test_frozen_values_come_from_the_start(run):
    run("fit t.parquet -k 3 -o first")
    (FRAME + 0.3).to_parquet("moved.parquet")
    run("fit moved.parquet --start first --frozen means:1 --frozen covariances -o m")
    first, model = mx.load("first"), mx.load("m")
    np.testing.assert_array_equal(model.covariances_, first.covariances_)
    np.testing.assert_array_equal(model.means_[1], first.means_[1])
    np.testing.assert_allclose(model.means_[0], first.means_[0] + 0.3, atol=0.01)


def test_a_start_passes_on_nothing_of_how_it_was_fitted(run):
    run("fit t.parquet -o first -k 3")
    run("fit t.parquet -o held --start first --frozen means")
    (FRAME + 0.5).to_parquet("t.parquet")
    run("fit t.parquet -o free --start held")
    np.testing.assert_allclose(mx.load("free").means_, mx.load("held").means_ + 0.5, atol=0.01)


def test_standard_errors_are_printed(run):
    line = next(
        each
        for each in run("fit t.parquet -k 3 -o m --standard-errors").splitlines()
        if "mean of y" in each
    )
    assert float(line.split("+-")[1]) == pytest.approx(167**-0.5, rel=0.3)


def test_a_classifier_a_detector_and_an_imputer(run):
    names = np.array(["=ash", "birch", "cedar"])[LABELS]
    FRAME.assign(tree=names).to_csv("t.csv", index=False)
    run("fit t.csv --kind classifier --labels tree -k 1 -o m")
    run("predict m t.csv --probabilities -o out.parquet")
    found = pd.read_parquet("out.parquet")
    assert (found["class"] == names).mean() > 0.99
    assert found.columns[-1] == "probability_cedar"
    pd.DataFrame({"x": [0, 40, 8], "y": [0, 40, 0]}).to_csv("new.csv", index=False)
    run("fit t.parquet --kind outliers -k 3 -o m")
    assert table(run("predict m new.csv")).outlier.tolist() == [0, 1, 0]
    run("fit t.parquet --kind imputer -k 3 -o m")
    assert isinstance(mx.load("m"), mx.MixtureImputer)
