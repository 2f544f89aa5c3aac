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
from trainers.data import copies, crops
from trainers.data.batches import BATCHES_AT_ONCE, PICTURES_AT_ONCE, bounded
from trainers.data.cache import Cache
from trainers.data.memo import remembered
from trainers.data.readers import Arrays, Files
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
# The columns of a pass's result, which has an int64 row for each readable picture.
_POSITION, _FINGERPRINT, _COLOURED, _DESCRIPTION, _SKETCH = 0, 1, 2, slice(3, 6), slice(6, None)
_COLUMNS = 6 + copies.SKETCH_SIDE**2 // 8


def decoded(data: Data, view: View, random_crop: bool, cache_gb: float, folder: Path) -> Data:
    """The data without its unreadable pictures, fingerprinted, and cached as far as it fits.

    The cache holds evaluation views or, for random crops, whole pictures. It gives the same
    pixels as the files, and has no name in `folder`, so nothing is left behind when the process
    dies. A split that is already in the form that it needs is left as it is.
    """
    room = min(cache_gb * 1e9, shutil.disk_usage(folder).free / 2)
    # Splits that come in arrays or records are mostly published ones, to be used as they are.
    sketched = isinstance(data.train.reader, Files) or len(data.splits()) == 1
    splits, first_seen = data.splits(), {}
    for name, split in data.splits().items():
        whole = random_crop and name == "train"
        if split.reader.viewed or (whole and split.descriptions is not None):
            room -= len(split) * math.prod(view.shape) * isinstance(split.reader, Cache)
            continue
        split = split.stored()
        if split.fingerprints is None and not split.reader.encoded:
            leveled, first_seen[name] = _leveled(split, view, sketched)
            _report_skipped(split, name, first_seen[name], data.class_names, view.scale)
            split = _readable(leveled, first_seen[name], whole=False, cache=None)
        splits[name] = split
        if not whole and view.keeps(split.reader.shape or ()):
            continue
        size, cache = len(split) * _bytes_per_picture(split, view, whole), None
        if size <= room:
            room -= size
            file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            cache = Cache(file, None if whole else view.shape)
        if cache or whole or split.fingerprints is None:
            found = _index(split, name, view, whole, cache, sketched and split.fingerprints is None)
            _report_skipped(split, name, found, data.class_names, view.scale)
            splits[name] = _readable(split, found, whole, cache)
            first_seen |= {name: found} if split.fingerprints is None else {}
    if not first_seen:
        return data.with_splits(splits)
    found = np.concatenate(list(first_seen.values()))
    return dataclasses.replace(
        data.with_splits(_with_originals(splits, found) if sketched else splits),
        scale=view.scale,
        skipped=sum(map(len, data.splits().values())) - len(found),
        coloured=int(found[:, _COLOURED].sum()),
    )


def fingerprinted(data: Data, scale: Scale) -> Data:
    """`decoded` without a cache, for when no view is known yet."""
    return decoded(data, View(1, 1, 3, scale=scale), False, 0, Path(tempfile.gettempdir()))


def _with_originals(splits: dict[str, Split], found: np.ndarray) -> dict[str, Split]:
    """Look for copies across all the splits, whose rows `found` has one after another."""
    labels = np.concatenate([split.labels for split in splits.values()])
    sketches = np.ascontiguousarray(found[:, _SKETCH]).view(np.uint8)
    originals = copies.originals(found[:, _FINGERPRINT], sketches, labels)
    parts = np.split(originals, np.cumsum([len(split) for split in splits.values()])[:-1])
    return {
        name: dataclasses.replace(split, originals=part)
        for (name, split), part in zip(splits.items(), parts, strict=True)
    }


