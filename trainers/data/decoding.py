"""One pass over the pictures: it drops unreadable ones, and fingerprints and caches the rest."""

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
from trainers.data.readers import Arrays
from trainers.data.splits import Data, Split, digest
from trainers.data.survey import Survey
from zoo import InputError
from zoo.pictures.reading import checked_levels, with_values
from zoo.pictures.scale import Scale
from zoo.pictures.view import View
from zoo.types import Tensor

_DECODER = 3  # Raised when files come to be read differently, so that old indexes are not used.
_MAX_SKIPPED_SHARE, _ALWAYS_TOLERATED, _NAMED = 0.1, 2, 20
_VALUES_AT_ONCE = 2**22
# The columns of a pass's result, which has a row for each readable picture.
_POSITION, _FINGERPRINT, _COLOURED, _DESCRIPTION = 0, 1, 2, slice(3, 6)


def decoded(data: Data, view: View, random_crop: bool, cache_gb: float, folder: Path) -> Data:
    """The data without its unreadable pictures, fingerprinted, and cached as far as it fits.

    The cache holds evaluation views or, for random crops, whole pictures. It gives the same
    pixels as the files, and has no name in `folder`, so nothing is left behind when the process
    dies. A split that is already in the form that it needs is left as it is.
    """
    room = min(cache_gb * 1e9, shutil.disk_usage(folder).free / 2)
    splits, skipped, coloured = data.splits(), data.skipped, data.coloured
    for name, split in data.splits().items():
        whole, count = random_crop and name == "train", len(split)
        if split.reader.viewed or (whole and split.descriptions is not None):
            room -= count * math.prod(view.shape) * isinstance(split.reader, Cache)
            continue
        split, is_new = split.stored(), split.fingerprints is None
        if is_new and not split.reader.encoded:
            split, more = _leveled(split, name, view, data.class_names)
            skipped, coloured, is_new = skipped + count - len(split), coloured + more, False
        splits[name] = split
        if not whole and view.keeps(split.reader.shape or ()):
            continue
        size, cache = len(split) * _bytes_per_picture(split, view, whole), None
        if size <= room:
            room -= size
            file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            cache = Cache(file, None if whole else view.shape)
        elif not (is_new or whole):
            continue
        found = _index(split, name, view, whole, cache)
        _report_skipped(split, name, found[:, _POSITION], data.class_names, view.scale)
        splits[name] = _readable(split, found, whole, cache)
        skipped += len(split) - len(found)
        coloured += is_new * int(found[:, _COLOURED].sum())
    changes = {"scale": view.scale, "skipped": skipped, "coloured": coloured}
    return dataclasses.replace(data.with_splits(splits), **changes)  # type: ignore[arg-type]


def fingerprinted(data: Data, scale: Scale, channels: int = 3) -> Data:
    """`decoded` with no cache, for when a view of `channels` is all that is known yet."""
    return decoded(data, View(1, 1, channels, scale=scale), False, 0, Path(tempfile.gettempdir()))


def fingerprints(pictures: Tensor) -> Tensor:
    """A hash of the values of each of (B, H, W, 3), which TensorFlow promises never to change."""
    values = pictures if pictures.dtype == tf.uint8 else tf.cast(pictures, tf.float32)
    return tf.bitcast(tf.fingerprint(values), tf.int64)


def _is_coloured(pictures: Tensor) -> Tensor:
    return tf.reduce_any(pictures != pictures[..., :1], (1, 2, 3))


