"""Which axis of an array holds its channels."""

import numpy as np
import pytest

import mixtura as mx
from mixtura.imaging.layout import Layout


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 128, 96), 0),
        ((1, 28, 28), 0),
        ((2, 8, 40), 0),
        ((4, 32, 32), 0),
        ((16, 3, 32, 32), 1),
        ((128, 96, 3), -1),
        ((1, 64, 3), -1),
        ((3, 3, 3), -1),
        ((145, 145, 200), -1),
        ((3, 64, 64, 3), -1),
    ],
)
def test_the_default_finds_the_channels(shape, axis):
    assert Layout.of(shape, -1).channel_axis == axis


def test_a_shape_that_may_be_a_stack_is_refused_until_its_axis_is_given():
    with pytest.raises(ValueError, match="channel_axis=None for a stack"):
        mx.denoise(np.zeros((10, 64, 64)), 1)
    assert Layout.of((10, 64, 64), 2).channel_axis == Layout.of((3, 64, 64), 2).channel_axis == 2


@pytest.mark.parametrize(
    "task",
    [
        lambda image: mx.denoise(image, 20, preset="fast"),
        lambda image: mx.deblur(image, "gaussian:1", 20, preset="fast"),
        lambda image: mx.inpaint(image, np.eye(24, 40), preset="fast"),
    ],
)
def test_channels_first_give_the_result_of_channels_last(task):
    image = np.random.default_rng(0).normal(100, 20, (24, 40, 3))
    np.testing.assert_array_equal(task(image.transpose(2, 0, 1)), task(image).transpose(2, 0, 1))
