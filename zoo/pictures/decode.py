"""From a file's bytes to pixels: the one decoder behind training, the commands and serving."""

import tensorflow as tf

from zoo.pictures import bmp, exif, gif, header, metadata, refusals
from zoo.pictures.binary import contains, piece, require, seldom, unpack
from zoo.types import Tensor

_FILE = tf.TensorSpec((), tf.string)
# libjpeg's own default, which Pillow uses too. TensorFlow's is several grey levels off.
_DCT = "INTEGER_ACCURATE"
# TensorFlow refuses a JPEG of 2**29 samples, so one with more pixels than this is read halved.
_LARGEST_WHOLE_JPEG = 130_000_000
# Viewers take all CMYK to be inverted, and TensorFlow only after this marker. A file's own
# marker comes later, and overrides it.
_ADOBE_START = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0\0"
_PNG_WITH_ALPHA = 4  # The first such colour type.


@tf.function(input_signature=[_FILE], autograph=False)
def decode(data: Tensor) -> Tensor:
    """A JPEG, PNG, WebP, GIF or BMP file as upright uint8 (H, W, 3), transparency on white.

    An animation gives its first frame. Any other file, a damaged one, or one that declares over
    `refusals.MAX_PIXELS` raises `tf.errors.InvalidArgumentError`.
    """

    def is_plain() -> Tensor:
        _, huge, cmyk = _jpeg_header(data)
        return ~(huge | cmyk | metadata.may_be_in_jpeg(data))

    plain = tf.cond(tf.io.is_jpeg(data), is_plain, lambda: tf.constant(False))
    picture = tf.cond(plain, lambda: jpeg_pixels(data), lambda: _any_picture(data))
    return tf.ensure_shape(picture, (None, None, 3))


@seldom
def decode_deep(data: Tensor) -> Tensor:
    """A 16-bit PNG's own samples as upright uint16 (H, W, 3), with transparency on white."""
    picture = exif.upright(_png(data, tf.uint16), exif.orientation(data))
    return tf.ensure_shape(picture, (None, None, 3))


def plain_jpeg_size(data: Tensor) -> Tensor:
    """The height and width of a JPEG whose boxes can be decoded alone, and otherwise zeros."""

    def size() -> Tensor:
        size, huge, cmyk = _jpeg_header(data)
        return size * tf.cast(~huge & ~cmyk & (exif.orientation(data) == 1), tf.int32)

    return tf.cond(tf.io.is_jpeg(data), size, lambda: tf.zeros(2, tf.int32))


def decode_jpeg_box(data: Tensor, size: Tensor, corner: Tensor, extent: Tensor) -> Tensor:
    """The same pixels as a crop of `decode`, for a plain JPEG, without decoding the rest."""
    # Chroma is interpolated from its neighbours, so a box's edge is exact only with a margin.
    first, last = tf.maximum(corner - 4, 0), tf.minimum(corner + extent + 4, size)
    window = tf.concat([first, last - first], 0)
    pixels = tf.io.decode_and_crop_jpeg(data, window, 3, dct_method=_DCT)
    return crop(pixels, corner - first, extent)


def crop(picture: Tensor, corner: Tensor, extent: Tensor) -> Tensor:
    channels = picture.shape[-1]
    box = tf.slice(picture, tf.concat([corner, [0]], 0), tf.concat([extent, [channels]], 0))
    return tf.ensure_shape(box, (None, None, channels))


@seldom
def _any_picture(data: Tensor) -> Tensor:
    branches = [
        lambda: _jpeg(data),
        lambda: _png(data),
        lambda: _webp(data),
        lambda: gif.decode(data),
        lambda: _on_white(bmp.decode(data), 255),
        lambda: require(False, refusals.NO_PICTURE, tf.zeros((1, 1, 3), tf.uint8)),
    ]
    return exif.upright(tf.switch_case(header.kind(data), branches), exif.orientation(data))


def _jpeg_header(data: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The declared size, whether it is too large to be read whole, and whether it is CMYK."""
    size, channels = tf.split(tf.image.extract_jpeg_shape(data), [2, 1])
    huge = tf.reduce_prod(tf.cast(size, tf.int64)) > _LARGEST_WHOLE_JPEG
    return size, huge, tf.squeeze(channels) == 4


def jpeg_pixels(data: Tensor, ratio: int = 1) -> Tensor:
    """Return a JPEG's pixels as they are stored, with each side divided by 1, 2, 4 or 8."""
    return tf.io.decode_jpeg(data, 3, ratio, dct_method=_DCT)


def _jpeg(data: Tensor) -> Tensor:
    size, huge, cmyk = _jpeg_header(data)
    rest = tf.strings.substr(header.within_limit(data, size), 2, -1)
    marked = tf.where(cmyk, _ADOBE_START, _ADOBE_START[:2]) + rest
    return tf.cond(huge, lambda: jpeg_pixels(marked, 2), lambda: jpeg_pixels(marked))


def _png(data: Tensor, dtype: tf.DType = tf.uint8) -> Tensor:
    data = header.within_limit(data, header.png_size(data))
    depth, colour_type = unpack("24xBB", data)

    def with_alpha() -> Tensor:
        # Where the file has no alpha, TensorFlow fills in the largest value of its bit depth.
        opaque = tf.cast(2 ** tf.minimum(depth, 8 * dtype.size) - 1, dtype)
        return _on_white(tf.io.decode_png(data, 4, dtype), opaque)

    may_have_alpha = (colour_type >= _PNG_WITH_ALPHA) | contains(data, b"tRNS")
    return tf.cond(may_have_alpha, with_alpha, lambda: tf.io.decode_png(data, 3, dtype))


def _webp(data: Tensor) -> Tensor:
    data = require(piece(data, 8, 4) == b"WEBP", refusals.NO_PICTURE, data)
    data = header.within_limit(data, header.webp_size(data))
    return _on_white(tf.raw_ops.DecodeImage(contents=data, expand_animations=False), 255)


def _on_white(picture: Tensor, opaque: Tensor) -> Tensor:
    """A picture (H, W, 3 or 4) of uint8 or uint16 without its alpha."""
    white, wide = picture.dtype.max, tf.uint16 if picture.dtype == tf.uint8 else tf.uint32
    colour, alpha = tf.split(picture, [3, -1], -1)

    def blend() -> Tensor:
        ink = tf.cast(white - colour, wide) * tf.cast(alpha, wide)
        return white - tf.cast(tf.truncatediv(ink + white // 2, white), picture.dtype)

    return tf.cond(tf.reduce_all(alpha == opaque), lambda: colour, blend)
