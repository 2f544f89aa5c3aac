import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.helpers import encode
from zoo.pictures import decode, exif, files
from zoo.pictures.view import View

PIXELS = np.random.default_rng(0).integers(0, 256, (37, 50, 4), np.uint8)
RGB = PIXELS[..., :3]


def by_pillow(data):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    white = Image.new("RGBA", picture.size, "white")
    return np.asarray(Image.alpha_composite(white, picture))[..., :3].astype(int)


def oriented(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x010F], tags[0x0112] = "A maker, before the orientation", orientation
    return encode(RGB, "JPEG", exif=tags, icc_profile=b"x" * 99, comment=b"hello")


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")],
        ("JPEG", "RGB", {"progressive": True}),
        *[("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")],
        *[("WEBP", mode, {"lossless": True}) for mode in ("RGB", "RGBA")],
        *[("TIFF", mode, {}) for mode in ("RGB", "RGBA", "L")],
        ("GIF", "RGB", {}),
        ("BMP", "RGB", {}),
    ],
)
def test_a_file_gives_pillows_picture(kind, mode, options, tmp_path):
    data = encode(PIXELS, kind, mode, **options)
    (tmp_path / "wrongly named.jpg").write_bytes(data)
    actual = decode.decode(files.read(tmp_path / "wrongly named.jpg"))
    np.testing.assert_allclose(actual, by_pillow(data), atol=1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled(kind, tmp_path):
    (tmp_path / "deep").write_bytes(encode(RGB[..., :1].astype(np.uint16) * 257, kind))
    np.testing.assert_array_equal(decode.decode(files.read(tmp_path / "deep"))[..., 0], RGB[..., 0])


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("orientation", range(10))
def test_a_jpeg_is_turned_upright(orientation, endian):
    data = oriented(orientation, endian)
    np.testing.assert_array_equal(decode.decode(data), by_pillow(data))


@given(st.integers(2, 120), st.binary(min_size=1, max_size=6), st.booleans())
def test_a_damaged_header_still_gives_an_orientation(at, junk, cut):
    data = oriented(6)
    data = data[:at] + junk + (b"" if cut else data[at + len(junk) :])
    assert 1 <= exif.orientation(tf.constant(data)) <= 8


@given(st.integers(0, 36), st.integers(0, 49), st.integers(1, 37), st.integers(1, 50))
def test_a_box_of_a_jpeg_has_the_same_pixels_as_the_whole(top, left, height, width):
    data = encode(RGB, "JPEG")
    expected = decode.decode(data)[top : top + height, left : left + width]
    corner, extent = tf.constant([top, left]), tf.shape(expected)[:2]
    actual = decode.decode_jpeg_box(data, decode.plain_jpeg_size(data), corner, extent)
    np.testing.assert_array_equal(actual, expected)


def test_the_view_is_pillows_centre_crop_resize_and_grey():
    box = Image.fromarray(RGB).crop((10, 3, 40, 33))  # 0.8 x 37 rounds to 30.
    expected = np.asarray(box.resize((12, 12), Image.Resampling.BILINEAR).convert("L"))
    np.testing.assert_allclose(View(12, 12, 1, 0.8).of(RGB[None])[0, ..., 0], expected, atol=1)


@given(st.integers(1, 37), st.integers(1, 50), st.sampled_from([1, 3]), st.sampled_from([1, 3]))
def test_the_view_is_the_same_when_shapes_are_known_only_at_run_time(height, width, has, wants):
    view, picture = View(6, 8, wants, 0.875), RGB[None, :height, :width, :has]
    dynamic = tf.function(view.of, [tf.TensorSpec([None] * 4, tf.uint8)], autograph=False)
    np.testing.assert_array_equal(dynamic(picture), view.of(picture))


def test_find_skips_litter_and_does_not_follow_links_in_circles(tmp_path):
    kept = ["B [1].JPG", "é/deep/a b.png"]
    for name in [*kept, "._a.jpg", "notes.txt", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "é/again").symlink_to(tmp_path)
    assert list(files.find(tmp_path)) == [str(tmp_path / name) for name in kept]
