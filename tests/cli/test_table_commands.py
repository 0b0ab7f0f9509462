"""fit, predict, score, sample, coreset, info and plot."""

import errno
import io
import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import own_family  # noqa: F401  One of the saved files needs its class.
import pandas as pd
import pyarrow as pa
import pytest
from oracle import blobs, is_right
from PIL import Image

import mixtura as mx

X, LABELS = blobs()
FRAME = pd.DataFrame(X, columns=["x", "y"])


def fields(text):
    return dict(line.split(": ", 1) for line in text.splitlines() if ": " in line)


def table(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    made = tmp_path_factory.mktemp("template")
    FRAME.to_csv(made / "blobs.csv", index=False)
    mx.GaussianMixture(3, random_state=0).fit(FRAME).save(made / "model")
    return made


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, template):
    # Working out a layout from 1,000 lines, which the readers' tests cover, is most of a short run.
    monkeypatch.setattr("mixtura.io.tables.text._SAMPLE_LINES", 50)
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(template, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def pipe(monkeypatch):
    def feed(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))

    return feed


def test_fit_skips_text_and_dates_and_says_so(cli):
    FRAME.assign(who="Ada", day="2024-01-31").to_csv("messy.csv", sep=";", decimal=",")
    result = cli("fit", "messy.csv", "-k", 3, "-o", "out")
    assert result.status == 0
    assert "skipped columns that are not numeric: 'who'" in result.err
    assert "'day'" in result.err
    assert fields(result.out)["columns"] == "x, y"
    np.testing.assert_array_equal(mx.load("out").means_, mx.load("model").means_)


def test_fit_and_score_with_columns_and_weights(cli):
    weights = 1.0 + LABELS
    FRAME.assign(id=range(len(X)), w=weights).to_parquet("t.parquet")
    cli("fit", "t.parquet", "-k", 3, "-o", "out", "--columns", "y,1", "--weights", "w")
    model = mx.load("out")
    assert list(model.feature_names_in_) == ["y", "x"]
    np.testing.assert_allclose(np.sort(model.weights_), [1 / 6, 2 / 6, 3 / 6], atol=0.01)
    scores = fields(cli("score", "out", "t.parquet", "--weights", "w").out)
    rows = FRAME[["y", "x"]]
    assert float(scores["mean log-likelihood"]) == pytest.approx(model.score(rows, None, weights))
    assert float(scores["BIC"]) == pytest.approx(model.bic(rows, weights))
    assert float(scores["AIC"]) == pytest.approx(model.aic(rows, weights))


def test_fit_chooses_among_sizes_and_plot_shows_the_choice(cli):
    pytest.importorskip("matplotlib")
    result = cli("fit", "blobs.csv", "-k", "1-3,5", "-o", "chosen.mixtura")
    assert (fields(result.out)["components"], result.out.count("full")) == ("3", 5)
    assert cli("plot", "chosen.mixtura", "blobs.csv").status == 0
    assert cli("plot", "model", "blobs.csv", "--axes", "y").status == 0
    # A third panel has the scores.
    assert Image.open("chosen.png").width > 1.4 * Image.open("model.png").width


def test_fit_says_when_the_best_size_is_the_largest_tried(cli):
    assert "2, is the largest tried" in cli("fit", "blobs.csv", "-k", "1-2", "-o", "out").err
    assert "largest" not in cli("fit", "blobs.csv", "-k", "3-4", "-o", "out").err


def test_a_plot_keeps_names_as_text(cli, folder):
    pytest.importorskip("matplotlib")
    frame = FRAME.assign(z=X[::-1, 0]).set_axis([r"$\nonsense{$", "<b>&", "z"], axis=1)
    mx.GaussianMixture(2, random_state=0).fit(frame).save("odd")
    assert cli("plot", "odd", "-o", "odd.svg").status == 0
    assert "<b>" not in (folder / "odd.svg").read_text()


def test_predict_matches_columns_by_name(cli, pipe):
    pipe(FRAME.assign(extra=1.0)[["y", "extra", "x"]].rename(columns=str.upper).to_csv(index=False))
    found = table(cli("predict", "model", "-", "--probabilities", "--log-density").out)
    model = mx.load("model")
    np.testing.assert_array_equal(found["component"], model.predict(FRAME))
    np.testing.assert_allclose(found["log_density"], model.score_samples(FRAME))
    np.testing.assert_allclose(found.iloc[:, 2:], model.predict_proba(FRAME))


def test_predict_by_position_and_with_missing_cells(cli, pipe):
    pipe("8,0\nNA,8\nNA,NA\n")
    result = cli("predict", "model", "-")
    assert "no header: reading it as x, y" in result.err
    expected = mx.load("model").mixture_.predict([[8, 0], [np.nan, 8], [np.nan, np.nan]])
    np.testing.assert_array_equal(table(result.out)["component"], expected)


