"""Readying a data set: unreadable pictures dropped, the rest fingerprinted and cached."""

import dataclasses
import math
import shutil
import tempfile
from pathlib import Path

import numpy as np

from export.cli import console
from export.data import copies, crops
from export.data.cache import Cache
from export.data.examining import Examiner
from export.data.memo import remembered
from export.data.readers import Files
from export.data.splits import Data, Split, too_many_skipped
from export.data.survey import Survey
from zoo import InputError
from zoo.digests import digest
from zoo.pictures.scale import Scale
from zoo.pictures.view import View

_DECODER = 5  # Raised when files come to be read differently, so that old indexes are not used.
_NAMED = 20


def decoded(
    data: Data, view: View, random_crop: bool, cache_gb: float, folder: Path, title: str = ""
) -> Data:
    """The data without its unreadable pictures, fingerprinted, and cached as far as it fits.

    The cache holds evaluation views or, for random crops, whole pictures. It gives the same
    pixels as the files, and has no name in `folder`, so nothing is left behind when the process
    dies. A split that is already in the form that it needs is left as it is. Messages call the
    pictures by any `title`, and otherwise by their splits.
    """
    room, is_new = min(cache_gb * 1e9, shutil.disk_usage(folder).free / 2), not data.is_decoded
    # Splits that come in arrays or records are mostly published ones, to be used as they are.
    sketched = is_new and (isinstance(data.train.reader, Files) or len(data.splits()) == 1)
    splits, records = data.splits(), {}
    for name, split in data.splits().items():
        whole = random_crop and name == "train"
        if split.reader.viewed or (whole and split.descriptions is not None):
            room -= len(split) * math.prod(view.shape) * isinstance(split.reader, Cache)
            continue
        split, examiner = split.stored(), Examiner(view, whole, sketched)
        if is_new and not split.reader.encoded:
            leveled, records[name] = examiner.leveled(split)
            _report_skipped(split, title or name, records[name], data.class_names, view.scale)
            split = _usable(leveled, records[name], whole=False, cache=None)
            examiner = Examiner(view, whole, sketched=False)
        splits[name] = split
        if not whole and view.keeps(split.reader.shape or ()):
            continue
        size, cache = len(split) * _bytes_per_picture(split, view, whole), None
        if size <= room:
            room -= size
            cache = Cache(tempfile.TemporaryFile(dir=folder), None if whole else view.shape)  # noqa: SIM115
        if cache or whole or split.fingerprints is None:
            found = _read(examiner, split, title or name, cache)
            _report_skipped(split, title or name, found, data.class_names, view.scale)
            splits[name] = _usable(split, found, whole, cache)
            records.setdefault(name, found)
    if not is_new:
        return data.with_splits(splits)
    found = np.concatenate(list(records.values()))
    return dataclasses.replace(
        data.with_splits(_with_originals(splits, found) if sketched else splits),
        scale=view.scale,
        skipped=sum(map(len, data.splits().values())) - len(found),
        coloured=int(found["coloured"].sum()),
    )


def fingerprinted(data: Data, scale: Scale) -> Data:
    """`decoded` without a cache, for when no view is known yet."""
    return decoded(data, View(1, 1, 3, scale=scale), False, 0, Path(tempfile.gettempdir()))


def _with_originals(splits: dict[str, Split], found: np.ndarray) -> dict[str, Split]:
    """Look for copies across all the splits, whose records `found` has one after another."""
    labels = np.concatenate([split.labels for split in splits.values()])
    originals = copies.originals(found["fingerprint"], found["sketch"], labels)
    if splits["train"].groups is not None:
        groups = np.concatenate([s.groups for s in splits.values() if s.groups is not None])
        originals = copies.with_groups(originals, groups)
    parts = np.split(originals, np.cumsum([len(split) for split in splits.values()])[:-1])
    return {
        name: dataclasses.replace(split, originals=part)
        for (name, split), part in zip(splits.items(), parts, strict=True)
    }


def _bytes_per_picture(split: Split, view: View, whole: bool) -> float:
    if not whole:
        return math.prod(view.shape)
    sizes = np.array(Survey(split, 100).shapes)[:, :2]
    shrink = np.minimum(1, crops.kept_side(view) / sizes.min(1))
    return float(np.mean(sizes.prod(1) * shrink**2)) * view.channels


def _read(examiner: Examiner, split: Split, name: str, cache: Cache | None) -> np.ndarray:
    """A split's records, which are remembered for files that do not fill a cache."""
    if cache is not None or not split.reader.encoded:
        return examiner.read(split, name, cache)
    key = digest(split.reader.stamp(), split.rows, examiner)
    return remembered(f"pictures-{_DECODER}-{key}", lambda: examiner.read(split, name, None))


def _usable(split: Split, found: np.ndarray, whole: bool, cache: Cache | None) -> Split:
    """The pictures that have records, to be read from the cache if there is one."""
    kept = split.take(found["position"])
    contents = found["fingerprint"].copy() if kept.fingerprints is None else kept.fingerprints
    descriptions = found["description"].copy() if whole else None
    kept = dataclasses.replace(kept, descriptions=descriptions, fingerprints=contents)
    if cache is None:
        return kept
    cache.origin = kept.reader, kept.rows
    return dataclasses.replace(kept, reader=cache, rows=np.arange(len(kept)))


def _report_skipped(
    split: Split, name: str, found: np.ndarray, class_names: list[str], scale: Scale
) -> None:
    readable = found["position"]
    skipped = np.delete(split.rows, readable)
    if not len(skipped):
        return
    faults = [split.reader.fault(row, scale) for row in skipped[:_NAMED]]
    count = f"{len(skipped):,} of the {len(split):,} {name} pictures cannot be used"
    lost = np.setdiff1d(split.labels, split.labels[readable])
    for fault in faults:
        console.say(f"Skipping {fault}")
    if too_many_skipped(len(skipped), len(split)):
        raise InputError(f"{count}, too many for a fair result. For one, {faults[0]}")
    if name == "train" and len(lost):
        whole_class = f"among them all of class {class_names[lost[0]]!r}"
        raise InputError(f"{count}, {whole_class}. For one, {faults[0]}")
    console.say(f"{count}, and are skipped.")
