"""Kills, full disks, interruptions, forks and threads: nothing is half-written or hangs."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tifffile
from oracle import blobs
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

import mixtura as mx
from mixtura._files import atomic_write
from mixtura._parallel import (
    _submit,
    limited_threads,
    map_reduce,
    ordered_map,
    serial_blas,
    split_range,
    thread_count,
)

resource = pytest.importorskip("resource", reason="these faults are staged with POSIX calls")

PATIENCE = 120
X = np.tile(blobs()[0], (100, 1))


@contextmanager
def running(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A test run that was started in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([sys.executable, *map(str, arguments)], **pipes) as process:
        signal.signal(signal.SIGINT, before)
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model"
    mx.Mixture([0.5, 0.5], [[0.0], [9.0]], [1.0, 1.0]).save(path)
    return path


def test_a_kill_during_a_save_leaves_the_old_model(model):
    script = """if True:
        import sys, numpy, mixtura.formats.archive as archive
        class Stalls:
            def __array__(self, *args, **options):
                print(flush=True), input()
        arrays = {"first": numpy.zeros(100_000), "second": Stalls()}
        archive.Archive("Mixture", 1, {}, arrays).write(sys.argv[1])
    """
    before = model.read_bytes()
    with running("-c", script, model) as process:
        process.stdout.readline()
        [partial] = model.parent.glob(".*.part")
        assert partial.stat().st_size > 500_000
        process.kill()
        process.wait()
    assert model.read_bytes() == before


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


COMMANDS = {
    "restore in.png {} --sigma 0 --overwrite": "png jpg tif bmp gif webp ppm",
    "restore deep.tif {} --sigma 0 --overwrite": "png tif ppm",
    "sample model -n 5000 --seed 0 -o {}": "csv csv.gz parquet npy",
    "coreset table.npy --seed 0 -o {}": "mixtura",
    "plot model -o {} --overwrite": "png svg pdf",
}


@pytest.mark.parametrize(
    "command",
    [line.format(f"out.{suffix}") for line, ends in COMMANDS.items() for suffix in ends.split()],
)
def test_a_full_disk_leaves_the_old_file(cli, model, monkeypatch, command):
    if command.startswith("plot"):
        pytest.importorskip("matplotlib")
    monkeypatch.chdir(model.parent)
    pixels = np.random.default_rng(0).integers(0, 256, (70, 70, 3), np.uint8)
    Image.fromarray(pixels).save("in.png")
    tifffile.imwrite("deep.tif", pixels * np.uint16(257))
    np.save("table.npy", X[:5000])
    assert cli(*command.split()).status == 0
    [output] = Path().glob("out.*")
    size = output.stat().st_size
    output.write_text("old")
    # With room for nearly all, it is the very last write that falls short.
    for room in (size // 2, size - 40):
        with room_for(room):
            result = cli(*command.split())
        assert result.status == 1
        assert result.err.startswith("error: ")
        assert result.err.endswith(f" {output}: File too large\n")
        assert result.err.count("\n") == 1
        assert output.read_text() == "old"
        assert not list(Path().glob(".*"))


def test_a_full_disk_stops_numpy_too(tmp_path):
    path = tmp_path / "a.npy"
    with room_for(1000), pytest.raises(OSError, match="too large"), atomic_write(path) as file:
        np.save(file, X[:60])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_stops_and_leaves_nothing(model, number):
    with running(
        "-m", "mixtura", "predict", model, "-", "-o", model.with_name("out.csv")
    ) as process:
        # The pipe holds far less than this, so the command is by then writing its output.
        process.stdin.write(b"1.5\n" * 3_000_000)
        process.stdin.flush()
        assert list(model.parent.glob(".*.part"))
        process.send_signal(number)
        assert process.wait() == 130
        assert process.stderr.read().endswith(b"interrupted\n")
    assert list(model.parent.iterdir()) == [model]


def test_a_closed_pipe_is_not_an_error(model):
    with running("-m", "mixtura", "sample", model, "-n", 10**12) as process:
        assert process.stdout.readline() == b"x1\n"
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")


def test_a_write_goes_through_a_link_and_keeps_the_mode(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_write_protected_file_is_not_replaced(model, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Even for the superuser.
    with pytest.raises(PermissionError, match="model"):
        mx.load(model).save(model)


def test_threads_saving_to_one_path_leave_a_whole_file(model):
    def save_and_load(size):
        mx.Coreset(X[:size]).save(model)
        return len(mx.load(model))

    sizes = range(1000, 17_000, 1000)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(save_and_load, sizes)) <= set(sizes)
    assert list(model.parent.iterdir()) == [model]


def fitted_means(path):
    model = mx.GaussianMixture(3, coreset_size=200, random_state=0, n_jobs=2)
    return model.fit(path).means_


@pytest.fixture
def table(tmp_path):
    np.savetxt(tmp_path / "table.csv", X[:20_000], delimiter=",")
    np.save(tmp_path / "table.npy", X)
    return tmp_path


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_after_use(table):
    expected = fitted_means(table)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply_async(fitted_means, [table]).get(PATIENCE)
    np.testing.assert_array_equal(found, expected)


def test_many_threads_at_once_agree_and_give_blas_back(table):
    expected = fitted_means(table)
    with threadpool_limits(2, user_api="blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(8) as pool:
            for found in pool.map(fitted_means, [table] * 8, timeout=PATIENCE):
                np.testing.assert_array_equal(found, expected)
        assert threadpool_info() == before


def test_a_thread_can_go_on_after_the_main_one_ends():
    script = """if True:
        import threading
        from mixtura._parallel import map_reduce
        def late():
            threading.main_thread().join()
            print(map_reduce(abs, range(10), n_jobs=2))
        threading.Thread(target=late).start()
    """
    with running("-c", script) as process:
        assert process.communicate() == (b"45\n", b"")


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ValueError])
def test_a_fault_stops_a_map_and_the_pool_lives_on(fault):
    started = []

    def task(item):
        started.append(item)
        if item == 3:
            raise fault

    with pytest.raises(fault):
        list(ordered_map(task, range(10**9), n_jobs=2))
    assert len(started) < 10
    assert map_reduce(str, range(10), n_jobs=2) == "0123456789"


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
@pytest.mark.parametrize("threads", [1, 2, 3, 64])
def test_a_split_range_meets_each_index_once(count, threads):
    spans = []
    with limited_threads(threads):
        split_range(lambda start, stop: spans.append(range(start, stop)), count, grain=3)
    assert sorted(index for span in spans for index in span) == list(range(count))
    assert min(map(len, spans)) >= min(count, 3)
    assert (len(spans) > 1) == (threads > 1 and count >= 6)


def test_a_split_range_does_not_wait_for_a_busy_pool():
    release, met = threading.Event(), []
    busy = [_submit(2, release.wait, 30) for _ in range(2)]
    with limited_threads(2):
        split_range(lambda start, stop: met.extend(range(start, stop)), 100)
    assert not any(each.done() for each in busy)
    release.set()
    assert met == list(range(100))


def test_nested_work_stays_on_its_thread():
    with limited_threads(3):
        assert (thread_count(), thread_count(2)) == (3, 2)
        assert list(ordered_map(lambda _: thread_count(), range(4))) == [1] * 4


def test_a_containers_quota_caps_the_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("mixtura._parallel._STATES", {})
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 1)
    assert (thread_count(), thread_count(-1), thread_count(5)) == (1, 1, 5)


def test_one_thread_may_hold_blas_and_another_free_it():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before = counts()
    with serial_blas():
        pass
    hold = serial_blas()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold.__enter__).result()
        during = counts()
        hold.__exit__(None, None, None)
        assert (during, counts()) == ({1}, before)
