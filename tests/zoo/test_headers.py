"""The two things that the graph reads by itself, against Pillow."""

import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests import pictures
from tests.helpers import encode
from tests.pictures import RGB, by_pillow, tags
from zoo.pictures import binary, decode, exif, header

KINDS = st.sampled_from(["JPEG", "PNG", "WEBP"])
SIZES = {
    "PNG": header.png_size,
    "WEBP": header.webp_size,
    "GIF": header.gif_size,
    "BMP": header.bmp_size,
}


@given(st.binary(max_size=12), st.integers(0, 14), st.booleans())
def test_fields_are_read_as_struct_reads_them(data, at, little):
    expected = struct.unpack_from("><"[little] + "BxHI", data + bytes(22), at)
    for order in (little, tf.constant(little)):
        assert tuple(binary.unpack("BxHI", data, at, order)) == expected


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@given(st.integers(0, 9), st.sampled_from("<>"), st.integers(0, 70_000), st.integers(1, 9))
def test_a_picture_is_turned_upright(kind, orientation, endian, profile, side):
    data = encode(RGB[:side, :11], kind, exif=tags(orientation, endian), icc_profile=b"x" * profile)
    np.testing.assert_array_equal(decode.decode(data), by_pillow(data))


@given(st.integers(1, 8), st.sampled_from("<>"), st.booleans(), st.integers(0, 3), st.booleans())
def test_unusual_jpeg_layouts_give_pillows_orientation(value, endian, long, fill, after_tables):
    entry = struct.pack(endian + ("HHII" if long else "HHIH2x"), 0x0112, 3 + long, 1, value)
    start = b"Exif\0\0" + (b"II" if endian == "<" else b"MM")
    block = start + struct.pack(endian + "HIH", 42, 8, 1) + entry + bytes(4)
    data = encode(RGB, "JPEG", xmp=b"<another APP1/>")
    at = data.index(b"\xff\xda") if after_tables else 2
    segment = b"\xff" * fill + struct.pack(">HH", 0xFFE1, len(block) + 2) + block
    data = data[:at] + segment + data[at:]
    assert exif.orientation(data) == Image.open(io.BytesIO(data)).getexif()[0x0112] == value


def test_the_tag_of_an_embedded_file_is_not_the_pictures():
    inner = encode(RGB[:2, :2], "JPEG", exif=tags(6))
    assert exif.orientation(encode(RGB, "JPEG", comment=inner) + inner) == 1


@given(KINDS, st.integers(-12, 90), st.binary(min_size=1, max_size=6), st.booleans())
def test_a_damaged_header_still_gives_an_orientation(kind, offset, junk, cut):
    data = encode(RGB, kind, exif=tags(6))
    at = data.index(b"II*\0") + offset
    data = data[:at] + junk + (b"" if cut else data[at + len(junk) :])
    assert 1 <= exif.orientation(data) <= 8


@pytest.mark.parametrize(
    ("kind", "options"),
    [*[(kind, {}) for kind in SIZES], ("WEBP", {"lossless": True}), ("WEBP", {"exif": tags(1)})],
)
@given(st.integers(1, 16_383), st.integers(1, 3), st.booleans())
def test_a_files_size_is_pillows(kind, options, long, short, tall):
    data = pictures.saved(Image.new("L", (short, long) if tall else (long, short)), kind, **options)
    assert tuple(SIZES[kind](data)) == Image.open(io.BytesIO(data)).size[::-1]


@pytest.mark.parametrize(("kind", "bits"), [("PNG", 31), ("WEBP", 24), ("GIF", 16), ("BMP", 31)])
@given(st.data())
def test_any_declared_size_is_read(kind, bits, draws):
    size = draws.draw(st.tuples(*[st.integers(1, 2**bits - 1)] * 2))
    assert tuple(SIZES[kind](pictures.declaring(kind, *size))) == size


def test_the_limit_is_exact_and_does_not_overflow():
    header.within_limit(b"", [10_000, 25_000])
    for size in ([10_000, 25_001], [2**32, 2**32]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="250,000,000"):
            header.within_limit(b"", size)
