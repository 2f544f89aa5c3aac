"""Convolution that, where it is quicker, takes a quarter of the multiplications.

Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016) gives a 4 x 4 tile of the output from the 6 x 6
cells d of the input around it:

    y = A [sum over input channels of (G k G') * (B d B')] A'

That sum is 36 matrix products, and so are both of its gradients. TensorFlow's CPU kernels have no
such method, though those of a GPU do. The transforms make rounding errors about eight times as
large: 2e-6 of the output in float32, and 2% in bfloat16.
"""

import contextvars
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import keras
import numpy as np
from keras import ops

from zoo.layers.single_picture import convolve_one
from zoo.types import Shape, Tensor

_TILE, _CELLS = 4, 6
# With infinity, where the polynomials are evaluated. These keep A and B exact in bfloat16.
_POINTS = np.array([0, 1, -1, 1 / 2, -2])
# Measured, in multiply-adds of the same time: to transform one channel of a tile, and one 3 x 3
# filter of a kernel.
_TILE_COST, _KERNEL_COST = 5000, 3000
_LEAST_GAIN = 1.1
# A transformed kernel is four times as large: at this many filters, 600 MB.
_MOST_FILTERS = 2**22

_destination = contextvars.ContextVar("destination", default="here")


def for_any_host() -> AbstractContextManager[object]:
    """Trace graphs that choose their methods where they run, whatever GPUs this machine has."""
    return _destination.set("any host")


def plainly() -> AbstractContextManager[object]:
    """Trace every convolution as the usual operation, which is what other runtimes know best."""
    return _destination.set("another runtime")


def convolve(
    maps: Tensor, kernel: Tensor, strides: int, padding: str, then: Callable[[Tensor], Tensor]
) -> Tensor:
    """`then(ops.conv(...))`, by the quickest method. A bias and a ReLU in `then` can be fused."""

    def directly() -> Tensor:
        return convolve_directly(maps, kernel, strides, padding, then)

    _, *shape = maps.shape
    suits = (strides, padding, *kernel.shape[:2]) == (1, "same", 3, 3) and None not in shape
    least = _least_batch(shape, kernel.shape[-1]) if suits else None
    if least is None or ops.dtype(maps) not in ("float32", "bfloat16"):
        return directly()
    return _choose(maps, lambda n: n >= least, lambda: then(winograd(maps, kernel)), directly)


def convolve_directly(
    maps: Tensor,
    kernel: Tensor,
    strides: int = 1,
    padding: str = "valid",
    then: Callable[[Tensor], Tensor] = lambda sums: sums,
) -> Tensor:
    """`then(ops.conv(...))`, without the slow path that `single_picture` describes."""

    def by(method: Callable[..., Tensor]) -> Callable[[], Tensor]:
        return lambda: then(method(maps, ops.cast(kernel, maps.dtype), strides, padding))

    if ops.dtype(maps) != "float32":
        return by(ops.conv)()
    return _choose(maps, lambda n: n == 1, by(convolve_one), by(ops.conv))


def convolve_pointwise(
    maps: Tensor, kernel: Tensor, strides: int, then: Callable[[Tensor], Tensor]
) -> Tensor:
    """`convolve` for a 1 x 1 kernel (C, F). TensorFlow is quicker at it as a matrix product."""
    kernel = ops.cast(kernel, maps.dtype)
    if _destination.get() == "another runtime":
        return then(ops.conv(maps, kernel[None, None], strides))
    maps = maps[:, ::strides, ::strides] if strides > 1 else maps
    rows = then(ops.matmul(ops.reshape(maps, (-1, maps.shape[-1])), kernel))
    return ops.reshape(rows, (-1, *maps.shape[1:3], kernel.shape[-1]))


def apply_conv2d(layer: keras.layers.Conv2D, maps: Tensor) -> Tensor:
    """`layer(maps)` by `convolve_directly`, for a built layer with no activation."""

    def biased(sums: Tensor) -> Tensor:
        return sums + ops.cast(layer.bias, sums.dtype) if layer.use_bias else sums

    return convolve_directly(maps, layer.kernel, layer.strides[0], layer.padding, biased)