@pytest.mark.parametrize("name", ["s.csv", "s.tsv.gz", "s.parquet", "s.npy"])
def test_sample_writes_each_format_in_chunks(cli, monkeypatch, name):
    monkeypatch.setattr("mixtura.io.tables.reader.CHUNK_CELLS", 200)
    expected = table(cli("sample", "model", "-n", 1234, "--seed", 1, "--labels").out)
    cli("sample", "model", "-n", 1234, "--seed", 1, "--labels", "-o", name)
    readers = {"s.npy": np.load, "s.parquet": pd.read_parquet}
    found = readers.get(name, lambda path: pd.read_csv(path, sep=None, engine="python"))(name)
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    assert len(expected.drop_duplicates()) == 1234
    assert is_right(mx.load("model").predict(expected[["x", "y"]]), expected["component"], 0.99)


@pytest.mark.parametrize("name", ["a;=5+5", "a\t=5+5", "a,=5+5", "a|=5+5", "a =5+5", "a\r=5+5"])
@pytest.mark.parametrize("output", ["s.csv", "s.tsv"])
def test_a_name_stays_one_cell_under_any_separator(cli, folder, name, output):
    model = mx.load("model")
    model.feature_names_in_[0] = name
    model.save("odd")
    cli("sample", "odd", "-n", 5, "-o", output)
    assert (folder / output).read_bytes().startswith(f'"{name}"'.encode())
    assert fields(cli("score", "odd", output).out)["rows"] == "5"


def test_every_row_gets_a_label_from_csv_and_from_parquet(cli):
    frame = FRAME[::10].assign(id=range(150)).set_index("id")
    frame.iloc[[0, 58, 59]] = np.nan
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    for name in ("t.csv", "t.parquet"):
        found = table(cli("predict", "model", name).out)["component"]
        np.testing.assert_array_equal(found, mx.load("model").predict(frame))


def test_writing_needs_no_pandas(folder):
    (folder / "pandas.py").write_text("raise ImportError")  # The working folder is searched first.
    subprocess.run(
        [sys.executable, "-m", "mixtura", "sample", "model", "-n3", "-os.npy"], check=True
    )
    assert np.load("s.npy").shape == (3, 2)


def test_a_name_cannot_become_a_formula(cli, pipe):
    mx.GaussianMixture().fit(FRAME.set_axis(["=1+1", "a,b"], axis=1)).save("odd")
    text = cli("sample", "odd", "-n", 5).out
    assert text.startswith('\'=1+1,"a,b"\n')
    pipe(text)
    assert fields(cli("score", "odd", "-").out)["rows"] == "5"


def test_coresets_are_built_merged_and_fitted(cli, pipe):
    FRAME[:600].to_csv("a.csv", index=False)
    pipe(FRAME[600:].to_csv(index=False))
    cli("coreset", "a.csv", "-m", 100, "-k", 3, "-o", "a.mixtura")
    cli("coreset", "-", "-m", 100, "-k", 3, "-o", "b.mixtura")
    cli("coreset", "a.mixtura", "b.mixtura", "-m", 80, "-k", 3, "-o", "both.csv")
    both = pd.read_csv("both.csv")
    assert (len(both), both["weight"].sum()) == (80, pytest.approx(len(X)))
    np.testing.assert_allclose(both[["x", "y"]], X[both["row"]])
    assert cli("fit", "a.mixtura", "b.mixtura", "-k", 3, "-o", "out").status == 0
    assert is_right(mx.load("out").predict(FRAME), LABELS)


def test_fit_on_a_coreset_of_standard_input(cli, pipe):
    pipe(FRAME.to_csv(index=False))
    assert cli("fit", "-", "-k", 3, "--coreset", 100, "-o", "out").status == 0
    assert is_right(mx.load("out").predict(FRAME), LABELS)


def test_a_local_cluster_gives_the_same_model(cli):
    pytest.importorskip("distributed")
    arguments = "fit", "blobs.csv", "blobs.csv", "-k", 3, "--coreset", 100
    cli(*arguments, "-o", "here")
    assert cli(*arguments, "-o", "there", "--scheduler", "local", "--jobs", 1).status == 0
    np.testing.assert_allclose(mx.load("there").means_, mx.load("here").means_, rtol=1e-12)


@pytest.mark.filterwarnings("ignore")
def test_the_commands_work_on_a_deep_mixture(cli):
    assert cli("fit", "blobs.csv", "--layers", "2,3", "--max-iter", 5, "-o", "deep").status == 0
    model = mx.load("deep")
    found = table(cli("predict", "deep", "blobs.csv", "--probabilities").out)
    np.testing.assert_array_equal(found["component"], model.predict(FRAME))
    assert found.shape[1] == 1 + 6
    score = fields(cli("score", "deep", "blobs.csv").out)["mean log-likelihood"]
    assert float(score) == pytest.approx(model.score(FRAME))
    assert list(table(cli("sample", "deep", "-n", 3).out)) == ["x", "y"]
    pytest.importorskip("matplotlib")
    assert cli("plot", "deep", "blobs.csv").status == 0


