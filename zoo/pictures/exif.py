"""A JPEG's EXIF orientation, read in the graph, which has no op for it."""

import tensorflow as tf

from zoo.types import Tensor

_APP0 = 0xFFE0
_EXIF = [0xFFE1, 0, 0x4578, 0x6966, 0]  # APP1, any length, and "Exif" with two zeros.
_ORIENTATION = 0x0112
_ENTRY_BYTES = 12


def orientation(jpeg: Tensor) -> Tensor:
    """The tag's value from 1 to 8; 1, upright, where it is absent or malformed."""

    def header(at: Tensor) -> Tensor:
        """A segment's marker, its length, and its first six bytes, as five 16-bit numbers."""
        raw = tf.strings.substr(jpeg, tf.minimum(at, length), 10)
        numbers = tf.io.decode_raw(raw, tf.uint16, little_endian=False, fixed_length=10)
        return tf.cast(tf.reshape(numbers, [5]), tf.int32)

    def is_exif(head: Tensor) -> Tensor:
        return tf.reduce_all((head == _EXIF) | [False, True, False, False, False])

    def is_other_metadata(at: Tensor, head: Tensor) -> Tensor:
        return (head[0] >= _APP0) & ~is_exif(head)

    def skip(at: Tensor, head: Tensor) -> tuple[Tensor, Tensor]:
        following = at + 2 + head[1]
        return following, header(following)

    length, first = tf.strings.length(jpeg), tf.constant(2)
    at, head = tf.while_loop(is_other_metadata, skip, (first, header(first)))
    return tf.cond(
        is_exif(head), lambda: _tag(_bytes(jpeg, at + 10, 2**16)), lambda: tf.constant(1)
    )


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
