"""Damaged tables and model files either load or give a clear error, in bounded memory."""

import copy
import gzip
import io
import tracemalloc
import zipfile
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path
from unittest import mock

import numpy as np
import own_family  # noqa: F401  One of the saved files needs its class.
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mixtura as mx
from mixtura._extras import installed
from mixtura.formats.archive import Archive

pytestmark = pytest.mark.filterwarnings("ignore")

MODELS = [
    path
    for path in sorted((Path(__file__).parent / "saved").glob("*.mixtura"))
    if installed("torch") or not path.name.startswith("Attention")
]
FRAME = pd.DataFrame({"x": np.arange(30) / 4, "y": np.arange(30) ** 3, "who": "a, b"})
PIECES = [*',;\t| "\n\n\r#.-+e%()\0\ufeff', "1", "25", "1.5", "1,5", "1,234", "x", "NA", "inf"]
PIECES += ["sep=", "Total", "0,1", "NAN", "1_0", "0x1", "\x1f", "\u2028", "1e999", "true"]
GATE_THAT_READS = {"components": "exact", "iterated": "iterated", "noise-aware": "noise-aware"}
ODD_VALUES = [None, True, -1, 0, 2**31, 10**30, 0.5, float("nan"), "", "x", [], [[]], {}, [10**9]]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "input"


@pytest.fixture(scope="module", autouse=True)
def traced():
    for model in MODELS:
        read_model(model)  # Imports are slow to trace.
    # Stopping can race with other threads, so it is done once and not for each case.
    tracemalloc.start()
    yield
    tracemalloc.stop()


def outcome(read, path):
    """What `read` gives, or None for an error that names the file."""
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    try:
        return read(path)
    except ValueError as error:
        message = str(error)
    finally:
        assert tracemalloc.get_traced_memory()[1] - before < 64 << 20
    assert path.name in message or message == "the table has no rows"
    return None


def read_table(path):
    rows = mx.open_table(path, columns=["1"]).collect()[0]
    assert not np.isinf(rows).any()
    return rows


def read_model(path):
    return mx.load(path).summary()


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        # Both ends hold the structure, in a zip and in Parquet.
        at = int(rng.beta(0.3, 0.3) * max(len(data) - 1, 0))
        filler = [rng.bytes(1), b"\xff" * 4, b"9" * 4, bytes(4)][rng.integers(4)]
        data[at : at + rng.choice([len(filler)] * 6 + [0, 50, len(data)])] = filler
    return bytes(data)


@settings(max_examples=300)
@given(st.sampled_from(["", "x,y\n1.5,2\n", "x;y\n1;2\n"]), st.lists(st.sampled_from(PIECES)))
def test_any_text_reads_the_same_with_and_without_arrows_cast(scratch, start, pieces):
    scratch.write_bytes((start + "".join(pieces)).encode())
    fast = outcome(read_table, scratch)
    with mock.patch("mixtura.io.tables.numbers._cast", return_value=None):
        np.testing.assert_array_equal(outcome(read_table, scratch), fast)