def _leveled(split: Split, name: str, view: View, class_names: list[str]) -> tuple[Split, int]:
    """Pictures in memory as fingerprinted levels, and how many lose their colour in the view."""
    reader, scale = split.reader, view.scale
    assert isinstance(reader, Arrays)
    kept, size = scale.keeps(reader.pixels.dtype.name), math.prod(reader.pixels.shape[1:])
    levels = reader.pixels if kept else np.empty(reader.pixels.shape, np.uint8)
    usable, found, coloured = [], [], 0
    for rows in np.array_split(
        split.rows, min(len(split), len(split) * size // _VALUES_AT_ONCE + 1)
    ):
        values = tf.constant(reader.fetch(rows))
        usable.append(scale.accepts(values))
        if not kept:
            levels[rows] = scale.levels(values)
        # Floats that stand for an 8-bit picture are the same picture as its file.
        values = Scale().levels(values) if scale.kind == "8-bit" else values
        found.append(fingerprints(tf.broadcast_to(values, (*values.shape[:3], 3))))
        coloured += int(np.sum(_is_coloured(values))) if view.channels < values.shape[3] else 0
    readable = np.flatnonzero(np.concatenate(usable))
    _report_skipped(split, name, readable, class_names, scale)
    leveled = Split(
        Arrays(levels, reader.key), split.rows, split.labels, None, np.concatenate(found)
    )
    return leveled.take(readable), coloured


def _bytes_per_picture(split: Split, view: View, whole: bool) -> float:
    if not whole:
        return math.prod(view.shape)
    sizes = np.array(Survey(split, 100).shapes)[:, :2]
    shrink = np.minimum(1, crops.kept_side(view) / sizes.min(1))
    return float(np.mean(sizes.prod(1) * shrink**2)) * view.channels


def _index(split: Split, name: str, view: View, whole: bool, cache: Cache | None) -> np.ndarray:
    """`_decode`, whose result is remembered for files that do not fill a cache."""
    decode = functools.partial(_decode, split, name, view, whole, cache)
    if cache is not None or not split.reader.encoded:
        return decode()
    key = digest(split.reader.stamp(), split.rows, view, whole)
    return remembered(f"pictures-{_DECODER}-{key}", decode)


def _decode(split: Split, name: str, view: View, whole: bool, cache: Cache | None) -> np.ndarray:
    """Decode every picture, and give a row for each readable one."""
    reader = split.reader

    def examine(values: Tensor) -> tuple[Tensor, Tensor]:
        coloured = _is_coloured(values[None])[0] if view.channels == 1 else False
        facts = tf.stack([fingerprints(values[None])[0], tf.cast(coloured, tf.int64)])
        return facts, checked_levels(values[None], view.scale)[0] if reader.encoded else values

    def look(position: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        facts, picture = with_values(item, examine) if reader.encoded else examine(item)
        description = tf.zeros(3, tf.int32)
        if whole:
            picture = crops.reduced(picture, view)
            plain = reader.encoded and cache is None and view.scale.keeps("uint8")
            description = crops.describe(picture, item if plain else None)
        elif cache is not None:
            picture = view.framed(picture[None])[0]
        # A picture that is not kept has to pass its checks all the same.
        with tf.control_dependencies([picture]):
            row = tf.concat([[position], facts, tf.cast(description, tf.int64)], 0)
        return row, () if cache is None else picture

    dataset = (
        tf.data.Dataset.from_tensor_slices((np.arange(len(split)), split.rows))
        .batch(8)
        .map(lambda positions, rows: (positions, reader.items(rows)), BATCHES_AT_ONCE)
        .unbatch()
        .map(look, PICTURES_AT_ONCE)
        .ignore_errors()
        # Views are often tiny, and then Python's time per element would be most of the pass.
        .batch(1 if whole and cache is not None else 64)
    )
    found = [np.empty((0, _DESCRIPTION.stop), np.int64)]
    with console.Progress(f"Reading the {name} pictures", len(split)) as progress:
        for rows, pictures in bounded(dataset).as_numpy_iterator():
            found.append(rows.copy())
            if cache is not None:
                cache.extend(pictures)
            progress.advance(len(rows))
    return np.concatenate(found)


def _readable(split: Split, found: np.ndarray, whole: bool, cache: Cache | None) -> Split:
    """The pictures that a pass found, to be read from its cache if it had one."""
    kept = split.take(found[:, _POSITION])
    contents = found[:, _FINGERPRINT].copy() if kept.fingerprints is None else kept.fingerprints
    descriptions = found[:, _DESCRIPTION].astype(np.int32) if whole else None
    if cache is None:
        return Split(kept.reader, kept.rows, kept.labels, descriptions, contents)
    cache.origin = kept.reader, kept.rows
    return Split(cache, np.arange(len(kept)), kept.labels, descriptions, contents)


def _report_skipped(
    split: Split, name: str, readable: np.ndarray, class_names: list[str], scale: Scale
) -> None:
    skipped = np.delete(split.rows, readable)
    if not len(skipped):
        return
    faults = [split.reader.fault(row, scale) for row in skipped[:_NAMED]]
    count = f"{len(skipped):,} of the {len(split):,} {name} pictures cannot be used"
    lost = np.setdiff1d(split.labels, split.labels[readable])
    for fault in faults:
        console.say(f"Skipping {fault}")
    if len(skipped) > max(_ALWAYS_TOLERATED, _MAX_SKIPPED_SHARE * len(split)) or not len(readable):
        raise InputError(f"{count}, too many for a fair result. For one, {faults[0]}")
    if name == "train" and len(lost):
        whole_class = f"among them all of class {class_names[lost[0]]!r}"
        raise InputError(f"{count}, {whole_class}. For one, {faults[0]}")
    console.say(f"{count}, and are skipped.")