def _facts(values: Tensor, levels: Tensor, view: View, sketched: bool) -> Tensor:
    """For pictures (B, H, W, C), a pass's rows with their positions and descriptions left 0."""
    count = tf.shape(values)[0]
    rows = [tf.zeros((count, size), tf.int64) for size in (1, 1, 1, 3, _COLUMNS - 6)]
    in_colour = tf.repeat(values, 3, axis=-1) if values.shape[-1] == 1 else values
    rows[_FINGERPRINT] = copies.fingerprints(in_colour)[:, None]
    if view.channels < values.shape[-1]:
        coloured = tf.reduce_any(values != values[..., :1], (1, 2, 3))
        rows[_COLOURED] = tf.cast(coloured, tf.int64)[:, None]
    if sketched:
        rows[-1] = tf.bitcast(tf.reshape(copies.sketches(levels), (count, -1, 8)), tf.int64)
    return tf.concat(rows, 1)


def _leveled(split: Split, view: View, sketched: bool) -> tuple[Split, np.ndarray]:
    """Pictures in memory as uint8 levels, and a row for each one that the scale accepts."""
    reader, scale = split.reader, view.scale
    assert isinstance(reader, Arrays)
    kept, size = scale.keeps(reader.pixels.dtype.name), math.prod(reader.pixels.shape[1:])
    pixels = reader.pixels if kept else np.empty(reader.pixels.shape, np.uint8)
    found, at_once = [], max(1, _VALUES_AT_ONCE // size)
    for start in range(0, len(split), at_once):
        rows = split.rows[start : start + at_once]
        values = tf.constant(reader.fetch(rows))
        usable, levels = np.asarray(scale.accepts(values)), scale.levels(values)
        if not kept:
            pixels[rows] = levels
        # Floats that stand for an 8-bit picture are the same picture as its file.
        values = Scale().levels(values) if scale.kind == "8-bit" else values
        facts = np.array(_facts(values, levels, view, sketched))
        facts[:, _POSITION] = start + np.arange(len(rows))
        found.append(facts[usable])
    return dataclasses.replace(split, reader=Arrays(pixels, reader.key)), np.concatenate(found)


def _bytes_per_picture(split: Split, view: View, whole: bool) -> float:
    if not whole:
        return math.prod(view.shape)
    sizes = np.array(Survey(split, 100).shapes)[:, :2]
    shrink = np.minimum(1, crops.kept_side(view) / sizes.min(1))
    return float(np.mean(sizes.prod(1) * shrink**2)) * view.channels


def _index(
    split: Split, name: str, view: View, whole: bool, cache: Cache | None, sketched: bool
) -> np.ndarray:
    """`_decode`, whose result is remembered for files that do not fill a cache."""
    decode = functools.partial(_decode, split, name, view, whole, cache, sketched)
    if cache is not None or not split.reader.encoded:
        return decode()
    key = digest(split.reader.stamp(), split.rows, view, whole, sketched)
    return remembered(f"pictures-{_DECODER}-{key}", decode)


def _decode(
    split: Split, name: str, view: View, whole: bool, cache: Cache | None, sketched: bool
) -> np.ndarray:
    """Decode every picture, and give a row for each readable one."""
    reader = split.reader

    def examine(values: Tensor) -> tuple[Tensor, Tensor]:
        levels = checked_levels(values[None], view.scale) if reader.encoded else values[None]
        return _facts(values[None], levels, view, sketched)[0], levels[0]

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
            known = tf.concat([[position], tf.cast(description, tf.int64)], 0)
            columns = np.r_[_POSITION, _DESCRIPTION][:, None]
            row = tf.tensor_scatter_nd_update(facts, columns, known)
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
    found = [np.empty((0, _COLUMNS), np.int64)]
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
    kept = dataclasses.replace(kept, descriptions=descriptions, fingerprints=contents)
    if cache is None:
        return kept
    cache.origin = kept.reader, kept.rows
    return dataclasses.replace(kept, reader=cache, rows=np.arange(len(kept)))


def _report_skipped(
    split: Split, name: str, found: np.ndarray, class_names: list[str], scale: Scale
) -> None:
    readable = found[:, _POSITION]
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
