"""The convolution of a batch of one, by operations that are quick on every processor.

For one float32 picture and a kernel that is a variable, TensorFlow tells oneDNN to leave the
kernel's layout as it is. Without AVX-512 only oneDNN's reference code takes that layout, and it is
some 400 times slower. TensorFlow makes no such demand of a matrix product or of a convolution in
three dimensions, and either costs about what the usual operation does at its best.
"""

import math

import numpy as np
from keras import ops

from zoo.types import Tensor


def convolve_one(maps: Tensor, kernel: Tensor, strides: int, padding: str) -> Tensor:
    """Return `ops.conv` of maps (1, H, W, C) and a kernel (h, w, C, F).

    The matrix product copies the picture's windows, and the other way rearranges the kernel. It
    takes whichever moves fewer numbers.
    """
    _, height, width, _ = maps.shape
    if None not in (height, width) and height * width < kernel.shape[-1] * strides**2:
        return _as_product(maps, kernel, strides, padding)
    volume = ops.conv(maps[:, None], ops.expand_dims(kernel, 0), strides, padding)
    return ops.squeeze(volume, 1)


def _as_product(maps: Tensor, kernel: Tensor, strides: int, padding: str) -> Tensor:
    *window, channels, filters = kernel.shape
    if padding == "same":
        sides = zip(maps.shape[1:3], window, strict=True)
        extras = [max(size - 1 - (side - 1) % strides, 0) for side, size in sides]
        maps = ops.pad(maps, [(0, 0), *((n // 2, n - n // 2) for n in extras), (0, 0)])
    _, height, width, _ = maps.shape
    places = np.arange(height * width, dtype="int32").reshape(height, width)
    windows = np.lib.stride_tricks.sliding_window_view(places, tuple(window))[::strides, ::strides]
    cells = ops.take(ops.reshape(maps, (-1, height * width, channels)), windows.ravel(), axis=1)
    length = math.prod(window) * channels
    sums = ops.matmul(ops.reshape(cells, (-1, length)), ops.reshape(kernel, (length, filters)))
    return ops.reshape(sums, (-1, *windows.shape[:2], filters))
