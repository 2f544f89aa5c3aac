"""Decoded pictures in an open file. It is read and not mapped, so it never counts as memory."""

import math
import os
from typing import BinaryIO

import numpy as np
import tensorflow as tf

from trainers.data.readers import Reader
from zoo.types import Tensor


class Cache(Reader):
    """Raw pixels, one picture after another: evaluation views of one `shape`, or whole pictures."""

    def __init__(self, file: BinaryIO, shape: tuple[int, ...] | None) -> None:
        self.file = file
        self.shape = shape
        self.viewed = shape is not None
        self._places: list[tuple[int, ...]] = []

    def extend(self, pictures: np.ndarray) -> None:
        if self.shape is None:
            start = self.file.tell()
            self._places += [(start + n * p.size, *p.shape) for n, p in enumerate(pictures)]
        self.file.write(pictures.data)
        self.file.flush()

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        assert self.shape is not None, "Whole pictures are read by `box`."
        size, file = math.prod(self.shape), self.file.fileno()
        pixels = b"".join(os.pread(file, size, row * size) for row in rows.tolist())
        return np.frombuffer(pixels, np.uint8).reshape(-1, *self.shape)

    def box(self, row: Tensor, box: Tensor) -> Tensor:
        """The (top, left, height, width) of a picture, without reading the lines outside it."""
        pixels = tf.numpy_function(self._read_box, [row, box], tf.uint8, stateful=False)
        return tf.ensure_shape(pixels, (None, None, self._places[0][-1]))

    def _read_box(self, row: np.ndarray, box: np.ndarray) -> np.ndarray:
        top, left, rows, columns = box.tolist()
        start, _, width, channels = self._places[int(row)]
        line = width * channels
        lines = os.pread(self.file.fileno(), rows * line, start + top * line)
        return np.frombuffer(lines, np.uint8).reshape(rows, width, channels)[
            :, left : left + columns
        ]
