"""A convolution whose kernel gradient, on a CPU, is a matrix product for each of its taps.

oneDNN's own runs at as little as a quarter of the processor's speed on many channels and small
maps, where it is over half of a training step.
"""

import itertools

import keras
from keras import ops

from zoo.types import Tensor

# Copying a tap's slices pays from this many multiply-adds for each number that is copied. On maps
# with a side above 8 oneDNN does better, and it takes twice as many.
_WORTHWHILE, _SMALL_SIDE = 120, 8


def trained_convolution(maps: Tensor, kernel: Tensor, strides: int, padding: str) -> Tensor:
    """`ops.conv`, with the quicker of the two gradients."""
    size, _, inputs, outputs = kernel.shape
    small = all(side is not None and side <= _SMALL_SIDE for side in maps.shape[1:3])
    suits = inputs * outputs / (inputs + outputs) >= _WORTHWHILE * (1 if small else 2)
    if not (suits and (strides, padding, size) == (1, "same", 3) and _on_tensorflow_cpu()):
        return ops.conv(maps, kernel, strides, padding)
    import tensorflow as tf

    @tf.custom_gradient
    def convolve(maps: Tensor, kernel: Tensor) -> Tensor:
        def gradients(slopes: Tensor) -> tuple[Tensor, Tensor]:
            back = tf.nn.conv2d_transpose(slopes, kernel, tf.shape(maps), 1, "SAME")
            return back, _kernel_gradient(maps, slopes)

        return tf.nn.conv2d(maps, kernel, 1, "SAME"), gradients

    return convolve(maps, kernel)


def _kernel_gradient(maps: Tensor, slopes: Tensor) -> Tensor:
    """For a 3 x 3 kernel. Each tap leaves out the cells where it reads padding."""
    import tensorflow as tf

    shifts = slice(None, -1), slice(None), slice(1, None)
    taps: list[Tensor] = []
    for row, column in itertools.product(range(3), repeat=2):
        # One tap at a time, or all eighteen slices would be in memory at once.
        with tf.control_dependencies(taps[-1:]):
            read = maps[:, shifts[row], shifts[column]]
            written = slopes[:, shifts[2 - row], shifts[2 - column]]
            pair = (tf.reshape(each, (-1, each.shape[-1])) for each in (read, written))
            taps.append(tf.matmul(*pair, transpose_a=True))
    return tf.reshape(tf.stack(taps), (3, 3, *taps[0].shape))


def _on_tensorflow_cpu() -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return not tf.config.get_visible_devices("GPU")
