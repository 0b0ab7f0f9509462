"""Headers of numbers, summary rows and row numbers are no data, and all else is."""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_tables import read

import mixtura as mx
from mixtura.io.tables.cells import Block

RNG = np.random.default_rng(0)
SPECTRA, COUNTS = RNG.random((30, 3)).round(4), RNG.integers(300, 600, (30, 3))
FRAME = pd.DataFrame({"name": [f"r{i}" for i in range(30)], "a": COUNTS[:, 0], "b": SPECTRA[:, 0]})
BODY, ROWS = FRAME.to_csv(index=False), FRAME[["a", "b"]].to_numpy()


def line(label, statistic, rows=ROWS):
    return ",".join([label, *(f"{value:.3f}" for value in statistic(rows, axis=0))]) + "\n"


@pytest.mark.parametrize(
    ("values", "names", "corner"),
    [
        (SPECTRA, [400, 450, 500], "sample"),
        (COUNTS, [400, 450, 500], "sample"),
        (SPECTRA, [400.5, 412.25, 530.75], "sample"),
        (SPECTRA, [7157, 672, 1956], ""),
        (SPECTRA[:, :1], [2024], "site"),
        (SPECTRA, [400, 450, 500], None),
    ],
)
def test_a_header_of_numbers(write, values, names, corner):
    frame = pd.DataFrame(values, FRAME["name"].rename(corner), names)
    path = write("Spectra\n" + frame.to_csv(index=corner is not None))
    with pytest.warns(UserWarning, match="numbers on line 2 as column names|above the table"):
        found, rows = read(path, exclude=[corner] if corner else [])
    assert found == tuple(map(str, names))
    np.testing.assert_array_equal(rows, values)


def test_a_doubtful_first_row_asks_for_the_option(write):
    path = write(pd.DataFrame(SPECTRA, columns=[405.5, 633.5, 488.5]).to_csv(index=False))
    with pytest.raises(ValueError, match=r"line 1 may be the column names.*--no-header"):
        read(path)
    assert [len(read(path, header=header)[1]) for header in (True, False)] == [30, 31]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("hashed", [1, 2, 30])
def test_an_identifier_may_start_with_a_hash(write, header, hashed):
    names = ["#" * (i < hashed) + f"a{i}" for i in range(30)]
    path = write("# A comment\n" + FRAME.assign(name=names).to_csv(index=False, header=header))
    np.testing.assert_array_equal(read(path, exclude=["1"])[1], ROWS)


FEET = {
    "sum": line("Sum", np.sum),
    "average": line("AVERAGE:", np.mean),
    "total and average": line("Total", np.sum) + line("Average", np.mean),
    "set apart": ",,\n" + line("Mean", np.mean) + line("SD", np.std) + "\nSource: a survey\n",
    "no label": line("", np.sum),
    "no labels": line("", np.mean) + line("", np.sum),
    "another language": line("合計", np.sum) + line("平均", np.mean),
    "a phrase": line("Total of all sites", np.sum),
    "extremes": line("Min", np.min) + line("Max", np.max),
    "one extreme": line("Max", np.max),
    "median": line("Median", np.median),
    "one column": f",{ROWS[:, 0].sum()},\n",
}


@pytest.mark.parametrize("foot", FEET)
@pytest.mark.parametrize("block", [200, 10_000])
def test_summary_rows_are_skipped(write, monkeypatch, foot, block):
    monkeypatch.setattr("mixtura.io.tables.text._SAMPLE_LINES", 10)
    monkeypatch.setattr("mixtura.io.tables.text._BLOCK", block)
    with pytest.warns(UserWarning, match="totals or averages|notes below"):
        np.testing.assert_array_equal(read(write(BODY + FEET[foot]), exclude=["name"])[1], ROWS)


def test_totals_without_any_label_and_subtotals(write):
    bare = FRAME[["a", "b"]].to_csv(index=False) + line("", np.sum)[1:]
    groups = [
        FRAME[i : i + 10].to_csv(index=False, header=not i)
        + line(f"G{i} Total", np.sum, ROWS[i : i + 10])
        for i in (0, 10, 20)
    ]
    for text in bare, "".join(groups) + line("Grand Total", np.sum):
        with pytest.warns(UserWarning, match="totals"):
            np.testing.assert_array_equal(read(write(text), columns=["a", "b"])[1], ROWS)


