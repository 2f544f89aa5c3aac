"""Files with more than 8 bits a sample keep their values."""

import numpy as np
import pytest

from tests import pictures
from tests.helpers import encode
from zoo.pictures import decode

DEEP = np.random.default_rng(1).integers(0, 2**16, pictures.PIXELS.shape, np.uint16)


def test_only_a_16_bit_png_is_deep():
    samples = pictures.SERVED | {"empty": b"", "short": b"\x89PNG"}
    deep = [name for name, data in samples.items() if decode.is_deep(data)]
    assert deep == [name for name in samples if "16-bit" in name]


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_deep_png_gives_its_own_samples_on_white(channels):
    colour = DEEP[..., : 1 if channels == 2 else 3]
    alpha = 1 if channels == 3 else DEEP[..., channels - 1 : channels] / 65535
    expected = np.round(colour * alpha + 65535 * (1 - alpha)) + np.zeros(3)
    actual = decode.decode_deep(pictures.deep_png(DEEP[..., :channels])).numpy()
    assert actual.dtype == np.uint16
    np.testing.assert_array_equal(actual, expected)


def test_a_deep_png_is_turned_upright():
    data = encode(DEEP[..., :1], exif=pictures.tags(6))
    np.testing.assert_array_equal(decode.decode_deep(data)[..., 0], np.rot90(DEEP[..., 0], -1))
