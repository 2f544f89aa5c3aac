"""A GIF's first frame, on white.

TensorFlow paints transparency black, ignores the canvas, and unpacks every frame whatever size it
declares. So it is handed a GIF of the first frame alone, whose transparent colour is white.
"""

import tensorflow as tf

from zoo.pictures import header, refusals
from zoo.pictures.binary import piece, require, unpack, walk
from zoo.types import Tensor

_EXTENSION, _FRAME, _CONTROL = 0x21, 0x2C, 0xF9
_SCREEN_BYTES, _FRAME_BYTES = 13, 10
_OPAQUE = 256  # As a transparent colour, it lies just past the largest palette.


def decode(data: Tensor) -> Tensor:
    """The picture as uint8 (H, W, 3)."""
    shared, at, transparent, canvas = _layout(data)
    marker, left, top, width, height, flags = unpack("BHHHHB", data, at, little=True)
    corner, extent = tf.stack([top, left]), tf.stack([height, width])
    data = header.within_limit(require(marker == _FRAME, refusals.DAMAGED, data), canvas)

    own = _palette_bytes(flags)
    palettes = piece(data, at + _FRAME_BYTES, own), piece(data, _SCREEN_BYTES, shared)
    start, sides = at + _FRAME_BYTES + own, piece(data, at + 5, 4)
    parts = [
        *(b"GIF89a", sides, b"\xf7\0\0", _whitened(tf.where(own > 0, *palettes), transparent)),
        *(b",\0\0\0\0", sides, tf.gather([b"\0", b"\x40"], flags // 0x40 % 2)),  # Interlacing.
        *(piece(data, start, _after_blocks(data, start + 1) - start), b";"),
    ]
    frame = tf.raw_ops.DecodeImage(contents=tf.strings.join(parts), expand_animations=False)
    margins = tf.pad(tf.stack([corner, canvas - corner - extent], 1), [[0, 1], [0, 0]])
    return tf.pad(frame, margins, constant_values=255)


def size(data: Tensor) -> Tensor:
    """The height and width that `decode` gives: the canvas, grown to hold the first frame."""
    return _layout(data)[-1]


@tf.function(input_signature=[tf.TensorSpec((), tf.string)], autograph=False)
def _layout(data: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shared palette's length, the first frame's offset and transparent colour, and `size`."""
    (flags,) = unpack("10xB", data)
    shared = _palette_bytes(flags)
    at, transparent = _first_frame(data, _SCREEN_BYTES + shared)
    left, top, width, height = unpack("xHHHH", data, at, little=True)
    canvas = tf.maximum(header.gif_size(data), tf.stack([top + height, left + width]))
    return shared, at, transparent, canvas


def _palette_bytes(flags: Tensor) -> Tensor:
    return tf.bitwise.left_shift(flags // 0x80 * 6, flags % 8)


def _whitened(palette: Tensor, colour: Tensor) -> Tensor:
    """A palette filled up to 256 colours, one of which is replaced by white."""
    colours = tf.strings.substr(palette + bytes(768), tf.range(0, 768, 3), tf.fill([256], 3))
    chosen = tf.range(256, dtype=tf.int64) == colour
    return tf.strings.reduce_join(tf.where(chosen, b"\xff\xff\xff", colours))


def _first_frame(data: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
    """Pass the extensions at `at`. Gives the frame's offset and its transparent colour."""

    def skip(at: Tensor, transparent: Tensor) -> tuple[Tensor, Tensor]:
        label, flags, colour = unpack("xBxB2xB", data, at)
        declared = (label == _CONTROL) & (flags % 2 == 1)
        return _after_blocks(data, at + 2), tf.where(declared, colour, transparent)

    def is_extension(at: Tensor, _: Tensor) -> Tensor:
        return unpack("B", data, at)[0] == _EXTENSION

    start = at, tf.constant(_OPAQUE, tf.int64)
    return walk(is_extension, skip, start)


def _after_blocks(data: Tensor, at: Tensor) -> Tensor:
    """The end of a run of blocks. Each starts with its length, and the last is empty."""

    def skip(at: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        (length,) = unpack("B", data, at)
        return at + 1 + length, length > 0

    return walk(lambda _, more: more, skip, (at, True))[0]
