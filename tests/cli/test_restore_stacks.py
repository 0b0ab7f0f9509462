"""``mixtura restore`` on volumes and videos."""

import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from photographs import to_bytes, with_noise
from stacks import blobs

import mixtura as mx
from mixtura.io.images.tiff import reader

NOISY = to_bytes(with_noise(blobs((24, 24, 28))))
same = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["in memory", "page by page"])
def either_way(request, monkeypatch):
    if request.param != "in memory":
        monkeypatch.setattr(reader, "LARGE_STACK", 0)


def along(values, axis, kind):
    moved = np.moveaxis(values, axis, -3)
    stacks = moved.reshape(-1, *moved.shape[-3:])
    results = [mx.denoise(own, 20, channel_axis=None, stack=kind) for own in stacks]
    return np.moveaxis(np.reshape(results, moved.shape), -3, axis)


@pytest.mark.parametrize(
    ("options", "axes", "shape", "flags", "axis", "kind", "said"),
    [
        ({"imagej": True}, "ZYX", (24,), [], 0, "volume", "ZYX, as a volume of 24 slices"),
        ({"imagej": True, "truncate": True}, "TYX", (24,), [], 0, "video", "a video of 24 frames"),
        ({"imagej": True}, "TZCYX", (2, 6, 2), [], 1, "volume", "as 4 volumes of 6 slices"),
        ({"ome": True}, "CZYX", (2, 12), [], 1, "volume", "as 2 volumes of 12 slices"),
        ({"ome": True}, "ZTYX", (2, 12), ["--stack", "video"], 1, "video", "as 2 videos of 12"),
        ({"imagej": True}, "ZYX", (24,), ["--stack", "frames"], 0, "frames", "one by one"),
        ({"imagej": True}, "CYX", (24,), [], 0, "frames", ""),
        ({"imagej": True}, "CYX", (24,), ["--stack", "volume"], 0, "volume", "a volume of 24"),
        ({}, None, (24,), [], 0, "frames", ""),
        (
            {"compression": "zlib"},
            None,
            (24,),
            ["--stack", "volume"],
            0,
            "volume",
            "a volume of 24",
        ),
    ],
)
def test_the_axes_choose(cli, either_way, options, axes, shape, flags, axis, kind, said):
    values = NOISY.reshape(*shape, 24, 28)
    tifffile.imwrite("in.tif", values, metadata=axes and {"axes": axes}, **options)
    result = cli("restore", "in.tif", "out.tif", "--sigma", 20, *flags)
    assert result.status == 0
    assert said in result.err
    with tifffile.TiffFile("out.tif") as out:
        assert out.series[0].axes == (axes or "IYX")
        same(out.asarray(), along(values, axis, kind))
    assert {path.name for path in Path().iterdir()} == {"in.tif", "out.tif"}


def test_a_psf_of_several_pages_is_a_volumes(cli):
    psf = np.einsum("i,j,k", [1, 3, 4, 2, 1], [1, 3, 1], [1, 2, 1]).astype("f")
    tifffile.imwrite("psf.tif", psf, photometric="minisblack")
    tifffile.imwrite("in.tif", NOISY[:10])
    result = cli("restore", "in.tif", "out.tif", "--blur", "psf.tif", "--float")
    assert "as a volume" in result.err
    twin = mx.deblur(NOISY[:10].astype("f"), psf, channel_axis=None)
    np.testing.assert_allclose(tifffile.imread("out.tif"), twin, atol=0.01)
    tifffile.imwrite("one.tif", NOISY[0])
    assert "larger than the volume" in cli("restore", "one.tif", "x.tif", "--blur", "psf.tif").err


@pytest.mark.parametrize("kind", ["frames", "video"])
def test_a_large_stack_is_never_in_memory(cli, monkeypatch, kind):
    monkeypatch.setattr(reader, "LARGE_STACK", 0)
    values = np.random.default_rng(0).random((300, 128, 128))
    tifffile.imwrite("in.tif", values)
    tracemalloc.start()
    status = cli("restore", "in.tif", "out.tif", "--stack", kind, "--sigma", 0).status
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 0
    assert peak < values.nbytes / 3
    same(tifffile.imread("out.tif"), values)


@pytest.mark.skipif(sys.platform != "linux", reason="the open files are listed in /proc")
def test_a_stack_is_closed_before_it_is_replaced(cli, either_way, monkeypatch):
    def as_on_windows(source, target, replace=os.replace):
        opened = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
        assert not opened & {os.fspath(source), os.fspath(target)}
        replace(source, target)

    tifffile.imwrite("in.tif", NOISY[:5])
    monkeypatch.setattr(os, "replace", as_on_windows)
    flags = "--sigma", 20, "--overwrite", "--sheet", "sheet.png"
    assert cli("restore", "in.tif", "in.tif", *flags).status == 0
    same(tifffile.imread("in.tif"), along(NOISY[:5], 0, "frames"))


@pytest.mark.parametrize("kind", ["frames", "video"])
def test_faint_counts_make_every_page_floats(cli, either_way, kind):
    means = np.array([0.3, 0.3, 0.3, 0.3, 900 if kind == "frames" else 0.3])
    counts = np.random.default_rng(0).poisson(means[:, None, None], (5, 48, 48)).astype("u2")
    tifffile.imwrite("in.tif", counts, imagej=True)
    assert cli("restore", "in.tif", "out.tif", "--stack", kind).status == 0
    found = tifffile.imread("out.tif")
    assert (found.dtype, found.mean(axis=(1, 2))) == ("f4", pytest.approx(means, rel=0.2))


def test_a_stack_that_is_cut_short_leaves_no_result(cli, either_way):
    for options in ({}, {"imagej": True, "truncate": True}):
        tifffile.imwrite("in.tif", NOISY, **options)
        Path("in.tif").write_bytes(Path("in.tif").read_bytes()[:9000])
        assert "truncated" in cli("restore", "in.tif", "out.tif", "--stack", "volume").err
        assert not Path("out.tif").exists()


def test_bad_input(cli):
    with tifffile.TiffWriter("in.tif") as file:
        file.write(NOISY[0], metadata=None)
        file.write(NOISY[1, :20], metadata=None)
    assert "differ in size" in cli("restore", "in.tif", "out.tif", "--stack", "video").err
    result = cli("restore", "in.tif", "out.tif", "--stack", "video", "--scale", 2)
    assert (result.status, "the only damage" in result.err) == (2, True)
    tifffile.imwrite("plain.tif", NOISY[:5])
    assert "see --stack" in cli("restore", "plain.tif", "out.tif").err
    tifffile.imwrite("one.tif", NOISY[0])
    assert cli("restore", "one.tif", "out.tif", "--overwrite", "--stack", "volume").status == 0
    same(tifffile.imread("out.tif"), mx.denoise(NOISY[0]))
