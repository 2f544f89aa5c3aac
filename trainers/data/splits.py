"""Labelled pictures, and seeded ways to divide them."""

import dataclasses
import difflib
import hashlib

import numpy as np

from export.cli import console
from trainers.data.readers import Reader
from trainers.settings import DataSettings
from zoo import InputError

_HELD_OUT_TEST = 0.2
_MAX_HELD_OUT_TEST = 10_000


@dataclasses.dataclass(frozen=True)
class Split:
    """Some of a reader's rows, each with the index of its class.

    For random crops, each also has a description: see `crops.describe`.
    """

    reader: Reader
    rows: np.ndarray
    labels: np.ndarray
    descriptions: np.ndarray | None = None

    @classmethod
    def whole(cls, reader: Reader, labels: np.ndarray) -> "Split":
        return cls(reader, np.arange(len(labels)), np.asarray(labels, np.int32))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray) -> "Split":
        descriptions = None if self.descriptions is None else self.descriptions[positions]
        return Split(self.reader, self.rows[positions], self.labels[positions], descriptions)

    def divide(self, count: int, seed: int) -> tuple["Split", "Split"]:
        """`count` examples, with one of every class and then in proportion, and the rest."""
        order = np.random.default_rng(seed).permutation(len(self))
        order = order[np.argsort(self.labels[order], kind="stable")]
        _, starts, sizes = np.unique(self.labels[order], return_index=True, return_counts=True)
        rank = np.arange(len(self)) - np.repeat(starts, sizes)
        order = order[np.argsort(rank / np.repeat(sizes, sizes), kind="stable")]
        return self.take(np.sort(order[:count])), self.take(np.sort(order[count:]))

    def hold_out(self, count: int, seed: int) -> tuple["Split", "Split"]:
        """The rest, and up to `count` examples: never a class's only one."""
        return self.divide(max(len(self) - count, len(np.unique(self.labels))), seed)


@dataclasses.dataclass(frozen=True)
class Data:
    """A data set. A split that it lacks is None.

    `identity` stands for its contents: it survives a move, and changes when they do.
    """

    class_names: list[str]
    identity: str
    train: Split
    validation: Split | None = None
    test: Split | None = None
    skipped: int = 0

    @classmethod
    def of(
        cls, class_names: list[str], identity: str, splits: dict[str, Split], skipped: int = 0
    ) -> "Data":
        others = splits.get("validation"), splits.get("test")
        return cls(class_names, identity, splits["train"], *others, skipped)

    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in named.items() if split is not None}


def digest(*parts: object) -> str:
    """A short hash of arrays, and of other things by their `repr`."""
    hasher = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        hasher.update(np.ascontiguousarray(part).data if is_array else ascii(part).encode())
    return hasher.hexdigest()[:32]


def divided(data: Data, settings: DataSettings) -> Data:
    """Hold out the splits that the data lacks, then apply `--max_examples`."""
    data = _only(data, settings.classes) if settings.classes else data
    train, validation, test = data.train, data.validation, data.test
    labelled = len(np.unique(train.labels)) > 1
    if settings.needs_labels and not labelled:
        raise InputError(f"{settings.dataset} has a single class. Training needs two or more.")
    if test is None and validation is not None:
        validation, test = None, validation
    if test is None and labelled:
        # Not the run's seed: a probe, or a run on top of this one, must hold out the same ones.
        count = min(max(1, round(_HELD_OUT_TEST * len(train))), _MAX_HELD_OUT_TEST)
        train, test = train.hold_out(count, seed=0)
        if settings.needs_labels and not test:
            raise InputError(f"{settings.dataset} has one picture a class, so none to test on.")
        console.say(f"{settings.dataset} has no test split: holding out {len(test):,} pictures.")
    if not settings.validation_fraction:
        validation = None
    elif validation is None:
        count = max(1, round(settings.validation_fraction * len(train)))
        train, validation = train.hold_out(count, settings.seed)

    named = {"train": train, "validation": validation, "test": test}
    limited = {
        name: split.divide(settings.max_examples or len(split), settings.seed)[0]
        for name, split in named.items()
        if split
    }
    return Data.of(data.class_names, data.identity, limited)


def _only(data: Data, names: tuple[str, ...]) -> Data:
    if strangers := [name for name in names if name not in data.class_names]:
        close = difflib.get_close_matches(strangers[0], data.class_names, 3, cutoff=0)
        raise InputError(f"--classes: the data has no {strangers[0]!r}. It has {', '.join(close)}.")
    kept = np.flatnonzero(np.isin(data.class_names, names))
    splits = {}
    for name, split in data.splits().items():
        if part := split.take(np.flatnonzero(np.isin(split.labels, kept))):
            labels = np.searchsorted(kept, part.labels).astype(np.int32)
            splits[name] = Split(part.reader, part.rows, labels)
    if "train" not in splits:
        raise InputError("--classes names only classes without training pictures. Choose others.")
    return Data.of([data.class_names[index] for index in kept], data.identity, splits)
