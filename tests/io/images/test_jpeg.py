import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from photographs import as_jpeg, photograph
from PIL import Image
from scipy import fft

from mixtura.io.images import jpeg
from mixtura.io.images.jpeg import read_jpeg

COLOUR = photograph(colour=True)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 100), st.integers(0, 2))
def test_the_coefficients_give_libjpegs_luma(height, width, quality, subsampling):
    data = as_jpeg(COLOUR[-height:, :width], quality=quality, subsampling=subsampling)
    luma, chroma, _ = read_jpeg(data).components
    blocks = fft.idctn(luma.levels * luma.steps, axes=(2, 3), norm="ortho") + 128
    decoded = np.block([list(row) for row in blocks])[:height, :width].clip(0, 255)
    image = Image.open(io.BytesIO(data))
    image.draft("L", image.size)
    assert abs(decoded - np.asarray(image)).max() < 1
    assert chroma.reduction == [(1, 1), (1, 2), (2, 2)][subsampling]
    assert chroma.steps.ravel().tolist() == list(image.quantization[1])


@pytest.mark.parametrize(
    "options",
    [
        {"progressive": True},
        {"optimize": True},
        {"restart_marker_blocks": 3},
        {"progressive": True, "restart_marker_rows": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_the_coding_does_not_change_the_coefficients(mode, options):
    plain, other = (
        read_jpeg(as_jpeg(COLOUR[:53, :37], mode, quality=92, **more)) for more in ({}, options)
    )
    for expected, found in zip(plain.components, other.components, strict=True):
        np.testing.assert_array_equal(found.levels, expected.levels)


@settings(max_examples=80)
@given(st.booleans(), st.lists(st.tuples(st.integers(2, 9999), st.integers(0, 255)), max_size=4))
def test_a_damaged_file_is_read_or_refused(progressive, changes):
    data = bytearray(as_jpeg(COLOUR[:24, :24], progressive=progressive))
    for position, value in changes:
        data[position % len(data)] = value
    with suppress(ValueError):
        found = read_jpeg(bytes(data))
        for component in found.components:
            covered = np.multiply(component.levels.shape[:2], component.reduction) * 8
            assert (covered >= found.shape).all()


@pytest.mark.parametrize("argument", [5, 8], ids=["tables", "blocks"])
def test_an_index_out_of_range_in_the_decoder_is_an_error(monkeypatch, argument):
    def with_a_short_array(*arguments, decode=jpeg.decode_scan):
        decode(*arguments[:argument], arguments[argument][:1], *arguments[argument + 1 :])

    monkeypatch.setattr(jpeg, "decode_scan", with_a_short_array)
    with pytest.raises(ValueError, match="damaged"):
        read_jpeg(as_jpeg(COLOUR))
