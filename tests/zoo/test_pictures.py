import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import encode
from tests.pictures import RGB, SAMPLES
from zoo.pictures import decode
from zoo.pictures.view import View


@pytest.mark.parametrize("name", ["JPEG turned", "JPEG CMYK unmarked", "PNG RGB"])
def test_only_a_plain_jpeg_is_decoded_a_box_at_a_time(name):
    assert not decode.plain_jpeg_size(SAMPLES[name]).numpy().any()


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


def test_bytes_and_floats_give_the_same_view():
    view = View(9, 9, 3)
    np.testing.assert_array_equal(view.of(RGB[None, :18]), view.of(np.float32(RGB[None, :18])))