@pytest.mark.parametrize("kind", ["csv", "gzip", "parquet", "npy"])
def test_damaged_tables(scratch, kind):
    text, array = FRAME.to_csv(index=False).encode(), io.BytesIO()
    np.save(array, FRAME[["x", "y"]])
    whole = {"csv": text, "gzip": gzip.compress(text, mtime=0), "npy": array.getvalue()}
    data, rng = whole.get(kind) or FRAME.to_parquet(), np.random.default_rng(0)
    scratch.write_bytes(data)
    np.testing.assert_array_equal(outcome(read_table, scratch), FRAME[["x"]])
    refused = 0
    for _ in range(100):
        scratch.write_bytes(damaged(data, rng))
        refused += outcome(read_table, scratch) is None
    assert refused


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_a_model_with_damaged_bytes_is_itself_or_refused(scratch, model):
    data, rng, summary = model.read_bytes(), np.random.default_rng(0), read_model(model)
    scratch.write_bytes(data)
    assert outcome(read_model, scratch) == summary
    for _ in range(40):
        scratch.write_bytes(damaged(data, rng))
        assert outcome(read_model, scratch) in (None, summary)


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(min(len(tree), 2)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def tampered(archive, rng):
    """A well-formed file with one value or array changed."""
    meta, arrays = copy.deepcopy(archive.meta), dict(archive.arrays)
    if rng.random() < 0.5:
        options = list(places(meta))
        holder, key = options[rng.integers(len(options))]
        holder[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
    else:
        array = np.atleast_1d(arrays.pop(name := str(rng.choice(list(arrays)))))
        others = [array[1:], array[..., 1:], array[None], array.T, array.astype(str), np.array(1)]
        others += [np.full(array.shape, value) for value in (np.nan, -1, 1e300, 2**40, False)]
        others += [np.empty((0, 2**40)), None]
        if (other := others[rng.integers(len(others))]) is not None:
            arrays[name] = other
    return Archive(archive.kind, archive.version, meta, arrays)


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_a_model_with_a_wrong_value_loads_or_is_refused(scratch, model):
    archive, rng, refused = Archive.read(model), np.random.default_rng(0), 0
    archive.write(scratch)
    assert outcome(read_model, scratch) == read_model(model)
    for _ in range(40):
        tampered(archive, rng).write(scratch)
        refused += outcome(read_model, scratch) is None
    assert refused


def plausible_changes(archive):
    """Files with one array or one field of a schedule changed, in a way that no shape betrays."""
    mild = [np.zeros_like, np.negative, np.asfortranarray, lambda a: a * 1e-30]
    mild += [lambda a: a.astype(">f8"), lambda a: a.astype("f2")]
    numeric = sorted(name for name, array in archive.arrays.items() if array.dtype.kind in "fiu")
    overflowing = [(name, lambda a: a.astype("f") * 1e30) for name in numeric]
    for name, change in [*overflowing, *zip(2 * numeric, cycle(mild))]:
        arrays = {**archive.arrays, name: change(archive.arrays[name])}
        yield name.split("/")[0], replace(archive, arrays=arrays)
    for preset, design in archive.meta.get("designs", {}).items():
        for field, value in product(("stride", "blended", "views", "halvings"), (1, 8, 9)):
            meta = {**archive.meta, "designs": {preset: design | {field: value}}}
            yield preset, replace(archive, meta=meta)


@pytest.mark.parametrize("kind", ["PatchPrior-v1", "PatchPrior-v2", "KarklinLewickiPrior-v1"])
def test_a_tampered_prior_restores_or_is_refused(scratch, saved, kind):
    noisy, restored, refusals = np.random.default_rng(0).random((9, 13)), 0, set()
    for group, archive in plausible_changes(Archive.read(saved / f"{kind}.mixtura")):
        archive.write(scratch)
        if (prior := outcome(mx.load, scratch)) is None:
            continue
        if kind.startswith("PatchPrior"):
            prior = prior.with_gate(GATE_THAT_READS.get(group, "context"))
        try:
            result = mx.denoise(noisy, mx.GaussianNoise(0.1), prior=prior, preset="fast")
        except ValueError as error:
            refusals.add(str(error))
        else:
            restored += 1
            assert np.isfinite(result).all()
    assert restored > 10
    assert refusals == {"the prior gave NaN or infinity: its weights are damaged"}


def on_rows(model, rows):
    """A result that takes the model's parameters through the kernels."""
    rows = rows.round() if hasattr(model, "rates_") else rows  # Counts are whole.
    for method in ("score_samples", "predict_proba", "transform", "log_density"):
        if hasattr(model, method):
            return getattr(model, method)(rows)
    coreset = model.coreset() if isinstance(model, mx.CoresetStream) else model
    return mx.GaussianMixture(max_iter=1).fit(coreset).means_


@pytest.mark.parametrize(
    "model",
    [path for path in MODELS if "Prior" not in path.name and "Attention" not in path.name],
    ids=lambda path: path.stem,
)
def test_a_tampered_model_of_tables_gives_finite_results_or_is_refused(scratch, model):
    archive, rng, used = Archive.read(model), np.random.default_rng(0), 0
    width = getattr(whole := mx.load(model), "n_features_in_", getattr(whole, "n_features", 1))
    changed = [each for _, each in plausible_changes(archive)]
    for each in [*changed, *(tampered(archive, rng) for _ in range(20))]:
        each.write(scratch)
        if (loaded := outcome(mx.load, scratch)) is not None:
            with suppress(ValueError):
                result, used = on_rows(loaded, abs(rng.normal(size=(70, width)))), used + 1
                assert np.isfinite(result).all()
    assert used > 2


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", compression) as bundle:
        for name, content in members.items():
            bundle.writestr(name, content)
    return data.getvalue()


def array_header(**fields):
    np.lib.format.write_array_header_1_0(data := io.BytesIO(), {"fortran_order": False} | fields)
    return data.getvalue()


def test_model_files_that_ask_for_too_much(scratch):
    header = '{"format": "mixtura", "kind": "Mixture", "version": 1, "meta": {}}'
    cases = {
        "compressed": zipped({"header.json": " " * 10**6}, zipfile.ZIP_DEFLATED),
        "recursion": zipped({"header.json": "[" * 10**5}),
        "size differs": zipped(
            {"header.json": header, "a.npy": array_header(descr="<f8", shape=(10**12,))}
        ),
        "type object": zipped({"header.json": header, "a.npy": array_header(descr="O", shape=())}),
        "unknown kind": zipped({"header.json": header.replace("Mixture", "os.system")}),
        "upgrade": zipped({"header.json": header.replace("1", "99")}),
    }
    for message, data in cases.items():
        scratch.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            mx.load(scratch)
