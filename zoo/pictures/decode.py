"""From a file's bytes to pixels: the one decoder behind training and serving."""

import tensorflow as tf

from zoo.pictures import exif
from zoo.pictures.view import to_pixels
from zoo.types import Tensor

# libjpeg's own default, which Pillow uses too. TensorFlow's is several grey levels off.
_DCT = "INTEGER_ACCURATE"


@tf.function(input_signature=[tf.TensorSpec((), tf.string)], autograph=False)
def decode(data: Tensor) -> Tensor:
    """A JPEG, PNG, WebP, GIF or BMP file as upright uint8 (H, W, 3), transparency on white."""

    def jpeg() -> Tensor:
        return exif.upright(tf.io.decode_jpeg(data, 3, dct_method=_DCT), exif.orientation(data))

    def png() -> Tensor:
        # Where the file has no alpha, TensorFlow fills in the largest value of its bit depth.
        depth = tf.cast(tf.io.decode_raw(tf.strings.substr(data, 24, 1), tf.uint8)[0], tf.int32)
        return _on_white(
            tf.io.decode_png(data, 4), tf.cast(2 ** tf.minimum(depth, 8) - 1, tf.uint8)
        )

    def webp() -> Tensor:
        return _on_white(tf.raw_ops.DecodeImage(contents=data, expand_animations=False))

    def other() -> Tensor:
        return tf.raw_ops.DecodeImage(contents=data, channels=3, expand_animations=False)

    start = tf.strings.substr(data, 0, 3)
    known = tf.concat([start == [b"\xff\xd8\xff", b"\x89PN", b"RIF"], [True]], 0)
    kind = tf.argmax(known, output_type=tf.int32)
    return tf.ensure_shape(tf.switch_case(kind, [jpeg, png, webp, other]), (None, None, 3))


def plain_jpeg_size(data: Tensor) -> Tensor:
    """The height and width of a JPEG that is stored upright, and zeros for any other file."""

    def size() -> Tensor:
        return tf.image.extract_jpeg_shape(data)[:2] * tf.cast(exif.orientation(data) == 1, "int32")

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


def _on_white(picture: Tensor, opaque: Tensor = 255) -> Tensor:
    colour, alpha = picture[..., :3], picture[..., 3:]

    def blend() -> Tensor:
        cover = tf.cast(alpha, tf.float32) / 255
        return to_pixels(tf.cast(colour, tf.float32) * cover + 255 * (1 - cover))

    return tf.cond(tf.reduce_all(alpha == opaque), lambda: colour, blend)
