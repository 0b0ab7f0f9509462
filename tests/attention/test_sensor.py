import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle_attention import read_window, write_files
from PIL import Image

from mixtura.attention.pictures import as_pictures, as_rgb, files_by_class
from mixtura.attention.sensor import Sensor, default_scales, default_view


def read(sensor, images, row, column):
    pictures = as_pictures(images)
    locations = np.tile([row, column], (len(pictures), 1, 1))
    return sensor.read(pictures, locations, np.zeros((len(pictures), 1), int))[:, 0]


@given(
    height=st.integers(5, 40),
    width=st.integers(1, 40),
    channels=st.sampled_from([1, 3]),
    row=st.floats(-0.5, 1.5),
    column=st.floats(-0.5, 1.5),
    scale=st.floats(0.05, 1.5),
)
def test_a_glimpse_is_the_area_average_of_its_window(height, width, channels, row, column, scale):
    image = np.random.default_rng(0).integers(0, 256, (height, width, channels), dtype=np.uint8)
    sensor = Sensor(8, (scale,), (0.2,) * channels, (0.5,) * channels)
    side = scale * min(height, width)
    expected = read_window(image / 255, (row * height, column * width, side, side), 8, 0.2) / 0.5
    # The neighbours in the buffer must not leak in.
    images = [np.full((6, 7, channels), 255, np.uint8), image, np.full_like(image, 255)]
    np.testing.assert_allclose(read(sensor, images, row, column)[1], expected, atol=1e-5)
    whole = read_window(image / 255, (height / 2, width / 2, height, width), 8, 0.2) / 0.5
    np.testing.assert_allclose(sensor.overview(as_pictures(images))[1], whole, atol=1e-5)


