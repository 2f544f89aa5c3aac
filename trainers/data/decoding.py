"""One pass over the pictures before training: it finds the unreadable ones and fills the cache."""

import dataclasses
import functools
import math
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from export.cli import console
from trainers.data import crops
from trainers.data.batches import BATCHES_AT_ONCE, PICTURES_AT_ONCE, bounded
from trainers.data.cache import Cache
from trainers.data.memo import remembered
from trainers.data.splits import Data, Split, digest
from zoo import InputError
from zoo.pictures.view import View
from zoo.types import Tensor

_DECODER = 2  # Raised when other files become readable, so that old indexes are not used.
_SURVEYED = 500
_LARGEST_KEPT_SIDE, _DEFAULT_SIDE = 96, 64
_MAX_SKIPPED_SHARE, _ALWAYS_TOLERATED, _NAMED = 0.1, 2, 20


def survey(split: Split, count: int = _SURVEYED) -> list[tuple[int, ...]]:
    """The shapes of a fixed sample of pictures, from all classes."""
    shapes = split.reader.survey(split.divide(count, seed=0)[0].rows)
    if not shapes:
        raise InputError(f"No picture can be read. For one, {split.reader.fault(split.rows[0])}")
    return shapes


def default_size(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """The pictures' own size if they are small and all alike, and otherwise a modest one."""
    size, *others = {shape[:2] for shape in shapes}
    if not others and max(size) <= _LARGEST_KEPT_SIDE:
        return size
    console.say(f"Pictures are resized to {_DEFAULT_SIDE} pixels; --image_size changes that.")
    return _DEFAULT_SIDE, _DEFAULT_SIDE


def decoded(data: Data, view: View, random_crop: bool, cache_gb: float, folder: Path) -> Data:
    """The data without its unreadable pictures, cached in `folder` as far as they fit.

    The cache holds evaluation views or, for random crops, whole pictures. It gives the same
    pixels as the files, and has no name, so nothing is left behind when the process dies.
    """
    room = min(cache_gb * 1e9, shutil.disk_usage(folder).free / 2)
    splits, skipped = data.splits(), 0
    for name, split in data.splits().items():
        whole = random_crop and name == "train"
        if not whole and view.keeps(split.reader.shape or ()):
            continue
        size = len(split) * _bytes_per_picture(split, view, whole)
        if size <= room:
            room -= size
            cache = Cache(tempfile.TemporaryFile(dir=folder), None if whole else view.shape)  # noqa: SIM115
            found = _decode(split, name, view, whole, cache)
            cache.origin = split.take(found[:, 0])
            kept = Split.whole(cache, cache.origin.labels)
        else:
            key = digest(data.identity, split.rows, split.reader.name(0), view, whole)
            decode = functools.partial(_decode, split, name, view, whole, None)
            found = remembered(f"pictures-{_DECODER}-{key}", decode)
            kept = split.take(found[:, 0])
        _report_skipped(split, name, found[:, 0], data.class_names)
        splits[name] = dataclasses.replace(kept, descriptions=found[:, 1:] if whole else None)
        skipped += len(split) - len(kept)
    return Data.of(data.class_names, data.identity, splits, skipped)


def _bytes_per_picture(split: Split, view: View, whole: bool) -> float:
    if not whole:
        return math.prod(view.shape)
    sizes = np.array(survey(split, _SURVEYED // 5))[:, :2]
    shrink = np.minimum(1, crops.kept_side(view) / sizes.min(1))
    return float(np.mean(sizes.prod(1) * shrink**2)) * view.channels


def _decode(split: Split, name: str, view: View, whole: bool, cache: Cache | None) -> np.ndarray:
    """Decode every picture. Each readable one gets a row: its position, then its description."""
    reader = split.reader

    def look(position: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        picture = reader.picture(item)
        picture = crops.reduced(picture, view) if whole else view.of(picture[None])[0]
        file = item if reader.encoded and cache is None else None
        description = crops.describe(picture, file) if whole else tf.zeros(3, tf.int32)
        return tf.concat([[position], description], 0), picture

    dataset = (
        tf.data.Dataset.from_tensor_slices((np.arange(len(split), dtype=np.int32), split.rows))
        .batch(8)
        .map(lambda positions, rows: (positions, reader.items(rows)), BATCHES_AT_ONCE)
        .unbatch()
        .map(look, PICTURES_AT_ONCE)
        .ignore_errors()
        .map(lambda row, picture: (row, () if cache is None else picture))
        # Views are often tiny, and then Python's time per element would be most of the pass.
        .batch(1 if whole and cache is not None else 64)
    )
    found = [np.empty((0, 4), np.int32)]
    with console.Progress(f"Reading the {name} pictures", len(split)) as progress:
        for rows, pictures in bounded(dataset).as_numpy_iterator():
            found.append(rows.copy())
            if cache is not None:
                cache.extend(pictures)
            progress.advance(len(rows))
    return np.concatenate(found)


def _report_skipped(split: Split, name: str, readable: np.ndarray, class_names: list[str]) -> None:
    skipped = np.delete(split.rows, readable)
    if not len(skipped):
        return
    for row in skipped[:_NAMED]:
        console.say(f"Skipping {split.reader.fault(row)}")
    count = f"{len(skipped):,} of the {len(split):,} {name} pictures cannot be read"
    cure = f"Mend or remove them, starting with {split.reader.name(skipped[0])}."
    if len(skipped) > max(_ALWAYS_TOLERATED, _MAX_SKIPPED_SHARE * len(split)) or not len(readable):
        raise InputError(f"{count}, too many for a fair result. {cure}")
    lost = np.setdiff1d(split.labels, split.labels[readable])
    if name == "train" and len(lost):
        raise InputError(f"{count}, among them all of class {class_names[lost[0]]!r}. {cure}")
    console.say(f"{count}, and are skipped.")
