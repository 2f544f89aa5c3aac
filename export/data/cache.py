"""Decoded pictures in an open file. It is read and not mapped, so it never counts as memory."""

import math
import os
from typing import BinaryIO

import numpy as np
import tensorflow as tf

from export.data.readers import Reader
from zoo.types import Tensor


class Cache(Reader):
    """Raw pixels, one picture after another: evaluation views of one `shape`, or whole pictures."""

    def __init__(self, file: BinaryIO, shape: tuple[int, ...] | None) -> None:
        self.file = file
        self.shape = shape
        self.viewed = shape is not None
        self.boxed = shape is None
        self.origin: tuple[Reader, np.ndarray] | None = None
        self._places: list[tuple[int, ...]] = []

    def extend(self, pictures: np.ndarray) -> None:
        if self.shape is None:
            start = self.file.tell()
            self._places += [(start + n * p.size, *p.shape) for n, p in enumerate(pictures)]
        self.file.write(pictures.data)
        self.file.flush()

    def source(self, rows: np.ndarray) -> tuple[Reader, np.ndarray]:
        assert self.origin is not None, "Its origin is set once all the pictures are in."
        reader, stored_rows = self.origin
        return reader, stored_rows[rows]

    def name(self, row: int) -> str:
        reader, (stored_row,) = self.source(np.array([row]))
        return reader.name(stored_row)

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        assert self.shape is not None, "Whole pictures are read by `crop_items`."
        size, file = math.prod(self.shape), self.file.fileno()
        pixels = b"".join(os.pread(file, size, row * size) for row in rows.tolist())
        return np.frombuffer(pixels, np.uint8).reshape(-1, *self.shape)

    def crop_items(self, rows: Tensor, boxes: Tensor) -> Tensor:
        """The raw pixels of each picture's (top, left, height, width), as strings.

        It is one call a batch, since threads that each took the GIL for a picture would queue.
        """

        def read(rows: np.ndarray, boxes: np.ndarray) -> np.ndarray:
            return np.array(
                list(map(self._read_box, rows.tolist(), boxes.tolist(), strict=True)), object
            )

        items = tf.numpy_function(read, [rows, boxes], tf.string, stateful=False)
        return tf.ensure_shape(items, rows.shape)

    def _read_box(self, row: int, box: list[int]) -> bytes:
        top, left, rows, columns = box
        start, _, width, channels = self._places[row]
        line = width * channels
        lines = os.pread(self.file.fileno(), rows * line, start + top * line)
        pixels = np.frombuffer(lines, np.uint8).reshape(rows, line)
        return np.ascontiguousarray(
            pixels[:, left * channels : (left + columns) * channels]
        ).tobytes()
