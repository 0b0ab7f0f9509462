"""Videos: the frames change, and nothing else does."""

import io
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from photographs import photograph, psnr, to_bytes, with_noise
from PIL import Image

from mixtura._parallel import limited_threads
from mixtura.io.images.reader import open_image
from mixtura.io.images.video import reader
from mixtura.io.images.writer import write_frames

CLEAN = np.stack([photograph(48, 80, colour=True)[:, i : i + 64] for i in range(8)])
# As a phone's, the frame rate varies. These are in milliseconds.
TIMES = np.cumsum([0, 40, 40, 80, 40, 120, *[40] * 80]).tolist()
QUIET = {"libx264": {"crf": "4"}, "libx265": {"crf": "4", "x265-params": "log-level=none"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(
    name,
    frames=CLEAN,
    codec="libx264",
    layout="yuv420p",
    turn=0,
    cover=False,
    audio="aac",
    **colours,
):
    options = {} if name.endswith(".mkv") else {"movflags": "faststart"}
    with av.open(name, "w", options=options) as file:
        file.metadata["title"] = "Été"
        video = file.add_stream(codec, 25, dict(QUIET.get(codec, {})))
        encoder = video.codec_context
        encoder.height, encoder.width = frames.shape[1:3]
        encoder.pix_fmt, encoder.time_base = layout, Fraction(1, 1000)
        if turn:
            video.set_display_rotation(turn)
        for key, value in colours.items():
            setattr(encoder, key, value)
        sound = file.add_stream(audio, 8000, layout="mono")
        sound.metadata["language"] = "fra"
        if cover:
            Image.fromarray(to_bytes(frames[0])).save(picture := io.BytesIO(), "JPEG")
            file.add_attachment("cover.jpg", "image/jpeg", picture.getvalue())
        for pixels, time in zip(to_bytes(frames), TIMES, strict=False):
            frame = av.VideoFrame.from_ndarray(pixels).reformat(
                format=layout,
                dst_colorspace=colours.get("colorspace"),
                dst_color_range=colours.get("color_range"),
            )
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            file.mux(video.encode(frame))
        tone = np.sin(np.arange(4000, dtype=np.float32))[None]
        samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        file.mux([*video.encode(None), *sound.encode(samples), *sound.encode(None)])


def frames_of(name):
    with av.open(name) as file:
        return list(file.decode(video=0))


def pixels_of(name):
    return np.stack([frame.to_ndarray(format="rgb24") for frame in frames_of(name)]) / 255


def all_but_pixels(name):
    with av.open(name) as file:
        sound = [(bytes(p), p.pts * p.time_base) for p in file.demux(audio=0) if p.size]
        video = file.streams.video[0]
        facts = [file.metadata["title"], file.streams.audio[0].language, video.codec_context.name]
    names = "time", "rotation", "colorspace", "color_range", "color_trc", "color_primaries"
    frames = [[f.format.name, *(getattr(f, name) for name in names)] for f in frames_of(name)]
    return sound, facts, frames


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_noise_goes_and_timing_and_sound_stay(cli, suffix):
    source, target = f"in.{suffix}", f"out.{suffix}"
    save(source, with_noise(CLEAN), turn=90 * (suffix != "mkv"))
    result = cli("restore", source, target, "--sheet", "sheet.png")
    assert (result.status, "warning" in result.err) == (0, False), result.err
    assert "a video of 8 frames" in result.err
    assert all_but_pixels(target) == all_but_pixels(source)
    assert psnr(pixels_of(target), CLEAN) > psnr(pixels_of(source), CLEAN) + 4


@pytest.mark.parametrize(
    ("name", "codec", "layout", "colours"),
    [
        ("a.mov", "libx265", "yuv420p10le", {"colorspace": 9, "color_trc": 18, "color_range": 1}),
        ("a.mp4", "libx264", "yuv420p", {"colorspace": 1, "color_primaries": 1, "color_range": 1}),
        ("a.mp4", "libx264", "yuvj420p", {"color_range": 2}),
        ("a.mov", "prores_ks", "yuv422p10le", {}),
        ("a.mkv", "ffv1", "gray16le", {}),
        ("a.mkv", "ffv1", "bgr0", {}),
    ],
)
def test_codec_depth_colours_and_brightness_stay(name, codec, layout, colours):
    save(name, CLEAN, codec, layout, **colours)
    before, old = all_but_pixels(name), pixels_of(name)
    with open_image(Path(name)) as video:
        write_frames(name, video, iter(video.pages))
    assert all_but_pixels(name) == before
    assert psnr(pixels_of(name), old) > 33
    np.testing.assert_allclose(pixels_of(name).mean((0, 1, 2)), old.mean((0, 1, 2)), atol=0.003)


def test_a_mask_is_upright_and_no_cover_shows_what_it_hid(cli):
    marked = CLEAN[:2].copy()
    marked[:, :6, :8] = 1, 0, 1
    save("in.mkv", marked, turn=-90, cover=True)
    hole = np.zeros((48, 64), bool)
    hole[:10, :12] = True
    Image.fromarray(np.rot90(hole, -1)).save("mask.png")
    assert b"JFIF" in Path("in.mkv").read_bytes()
    assert cli("restore", "in.mkv", "out.mkv", "--mask", "mask.png").status == 0
    assert abs(pixels_of("out.mkv") - CLEAN[:2])[:, :6, :8].mean() < 0.15
    assert b"JFIF" not in Path("out.mkv").read_bytes()


def test_a_long_video_is_streamed_and_decoded_only_a_few_times(cli, monkeypatch):
    frames = with_noise(np.repeat(np.linspace(0.2, 0.8, 80), 32 * 32 * 3).reshape(80, 32, 32, 3))
    save("in.mp4", frames)
    passes, decode = [], reader.Clip._decoded

    def counted(clip):
        passes.append(None)
        yield from decode(clip)

    monkeypatch.setattr(reader.Clip, "_decoded", counted)
    monkeypatch.setattr("mixtura.imaging.results.Spool", None)
    with limited_threads(8):  # They read far ahead.
        assert cli("restore", "in.mp4", "out.mkv", "--sigma", 14, "--preset", "fast").status == 0
    assert len(passes) <= 3
    brightness = pixels_of("out.mkv").mean((1, 2, 3))
    np.testing.assert_allclose(brightness, pixels_of("in.mp4").mean((1, 2, 3)), atol=0.02)


def test_sound_that_the_output_cannot_hold_is_refused(cli):
    save("in.mkv", CLEAN[:2], audio="libopus")
    assert "write a .mkv" in cli("restore", "in.mkv", "out.mov", "--sigma", 0).err
    assert os.listdir() == ["in.mkv"]


def test_other_outputs(cli):
    save("in.mp4", CLEAN[:2])
    assert "sound and timing" in cli("restore", "in.mp4", "out.tif", "--sigma", 0).err
    assert psnr(tifffile.imread("out.tif", key=[0, 1]) / 255, CLEAN[:2]) > 32
    assert "cannot hold a video" in cli("restore", "in.mp4", "out.png").err
    assert "names a video" in cli("restore", "out.tif", "out.mp4").err
    assert cli("restore", "in.mp4", "large.mp4", "--scale", 1.1, "--sigma", 0).status == 0
    assert pixels_of("large.mp4").shape == (2, 53, 70, 3)


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
def test_a_file_that_is_cut_or_too_large_is_refused(cli, name, monkeypatch):
    save(name, with_noise(CLEAN))
    data = Path(name).read_bytes()
    for length in (40, len(data) // 3, len(data) // 2):
        Path("cut").write_bytes(data[:length])
        result = cli("restore", "cut", "out.mp4")
        assert (result.status, "cut short" in result.err) == (1, True), result.err
    monkeypatch.setattr("mixtura.io.images.page.MAX_PIXELS", 1000)
    assert "the limit is" in cli("restore", name, "out.mp4").err
    assert sorted(os.listdir()) == ["cut", name]


def test_a_tag_that_is_not_utf8_does_not_stop_the_copy(cli):
    save("in.mp4")
    data = Path("in.mp4").read_bytes()
    Path("in.mp4").write_bytes(data.replace("Été".encode(), "Étéés".encode("latin-1")))
    assert cli("restore", "in.mp4", "out.mp4", "--sigma", 5).status == 0
    assert len(frames_of("out.mp4")) == len(CLEAN)
    assert "Étéés".encode("latin-1") in Path("out.mp4").read_bytes()


def test_prores_loses_far_less_than_any_noise(cli):
    save("in.mov", codec="prores_ks", layout="yuv422p10le")
    assert cli("restore", "in.mov", "out.mov", "--scale", 1.5, "--sigma", 0).status == 0
    assert cli("restore", "in.mov", "out.tif", "--scale", 1.5, "--sigma", 0).status == 0
    luma = np.array([0.299, 0.587, 0.114]) / 65535
    written = np.stack([frame.to_ndarray(format="rgb48le") for frame in frames_of("out.mov")])
    assert psnr(written @ luma, tifffile.imread("out.tif") @ luma) > 50
