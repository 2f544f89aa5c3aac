"""A file's format and declared size, read in the graph before any pixel is decoded."""

import tensorflow as tf

from zoo.pictures import refusals
from zoo.pictures.binary import require, unpack
from zoo.types import Tensor

_STARTS = [b"\xff\xd8\xff", b"\x89PNG", b"RIFF", b"GIF8", b"BM"]
_OS2_HEADER_BYTES = 12


def kind(data: Tensor) -> Tensor:
    """0 to 4 for JPEG, PNG, WebP, GIF and BMP, and 5 for any other file."""
    starts = [*_STARTS, b""]
    found = tf.strings.substr(data, [0] * len(starts), [len(start) for start in starts])
    return tf.argmax(found == starts, output_type=tf.int32)


def within_limit(data: Tensor, size: Tensor) -> Tensor:
    """`data`, unless its (height, width) is too large."""
    return require(pixels(size) <= refusals.MAX_PIXELS, refusals.TOO_LARGE, data)


def pixels(size: Tensor) -> Tensor:
    """The product of a height and a width, as a float64, which no declared size overflows."""
    return tf.reduce_prod(tf.cast(size, tf.float64))


def is_deep(data: Tensor) -> Tensor:
    """Whether a file is a PNG with 16 bits a sample, as `files.read` gives every deep picture."""
    start = tf.io.decode_raw(tf.strings.substr(data, 0, 25), tf.uint8, fixed_length=25)
    return tf.reduce_all(tf.gather(start, [0, 1, 2, 3, 24]) == list(b"\x89PNG\x10"))


def png_size(data: Tensor) -> Tensor:
    width, height = unpack("16xII", data)
    return tf.stack([height, width])


def webp_size(data: Tensor) -> Tensor:
    """Each kind of first chunk, VP8X, VP8L or plain VP8, spells the size in its own way."""
    chunk, lossless, *lossy = unpack("15xB5xIxHH", data, little=True)
    # The canvas's sides have 24 bits each, and share the middle word.
    low, middle, high = unpack("24xHHH", data, little=True)
    canvas = [high * 2**8 + middle // 2**8, middle % 2**8 * 2**16 + low]
    simple = tf.where(chunk == ord("L"), [lossless // 2**14, lossless], lossy[::-1]) % 2**14
    size = tf.where(chunk == ord("X"), canvas, simple)
    return size + tf.cast(chunk != ord(" "), tf.int64)


def gif_size(data: Tensor) -> Tensor:
    """The size of the canvas. A frame declares its own as well."""
    width, height = unpack("6xHH", data, little=True)
    return tf.stack([height, width])


def bmp_size(data: Tensor) -> Tensor:
    length, width, height = unpack("14xIII", data, little=True)
    # A negative height means that the rows run downwards.
    size = [tf.minimum(height, 2**32 - height), width]
    return tf.where(length == _OS2_HEADER_BYTES, [width // 2**16, width % 2**16], size)