def test_info_describes_every_kind(cli, saved):
    for path in saved.glob("*.mixtura"):
        if not path.name.startswith("Attention"):
            found = fields(cli("info", path).out)
            assert found.pop("kind") == path.name.split("-")[0]
            assert found
    assert fields(cli("info", "grey").out)["kind"] == "PatchPrior"


BAD_INPUT = {
    "fit blobs.csv -k 2 -o nowhere/out": "nowhere/out: No such file",
    "fit blobs.csv -k 2 -o out --columns z": "no column 'z': its columns are 'x', 'y'",
    "fit absent.csv -k 2 -o out": "absent.csv: No such file",
    "fit -k 2 -o out": "no table",
    "fit model -k 2 -o out": "not a table or a coreset",
    "fit model -k 2 -o model": "is an input",
    "predict blobs.csv blobs.csv": "not a Mixtura model",
    "predict model blobs.csv -o blobs.csv": "is an input",
    "score model blobs.csv -o blobs.csv": "is an input",
    "predict model blobs.csv --columns x": "1 numeric columns, and the model has 2",
    "predict model blobs.csv --keep id": "no column 'id'",
    "predict model blobs.csv -o out.xlsx": "the formats are",
    "predict model blobs.csv -o out.parquet.gz": "the formats are",
    "coreset blobs.csv -o out.ods": "the formats are",
    "info absent": "No such file",
}
WRONG_USAGE = {
    "fit blobs.csv -k 2 --layers 2,2 -o out": "give either -k",
    "fit blobs.csv --kind student -o out": "--kind student needs one size",
    "fit blobs.csv -k 2 --kind bayesian --background -o out": "--background cannot be combined",
    "fit blobs.csv -k 2 --frozen means -o out": "needs --start",
    "fit blobs.csv --start model --frozen means:3 -o out": "from 0 to 2",
    "fit blobs.csv --kind classifier -o out": "needs --labels",
    "fit blobs.csv -k 0 -o out": "positive whole numbers",
    "fit blobs.csv -k 1-99999999 -o out": "up to 1000",
    "fit blobs.csv -k 2 -o out --colums x": "no option --colums",
    "fit blobs.csv -k 2 -o out --passes 2": "--coreset",
    "fit blobs.csv -k 2 -o out --encoding hex": "--encoding: 'hex' is not the name of a text",
    "fit blobs.csv -k 2 -o out --delimiter ab": "--delimiter: ",
    "fit blobs.csv -k 2 -o out --restarts 0": "--restarts. It must be at least 1",
    "fit blobs.csv -k 2 -o out --restarts 2.5": "--restarts",
    "fit blobs.csv -k 2 -o out --jobs 0": "--jobs. It must be at least 1, or -1",
    "fit blobs.csv -k 2 -o out --max-iter -1": "--max-iter",
    "fit blobs.csv -k 2 -o out --tol nan": "--tol",
    "fit blobs.csv -k 2 -o out --reg-covar -1": "--reg-covar",
    "fit blobs.csv -k 2 -o out --seed -1": "--seed",
    "fit blobs.csv -k 2 -o out --coreset 0": "--coreset",
    "fit blobs.csv -k 5 -o out --coreset 4": "--coreset must be at least -k",
    "fit blobs.csv -k 2 -o out --coreset 50 --passes -1": "--passes",
    "fit blobs.csv -k 2 -o blobs.csv": "names a table",
    "fit blobs.csv -k 2 -o out.CSV.gz": "names a table",
    "fit blobs.csv -k 2 -o out.xlsx": "names a table",
    "predict model blobs.csv --keep x -o out.npy": ".npy holds only numbers",
    "sample model -n 0": "-n. It must be at least 1",
    "sample model -n 1.7": "whole number, not 1.7",
    "sample model -n 15e-1": "whole number, not 15e-1",
    "sample model -n many": "-n",
    "sample model -n 1e30": "too large",
    "sample model -n 1 --seed 0.5": "--seed",
    "coreset blobs.csv -m 0 -o out": "-m. It must be at least 1",
    "coreset blobs.csv -k 0 -o out": "-k. It must be at least 1",
    "coreset blobs.csv --jobs 0 -o out": "--jobs",
    "coreset blobs.csv -o out.txt": "end it in .csv",
}


