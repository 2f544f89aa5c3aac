"""The EXIF orientation of a JPEG, PNG or WebP, read in the graph, which has no op for it."""

from collections.abc import Callable

import tensorflow as tf

from zoo.pictures import header
from zoo.pictures.binary import piece, unpack, walk
from zoo.types import Tensor

_NAMES = [b"Exif\0\0", b"eXIf", b"EXIF"]  # In the order of `header.kind`.
_APP1, _START_OF_SCAN, _FILL = 0xFFE1, 0xFFDA, 0xFFFF
_ORIENTATION, _LONG = 0x0112, 4
_ENTRY_BYTES = 12

Part = tuple[Tensor, Tensor, Tensor, Tensor]
"""Of a segment or chunk: whether it is EXIF, its contents' offset and length, and the next one."""


def may_be_in(data: Tensor, kind: Tensor) -> Tensor:
    """False for nearly all files without EXIF, by a search that is quicker than a walk."""
    name = tf.gather(_NAMES, tf.minimum(kind, len(_NAMES) - 1))
    parts = tf.raw_ops.StringSplitV2(input=tf.reshape(data, [1]), sep=name, maxsplit=1).values
    return tf.size(parts) > 1


@tf.function(input_signature=[tf.TensorSpec((), tf.string)], autograph=False)
def orientation(data: Tensor) -> Tensor:
    """The tag's value from 1 to 8; 1, upright, where it is absent or malformed."""

    def look_up() -> Tensor:
        blocks = [
            lambda: _block(data, 2, _jpeg_segment),
            lambda: _block(data, 8, _png_chunk),
            lambda: _block(data, 12, _webp_chunk),
            lambda: tf.constant(b""),
        ]
        return _tag(tf.switch_case(kind, blocks))

    kind = header.kind(data)
    return tf.cond(may_be_in(data, kind), look_up, lambda: tf.constant(1))


def upright(picture: Tensor, orientation: Tensor) -> Tensor:
    """Undo an orientation on a picture (H, W, C)."""

    def turn() -> Tensor:
        swapped = tf.transpose(picture, tf.where(orientation > 4, [1, 0, 2], [0, 1, 2]))
        reversed_axes = tf.gather([[0, 0], [0, 1], [1, 1], [1, 0]], (orientation - 1) % 4)
        return tf.reverse(swapped, tf.where(reversed_axes)[:, 0])

    return tf.cond(orientation == 1, lambda: picture, turn)


def _block(data: Tensor, first: int, read: Callable[[Tensor, Tensor], Part]) -> Tensor:
    """The contents of the first part that is EXIF, or no bytes."""
    end = tf.cast(tf.strings.length(data), tf.int64)
    found, start, length, _ = walk(
        lambda found, start, length, at: ~found & (at < end),
        lambda found, start, length, at: read(data, at),
        (False, end, end, tf.constant(first, tf.int64)),
    )
    return piece(data, tf.where(found, start, end), length)


def _jpeg_segment(data: Tensor, at: Tensor) -> Part:
    marker, length, name = unpack("HHI", data, at)
    following = tf.where(marker == _FILL, at + 1, at + 2 + length)
    is_last = (marker == _START_OF_SCAN) | (marker < 0xFF00)
    is_exif = (marker == _APP1) & (name == int.from_bytes(b"Exif")) & (length > 2)
    return is_exif, at + 4, length - 2, tf.where(is_last, tf.constant(2**62), following)


def _png_chunk(data: Tensor, at: Tensor) -> Part:
    length, name = unpack("II", data, at)
    return name == int.from_bytes(b"eXIf"), at + 8, length, at + 12 + length


def _webp_chunk(data: Tensor, at: Tensor) -> Part:
    name, length = unpack("II", data, at, little=True)
    return name == int.from_bytes(b"EXIF", "little"), at + 8, length, at + 8 + length + length % 2


def _tag(block: Tensor) -> Tensor:
    """Look the orientation up in the first directory of EXIF's TIFF structure."""
    # A JPEG's block has this prefix, and programs that convert JPEGs often keep it.
    tiff = tf.strings.regex_replace(block, r"^(Exif\x00\x00)+", "", replace_global=False)
    little = tf.strings.substr(tiff, 0, 2) == b"II"
    (directory,) = unpack("4xI", tiff, little=little)
    (count,) = unpack("H", tiff, directory, little)
    entries = directory + 2 + _ENTRY_BYTES * tf.range(count)
    tags, types, first, second = unpack("HH4xHH", tiff, entries, little)
    values = tf.where((types == _LONG) & ~little, second, first)
    values = tf.cast(values, tf.int32) * tf.cast((tags == _ORIENTATION) & (values <= 8), tf.int32)
    return tf.maximum(1, tf.reduce_max(values))
