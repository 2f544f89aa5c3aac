"""The BMPs that TensorFlow can decode.

It reads rows of 1, 3 or 4 bytes a pixel and never looks at the palette, the masks or the
compression, so those are applied or refused here.
"""

import tensorflow as tf

from zoo.pictures import header, refusals
from zoo.pictures.binary import piece, require, unpack
from zoo.types import Tensor

_FILE_HEADER_BYTES = 14
_SHORTEST_HEADER, _SHORTEST_WITH_ALPHA = 40, 56
_UNCOMPRESSED, _MASKED = 0, 3
_RGB_MASKS, _ALPHA_MASK = [0xFF0000, 0xFF00, 0xFF], 0xFF000000


def decode(data: Tensor) -> Tensor:
    """The picture as uint8 (H, W, 3), or (H, W, 4) where it declares alpha."""
    size = header.bmp_size(data)
    start, length, bits, compression, *masks, alpha = unpack("10xII10xHI20x4I", data, little=True)
    masked = (compression == _MASKED) & tf.reduce_all(tf.stack(masks) == _RGB_MASKS)
    plain = (compression == _UNCOMPRESSED) | masked
    usable = plain & (length >= _SHORTEST_HEADER) & tf.reduce_any(bits == [8, 24, 32])
    data = require(usable, refusals.RARE_BMP, header.within_limit(data, size))
    # Some programs pad the file, which TensorFlow takes for damage.
    height, width = tf.unstack(size)
    rows = piece(data, 0, start + height * ((width * bits + 31) // 32 * 4))
    pixels = tf.io.decode_bmp(rows)

    def through_palette() -> Tensor:
        at = _FILE_HEADER_BYTES + length
        table = tf.io.decode_raw(piece(data, at, start - at), tf.uint8, fixed_length=1024)
        colours = tf.gather(tf.reshape(table, (256, 4)), [2, 1, 0], axis=1)
        return tf.gather(colours, tf.cast(tf.squeeze(pixels, -1), tf.int32))

    has_alpha = masked & (length >= _SHORTEST_WITH_ALPHA) & (alpha == _ALPHA_MASK)
    return tf.cond(bits == 8, through_palette, lambda: pixels[..., : tf.where(has_alpha, 4, 3)])
