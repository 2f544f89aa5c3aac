"""The data of a run of format 1, listed and divided exactly as when that run began.

Such a run chose its splits by the order of the listing, and has to keep them.
"""

import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from export.data import folder, npz, paths
from export.data.readers import Arrays, Files
from export.data.splits import Data, Split
from trainers.data import holdout
from trainers.data.options import DataSpec
from zoo import InputError
from zoo.digests import digest
from zoo.pictures.listing import own_output

_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")
_SUFFIXES += (".heic", ".heif", ".avif")  # type: ignore[assignment]
_LITTER = ("__MACOSX", "@eaDir", "__pycache__")
_SPLITS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_KEYS = ("x_train", "y_train", "x_test", "y_test", "class_names")


def open_data(spec: DataSpec, before: float = math.inf) -> Data:
    """The divided data, with the identity that format 1 gave it. Nothing is decoded yet.

    Files that have arrived or changed since the time `before` are left out.
    """
    data = _read(spec, before).only(spec.classes)
    train, validation, test = data.train, data.validation, data.test
    if test is None:
        validation, test = None, validation
    if test is None and len(np.unique(train.labels)) > 1:
        count = min(max(1, round(holdout.TEST_SHARE * len(train))), holdout.MOST_TESTED)
        train, test = _held_out(train, count, seed=0)
    if not spec.validation_fraction:
        validation = None
    elif validation is None:
        count = max(1, round(spec.validation_fraction * len(train)))
        train, validation = _held_out(train, count, spec.seed)
    splits = {"train": train, "validation": validation, "test": test}
    data = data.with_splits(splits).limited(spec.max_examples, spec.seed)
    return data.with_splits({name: _readable(split) for name, split in data.splits().items()})


def _readable(split: Split) -> Split:
    """Format 1 listed AVIF files, and then skipped them."""
    if not isinstance(split.reader, Files):
        return split
    names = map(split.reader.name, split.rows)
    return split.take(np.array([not name.lower().endswith(".avif") for name in names]))


def _held_out(split: Split, count: int, seed: int) -> tuple[Split, Split]:
    return split.divide(max(len(split) - count, len(np.unique(split.labels))), seed)


def _read(spec: DataSpec, before: float) -> Data:
    path = paths.SAMPLE if spec.dataset == "sample" else Path(spec.dataset).absolute()
    if path.is_dir():
        return _Listing(before).read(path, spec.needs_labels)
    if path.is_file():
        return _arrays(path, spec.needs_labels)
    if Path(spec.dataset).is_absolute():
        raise InputError(f"--dataset={spec.dataset} does not exist. Check the path.")
    from export.data.tfds import read_tfds

    return read_tfds(spec, only=_SPLITS)


def _arrays(path: Path, needs_labels: bool) -> Data:
    arrays = npz.load(path, lambda keys: {key.lower(): key for key in keys if key.lower() in _KEYS})
    arrays = arrays if needs_labels else npz.with_blank_labels(arrays)
    classes, splits = npz.splits_of(arrays, path)
    gain, pixels = np.float32(255 if arrays["x_train"].max() <= 1.001 else 1), []
    for name, split in splits.items():
        pixels.append(np.rint(split.reader.fetch(split.rows) * gain).astype(np.uint8))
        splits[name] = dataclasses.replace(split, reader=Arrays(pixels[-1], f"x_{name}"))
    names = npz.text(arrays.get("class_names", classes)).tolist()
    identity = digest(names, *pixels, *(split.labels for split in splits.values()))
    return dataclasses.replace(Data.of(names, splits), identity=identity)


@dataclasses.dataclass(frozen=True)
class _Listing:
    before: float

    def read(self, root: Path, needs_labels: bool) -> Data:
        folders = self._split_folders(root)
        if not needs_labels and self._contents(folders["train"])[1]:
            found = {"train": {"unlabelled": list(self._find(folders["train"]))}}
        else:
            found = {split: self._classes(path) for split, path in folders.items()}
        if not found["train"]:
            raise InputError(f"{root} no longer has the run's pictures. Restore them.")
        names, splits = folder.numbered(found, root)
        contents = []
        for split in splits.values():
            assert isinstance(split.reader, Files)
            paths = split.reader.paths
            sizes = [Path(path).stat().st_size if os.access(path, os.R_OK) else 0 for path in paths]
            contents.append(digest([path[len(str(root)) :] for path in paths], np.array(sizes)))
        return dataclasses.replace(Data.of(names, splits), identity=digest(*contents))

    def _split_folders(self, root: Path) -> dict[str, Path]:
        children = list(map(Path, self._contents(root)[0]))
        named = {s: c for s, names in _SPLITS.items() for c in children if c.name.lower() in names}
        nested = any(len(f) > len(p) for f, p in map(self._contents, named.values()))
        return (
            named
            if "train" in named and (nested or len(named) == len(children))
            else {"train": root}
        )

    def _classes(self, path: Path) -> folder.Classes:
        classes: folder.Classes = {}
        for child in self._contents(path)[0]:
            if pictures := list(self._find(child)):
                classes.setdefault(folder.class_name(child), []).extend(pictures)
        return classes

    def _find(self, path: str | Path, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
        if (real := Path(path).resolve()) not in ancestors:
            folders, pictures = self._contents(path)
            yield from pictures
            for child in folders:
                yield from self._find(child, (*ancestors, real))

    def _contents(self, path: str | Path) -> tuple[list[str], list[str]]:
        with os.scandir(path) as listing:
            entries = [e for e in listing if e.name[0] != "." and e.name not in _LITTER]
        ours = own_output(path, [entry.name for entry in entries])
        pictures = [
            entry.path
            for entry in entries
            if entry.name.lower().endswith(_SUFFIXES)
            and not (entry.is_dir() or entry.name in ours)
            and entry.stat(follow_symlinks=False).st_ctime <= self.before
        ]
        return sorted(entry.path for entry in entries if entry.is_dir()), sorted(pictures)
