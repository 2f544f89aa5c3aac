"""Random access to pictures, wherever they are stored.

Reading by row is what lets every epoch have an exact seeded order, a restart begin mid-epoch
and each worker read only its share, all in memory that does not grow with the pictures.
"""

import dataclasses
import io
import os
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from PIL import Image

from zoo import InputError
from zoo.pictures import exif, files
from zoo.pictures.decode import decode
from zoo.pictures.reading import read_picture
from zoo.types import Tensor


class Reader:
    """Stored pictures. `fetch` runs in Python on a batch; the rest runs in the graph."""

    shape: tuple[int, ...] | None = None
    """Set where `items` gives pixels (B, *shape), and not a string per picture."""

    encoded = False
    """Whether each of `items` is a picture file's bytes."""

    viewed = False
    """Whether `items` are evaluation views already."""

    boxed = False
    """Whether `crop_items` are the raw pixels of the boxes, and not whole `items`."""

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def items(self, rows: Tensor) -> Tensor:
        dtype = tf.string if self.shape is None else tf.uint8
        items = tf.numpy_function(self.fetch, [rows], dtype, stateful=False)
        return tf.ensure_shape(items, (*rows.shape, *(self.shape or ())))

    def crop_items(self, rows: Tensor, boxes: Tensor) -> Tensor:
        """What a (top, left, height, width) of each of these pictures is cut from."""
        return self.items(rows)

    def picture(self, item: Tensor) -> Tensor:
        """One of `items` as uint8 (H, W, 1 or 3)."""
        return decode(item) if self.encoded else item

    def name(self, row: int) -> str:
        return f"picture {row}"

    def fault(self, row: int) -> str:
        """The name of a picture that did not decode, and why, as far as that is known."""
        return f"{self.name(row)}: it cannot be read as a picture."

    def survey(self, rows: np.ndarray) -> list[tuple[int, ...]]:
        """The upright (H, W, 1 or 3) of these pictures, from those headers that are whole."""
        if self.shape is not None:
            return [self.shape]
        shapes: list[tuple[int, ...]] = []
        chunks = np.array_split(rows, len(rows) // 16 + 1)
        for data in (item for chunk in chunks for item in self.items(tf.constant(chunk)).numpy()):
            try:
                image = files.opened(data)
            except (OSError, ValueError):
                continue
            size = image.size if exif.orientation(data) > 4 else image.size[::-1]
            shapes.append((*size, 1 if Image.getmodebase(image.mode) == "L" else 3))
        return shapes


class Arrays(Reader):
    """Pixels in memory."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.shape = pixels.shape[1:]

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return self.pixels[rows]


class Files(Reader):
    """One file a picture."""

    encoded = True

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self._read(row) for row in rows], object)

    def _read(self, row: int) -> bytes:
        try:
            return files.read(self.paths[row])
        except InputError:
            return b""  # It then fails to decode, alone and not with its whole batch.

    def name(self, row: int) -> str:
        return self.paths[row]

    def fault(self, row: int) -> str:
        try:
            read_picture(self.paths[row])
        except InputError as error:
            return str(error)
        return super().fault(row)


@dataclasses.dataclass
class Records(Reader):
    """The encoded pictures of `tf.train.Example`s in TFRecord files.

    `places` has a row (shard, offset, length) for each record.
    """

    shards: Sequence[str]
    places: np.ndarray
    key: str
    encoded = True

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        records = []
        for shard, offset, length in self.places[rows]:
            with io.FileIO(self.shards[shard]) as file:
                records.append(os.pread(file.fileno(), length, offset))
        return np.array(records, object)

    def items(self, rows: Tensor) -> Tensor:
        feature = {self.key: tf.io.FixedLenFeature((), tf.string)}
        return tf.io.parse_example(super().items(rows), feature)[self.key]

    def name(self, row: int) -> str:
        shard, offset, _ = self.places[row]
        return f"the record at byte {offset} of {self.shards[shard]}"
