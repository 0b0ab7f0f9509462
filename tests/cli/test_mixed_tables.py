"""The table commands on columns of words."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from small_tables import mixed

import mixtura as mx

FRAME, CLASSES = mixed()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.assign(name=[f"p{i}" for i in range(600)]).to_csv("t.csv", index=False)


def read(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


def test_fit_and_info_say_what_the_classes_are(cli):
    result = cli("fit", "t.csv", "-o", "m", "--types", "visits:count")
    model = mx.load("m")
    assert (model.n_components, model.columns_["visits"]) == (3, "count")
    assert "'name' (identifiers" in result.err
    assert repr(model.profile()) in result.out
    assert len(result.out.splitlines()) < 35
    heading = f"kind: LatentClassMixture\nwritten by: Mixtura {mx.__version__}\n"
    assert cli("info", "m").out == heading + result.out
    assert adjusted_rand_score(CLASSES, read(cli("predict", "m", "t.csv"))["component"]) > 0.95
    assert f"BIC: {model.bic(FRAME):.10g}" in cli("score", "m", "t.csv").out
    drawn = read(cli("sample", "m", "-n", 500, "--seed", 0))
    assert (set(drawn["travel"]), drawn["owner"].dtype) == (set(FRAME["travel"]), bool)


def test_other_kinds_skip_the_words(cli):
    result = cli("fit", "t.csv", "-k", 3, "-o", "m", "--kind", "gaussian")
    assert "not numeric: 'travel'" in result.err
    assert type(mx.load("m")) is mx.GaussianMixture


@pytest.mark.parametrize("name", ["gaps.csv", "gaps.parquet"])
@pytest.mark.parametrize("kind", ["auto", "imputer"])
def test_impute_fills_in_words_and_truth_values(cli, name, kind):
    gappy = FRAME.mask(np.random.default_rng(0).random(FRAME.shape) < 0.1)
    gappy.loc[gappy["travel"] == "tram", "travel"] = "None"
    gappy.to_csv(name, index=False) if name.endswith("csv") else gappy.to_parquet(name)
    assert cli("fit", name, "-k", 3, "-o", "m", "--kind", kind).status == 0
    assert cli("impute", "m", name, "-o", "o" + name).status == 0
    if name.endswith("csv"):
        found = pd.read_csv("o" + name, keep_default_na=False)
    else:
        found = pd.read_parquet("o" + name)
    assert found["owner"].dtype == bool
    assert set(found["travel"]) == {"bus", "car", "on foot", "None"}
    pd.testing.assert_frame_equal(found.where(gappy.notna()), gappy, check_dtype=False)


def test_a_survey_of_words_alone_through_a_pipe(cli, monkeypatch):
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=1500)
    words = np.array(["Do not agree at all", "Average", "Agree very much"])
    answers = words[classes[:, None] + (rng.random((1500, 6)) < 0.8 - 0.6 * (1 - classes[:, None]))]
    answers[-1] = "Average"
    answers[-2, 0] = "A late word"
    text = pd.DataFrame(answers, columns=list("abcdef")).to_csv(index=False)
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(text.encode())))
    )
    result = cli("fit", "-", "-k", "1-4", "-o", "m")
    assert (result.status, result.err) == (0, "")
    assert "rows: 1,500" in result.out
    assert (mx.load("m").n_components, len(mx.load("m").categories_["a"])) == (2, 4)


def test_a_saved_coreset_keeps_the_words(cli):
    assert cli("coreset", "t.csv", "-m", 300, "-o", "c").status == 0
    assert "travel = car" in cli("fit", "c", "-k", 3, "-o", "m").out
    assert cli("fit", "t.csv", "--start", "m", "-o", "more").status == 0
    assert mx.load("more").score(FRAME) > mx.load("m").score(FRAME)


def test_numbers_mixed_with_words_are_categories_on_request(cli):
    FRAME.assign(visits=FRAME["visits"].where(FRAME["visits"] < 8, "8+")).to_csv(
        "t.csv", index=False
    )
    assert "'8+' is not a number" in cli("fit", "t.csv", "-k", 3, "-o", "m").err
    assert cli("fit", "t.csv", "-k", 3, "-o", "m", "--types", "visits:categorical").status == 0
    assert mx.load("m").categories_["visits"] == [*"01234567", "8+"]
    assert "COLUMN:TYPE" in cli("fit", "t.csv", "-o", "m", "--types", "visits").err


@pytest.mark.filterwarnings("ignore:.*above the table")
@pytest.mark.parametrize("top", ["", "Survey of May\n\n", "Drinks;;\n"])
def test_the_header_of_a_table_of_words_is_found_below_a_title(tmp_path, top):
    rows = ["yes;not sure;no", "no;not\N{NO-BREAK SPACE}sure; no", "yes;no;no"] * 9
    (tmp_path / "w.csv").write_text(top + "\n".join(["tea;milk;sugar", *rows]), "utf-8")
    found = mx.LatentClassMixture().fit("w.csv").categories_
    assert found == {"tea": ["no", "yes"], "milk": ["no", "not sure"], "sugar": ["no"]}
