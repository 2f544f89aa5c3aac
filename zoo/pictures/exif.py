"""The orientation of a JPEG, PNG or WebP, read in the graph, which has no op for it.

It is Pillow's: the EXIF tag, and where there is none, the XMP property.
"""

import tensorflow as tf

from zoo.pictures import metadata
from zoo.pictures.binary import contains, seldom, unpack
from zoo.types import Tensor

_BYTES = tf.TensorSpec((), tf.string)
_TAG, _PROPERTY = 0x0112, "tiff:Orientation"
_ENTRY_BYTES = 12
_ABSENT = -1
_NEARLY_A_SEGMENT = 60_000  # EXIF goes on in a further segment only when it has filled one.
# The bytes in a value of each TIFF type, for those that are integers or fractions.
_WIDTHS = [0, 0, 0, 2, 4, 8, 0, 0, 2, 4, 8, 0]


@tf.function(input_signature=[_BYTES], autograph=False)
def orientation(data: Tensor) -> Tensor:
    """A value from 1 to 8; 1, upright, where it is absent or malformed."""

    def look_up() -> Tensor:
        value = tf.cond(tf.io.is_jpeg(data), lambda: _in_jpeg(data), lambda: _anywhere(data))
        return tf.where((value >= 1) & (value <= 8), value, 1)

    return tf.cond(metadata.may_be_in(data), look_up, lambda: tf.constant(1))


def upright(picture: Tensor, orientation: Tensor) -> Tensor:
    """Undo an orientation on a picture (H, W, C)."""

    def turn() -> Tensor:
        swapped = tf.transpose(picture, tf.where(orientation > 4, [1, 0, 2], [0, 1, 2]))
        reversed_axes = tf.gather([[0, 0], [0, 1], [1, 1], [1, 0]], (orientation - 1) % 4)
        return tf.reverse(swapped, tf.where(reversed_axes)[:, 0])

    return tf.cond(orientation == 1, lambda: picture, turn)


@seldom
def _in_jpeg(data: Tensor) -> Tensor:
    """Walking all segments takes as long as decoding a small photo, so it needs a reason."""
    first = metadata.first_jpeg_exif(data)
    value = _tag(first)

    def further() -> Tensor:
        more = (tf.strings.length(first) > _NEARLY_A_SEGMENT) | contains(data, _PROPERTY)
        return tf.cond(more, lambda: _anywhere(data), lambda: value)

    return tf.cond(value == _ABSENT, further, lambda: value)


@seldom
def _anywhere(data: Tensor) -> Tensor:
    exif, xmp = metadata.blocks(data)
    value = _tag(exif)
    return tf.where(value == _ABSENT, _property(xmp), value)


@tf.function(input_signature=[_BYTES], autograph=False)
def _tag(block: Tensor) -> Tensor:
    """Look the orientation up in the first directory of EXIF's TIFF structure."""
    # A JPEG's block has this prefix, and programs that convert JPEGs often keep it.
    tiff = tf.strings.regex_replace(block, r"^(Exif\x00\x00)+", "", replace_global=False)
    little = tf.strings.substr(tiff, 0, 2) == b"II"
    (directory,) = unpack("4xI", tiff, little=little)
    (count,) = unpack("H", tiff, directory, little)
    entries = directory + 2 + _ENTRY_BYTES * tf.range(count)
    (tags,) = unpack("H", tiff, entries, little)
    matches = tags == _TAG

    def value() -> Tensor:
        entry = tf.gather(entries, tf.argmax(matches))
        kind, count, offset = unpack("2xHII", tiff, entry, little)
        width = tf.gather(tf.constant(_WIDTHS, tf.int64), tf.minimum(kind, len(_WIDTHS) - 1))
        at = tf.where(width * count > 4, offset, entry + 8)
        (short,) = unpack("H", tiff, at, little)
        long, divisor = unpack("II", tiff, at, little)
        whole = long // tf.maximum(divisor, 1)
        choices = tf.stack([short, long, whole * tf.cast(whole * divisor == long, tf.int64)])
        chosen = tf.reduce_sum(choices * tf.cast(width == [2, 4, 8], tf.int64))
        return tf.cast(tf.minimum(chosen, 9), tf.int32)

    return tf.cond(tf.reduce_any(matches), value, lambda: tf.constant(_ABSENT))


def _property(xmp: Tensor) -> Tensor:
    """The digit of the first attribute or element that gives the orientation, or else 0."""
    pattern = rf'^\C*?{_PROPERTY}(?:="|>)([0-9])\C*'
    marked = xmp + f"{_PROPERTY}>0"
    digit = tf.strings.regex_replace(marked, pattern, r"\1", replace_global=False)
    return tf.strings.to_number(digit, tf.int32)
