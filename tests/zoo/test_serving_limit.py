"""A server refuses, from the header, the files that would take too much of its memory."""

import pytest
import tensorflow as tf

from tests import pictures
from tests.helpers import encode
from tests.pictures import RGB, declaring, patched, png_with, text_chunk
from zoo.pictures.serving_limit import servable


def assert_limit(file_of, height):
    """A file 10,000 pixels wide passes with this height, and is refused with one more row."""
    assert servable(file_of(height)) == file_of(height)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"than a server decodes.* Shrink it"):
        servable(file_of(height + 1))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "GIF frame", "BMP"])
def test_each_format_has_its_limit(kind):
    assert_limit(lambda height: declaring(kind, height, 10_000), 6500 if kind == "JPEG" else 2600)


def test_a_16_bit_png_has_half_the_limit():
    assert_limit(lambda height: patched(declaring("PNG", height, 10_000), 24, "B", 16), 1300)


def test_a_jpeg_of_several_scans_has_the_lower_limit():
    progressive = encode(RGB, "JPEG", progressive=True)
    at = progressive.index(b"\xff\xc2") + 5
    assert_limit(lambda height: patched(progressive, at, ">HH", height, 10_000), 2600)

    def a_scan_a_channel(height):
        start, rest = declaring("JPEG", height, 10_000).split(b"\xff\xda")
        return start + b"\xff\xda\0\x08\1\1\0\0\x3f\0" + rest[12:]

    assert_limit(a_scan_a_channel, 2600)


def test_a_progressive_thumbnail_does_not_lower_a_photos_limit():
    thumbnail, photo = encode(RGB, "JPEG", progressive=True), declaring("JPEG", 6144, 8160)
    data = photo[:2] + b"\xff\xfe" + (len(thumbnail) + 2).to_bytes(2) + thumbnail + photo[2:]
    assert servable(data) == data


def test_small_files_pass_and_decode_names_those_that_are_no_pictures():
    for data in [*pictures.SAMPLES.values(), b"", b"RIFF\0\0\0\0WAVEfmt " + b"\xff" * 20]:
        assert servable(data) == data


def test_a_png_may_have_many_texts_but_not_many_that_unpack_to_megabytes():
    short, long = (text_chunk("zTXt", b"Comment", b"a" * count) for count in (100, 7_000_000))
    assert servable(png_with(*[short] * 50)) == png_with(*[short] * 50)
    with pytest.raises(tf.errors.InvalidArgumentError, match="without its metadata"):
        servable(png_with(*[long] * 50))
