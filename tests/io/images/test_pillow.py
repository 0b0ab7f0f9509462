"""PNG, GIF and JPEG files whose kind Pillow alone would lose something of."""

import struct

import imagecodecs
import numpy as np
import pytest
from photographs import as_jpeg, photograph, psnr, to_bytes, with_noise
from PIL import Image, ImageSequence

import mixtura as mx

same = np.testing.assert_array_equal
RNG = np.random.default_rng(0)
FRAMES = RNG.integers(0, 256, (3, 12, 16, 4), np.uint8)
ULTRA_HDR = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/"
 xmlns:Container="http://ns.google.com/photos/1.0/container/"
 xmlns:Item="http://ns.google.com/photos/1.0/container/item/"
 xmlns:xmp="http://ns.adobe.com/xap/1.0/" hdrgm:Version="1.0" xmp:Label="Grün">
<Container:Directory><rdf:Seq>
<rdf:li rdf:parseType="Resource"><Container:Item Item:Semantic="Primary"/></rdf:li>
<rdf:li rdf:parseType="Resource"><Container:Item Item:Semantic="GainMap" Item:Length="9"/></rdf:li>
</rdf:Seq></Container:Directory></rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_frames(name, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(name, save_all=True, append_images=others, **options)


def frames_of(name, mode="RGBA"):
    with Image.open(name) as image:
        return [np.asarray(frame.convert(mode)) for frame in ImageSequence.Iterator(image)]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_sixteen_bit_animation_is_not_cut_to_eight(cli, tmp_path, channels):
    values = RNG.integers(0, 65536, (3, 12, 16, channels), np.uint16)
    (tmp_path / "in.png").write_bytes(imagecodecs.apng_encode(values))
    result = cli("restore", "in.png", "out.png", "--sigma", 0)
    assert result.status == 1
    assert "16-bit" in result.err or "uint16 frames" in result.err
    assert not (tmp_path / "out.png").exists()


def test_a_default_image_is_not_a_frame(cli):
    save_frames("in.png", FRAMES, default_image=True, duration=[30, 70], loop=4)
    assert cli("restore", "in.png", "out.png", "--sigma", 0).err == ""
    same(frames_of("out.png"), FRAMES)
    with Image.open("out.png") as image:
        assert (image.default_image, image.info["loop"]) == (True, 4)
        assert [frame.info.get("duration") for frame in ImageSequence.Iterator(image)][1:] == [
            30,
            70,
        ]
    assert "default image" in cli("restore", "in.png", "out.webp", "--sigma", 0).err
    same(np.array(frames_of("out.webp"))[..., 3], FRAMES[1:, ..., 3])


def test_graded_alpha_is_refused_for_gif(cli, tmp_path):
    Image.fromarray(FRAMES[0]).save("in.png")
    result = cli("restore", "in.png", "out.gif")
    assert (result.status, (tmp_path / "out.gif").exists()) == (1, False)
    assert "cannot hold partial transparency: write a .png" in result.err


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("count", [1, 3])
def test_clear_pixels_stay_clear_in_a_gif(cli, channels, count):
    frames = FRAMES[:count, ..., :channels].copy()
    frames[..., -1] = 255 * (frames[..., -1] > 99)
    save_frames("in.png", frames)
    assert cli("restore", "in.png", "out.gif", "--sigma", 0).status == 0
    before, after = np.array(frames_of("in.png")), np.array(frames_of("out.gif"))
    same(after[..., 3], before[..., 3])
    same(after[before[..., 3] > 0], before[before[..., 3] > 0])


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_motion_jpeg_frame_is_decoded_with_the_standard_tables(mode):
    whole = bare = as_jpeg(photograph(32, 32, colour=True), mode, quality=20)
    while (start := bare.find(b"\xff\xc4")) > 0:
        bare = bare[:start] + bare[start + 2 + int.from_bytes(bare[start + 2 : start + 4]) :]
    assert len(bare) < len(whole) - 200
    same(mx.dejpeg(bare, preset="fast"), mx.dejpeg(whole, preset="fast"))


@pytest.mark.parametrize("target", ["out.jpg", "out.png", "out.tif"])
def test_a_gain_map_is_dropped_with_its_pointers_and_a_note(cli, tmp_path, target):
    picture = to_bytes(photograph(32, 32, colour=True))
    save_frames("in.jpg", [picture, picture[::4, ::4]], format="MPO")
    data, body = (tmp_path / "in.jpg").read_bytes(), b"http://ns.adobe.com/xap/1.0/\0" + ULTRA_HDR
    segment = b"\xff\xe1" + struct.pack(">H", len(body) + 2) + body
    (tmp_path / "in.jpg").write_bytes(data[:2] + segment + data[2:])
    result = cli("restore", "in.jpg", target, "--sigma", 0)
    assert result.err == f"warning: {target} is written without the input's HDR gain map\n"
    written = (tmp_path / target).read_bytes()
    assert "Grün".encode() in written
    assert not any(word in written for word in (b"hdrgm", b"GainMap", b"Container", b"MPF\0"))


@pytest.mark.parametrize("options", [(), ("--blur", "gaussian:1"), ("--scale", 2)], ids=str)
def test_the_colour_under_alpha_zero_does_not_matter(cli, options):
    noisy = to_bytes(with_noise(photograph(40, 40, colour=True), 0.05))
    shown = np.hypot(*np.ogrid[-20:20, -20:20])[..., None] < 17
    results = []
    for hidden in (np.uint8([255, 0, 255]), RNG.integers(0, 256, noisy.shape, np.uint8)):
        stored = np.dstack([np.where(shown, noisy, hidden), 255 * shown.astype(np.uint8)])
        Image.fromarray(stored).save("in.png")
        flags = "--preset", "fast", "--overwrite"
        assert cli("restore", "in.png", "out.png", *flags, *options).status == 0
        [result] = frames_of("out.png")
        results.append(result[result[..., 3] > 0])
    same(*results)


def test_visible_pixels_are_restored_up_to_their_edge(cli):
    clean = photograph(colour=True)
    noisy, shown = to_bytes(with_noise(clean, 0.05)), np.tri(64, dtype=bool)
    stored = np.where(shown[..., None], np.dstack([noisy, 255 * shown]), (255, 0, 255, 0))
    Image.fromarray(stored.astype(np.uint8)).save("in.png")
    assert cli("restore", "in.png", "out.png", "--sigma", 12.75).status == 0
    [result], edge = frames_of("out.png"), shown & ~np.tri(64, k=-2, dtype=bool)
    same(result[~shown], stored[~shown])
    opaque = mx.denoise(noisy, 12.75)[shown] / 255
    assert psnr(result[shown, :3] / 255, clean[shown]) > psnr(opaque, clean[shown]) - 0.3
    assert psnr(result[edge, :3] / 255, clean[edge]) > psnr(noisy[edge] / 255, clean[edge]) + 1