@pytest.mark.parametrize("command", BAD_INPUT | WRONG_USAGE)
def test_a_mistake_is_one_line_and_writes_nothing(cli, folder, command):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = cli(*command.split())
    status = 2 if command in WRONG_USAGE else 1
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert (BAD_INPUT | WRONG_USAGE)[command] in result.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("reader", "name", "error"),
    [
        ("pyarrow.csv.read_csv", "blobs.csv", pa.ArrowMemoryError("malloc of size 64 failed")),
        ("pyarrow.csv.read_csv", "blobs.csv", pa.ArrowException("Failed to launch worker thread")),
        ("pyarrow.parquet.ParquetFile", "t.parquet", OSError("thrift: std::bad_alloc")),
        ("pyarrow.parquet.ParquetFile", "t.parquet", OSError("ZSTD: not enough memory")),
        ("zipfile.ZipFile.read", "model", MemoryError()),
        ("zipfile.ZipFile.read", "model", OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))),
    ],
)
def test_a_lack_of_memory_is_not_called_damage(cli, reader, name, error):
    FRAME.to_parquet("t.parquet")
    with mock.patch(reader, side_effect=error):
        result = cli("score", "model", "blobs.csv", "t.parquet")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert (name in result.err, "memory" in result.err) == (True, True)
    assert "damaged" not in result.err


def test_a_count_can_be_any_spelling_of_a_whole_number(cli):
    for text in ("1e2", "100.0", "1_00"):
        assert len(table(cli("sample", "model", "-n", text).out)) == 100
    assert cli("fit", "blobs.csv", "-k", 1, "-o", "out", "--jobs", -1).status == 0


@pytest.mark.parametrize(
    ("command", "extra"),
    [("plot model", "plot"), ("coreset blobs.csv -o out --scheduler local", "dask")],
)
def test_a_missing_extra_says_what_to_install(cli, monkeypatch, command, extra):
    monkeypatch.setattr("mixtura._extras.installed", lambda module: False)
    assert f"mixtura[{extra}]" in cli(*command.split()).err


def test_an_output_replaces_only_its_own_kind(cli, folder):
    (folder / "notes").write_text("mine")
    for _ in range(2):
        assert cli("fit", "blobs.csv", "-k", 1, "-o", "out").status == 0
        assert cli("coreset", "blobs.csv", "-o", "points.mixtura").status == 0
        assert cli("predict", "model", "blobs.csv", "-o", "labels").status == 0
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for command in (
        "fit blobs.csv -k 1 -o notes",
        "fit blobs.csv -k 1 -o points.mixtura",
        "coreset blobs.csv -o out",
        "predict model blobs.csv -o out",
        "sample model -n 1 -o out",
    ):
        assert "exists, and is no" in cli(*command.split()).err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_plot_of_a_fit_replaces_a_picture_only_if_asked(cli, folder):
    pytest.importorskip("matplotlib")
    (folder / "a.png").write_text("mine")
    command = "fit", "blobs.csv", "-k", 1, "-o", "out", "--plot", "a.png"
    assert ("--overwrite" in cli(*command).err, (folder / "out").exists()) == (True, False)
    assert cli(*command, "--overwrite").status == 0
    assert Image.open("a.png").width


@pytest.mark.parametrize(
    "command", ["fit -k 1", "coreset", "predict model", "score model", "impute model"]
)
def test_an_output_that_cannot_be_written_is_refused_before_any_reading(cli, folder, command):
    (folder / "bad.csv").write_text("")
    assert "nowhere" in cli(*command.split(), "bad.csv", "-o", "nowhere/out").err


@pytest.mark.parametrize("terminal", [True, False])
def test_escape_codes_are_spelt_out_on_a_terminal_alone(cli, monkeypatch, terminal):
    FRAME[:1].assign(**{"\x9bname": "\x1b[2J"}).to_parquet("t.parquet")
    shown = io.BytesIO()
    shown.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown))
    assert cli("predict", "model", "t.parquet", "--keep", "*").status == 0
    text = shown.getvalue().decode()
    assert [code in text for code in ("\x1b", "\x9b", r"\x1b[2J")] == [not terminal] * 2 + [
        terminal
    ]


def test_a_name_that_the_console_cannot_show(cli, monkeypatch):
    FRAME.set_axis(["\N{GREEK SMALL LETTER ALPHA}", "é"], axis=1).to_csv("t.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "cp1252"))
    assert cli("fit", "t.csv", "-k", 1, "-o", "out").status == 0
    assert "columns: \\u03b1, é" in shown.getvalue().decode("cp1252")


def test_measurements_are_no_classes(cli):
    result = cli("fit", "blobs.csv", "--kind", "classifier", "--labels", "y", "-o", "out")
    assert (result.status, "continuous" in result.err) == (1, True)


def test_a_start_finds_its_columns_by_name(cli):
    FRAME[["y", "x"]].to_csv("t.csv", index=False)
    assert cli("fit", "t.csv", "--start", "model", "-o", "out").status == 0
    np.testing.assert_allclose(mx.load("out").means_, mx.load("model").means_, atol=0.01)