def test_a_total_on_top_is_refused(write):
    with pytest.raises(ValueError, match="line 2 is the total of the rows below"):
        read(write(BODY.replace("b\n", "b\n" + line("World", np.sum))), exclude=["name"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "last", ["Max,400,0.5\n", "Total SA,400,0.5\n", ",400,0.5\n", line("r30", np.mean)]
)
def test_a_last_row_of_data_stays(write, last):
    assert len(read(write(BODY + last), exclude=["name"])[1]) == 31


@pytest.mark.filterwarnings("ignore:.*totals")
def test_words_of_statistics_may_be_data(write):
    names = ["Maximum", *FRAME["name"][1:-1], "Maximum"]
    sentences = pd.DataFrame(
        {
            "name": [f"Mean {i}" for i in range(3000)],
            "a": np.random.default_rng(1).random(3000).round(2),
        }
    )
    for frame, foot in (
        (FRAME.assign(name=names), ""),
        (FRAME.assign(name=[*FRAME["name"][:-1], "SE"]), line("Total", np.sum)),
        (FRAME.assign(grade=["Good"] * 29 + ["Average"]), ""),
        (sentences, ""),
    ):
        path = write(frame.to_csv(index=False) + foot)
        np.testing.assert_array_equal(read(path, columns=["a"])[1][:, 0], frame["a"])


def test_seeded_tables_without_a_header_lose_no_row(write):
    refused = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        shape = rng.integers((3, 1), (40, 7))
        draws = rng.integers(1, 6, shape), rng.normal(size=shape).round(2), rng.poisson(0.7, shape)
        path = write(pd.DataFrame(rows := draws[seed % 3]).to_csv(index=False, header=False))
        try:
            with warnings.catch_warnings(action="error"):
                np.testing.assert_array_equal(read(path)[1], rows)
        except ValueError:
            refused += 1
    assert refused <= 1


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
@pytest.mark.parametrize("start", [0, 1, 1001])
def test_row_numbers_are_no_feature(tmp_path, suffix, start):
    frame, path = FRAME[["a", "b"]].assign(case=start + np.arange(30)), tmp_path / f"t.{suffix}"
    np.save(path, frame) if suffix == "npy" else getattr(frame, f"to_{suffix}")(path, index=False)
    with pytest.warns(UserWarning, match="only number the rows"):
        model = mx.GaussianMixture().fit(path)
    np.testing.assert_allclose(model.means_[0], ROWS.mean(0))
    with warnings.catch_warnings(action="ignore"):
        assert model.score(path) == pytest.approx(model.score(ROWS))
    assert read(path, columns=["3", "1"])[1][0, 0] == start


def test_an_identifier_by_name_and_a_count_in_doubt(write):
    path = write(FRAME.assign(PatientID=RNG.permutation(900)[:30]).to_csv(index=False))
    with pytest.warns(UserWarning, match="only number the rows: 'PatientID'"):
        assert read(path, exclude=["name"])[0] == ("a", "b")
    with pytest.raises(ValueError, match="'day' goes up by 1"):
        read(write(FRAME.assign(day=range(30)).to_csv(index=False)), exclude=["name"])


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/x", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_of_deletions_is_refused(tmp_path, log):
    for name in log, "year=1/a.parquet", "year=1/b.parquet":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        FRAME[["a", "b"]].to_parquet(tmp_path / name)
    for paths in (
        tmp_path,
        tmp_path / "year=1",
        tmp_path / "*/a.parquet",
        tmp_path.glob("*/*.parquet"),
    ):
        with pytest.raises(ValueError, match=r"(Delta Lake|Hudi|Iceberg) table"):
            read(paths)
    assert len(read(tmp_path / "year=1/a.parquet")[1]) == 30


@settings(max_examples=200)
@given(st.lists(st.lists(st.text('ab1,"\n#', max_size=4), max_size=4), min_size=1, max_size=6))
def test_rows_are_split_and_numbered_as_the_csv_module_does(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    reader, expected, last = csv.reader(io.StringIO(text.getvalue())), [], 0
    for cells in reader:
        expected.append((last + 1, [cell.strip() for cell in cells]))
        last = reader.line_num
    assert Block(text.getvalue(), ",", 2).records(range(len(rows))) == expected
