"""Every layer's pooled features of some pictures, from one pass, kept on disk by fingerprint."""

import contextlib
import dataclasses
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from export.cli import console
from export.data.splits import Split
from export.data.views import evaluation_batches
from zoo import InputError, Stack, costs, storage
from zoo.digests import digest
from zoo.layers import clone, refinements
from zoo.layers.linear_head import pooled
from zoo.types import Tensor

GRIDS = 1, 2
"""The sides that each map is averaged to."""

# A killed run loses at most one file's pictures.
_PICTURES_A_FILE = 1024
_KEY = re.compile(r"[0-9a-f]{32}")


@dataclasses.dataclass(frozen=True)
class Features:
    """The features of a split, which stay on disk until one layer's are asked for.

    Attributes:
        files: Tables with a row for each picture.
        rows: Each picture's row, counted through all the tables.
    """

    files: list[np.ndarray]
    rows: np.ndarray

    def width(self, layer: int, grid: int) -> int:
        """Return the length of a layer's vectors."""
        return self.files[0].dtype[_column(layer, grid)].shape[0]

    def of(self, layer: int, grid: int) -> np.ndarray:
        """Return a layer's float32 vectors (N, D), as a `LinearHead` with this grid pools them."""
        found, start = np.empty((len(self.rows), self.width(layer, grid)), "float32"), 0
        for file in self.files:
            here = (start <= self.rows) & (self.rows < start + len(file))
            found[here] = file[_column(layer, grid)][self.rows[here] - start]
            start += len(file)
        return found


class FeatureCache:
    """Runs a stack on the pictures that it has not run on before.

    Each combination of weights, preprocessing and precision has a sub-folder of its own.

    Attributes:
        asked: The fingerprints of the pictures whose features have been asked for.
        computed: Those of the pictures that had to go through a stack.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._keys: dict[str, Stack] = {}
        self.asked, self.computed = set[int](), set[int]()

    def features(self, stack: Stack, split: Split, policy: str, title: str) -> Features:
        """Return the features of a decoded split, computed under this dtype policy."""
        look = stack.preprocessing
        weights = (each for block in stack.blocks for each in block.get_weights())
        key = digest(look.view, list(look.mean), list(look.std), look.whiten, policy, *weights)
        self._keys[key] = stack
        files = list(_read(self._folder / key))
        distinct, first = np.unique(split.contents, return_index=True)
        new = np.sort(first[~np.isin(distinct, _fingerprints(files))])
        self.asked.update(distinct.tolist())
        self.computed.update(split.contents[new].tolist())
        for table in _computed(stack, split.take(new), policy, title) if len(new) else ():
            path = self._folder / key / f"{digest(table['fingerprint'])}.npy"
            with storage.replacing(path) as draft:
                np.save(draft, table)
            files.append(np.load(path, "r", allow_pickle=False))
        order = np.argsort(known := _fingerprints(files))
        return Features(files, order[np.searchsorted(known, split.contents, sorter=order)])

    def keep_only(self, stack: Stack) -> None:
        """Delete the features that other stacks gave."""
        for folder in self._folder.iterdir():
            if _KEY.fullmatch(folder.name) and self._keys.get(folder.name) is not stack:
                shutil.rmtree(folder)


def _column(layer: int, grid: int) -> str:
    return f"layer_{layer}_grid_{grid}"


def _read(folder: Path) -> Iterator[np.ndarray]:
    for path in sorted(folder.glob("[!.]*.npy")):
        with contextlib.suppress(ValueError, EOFError):  # A damaged file is computed again.
            yield np.load(path, "r", allow_pickle=False)


def _fingerprints(files: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, "int64"), *(file["fingerprint"] for file in files)])


def _computed(stack: Stack, split: Split, policy: str, title: str) -> Iterator[np.ndarray]:
    """Tables of the features of a split's pictures, in order."""
    blocks = [clone(refinements.frozen(block), policy) for block in stack.blocks]

    @tf.function(autograph=False)
    def extract(views: Tensor) -> dict[str, Tensor]:
        maps, columns = stack.preprocessing.normalize(views), dict[str, Tensor]()
        for layer, block in enumerate(blocks, 1):
            maps = block(maps, training=False)
            columns |= {_column(layer, grid): pooled(maps, grid) for grid in GRIDS}
        return columns

    size = costs.batch_size_for(stack)
    batches = iter(evaluation_batches(split, stack.preprocessing.view, size))
    per_file = max(_PICTURES_A_FILE // size, 1) * size
    with console.Progress(title, len(split)) as progress:
        for fingerprints in np.split(split.contents, range(per_file, len(split), per_file)):
            found = []
            for start in range(0, len(fingerprints), size):
                found.append(extract(next(batches)[0]))
                progress.advance(min(size, len(fingerprints) - start))
            fields = [(name, "float32", each.shape[1:]) for name, each in found[0].items()]
            table = np.empty(len(fingerprints), [("fingerprint", "int64"), *fields])
            table["fingerprint"] = fingerprints
            for name in found[0]:
                table[name] = np.concatenate([each[name] for each in found])[: len(table)]
                if not np.isfinite(table[name]).all():
                    raise InputError("The --base gives NaN or infinite features. Name another.")
            yield table
