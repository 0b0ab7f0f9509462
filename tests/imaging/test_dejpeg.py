import io

import numpy as np
import pytest
from photographs import as_jpeg, photograph, psnr, to_bytes
from PIL import Image, ImageOps

import mixtura as mx
from mixtura.imaging import tiling
from mixtura.io.images.jpeg import read_jpeg

CLEAN = photograph(75, 93, colour=True)
KINDS = {
    "grey": {"mode": "L"},
    "4:2:0": {"subsampling": 2},
    "4:2:2": {"subsampling": 1, "progressive": True},
    "4:4:4": {"subsampling": 0},
    "RGB": {"keep_rgb": True},
    "CMYK": {"mode": "CMYK"},
}


@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(("quality", "gain"), [(10, 0.5), (95, 0)])
@pytest.mark.parametrize("preset", ["balanced", "best"])
def test_there_is_a_gain_at_low_quality_and_no_loss_at_high(options, quality, gain, preset):
    data = as_jpeg(CLEAN, quality=quality, **options)
    clean = np.asarray(Image.fromarray(to_bytes(CLEAN)).convert(options.get("mode")))
    result = mx.dejpeg(data, preset=preset)
    assert (result.shape, result.dtype) == (clean.shape, np.uint8)
    assert psnr(result, clean, 255) > psnr(Image.open(io.BytesIO(data)), clean, 255) + gain


@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
def test_the_result_compresses_to_the_same_file(options):
    data = as_jpeg(0.15 + 0.7 * photograph(colour=True), quality=20, **options)
    result, again = mx.dejpeg(data), io.BytesIO()
    image = Image.frombytes(options.get("mode", "RGB"), (64, 64), result.tobytes())
    image.save(again, "JPEG", quality=20, **options)
    for first, second in zip(
        read_jpeg(data).components, read_jpeg(again.getvalue()).components, strict=True
    ):
        assert np.mean(first.levels != second.levels) < 0.001


def test_the_result_is_upright_and_a_path_serves_as_well(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    path = tmp_path / "turned.jpg"
    path.write_bytes(as_jpeg(CLEAN, quality=50, exif=exif))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert psnr(mx.dejpeg(path), upright, 255) > 30
    assert mx.dejpeg(str(path), channel_axis=0).shape == (3, 93, 75)


@pytest.mark.parametrize("preset", ["balanced", "best"])
def test_tiles_leave_no_seams(monkeypatch, preset):
    data = as_jpeg(photograph(40, 320, colour=True), quality=10)
    whole = mx.dejpeg(data, preset=preset)
    monkeypatch.setattr(tiling, "TILE_SIDE", 160)
    assert abs(mx.dejpeg(data, preset=preset).astype(int) - whole).max() <= 1


def test_what_is_not_a_jpeg_file_is_refused(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "really a PNG.jpg", "PNG")
    with pytest.raises(ValueError, match=r"really a PNG\.jpg: it is not a JPEG"):
        mx.dejpeg(tmp_path / "really a PNG.jpg")
    with pytest.raises(ValueError, match="path or bytes"):
        mx.dejpeg(CLEAN)
    with pytest.raises(ValueError, match="truncated"):
        mx.dejpeg(as_jpeg(CLEAN)[:-500])