def _choose(
    maps: Tensor,
    suits: Callable[[Tensor], Tensor],
    special: Callable[[], Tensor],
    usual: Callable[[], Tensor],
) -> Tensor:
    """`special()` on TensorFlow's CPU kernels for a batch whose size `suits` it, else `usual()`."""
    if keras.backend.backend() != "tensorflow" or _destination.get() == "another runtime":
        return usual()
    import tensorflow as tf

    if tf.config.get_visible_devices("GPU") and _destination.get() == "here":
        return usual()
    if maps.shape[0] is not None:
        return special() if suits(maps.shape[0]) else usual()
    # A graph for any batch may be an export, and be served on a GPU.
    on_cpu = tf.raw_ops.DeviceIndex(device_names=["CPU"]) == 0
    return tf.cond(on_cpu & suits(tf.shape(maps)[0]), special, usual)


def convolved_sides(shape: Shape, kernel_size: int, padding: str) -> Shape:
    """The height and width of maps (B, H, W, C) after a convolution with a stride of 1."""
    return tuple(side - (kernel_size - 1) * (padding == "valid") for side in shape[1:3])


def winograd(maps: Tensor, kernel: Tensor) -> Tensor:
    """Maps (B, H, W, C) and a float32 kernel (3, 3, C, F) to maps (B, H, W, F), padded with 0."""
    _, height, width, inputs = maps.shape
    outputs, (rows, columns) = kernel.shape[-1], _tile_counts(height, width)
    a, g, b = _transforms()
    filters = ops.cast(_transformed(g, kernel, (inputs, outputs)), maps.dtype)
    products = ops.matmul(_transformed(b, _tiles(maps), (-1, inputs)), filters)
    tiles = ops.reshape(_transformed(a, products, (-1,)), (_TILE, _TILE, -1, columns, outputs))
    whole = ops.transpose(tiles, (2, 0, 3, 1, 4))
    whole = ops.reshape(whole, (-1, _TILE * rows, _TILE * columns, outputs))
    return whole[:, :height, :width] if height % _TILE or width % _TILE else whole


def _tiles(maps: Tensor) -> Tensor:
    """The overlapping cells of every tile: (36, B, tiles, C)."""
    _, height, width, channels = maps.shape
    tall, wide = (_TILE * count + 2 for count in _tile_counts(height, width))
    padded = ops.pad(maps, [(0, 0), (1, tall - height - 1), (1, wide - width - 1), (0, 0)])
    places = np.arange(tall * wide, dtype="int32").reshape(tall, wide)
    windows = np.lib.stride_tricks.sliding_window_view(places, (_CELLS, _CELLS))
    cells = windows[::_TILE, ::_TILE].reshape(-1, _CELLS**2).T
    pictures = tall * wide * ops.arange(ops.shape(maps)[0], dtype="int32")
    return ops.take(ops.reshape(padded, (-1, channels)), pictures[:, None] + cells[:, None], axis=0)


def _transformed(matrix: np.ndarray, squares: Tensor, shape: tuple[int, ...]) -> Tensor:
    """M s M' for each square s, whose cells run along the first axis, as (cells, *shape)."""
    both_sides = ops.convert_to_tensor(np.kron(matrix, matrix), squares.dtype)
    made, given = both_sides.shape
    # In float32, TensorFlow has a quicker kernel for a batch of one than for a lone matrix.
    product = ops.matmul(both_sides[None], ops.reshape(squares, (1, given, -1)))
    return ops.reshape(product, (made, *shape))


@functools.cache
def _transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A (4, 6), G (6, 3) and B (6, 6): polynomial multiplication by interpolation, transposed."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    # Lagrange's denominators move from B to G, which is applied in float32.
    gaps = _POINTS[:, None] - _POINTS + np.eye(len(_POINTS))
    denominators = np.append(gaps.prod(1), 1)[:, None]
    interpolation = (np.linalg.inv(evaluation(_CELLS)).T * denominators).round(9)
    return evaluation(_TILE).T, evaluation(3) / denominators, interpolation


def _tile_counts(height: int, width: int) -> tuple[int, int]:
    return math.ceil(height / _TILE), math.ceil(width / _TILE)


def _least_batch(shape: Sequence[int], outputs: int) -> int | None:
    """How many maps (H, W, C) repay the kernel's transform, if any number does."""
    height, width, inputs = shape
    filters, tiles = inputs * outputs, math.prod(_tile_counts(height, width))
    cost = tiles * (_CELLS**2 * filters + _TILE_COST * (inputs + outputs))
    saving = 9 * height * width * filters / _LEAST_GAIN - cost
    pays = saving > 0 and filters <= _MOST_FILTERS
    return math.ceil(_KERNEL_COST * filters / saving) if pays else None
