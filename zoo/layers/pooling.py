"""Ways to shrink a batch of maps (B, H, W, C). None drops the last row of an odd side."""

import math

import numpy as np
from keras import ops

from zoo.types import Tensor


def halved(side: int | None) -> int | None:
    return None if side is None else math.ceil(side / 2)


def max_pool(maps: Tensor) -> Tensor:
    return ops.max_pool(maps, 2, 2, padding="same")


def average_pool(maps: Tensor) -> Tensor:
    # A repeated edge gives a ragged window the mean of its own cells on every back end.
    return ops.average_pool(_pad_to_even(maps, "symmetric"), 2, 2)


def space_to_depth(maps: Tensor) -> Tensor:
    """The invertible downsampling: each 2 x 2 patch moves to channels (row, column, channel)."""
    maps = _pad_to_even(maps, "constant")
    _, height, width, channels = maps.shape
    patches = ops.reshape(maps, (-1, 2, width // 2, 2 * channels))
    patches = ops.transpose(patches, (0, 2, 1, 3))
    return ops.reshape(patches, (-1, height // 2, width // 2, 4 * channels))


def average_to(maps: Tensor, rows: int, columns: int) -> Tensor:
    """Average to a grid. Bin i of n covers [floor(i S / n), ceil((i + 1) S / n)) of a side S."""
    _, height, width, _ = maps.shape
    if (height, width) == (rows, columns):
        return maps
    windows, strides = zip(_window(height, rows), _window(width, columns), strict=True)
    # XLA's gradient of a plain pooling costs the window's area per cell, so large ones multiply.
    if all(strides) and max(windows) <= 4:
        return ops.average_pool(maps, windows, strides)
    return separable(maps, bins(height, rows), bins(width, columns))


def blur_to(maps: Tensor, rows: int, columns: int) -> Tensor:
    """Average to a grid under Gaussian windows, whose deviation is half the grid's spacing."""
    return separable(maps, _bells(maps.shape[1], rows), _bells(maps.shape[2], columns))


def separable(maps: Tensor, down: np.ndarray, across: np.ndarray) -> Tensor:
    """Multiply each column by the matrix `down`, and each row by `across`."""
    _, height, width, channels = maps.shape
    rows, columns = len(down), len(across)
    down, across = (ops.convert_to_tensor(each, maps.dtype) for each in (down, across))
    if channels == 1:
        maps = ops.matmul(down, ops.reshape(maps, (-1, height, width)))
        maps = ops.matmul(ops.reshape(maps, (-1, width)), ops.transpose(across))
        return ops.reshape(maps, (-1, rows, columns, 1))
    maps = ops.matmul(down, ops.reshape(maps, (-1, height, width * channels)))
    maps = ops.matmul(across, ops.reshape(maps, (-1, width, channels)))
    return ops.reshape(maps, (-1, rows, columns, channels))


def _edges(side: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    index = np.arange(count)
    return index * side // count, -(-(index + 1) * side // count)


def _window(side: int, count: int) -> tuple[int, int]:
    """The window and stride of a plain pooling with these bins, or a stride of 0 if none has."""
    starts, stops = _edges(side, count)
    stride = int(starts[1]) if count > 1 else side
    regular = np.all(starts == stride * np.arange(count)) and np.all(stops - starts == stops[0])
    return int(stops[0]), stride if regular else 0


def bins(side: int, count: int) -> np.ndarray:
    """The matrix (count, side) that averages a line as `average_to` does."""
    starts, stops = (edge[:, None] for edge in _edges(side, count))
    cells = np.arange(side)
    return (((starts <= cells) & (cells < stops)) / (stops - starts)).astype("float32")


def _bells(side: int, count: int) -> np.ndarray:
    distances = (np.arange(side) + 0.5) * count / side - (np.arange(count)[:, None] + 0.5)
    weights = np.exp(-2 * distances**2)
    return (weights / weights.sum(1, keepdims=True)).astype("float32")


def _pad_to_even(maps: Tensor, mode: str) -> Tensor:
    rows, columns = maps.shape[1] % 2, maps.shape[2] % 2
    if not rows and not columns:
        return maps
    return ops.pad(maps, [(0, 0), (0, rows), (0, columns), (0, 0)], mode=mode)
