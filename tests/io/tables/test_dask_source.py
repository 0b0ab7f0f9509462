"""How often the blocks of a lazy Dask collection are loaded."""

import numpy as np
import pandas as pd
import pytest

import mixtura as mx
from mixtura.io.tables.sources import as_source

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

BLOCKS = np.random.default_rng(0).normal(5, 3, (20, 30, 2))
X = BLOCKS.reshape(-1, 2)


def load(number, log):
    with open(log, "a") as file:
        file.write(".")
    return BLOCKS[number]


def load_frame(number, log):
    return pd.DataFrame(load(number, log), columns=["a", "b"])


def standardised(kind, log):
    if kind == "array":
        parts = (dask.delayed(load)(number, log) for number in range(len(BLOCKS)))
        x = da.concatenate([da.from_delayed(part, BLOCKS.shape[1:], float) for part in parts])
    else:
        meta = pd.DataFrame(X[:0], columns=["a", "b"])
        x = dd.from_map(load_frame, range(len(BLOCKS)), args=[log], meta=meta)
    return (x - x.mean(axis=0)) / x.std(axis=0, ddof=0)


@pytest.fixture(scope="module", params=["threads", "cluster"])
def client(request):
    if request.param == "threads":
        yield None
        return
    options = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False}
    with distributed.Client(processes=False, protocol="tcp://", n_workers=1, **options) as cluster:
        yield cluster


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_pass_loads_each_block_once(tmp_path, client, kind):
    log = tmp_path / "loads"
    source = as_source(standardised(kind, str(log)), client=client)
    counts = []
    for _ in range(2):
        log.write_text("")
        assert source.total(lambda rows, _: (rows**2).sum(0)) == pytest.approx([len(X)] * 2)
        counts.append(len(log.read_text()))
    # The first pass also finds the mean. The second shows that the blocks were not held.
    assert counts[0] <= 2 * len(BLOCKS)
    assert counts[1] == len(BLOCKS)


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_coreset_loads_each_block_twice(tmp_path, client, kind):
    log = tmp_path / "loads"
    data = standardised(kind, str(log))
    coreset = mx.build_coreset(data, 60, n_components=2, random_state=0, client=client)
    assert len(log.read_text()) <= 2 * len(BLOCKS)
    np.testing.assert_allclose(coreset.points, ((X - X.mean(0)) / X.std(0))[coreset.indices])


def test_a_shuffled_frame_can_be_read_again(client):
    frame = dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]), npartitions=4).sort_values("a")
    source = as_source(frame, client=client)
    for _ in range(2):
        np.testing.assert_array_equal(source.collect()[0], X[X[:, 0].argsort()])
