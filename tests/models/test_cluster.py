"""Coresets and exact EM on a real cluster of processes, on the loopback interface."""

import logging
import os
import signal

import numpy as np
import pandas as pd
import pytest
from oracle import blobs

import mixtura as mx
from mixtura.models.intake import reading

distributed = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

X = np.concatenate([blobs(seed)[0] for seed in range(4)])
FRAME = pd.DataFrame(X, columns=["x", "y"]).assign(w=np.arange(len(X)) % 3.0)


@pytest.fixture(scope="module")
def client():
    build(X)  # The workers then find the kernels compiled.
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with distributed.Client(
        n_workers=2, threads_per_worker=1, set_as_default=False, **options
    ) as cluster:
        yield cluster


@pytest.fixture
def files(tmp_path):
    for i in range(12):
        part = FRAME[500 * i : 500 * i + 500]
        if i % 2:
            part.to_parquet(tmp_path / f"{i}.parquet", index=False)
        else:
            part.to_csv(tmp_path / f"{i}.csv", index=False)
    return tmp_path


def build(data, **options):
    return mx.build_coreset(data, 60, n_components=3, random_state=0, **options)


def assert_same(first, second):
    np.testing.assert_array_equal(first.indices, second.indices)
    np.testing.assert_array_equal(first.weights, second.weights)
    np.testing.assert_array_equal(first.points, X[first.indices])


def test_files_arrays_and_frames_give_the_local_coreset(client, files):
    local = build(files, sample_weight="w")
    frame = dd.from_pandas(FRAME, chunksize=500)
    inputs = [
        (files / "*", "w"),
        (frame, "w"),
        (frame[["x", "y"]], frame["w"]),
        (da.from_array(X, chunks=(500, 1)), FRAME["w"].to_numpy()),
    ]
    for data, weights in inputs:
        assert_same(build(data, sample_weight=weights, client=client), local)
    assert_same(build(frame, sample_weight="w"), local)
    assert_same(build(iter(np.split(X, 3)), client=client), build(X))


def test_exact_em_on_the_cluster_is_the_local_em(client, files, monkeypatch):
    monkeypatch.setattr(reading, "default_size", lambda k, d: 60)
    options = {"n_components": 3, "tol": 1e-9, "reg_covar": 1e-6, "random_state": 0}
    local = mx.GaussianMixture(**options).fit(X, sample_weight=FRAME["w"])
    for data in (files, FRAME, dd.from_pandas(FRAME, npartitions=3)):
        model = mx.GaussianMixture(**options, client=client).fit(data, sample_weight="w")
        assert model.lower_bound_ == pytest.approx(local.lower_bound_, abs=1e-8)
        np.testing.assert_allclose(np.sort(model.means_, 0), np.sort(local.means_, 0), atol=1e-5)


def test_a_bad_file_among_many_is_named(client, files):
    table = mx.open_table(files)
    with open(files / "6.csv", "a") as file:
        file.write("1,oops,1\n")
    for where in (client, None):
        with pytest.raises(ValueError, match=r"6\.csv: line 502, column 'y': 'oops'"):
            build(table, client=where)
    (files / "3.parquet").unlink()
    with pytest.raises(FileNotFoundError, match=r"3\.parquet"):
        build(table, client=client)


def test_a_text_column_of_a_dask_frame_is_named(client):
    coreset = build(dd.from_pandas(FRAME.assign(who="a"), npartitions=2), client=client)
    with pytest.raises(ValueError, match="'who'"):
        mx.GaussianMixture().fit(coreset)


def test_a_worker_killed_midway_changes_nothing(client, files):
    workers = set(client.run(os.getpid).values())
    victims = [min(workers)]

    def kill_one(stage, done, total):
        if victims and done >= 1000:
            os.kill(victims.pop(), signal.SIGKILL)

    found = build(files, sample_weight="w", client=client, progress=kill_one)
    assert not victims
    assert_same(found, build(files, sample_weight="w"))
