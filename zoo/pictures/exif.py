"""A JPEG's EXIF orientation, read in the graph, which has no op for it."""

import tensorflow as tf

from zoo.types import Tensor

_APP0, _APP1, _COMMENT = 0xFFE0, 0xFFE1, 0xFFFE
_ORIENTATION = 0x0112
_ENTRY_BYTES = 12


def orientation(jpeg: Tensor) -> Tensor:
    """The tag's value from 1 to 8; 1, upright, where it is absent or malformed."""

    def marker(at: Tensor) -> Tensor:
        return _number(jpeg, at, tf.uint16)

    def is_exif(at: Tensor) -> Tensor:
        return (marker(at) == _APP1) & (_bytes(jpeg, at + 4, 6) == b"Exif\0\0")

    def is_other_metadata(at: Tensor) -> Tensor:
        return (marker(at) >= _APP0) & (marker(at) <= _COMMENT) & ~is_exif(at)

    def skip(at: Tensor) -> tuple[Tensor]:
        return (at + 2 + _number(jpeg, at + 2, tf.uint16),)

    (at,) = tf.while_loop(is_other_metadata, skip, (tf.constant(2),))
    return tf.cond(is_exif(at), lambda: _tag(_bytes(jpeg, at + 10, 2**16)), lambda: tf.constant(1))


def upright(picture: Tensor, orientation: Tensor) -> Tensor:
    """Undo an orientation on a picture (H, W, C)."""

    def turn() -> Tensor:
        swapped = tf.transpose(picture, tf.where(orientation > 4, [1, 0, 2], [0, 1, 2]))
        reversed_axes = tf.gather([[0, 0], [0, 1], [1, 1], [1, 0]], (orientation - 1) % 4)
        return tf.reverse(swapped, tf.where(reversed_axes)[:, 0])

    return tf.cond(orientation == 1, lambda: picture, turn)


def _tag(tiff: Tensor) -> Tensor:
    """Look the orientation up in the first directory of EXIF's TIFF structure."""
    little = _bytes(tiff, 0, 2) == b"II"

    def read(at: Tensor, dtype: tf.DType) -> Tensor:
        return tf.where(little, _number(tiff, at, dtype, little=True), _number(tiff, at, dtype))

    directory = tf.clip_by_value(read(4, tf.int32), 0, 2**16)
    entries = directory + 2 + _ENTRY_BYTES * tf.range(read(directory, tf.uint16))
    values = read(entries + 8, tf.uint16)
    found = (read(entries, tf.uint16) == _ORIENTATION) & (values <= 8)
    return tf.maximum(1, tf.reduce_max(tf.where(found, values, 1)))


def _bytes(data: Tensor, at: Tensor, count: int) -> Tensor:
    at = tf.minimum(at, tf.strings.length(data))
    return tf.strings.substr(data, at, tf.fill(tf.shape(at), count))


def _number(data: Tensor, at: Tensor, dtype: tf.DType, little: bool = False) -> Tensor:
    """The integers at these offsets; 0 past the end."""
    raw = _bytes(data, at, dtype.size)
    numbers = tf.io.decode_raw(raw, dtype, little_endian=little, fixed_length=dtype.size)
    return tf.reshape(tf.cast(numbers, tf.int32), tf.shape(at))
