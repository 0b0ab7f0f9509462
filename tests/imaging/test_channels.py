"""Grey pictures that come with more channels than they need."""

import numpy as np
import pytest
from photographs import as_jpeg, photograph, to_bytes, with_noise
from PIL import Image

import mixtura as mx

same = np.testing.assert_array_equal
GREY = to_bytes(with_noise(photograph(40, 40), 0.05))
HOLES = np.eye(40, dtype=bool)
LAYOUTS = [
    lambda grey: np.dstack([grey] * 3),
    lambda grey: np.dstack([0 * grey, grey, 0 * grey]),
    lambda grey: np.dstack([grey, grey, 0 * grey + 9]),
    lambda grey: np.dstack([grey, grey, grey, 0 * grey + 255]),
]
TASKS = {
    "estimated": lambda image: mx.denoise(image, preset="fast"),
    "given": lambda image: mx.denoise(image, 13, preset="fast"),
    "deblur": lambda image: mx.deblur(image, "disc:1", preset="fast"),
    "inpaint": lambda image: mx.inpaint(image, HOLES, 13, preset="fast"),
    "upscale": lambda image: mx.upscale(image, 1.5, preset="fast"),
}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_the_result_is_the_grey_one_in_the_layout_that_came_in(task):
    expected = task(GREY)
    for layout in LAYOUTS:
        same(task(layout(GREY)), layout(expected), strict=True)


def test_two_stains_are_restored_apart_and_the_third_channel_stays_empty():
    image = np.dstack([GREY, GREY.T, 0 * GREY])
    expected = [mx.denoise(image[..., c], mx.GaussianNoise(s)) for c, s in enumerate([13, 9, 0])]
    same(mx.denoise(image, mx.GaussianNoise([13, 9, 5])), np.dstack(expected))


def test_what_lies_in_the_holes_does_not_hide_a_copy():
    holed = np.where(HOLES, np.nan, GREY)
    same(mx.denoise(LAYOUTS[0](holed), 13), LAYOUTS[0](mx.denoise(holed, 13)))


def test_one_coloured_pixel_is_not_lost():
    image = LAYOUTS[0](np.tile(GREY, (5, 5)))
    image[101, 101] = 255, 0, 0
    assert np.ptp(mx.denoise(image, 5, preset="fast")[101, 101]) > 100


def test_a_colour_prior_and_a_psf_for_each_channel_still_see_them_all():
    image, psf = LAYOUTS[0](GREY), np.dstack([np.eye(3), np.ones((3, 3)), np.eye(3)[::-1]])
    assert mx.denoise(image, 13, prior="colour", preset="fast").shape == image.shape
    assert np.ptp(mx.deblur(image, psf, 13, preset="fast"), axis=2).any()


def test_a_grey_jpeg_saved_in_colour_stays_grey():
    grey, colour = (mx.dejpeg(as_jpeg(GREY / 255, mode, quality=20)) for mode in ("L", "RGB"))
    same(colour, LAYOUTS[0](grey))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp", ".gif"])
@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_a_file_comes_back_in_its_mode(cli, tmp_path, suffix, mode):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[GREY])
    image.putpalette(order.repeat(3).tobytes())
    source, target = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    image.convert(mode).save(source)
    assert cli("restore", source, target, "--preset", "fast").status == 0
    with Image.open(source) as before, Image.open(target) as after:
        same(after.convert("RGB"), LAYOUTS[0](TASKS["estimated"](GREY)))
        # Pillow calls a BMP or a GIF grey if its palette is in order.
        assert after.mode == before.mode or (suffix in (".bmp", ".gif") and after.mode == "L")
