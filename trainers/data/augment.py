"""Augmentations as pure functions of a picture and of uniform noise from [0, 1)."""

import math

import tensorflow as tf

from zoo.pictures import decode
from zoo.pictures.view import View, to_channels, to_pixels
from zoo.types import Tensor

_TRIES = 10
_SMALLEST_AREA, _WIDEST = 0.08, 4 / 3
CROP_NOISE = 2 * _TRIES + 2


def shift(images: Tensor, noise: Tensor, pixels: int) -> Tensor:
    """Move each of (B, H, W, C) by up to `pixels` each way, on black. `noise` is (B, 2)."""
    _, height, width, _ = images.shape
    pixels = min(pixels, height - 1, width - 1)
    margin = [[0, 0], [pixels, pixels], [pixels, pixels], [0, 0]]
    padded = tf.pad(images, margin)
    corners = tf.cast(noise * (2 * pixels + 1), tf.int32)
    rows = tf.gather(padded, corners[:, :1] + tf.range(height), axis=1, batch_dims=1)
    return tf.gather(rows, corners[:, 1:] + tf.range(width), axis=2, batch_dims=1)


def mirror(images: Tensor, chosen: Tensor) -> Tensor:
    """Flip the chosen ones of (B, H, W, C) from left to right."""
    count = tf.shape(images)[0]
    both = tf.concat([images, tf.reverse(images, [2])], 0)
    return tf.gather(both, tf.range(count) + count * tf.cast(chosen, tf.int32))


def crop_box(size: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The corner and extent of a box with 8% to 100% of the area and a ratio from 3:4 to 4:3.

    It is the first of ten tries that fits, or else the largest central box of such a ratio.
    """
    sides = tf.cast(size, tf.float32)
    area = sides[0] * sides[1] * (_SMALLEST_AREA + (1 - _SMALLEST_AREA) * noise[:_TRIES])
    ratio = tf.exp(math.log(_WIDEST) * (2 * noise[_TRIES:-2] - 1))
    tries = tf.sqrt(tf.stack([area / ratio, area * ratio], 1))
    central = tf.minimum(sides, _WIDEST * tf.reverse(sides, [0]))
    boxes = tf.maximum(1, tf.cast(tf.concat([tries, [central]], 0) + 0.5, tf.int32))
    first = tf.argmax(tf.reduce_all(boxes <= size, 1))
    extent = boxes[first]
    place = tf.where(first < _TRIES, noise[-2:], 0.5)
    slack = size - extent
    return tf.minimum(tf.cast(place * tf.cast(slack + 1, tf.float32), tf.int32), slack), extent


def kept_side(view: View) -> int:
    """The short side that larger pictures are reduced to, so that no crop is resized by over 2."""
    return 2 * max(view.height, view.width)


def reduced(picture: Tensor, view: View) -> Tensor:
    """The whole picture that random crops are taken from, in the view's channels."""
    size = tf.cast(tf.shape(picture)[:2], tf.float32)
    factor = kept_side(view) / tf.reduce_min(size)

    def shrink() -> Tensor:
        smaller = tf.cast(size * factor + 0.5, tf.int32)
        return to_pixels(tf.image.resize(picture, smaller, antialias=True))

    return to_channels(tf.cond(factor < 1, shrink, lambda: picture), view.channels)


def random_crop(picture: Tensor, noise: Tensor, view: View) -> Tensor:
    """A random box of a picture (H, W, C), resized to the view."""
    picture = reduced(picture, view)
    return _resized(decode.crop(picture, *crop_box(tf.shape(picture)[:2], noise)), view)


def random_crop_of_file(data: Tensor, noise: Tensor, view: View) -> Tensor:
    """`random_crop` of a picture file. Of an ordinary JPEG, only the box is decoded."""
    size = decode.plain_jpeg_size(data)
    short = tf.reduce_min(size)

    def partly() -> Tensor:
        box = decode.decode_jpeg_box(data, size, *crop_box(size, noise))
        return _resized(to_channels(box, view.channels), view)

    def wholly() -> Tensor:
        return random_crop(decode.decode(data), noise, view)

    return tf.cond((short > 0) & (short <= kept_side(view)), partly, wholly)


def _resized(box: Tensor, view: View) -> Tensor:
    # Interpolation cannot leave 0 to 255, so rounding needs no clipping.
    resized = tf.cast(tf.image.resize(box, (view.height, view.width)) + 0.5, tf.uint8)
    return tf.ensure_shape(resized, view.shape)
