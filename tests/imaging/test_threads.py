"""Work on pictures is shared out, and leaves no trace of the number of threads."""

import threading
import time

import numpy as np
import pytest
from photographs import photograph, to_bytes, with_noise
from stacks import pan

import mixtura as mx
from mixtura._parallel import limited_threads, ordered_map, split_map
from mixtura.imaging import planar, tiling

PICTURE = to_bytes(with_noise(photograph(160, 200, colour=True), 0.1))
CLIP = to_bytes(with_noise(pan(9, colour=True), 0.1))
JOBS = {
    "tiles": lambda **options: mx.denoise(PICTURE, dtype=float, **options),
    "adapted": lambda **options: mx.denoise(PICTURE, 25, adapt=True, dtype=float, **options),
    "frames": lambda **options: mx.denoise(CLIP, dtype=float, **options),
    "video": lambda **options: mx.denoise(CLIP, stack="video", dtype=float, **options),
    "volume": lambda **options: mx.denoise(
        CLIP[..., :1], stack="volume", channel_axis=3, dtype=float, **options
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_threads_change_nothing(name, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIDE", 128)
    monkeypatch.setattr(tiling, "_BAND_VALUES", 2000)
    monkeypatch.setattr(planar, "VALUES_FOR_A_THREAD", 500)
    results, callers = [], set()
    for threads in (1, 5):
        with limited_threads(threads):
            results.append(JOBS[name](progress=lambda *_: callers.add(threading.current_thread())))
    np.testing.assert_array_equal(*results)
    assert callers == {threading.current_thread()}


def test_a_map_has_only_so_many_items_in_hand():
    read = []
    items = (read.append(item) or item for item in range(20))
    for item in ordered_map(abs, items, n_jobs=4, at_once=3):
        assert len(read) <= item + 3
    assert len(read) == 20


def test_threads_without_an_item_help_the_others():
    def helpers(_):
        return split_map(lambda _: time.sleep(0.005) or threading.get_ident(), range(24))

    used = set().union(*ordered_map(helpers, range(2), n_jobs=4))
    assert 2 < len(used) <= 4
