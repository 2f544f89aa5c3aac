"""One pass over the pictures before training: it finds the unreadable ones and fills the cache."""

import math
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from trainers import console
from trainers.data import augment
from trainers.data.memo import remembered
from trainers.data.readers import Cache
from trainers.data.splits import Data, Split, digest
from zoo import InputError
from zoo.pictures.view import View
from zoo.types import Tensor

_SURVEYED = 500
_LARGEST_KEPT_SIDE, _DEFAULT_SIDE = 96, 64
_MAX_SKIPPED_SHARE, _ALWAYS_TOLERATED, _NAMED = 0.1, 2, 20


def survey(split: Split) -> list[tuple[int, ...]]:
    """The shapes of a fixed sample of pictures, from all classes."""
    shapes = split.reader.survey(split.divide(_SURVEYED, seed=0)[0].rows)
    if not shapes:
        name = split.reader.name(split.rows[0])
        raise InputError(f"No picture can be read, {name} for one. Use JPEG or PNG files.")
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
        shape = split.reader.shape
        if shape is not None and (whole or view.keeps(shape)):
            continue
        size = len(split) * _bytes_per_picture(split, view, whole)
        if size <= room:
            room -= size
            file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            cache = Cache(file, None if whole else view.shape, view.channels)
            readable = _decode(split, name, _recorder(view, whole), cache)
            splits[name] = Split.whole(cache, split.labels[readable])
        elif split.reader.encoded:
            readable = _check(split, name, data.identity)
            splits[name] = split.take(readable)
        else:
            continue
        _report_skipped(split, name, readable, data.class_names)
        skipped += len(split) - len(readable)
    return Data.of(data.class_names, data.identity, splits, skipped)


def _bytes_per_picture(split: Split, view: View, whole: bool) -> float:
    if not whole:
        return math.prod(view.shape)
    sizes = np.array(survey(split))[:, :2]
    shrink = np.minimum(1, augment.kept_side(view) / sizes.min(1))
    return float(np.mean(sizes.prod(1) * shrink**2)) * view.channels


def _recorder(view: View, whole: bool) -> Callable[[Tensor], Tensor]:
    if whole:
        return lambda picture: tf.io.serialize_tensor(augment.reduced(picture, view))
    return lambda picture: view.of(picture[None])[0]


def _check(split: Split, name: str, identity: str) -> np.ndarray:
    key = f"readable-{digest(identity, name, split.rows, split.reader.name(0))}"
    return remembered(key, lambda: _decode(split, name, tf.size, None))


def _decode(
    split: Split, name: str, record: Callable[[Tensor], Tensor], cache: Cache | None
) -> np.ndarray:
    """Decode every picture, and return the positions of those that could be."""
    reader = split.reader
    dataset = (
        tf.data.Dataset.from_tensor_slices((np.arange(len(split)), split.rows))
        .batch(8)
        .map(lambda positions, rows: (positions, reader.items(rows)), tf.data.AUTOTUNE)
        .unbatch()
        .map(lambda position, item: (position, record(reader.picture(item))), tf.data.AUTOTUNE)
        .ignore_errors()
        .batch(64)
    )
    readable = [np.empty(0, int)]
    with console.Progress(f"Reading the {name} pictures", len(split)) as progress:
        for positions, records in dataset.as_numpy_iterator():
            readable.append(positions)
            if cache is not None:
                cache.append(records)
            progress.advance(len(positions))
    return np.concatenate(readable)


def _report_skipped(split: Split, name: str, readable: np.ndarray, class_names: list[str]) -> None:
    skipped = np.delete(split.rows, readable)
    if not len(skipped):
        return
    for row in skipped[:_NAMED]:
        console.say(f"Skipping {split.reader.name(row)}: it cannot be read as a picture.")
    count = f"{len(skipped):,} of the {len(split):,} {name} pictures cannot be read"
    cure = f"Mend or remove them, starting with {split.reader.name(skipped[0])}."
    if len(skipped) > max(_ALWAYS_TOLERATED, _MAX_SKIPPED_SHARE * len(split)) or not len(readable):
        raise InputError(f"{count}, too many for a fair result. {cure}")
    lost = np.setdiff1d(split.labels, split.labels[readable])
    if name == "train" and len(lost):
        raise InputError(f"{count}, among them all of class {class_names[lost[0]]!r}. {cure}")
    console.say(f"{count}, and are skipped.")
