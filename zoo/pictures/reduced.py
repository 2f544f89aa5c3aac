"""Views of large JPEGs that are decoded at a half, a quarter or an eighth of their size."""

from collections.abc import Callable

import tensorflow as tf

from zoo.pictures.decode import jpeg_pixels, plain_jpeg_size
from zoo.pictures.scale import to_pixels
from zoo.pictures.view import View, to_channels
from zoo.types import Tensor

_RATIOS = 2, 4, 8
# The decoder filters more crudely than the resizer, so it leaves this many pixels to each of the
# view's, along each side, and this many in all.
_MARGIN, _LEAST_SIDE = 2, 160
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}


def view_of(data: Tensor, view: View, exactly: Callable[[], Tensor]) -> Tensor:
    """In a graph, a large JPEG's view to a fraction of a level. Other files get `exactly()`."""
    if not view.scale.keeps("uint8"):
        return exactly()
    top, left, rows, columns = view.box(*tf.unstack(plain_jpeg_size(data)))
    corner, extent = tf.cast([top, left], tf.float32), tf.cast([rows, columns], tf.float32)
    scale = view.shape[:2] / extent

    def at(ratio: int) -> Tensor:
        first = tf.round(corner / ratio)
        row, column = tf.unstack(tf.cast(first, tf.int32))
        box = jpeg_pixels(data, ratio)[
            row : (top + rows) // ratio, column : (left + columns) // ratio
        ]
        resized = tf.raw_ops.ScaleAndTranslate(
            images=box[None],
            size=view.shape[:2],
            scale=scale * ratio,
            translation=(first * ratio - corner) * scale,
            kernel_type=_KERNELS[view.interpolation],
        )
        return tf.reshape(to_channels(to_pixels(resized), view.channels), view.shape)

    least = [max(_MARGIN * side, _LEAST_SIDE) for side in view.shape[:2]]
    allowed = tf.reduce_min(extent / least) >= tf.constant(_RATIOS, tf.float32)
    branches = [exactly, *(lambda ratio=ratio: at(ratio) for ratio in _RATIOS)]
    return tf.switch_case(tf.math.count_nonzero(allowed, dtype=tf.int32), branches)
