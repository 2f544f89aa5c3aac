"""Random access to pictures, wherever they are stored.

Reading by row is what lets every epoch have an exact seeded order, a restart begin mid-epoch
and each worker read only its share, all in memory that does not grow with the pictures.
"""

import contextlib
import dataclasses
import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from export.data.latency import Reads
from zoo import InputError
from zoo.pictures import files
from zoo.pictures.reading import levels_of, read_picture
from zoo.pictures.scale import Scale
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

    def picture(self, item: Tensor, scale: Scale) -> Tensor:
        """One of `items` as uint8 levels (H, W, 1 or 3). Only files still need the scale."""
        return levels_of(item, scale) if self.encoded else item

    def name(self, row: int) -> str:
        """What a message calls a picture."""
        return f"picture {row}"

    def fault(self, row: int, scale: Scale) -> str:
        """The name of a picture that cannot be used, and why, as far as that is known."""
        return f"{self.name(row)}: it cannot be read as a picture."

    def source(self, rows: np.ndarray) -> tuple[Reader, np.ndarray]:
        """The reader and rows where these pictures are stored, which a cache only copies."""
        return self, rows

    def stamp(self) -> object:
        """For files, something quick to find that changes whenever their contents do."""
        raise NotImplementedError

    def joined(self, rows: np.ndarray, other: Any, other_rows: np.ndarray) -> Reader | None:
        """A reader of these rows and then those of another of its kind, if they can share one."""
        raise NotImplementedError


class Arrays(Reader):
    """Pixels in memory, which `decoding` turns into uint8 levels. `key` is their array's name."""

    def __init__(self, pixels: np.ndarray, key: str = "pictures") -> None:
        self.pixels = pixels
        self.shape = pixels.shape[1:]
        self.key = key

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return self.pixels[rows]

    def name(self, row: int) -> str:
        return f"{self.key}[{row}]"

    def fault(self, row: int, scale: Scale) -> str:
        picture = self.pixels[row]
        if not np.isfinite(picture).all():
            return f"{self.name(row)}: it has NaN or infinite values. Replace them."
        return _off_scale(self.name(row), picture)

    def joined(self, rows: np.ndarray, other: Any, other_rows: np.ndarray) -> Reader | None:
        if other.shape != self.shape:
            return None
        return Arrays(np.concatenate([self.pixels[rows], other.pixels[other_rows]]), "tested")


class Files(Reader):
    """One file a picture."""

    encoded = True

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths, self._reads = paths, Reads()

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return np.array(self._reads(self._read, rows), object)

    def _read(self, row: int) -> bytes:
        try:
            return files.read(self.paths[row])
        except InputError:
            return b""  # It then fails to decode, alone and not with its whole batch.

    def name(self, row: int) -> str:
        return self.paths[row]

    def fault(self, row: int, scale: Scale) -> str:
        try:
            picture = read_picture(self.paths[row], deep=True)
        except InputError as error:
            return str(error)
        if not scale.accepts(picture[None])[0]:
            return _off_scale(self.name(row), picture)
        return super().fault(row, scale)

    def stamp(self) -> object:
        return _stamps(self.paths)

    def joined(self, rows: np.ndarray, other: Any, other_rows: np.ndarray) -> Reader:
        return Files([self.paths[row] for row in rows] + [other.paths[row] for row in other_rows])


@dataclasses.dataclass
class Records(Reader):
    """The encoded pictures of `tf.train.Example`s in TFRecord files.

    `places` has a row (shard, offset, length) for each record.
    """

    shards: Sequence[str]
    places: np.ndarray
    key: str
    encoded = True

    def __post_init__(self) -> None:
        self._reads = Reads()

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return np.array(self._reads(self._read, rows), object)

    def _read(self, row: int) -> bytes:
        shard, offset, length = self.places[row]
        with io.FileIO(self.shards[shard]) as file:
            return os.pread(file.fileno(), length, offset)

    def items(self, rows: Tensor) -> Tensor:
        feature = {self.key: tf.io.FixedLenFeature((), tf.string)}
        return tf.io.parse_example(super().items(rows), feature)[self.key]

    def name(self, row: int) -> str:
        shard, offset, _ = self.places[row]
        return f"the record at byte {offset} of {self.shards[shard]}"

    def stamp(self) -> object:
        return _stamps(self.shards), self.key

    def joined(self, rows: np.ndarray, other: Any, other_rows: np.ndarray) -> Reader:
        places = [self.places[rows], other.places[other_rows] + (len(self.shards), 0, 0)]
        return Records([*self.shards, *other.shards], np.concatenate(places), self.key)


def _off_scale(name: str, picture: np.ndarray) -> str:
    return (
        f"{name}: it runs from {picture.min():g} to {picture.max():g} as {picture.dtype}, which "
        "is not the training pictures' scale. Save all alike."
    )


def _stamps(paths: Sequence[str]) -> str:
    """A digest of files' names, sizes and times. A copy can keep its mtime, but not its ctime."""

    def stamp(path: str) -> bytes:
        with contextlib.suppress(OSError):
            found = Path(path).stat()
            return b"%d %d %d" % (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        return b""

    hasher = hashlib.sha256()
    for path, found in zip(paths, Reads()(stamp, paths), strict=True):
        hasher.update(os.fsencode(path) + found)
    return hasher.hexdigest()
