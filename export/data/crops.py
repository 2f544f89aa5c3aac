"""Random resized crops. Sizes are known from the first pass, so only a crop's pixels are read."""

import numpy as np
import tensorflow as tf

from export.data.readers import Reader
from zoo.pictures import decode
from zoo.pictures.binary import seldom
from zoo.pictures.scale import to_pixels
from zoo.pictures.view import View, to_channels
from zoo.types import Tensor

_TRIES = 10
_SMALLEST_AREA, _WIDEST = 0.08, 4 / 3
NOISE = 2 * _TRIES + 2


def boxes(sizes: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A (top, left, height, width) in each of `sizes` (B, 2), from uniform `noise` (B, NOISE).

    Each is the first of ten tries, with 8% to 100% of the area and a ratio from 3:4 to 4:3, that
    fits; or else the largest central box of such a ratio.
    """
    area = sizes.prod(1, keepdims=True) * (
        _SMALLEST_AREA + (1 - _SMALLEST_AREA) * noise[:, :_TRIES]
    )
    ratio = _WIDEST ** (2 * noise[:, _TRIES:-2] - 1)
    tries = np.sqrt(np.stack([area / ratio, area * ratio], -1))
    central = np.minimum(sizes, _WIDEST * sizes[:, ::-1])
    extents = np.maximum(1, np.rint(np.concatenate([tries, central[:, None]], 1)))
    first = (extents <= sizes[:, None]).all(-1).argmax(1)
    extent = extents[np.arange(len(sizes)), first]
    place = np.where(first[:, None] < _TRIES, noise[:, -2:], 0.5)
    return np.hstack([place * (sizes - extent + 1), extent]).astype(np.int32)


def kept_side(view: View) -> int:
    """The short side that larger pictures are reduced to, so that no crop is shrunk by over 2."""
    return 2 * max(view.height, view.width)


def reduced(picture: Tensor, view: View) -> Tensor:
    """The whole picture that crops are taken from, in the view's channels."""
    size = tf.cast(tf.shape(picture)[:2], tf.float32)
    factor = kept_side(view) / tf.reduce_min(size)

    def shrink() -> Tensor:
        smaller = tf.cast(size * factor + 0.5, tf.int32)
        return to_pixels(tf.image.resize(picture, smaller, antialias=True))

    return to_channels(tf.cond(factor < 1, shrink, lambda: picture), view.channels)


def describe(whole: Tensor, file: Tensor | None) -> Tensor:
    """A `reduced` picture's height and width, and 1 if its file's boxes can be decoded alone."""
    size = tf.shape(whole)[:2]
    plain = tf.reduce_all(decode.plain_jpeg_size(file) == size) if file is not None else False
    return tf.concat([size, [tf.cast(plain, tf.int32)]], 0)


def crop(reader: Reader, item: Tensor, description: Tensor, box: Tensor, view: View) -> Tensor:
    """A box of one of the reader's `crop_items`, resized to the view."""

    def partly() -> Tensor:
        pixels = decode.decode_jpeg_box(item, description[:2], box[:2], box[2:])
        return to_channels(pixels, view.channels)

    def whole(item: Tensor) -> Tensor:
        return reduced(reader.picture(item, view.scale), view)

    def wholly() -> Tensor:
        return decode.crop((seldom(whole) if reader.encoded else whole)(item), box[:2], box[2:])

    if reader.boxed:
        pixels = tf.reshape(tf.io.decode_raw(item, tf.uint8), (box[2], box[3], view.channels))
    else:
        pixels = tf.cond(description[2] == 1, partly, wholly) if reader.encoded else wholly()
    # Interpolation cannot leave 0 to 255, so rounding needs no clipping.
    resized = tf.image.resize(tf.cast(pixels, tf.float32), (view.height, view.width))
    return tf.ensure_shape(tf.cast(resized + 0.5, tf.uint8), view.shape)