@pytest.mark.parametrize("side", [40, 1000])
def test_only_the_window_is_read(side):
    images = np.full((1, side, side), np.nan, np.float32)
    images[0, side // 4 : side // 2, side // 2 : 3 * side // 4] = 0.75
    sensor = Sensor(8, (0.25,), (0.0,), (1.0,))
    np.testing.assert_allclose(read(sensor, images, 0.375, 0.625), 0.75, rtol=1e-5)
    with pytest.raises(ValueError, match="NaN"):
        read(sensor, images, 0.5, 0.5)


def test_a_large_window_is_sampled_evenly():
    ramp = np.add.outer(np.arange(700), 2 * np.arange(900)).astype(np.float32) / 2500
    expected = read_window(ramp[..., None], (350, 450, 560, 560), 8, 0)
    found = read(Sensor(8, (0.8,), (0.0,), (1.0,)), [ramp], 0.5, 0.5)[0]
    np.testing.assert_allclose(found, expected, atol=1e-3)


@given(st.integers(1, 10_000))
def test_default_scales_rise_and_fit_the_image(side):
    small, middle, large = default_scales(side, 14, 14)
    assert 0.25 <= small < middle < large <= 1
    view = default_view(side, 14)
    assert view == 14 if side < 64 else 32 <= view <= side / 2
    scales = np.array(default_scales(side, 14, view))
    steps = scales[1:] / scales[:-1]
    assert 1 < steps.min() <= steps.max() < 2.1
    assert 0 < scales[0] <= small < scales[-1] <= 1


@pytest.mark.parametrize(
    ("side", "sizes", "noise", "view"),
    [
        (100, [30], 0, 14),
        (100, [30], 1, 14),
        (100, [30], 40, 48),  # A rough ground.
        (100, [8], 0, 48),  # A speck.
        (100, [20] * 5, 0, 48),  # Distractors.
        (224, [120], 0, 112),  # A glimpse would blur its details.
    ],
)
def test_only_lone_objects_on_a_plain_ground_get_no_saliency_map(side, sizes, noise, view):
    rng = np.random.default_rng(0)
    images = rng.normal(200, noise, (30, side, side, 3))
    for image in images:
        for size in sizes:
            top, left = rng.integers(side - size, size=2)
            image[top : top + size, left : left + size] = 90, 0, 30
    assert Sensor.for_pictures(as_pictures(images / 255), 14, None, None).view_size == view


def test_a_saliency_view_samples_a_large_image_evenly():
    ramp = np.add.outer(np.arange(700), 2 * np.arange(900)).astype(np.float32) / 2500
    expected = read_window(ramp[..., None], (350, 450, 700, 900), 64, 0)
    found = Sensor(8, (0.8,), (0.0,), (1.0,), view=64).overview(as_pictures([ramp]))[0]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_shifted_view_is_that_of_the_shifted_window():
    image = np.random.default_rng(0).random((48, 64, 3), np.float32)
    sensor = Sensor(8, (0.5,), (0.0,) * 3, (1.0,) * 3, view=16)
    found = sensor.overview(as_pictures([image]), np.array([[0.5, -0.25]]))[0]
    np.testing.assert_allclose(found, read_window(image, (30, 28, 48, 64), 16, 0), atol=1e-5)


def test_every_form_of_an_image_looks_the_same(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (2, 20, 30), dtype=np.uint8)
    deep = images.astype(np.uint16) * 257
    forms = [
        *(images / 255, deep, deep.astype(">u2"), images[..., None], list(images)),
        *(np.asfortranarray(images), [images[0], deep[1]], np.stack([images] * 3, -1)),
        *(write_files(tmp_path / "8", images), write_files(tmp_path / "16", deep), tmp_path / "8"),
    ]
    sensor = Sensor(8, (0.5,), (0.5,), (0.3,))
    expected = sensor.overview(as_pictures(images))
    for form in forms:
        np.testing.assert_allclose(sensor.overview(as_pictures(form, 1)), expected, atol=1e-5)


def test_an_array_is_neither_copied_nor_changed():
    images = np.zeros((3, 9, 9), np.uint8)
    assert np.shares_memory(as_pictures(images).pixels, images)
    assert images.flags.writeable


def test_a_large_file_is_shrunk_but_keeps_its_size_on_record(tmp_path):
    pictures = as_pictures(write_files(tmp_path, [np.full((448, 672, 3), 9, np.uint8)]))
    assert pictures.shapes.tolist() == [[224, 336]]
    assert pictures.original_shapes.tolist() == [[448, 672]]
    assert (pictures.pixels == 9).all()


def test_a_drawing_on_a_transparent_ground_is_seen_on_white(tmp_path):
    drawing = np.zeros((6, 6, 4), np.uint8)
    drawing[2, :, 3] = 255
    (path,) = write_files(tmp_path, [drawing])
    for seen in (as_rgb(path), as_rgb(drawing), as_pictures([path]).arrays()[0]):
        assert seen[:, 0, 0].tolist() == [255, 255, 0, 255, 255, 255]


def test_classes_are_subfolders_and_litter_is_ignored(tmp_path):
    image = np.zeros((4, 4), np.uint8)
    write_files(tmp_path, [image] * 4, ["cat", "dog/puppy", ".ipynb_checkpoints", "__MACOSX"])
    (tmp_path / "cat" / "Thumbs.db").write_bytes(b"?")
    Image.fromarray(image).save(tmp_path / "cat" / "B.JPG")
    assert files_by_class(tmp_path)[1] == ["cat", "cat", "dog"]
    with pytest.raises(ValueError, match="no subfolders"):
        files_by_class(tmp_path / "cat")


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((28, 28)), "single image in a list"),
        (np.zeros((0, 28, 28)), "no images"),
        (np.zeros((2, 0, 28)), "must be"),
        (np.zeros((2, 3, 28, 28)), "channels last"),
        (np.zeros((2, 8, 8), complex), "real numbers"),
        ([np.zeros((8, 8, 2)), np.zeros((8, 8, 3))], "2 channels"),
    ],
)
def test_bad_images_are_named(images, message):
    with pytest.raises(ValueError, match=message):
        as_pictures(images)
