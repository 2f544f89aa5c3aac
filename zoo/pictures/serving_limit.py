"""What a server refuses to decode, so that one small file cannot take all its memory."""

import numpy as np
import tensorflow as tf

from zoo.pictures import gif, header, parts, refusals
from zoo.pictures.binary import contains, piece, require, seldom, unpack
from zoo.types import Tensor

_FILE = tf.TensorSpec((), tf.string)
_SEQUENTIAL_FRAMES = [0xFFC0, 0xFFC1, 0xFFC9]
_PACKED_CHUNKS = [b"zTXt", b"iTXt"]
# libpng unpacks every text chunk and keeps it. These are its limit for one, and ours for all.
_BYTES_A_CHUNK, _TEXT_BYTES = 8_000_000, 128_000_000
_DEFLATE_RATIO = 1032


@tf.function(input_signature=[_FILE], autograph=False)
def servable(data: Tensor) -> Tensor:
    """`data`, once its header shows that decoding it takes a few hundred megabytes at most.

    Any other file raises `tf.errors.InvalidArgumentError`, which states the limits.
    """

    def is_small_jpeg() -> Tensor:
        return _within(tf.image.extract_jpeg_shape(data)[:2], refusals.SERVED_PIXELS)

    small = tf.cond(tf.io.is_jpeg(data), is_small_jpeg, lambda: tf.constant(False))
    return tf.cond(small, lambda: data, lambda: _checked(data))


@seldom
def _checked(data: Tensor) -> Tensor:
    def if_within(size: Tensor, limit: Tensor = refusals.SERVED_PIXELS) -> Tensor:
        return require(_within(size, limit), refusals.TOO_LARGE_TO_SERVE, data)

    def jpeg() -> Tensor:
        limit = tf.where(_has_one_scan(data), refusals.SERVED_JPEG_PIXELS, refusals.SERVED_PIXELS)
        return if_within(tf.image.extract_jpeg_shape(data)[:2], limit)

    def png() -> Tensor:
        limit = tf.where(header.is_deep(data), refusals.SERVED_DEEP_PIXELS, refusals.SERVED_PIXELS)
        return require(
            _has_little_text(data), refusals.MUCH_TEXT, if_within(header.png_size(data), limit)
        )

    def webp() -> Tensor:
        """Other RIFF files have no size, and `decode` says what is wrong with them."""
        return if_within(header.webp_size(data) * tf.cast(piece(data, 8, 4) == b"WEBP", tf.int64))

    branches = [
        jpeg,
        png,
        webp,
        lambda: if_within(gif.size(data)),
        lambda: if_within(header.bmp_size(data)),
        lambda: data,
    ]
    return tf.switch_case(header.kind(data), branches)


def _within(size: Tensor, limit: Tensor) -> Tensor:
    return header.pixels(size) <= tf.cast(limit, tf.float64)


def _has_one_scan(data: Tensor) -> Tensor:
    """With several, as a progressive JPEG has, the decoder holds two more bytes a sample."""

    def note(part: parts.Part, channels: Tensor, whole: Tensor) -> tuple[Tensor, Tensor]:
        in_scan, in_frame = unpack("B4xB", data, part.start)
        channels = tf.where(tf.reduce_any(part.name == _SEQUENTIAL_FRAMES), in_frame, channels)
        return channels, (part.name == parts.START_OF_SCAN) & (in_scan == channels)

    return parts.fold(data, parts.JPEG, note, (np.int64(-1), False))[1]


def _has_little_text(data: Tensor) -> Tensor:
    """Whether a PNG's text fits its limit, however well it is compressed."""
    names = [int.from_bytes(name) for name in _PACKED_CHUNKS]

    def add(part: parts.Part, total: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        most = tf.minimum(part.length * _DEFLATE_RATIO, _BYTES_A_CHUNK)
        total += most * tf.cast(tf.reduce_any(part.name == names), tf.int64)
        return total, part.name == parts.END_OF_PNG

    def by_walking() -> Tensor:
        total, all_seen = parts.fold(data, parts.PNG, add, (np.int64(0), False))
        return all_seen & (total <= _TEXT_BYTES)

    often = _TEXT_BYTES // _BYTES_A_CHUNK // len(_PACKED_CHUNKS)
    many = tf.reduce_any([contains(data, name, often) for name in _PACKED_CHUNKS])
    return tf.cond(many, by_walking, lambda: tf.constant(True))
