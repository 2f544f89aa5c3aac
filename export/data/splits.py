"""Labelled pictures, and the data sets that they make up."""

import dataclasses
import difflib
import unicodedata
from collections.abc import Sequence

import numpy as np

from export.data.readers import Reader
from zoo import InputError
from zoo.pictures.scale import Scale
from zoo.tasks import Classes, Task

_MAX_SKIPPED_SHARE, _ALWAYS_TOLERATED = 0.1, 2


@dataclasses.dataclass(frozen=True)
class Split:
    """Some of a reader's rows, each with the index of its class.

    Attributes:
        labels: That index. With `targets`, it only says what the splits keep in proportion.
        descriptions: For random crops, what `crops.describe` gives for each picture.
        fingerprints: Once the pictures are decoded, a 64-bit hash of each one's pixels.
        originals: With them, the fingerprint that each picture shares with its inexact copies,
            and with its group.
        targets: Where a picture has several labels or quantities, those as float32 (N, K).
        groups: A number that the pictures of one patient or video share, or 0 for none.
    """

    reader: Reader
    rows: np.ndarray
    labels: np.ndarray
    descriptions: np.ndarray | None = None
    fingerprints: np.ndarray | None = None
    originals: np.ndarray | None = None
    targets: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def whole(cls, reader: Reader, labels: np.ndarray) -> Split:
        """All of a reader's rows."""
        return cls(reader, np.arange(len(labels)), np.asarray(labels, np.int32))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def truth(self) -> np.ndarray:
        """What a head has to predict of each picture."""
        return self.labels if self.targets is None else self.targets

    @property
    def contents(self) -> np.ndarray:
        """The fingerprints of a split that has been decoded."""
        assert self.fingerprints is not None, "`decoding.decoded` gives a split its fingerprints."
        return self.fingerprints

    @property
    def identities(self) -> np.ndarray:
        """A number for each picture, which only its copies and its group share."""
        return self.contents if self.originals is None else self.originals

    def take(self, positions: np.ndarray) -> Split:
        """The examples at these positions, or where this mask is true."""
        columns = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return dataclasses.replace(self, **{name: c[positions] for name, c in columns.items()})

    def stored(self) -> Split:
        """The same examples, read from where they are stored and not from a cache."""
        reader, rows = self.reader.source(self.rows)
        return dataclasses.replace(self, reader=reader, rows=rows, descriptions=None)

    def ranking(self, seed: int, first: int = 1) -> np.ndarray:
        """A seeded order of the positions: `first` of every class, then each in proportion."""
        order = np.random.default_rng(seed).permutation(len(self))
        order = order[np.argsort(self.labels[order], kind="stable")]
        rank, sizes = ranks(self.labels[order])
        return order[np.argsort(rank * (rank >= first) / sizes, kind="stable")]

    def divide(self, count: int, seed: int, first: int = 1) -> tuple[Split, Split]:
        """The first `count` examples of the `ranking`, and the rest."""
        order = self.ranking(seed, first)
        return self.take(np.sort(order[:count])), self.take(np.sort(order[count:]))


@dataclasses.dataclass(frozen=True)
class Data:
    """A data set. A split that it lacks is None.

    Attributes:
        identity: Stands for its contents: it survives a move, and changes when they do.
        scale: The values that its pictures have.
        skipped: How many pictures could not be read.
        coloured: How many colour pictures were decoded for a grey view.
        task: What is to be predicted. The `class_names` may be those of labels or quantities.
    """

    class_names: list[str]
    train: Split
    validation: Split | None = None
    test: Split | None = None
    identity: str = ""
    scale: Scale = Scale()
    skipped: int = 0
    coloured: int = 0
    task: Task = Classes()

    @classmethod
    def of(cls, class_names: list[str], splits: dict[str, Split]) -> Data:
        """A data set with these splits, which are named as in `splits`."""
        return cls(class_names, splits["train"], splits.get("validation"), splits.get("test"))

    @property
    def is_decoded(self) -> bool:
        """Whether its unreadable pictures have been dropped, and the others fingerprinted."""
        return self.train.fingerprints is not None

    def splits(self) -> dict[str, Split]:
        """The splits that it has, by the names train, validation and test."""
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in named.items() if split is not None}

    def with_splits(self, splits: dict[str, Split | None] | dict[str, Split]) -> Data:
        """The same data set with these splits alone. An empty one counts as none."""
        train, validation, test = (splits.get(n) or None for n in ("train", "validation", "test"))
        assert train is not None
        return dataclasses.replace(self, train=train, validation=validation, test=test)

    def limited(self, count: int | None, seed: int) -> Data:
        """At most `count` examples of each split, from all of its classes."""
        splits = self.splits().items()
        return self.with_splits({n: s.divide(count or len(s), seed)[0] for n, s in splits})

    def only(self, names: Sequence[str] | None) -> Data:
        """The classes with these names, numbered afresh; or all of them."""
        if not names:
            return self
        if self.train.targets is not None:
            raise InputError(f"--classes cannot choose among {self.task.kind}. Drop it.")
        known, names = list(map(composed, self.class_names)), list(map(composed, names))
        if strangers := [name for name in names if name not in known]:
            close = ", ".join(difflib.get_close_matches(strangers[0], known, 3, cutoff=0))
            raise InputError(f"--classes: the data has no {strangers[0]!r}. It has {close}.")
        kept, splits = np.flatnonzero(np.isin(known, names)), {}
        for name, split in self.splits().items():
            part = split.take(np.isin(split.labels, kept))
            labels = np.searchsorted(kept, part.labels).astype(np.int32)
            splits[name] = dataclasses.replace(part, labels=labels)
        if not splits["train"]:
            raise InputError("--classes names no class with training pictures. Choose others.")
        class_names = [self.class_names[index] for index in kept]
        return dataclasses.replace(self.with_splits(splits), class_names=class_names)


def too_many_skipped(skipped: int, total: int) -> bool:
    """Whether so many pictures cannot be used that a result on the others would mislead."""
    return skipped == total or skipped > max(_ALWAYS_TOLERATED, _MAX_SKIPPED_SHARE * total)


def composed(name: str) -> str:
    """One spelling of a name. macOS and Linux write an accent with different code points."""
    return unicodedata.normalize("NFC", name)


def ranks(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of these sorted labels, its place within its class, and that class's size."""
    _, starts, sizes = np.unique(labels, return_index=True, return_counts=True)
    return np.arange(len(labels)) - np.repeat(starts, sizes), np.repeat(sizes, sizes)
