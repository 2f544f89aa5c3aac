"""Data sets from TensorFlow Datasets, read record by record from their prepared files."""

import dataclasses
import difflib
import shutil
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from export.cli import console
from export.data import roles
from export.data.choices import SourceSpec
from export.data.memo import remembered
from export.data.readers import Records
from export.data.splits import Data, Split
from zoo import InputError
from zoo.digests import digest
from zoo.phrases import some
from zoo.types import Tensor

_IMAGENET_FILES = ("ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar")
# A TFRecord has 12 bytes before each record and 4 after it.
_HEADER, _FOOTER = 12, 4
_SHARDS_AT_ONCE = 16


def read_tfds(spec: SourceSpec, hint: str = "", only: Collection[str] = ()) -> Data:
    """Read a data set, preparing it first if need be.

    Args:
        spec: Its name and folders.
        hint: What to advise if it is unknown, and no other has a similar name.
        only: The names of the splits to consider; by default all.
    """
    builder = _builder(spec, hint)
    image, label = _keys(builder, spec.needs_labels)
    if not builder.is_prepared():
        _prepare(builder, spec)
    info = builder.info
    if info.file_format != tfds.core.FileFormat.TFRECORD or not Path(builder.data_dir).is_dir():
        raise InputError(
            f"{builder.data_dir} is not a local folder of TFRecord files. Name another "
            "--data_dir, and the data set is prepared there."
        )
    splits: dict[str, Split] = {}
    names = roles.by_role([name for name in info.splits if not only or name in only], builder.name)
    for role, name in names.items():
        split = _split([str(path) for path in info.splits[name].filepaths], image, label)
        splits |= {role: split} if split else {}
    if ignored := [name for name in info.splits if name not in map(names.get, splits)]:
        console.say(f"Ignoring these splits of {builder.name}: {some(ignored)}.")
    if "train" not in splits:
        raise InputError(f"--dataset={spec.dataset} has no labelled train split. Use another.")
    identity = digest(info.full_name, *(split.labels for split in splits.values()))
    data = Data.of(list(info.features[label].names) if label else [], splits)
    return dataclasses.replace(data, identity=identity)


def is_prepared(spec: SourceSpec) -> bool:
    """Whether a data set can be read without downloading or converting anything."""
    return bool(_builder(spec, "").is_prepared())


def _builder(spec: SourceSpec, hint: str) -> Any:
    try:
        return tfds.builder(spec.dataset, data_dir=spec.data_dir)
    except tfds.core.DatasetNotFoundError, ValueError:
        names = ["sample", *tfds.list_builders(with_community_datasets=False)]
        close = difflib.get_close_matches(spec.dataset, names, 1, cutoff=0.8)
        raise InputError(
            f"--dataset={spec.dataset} is no folder, file or TFDS data set. "
            + (f"Did you mean {close[0]}?" if close else hint)
        ) from None


def _keys(builder: Any, needs_labels: bool) -> tuple[str, str | None]:
    """The names of the picture and of its class, if it has one; the supervised pair first."""
    features = builder.info.features
    supervised = [key for key in builder.info.supervised_keys or () if isinstance(key, str)]
    keys = [*supervised, *sorted(features, key=lambda key: key not in ("image", "label"))]
    images = [key for key in keys if isinstance(features[key], tfds.features.Image)]
    labels = [key for key in keys if isinstance(features[key], tfds.features.ClassLabel)]
    if not images or (needs_labels and not labels):
        lacks = "classes" if images else "pictures"
        raise InputError(f"--dataset={builder.name} has no {lacks}. Use another.")
    return images[0], labels[0] if labels else None


def _prepare(builder: Any, spec: SourceSpec) -> None:
    root = Path(spec.data_dir or tfds.core.constants.get_default_data_dir()).expanduser()
    manual = Path(spec.manual_dir or root / "downloads" / "manual")
    if builder.name == "imagenet2012" and not all((manual / f).is_file() for f in _IMAGENET_FILES):
        raise InputError(
            f"--dataset=imagenet2012 needs {' and '.join(_IMAGENET_FILES)} from image-net.org, "
            f"unextracted, in {manual} (--manual_dir). Or set --dataset to a folder with "
            "train/CLASS/ and val/CLASS/."
        )
    if builder.name == "imagenet2012":
        _check_room(root, sum((manual / name).stat().st_size for name in _IMAGENET_FILES))
    console.say(f"Preparing {builder.name} in {builder.data_dir}. This is done once.")
    config = tfds.download.DownloadConfig(manual_dir=manual, try_download_gcs=False)
    try:
        builder.download_and_prepare(download_config=config)
    except Exception as error:  # Each builder raises what it likes.
        cause = " ".join(str(error).split())[:400]
        raise InputError(
            f"--dataset={builder.name} could not be prepared: {cause}. Check the network, "
            "--data_dir and --manual_dir."
        ) from error


def _check_room(root: Path, needed: int) -> None:
    free = shutil.disk_usage(next(each for each in (root, *root.parents) if each.exists())).free
    if free < needed:
        raise InputError(
            f"Preparing the data set takes {needed / 1e9:,.0f} GB, and {root} has "
            f"{free / 1e9:,.0f} GB free. Name another --data_dir."
        )


def _split(shards: list[str], image: str, label: str | None) -> Split | None:
    """The labelled records, if the first is one. Without a `label`, all are of class 0."""

    def describe(records: Tensor) -> Tensor:
        lengths = tf.cast(tf.strings.length(records), tf.int64)
        wanted = {label: tf.io.FixedLenFeature((), tf.int64)}
        labels = tf.io.parse_example(records, wanted)[label] if label else tf.zeros_like(lengths)
        return tf.stack([lengths, labels], 1)

    def index_of(number: int) -> np.ndarray:
        """A row (shard, offset, length, label) for each record of a shard."""
        records = tf.data.TFRecordDataset(shards[number], buffer_size=2**22)
        lengths, labels = np.concatenate(
            [np.empty((0, 2), int), *records.batch(64).map(describe)]
        ).T
        ends = np.cumsum(_HEADER + lengths + _FOOTER) - _FOOTER
        return np.stack([np.full_like(ends, number), ends - lengths, lengths, labels], 1)

    def index() -> np.ndarray:
        with ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
            return np.concatenate(list(pool.map(index_of, range(len(shards)))))

    stamps = [(shard, (stat := Path(shard).stat()).st_size, stat.st_mtime_ns) for shard in shards]
    try:
        if describe(next(iter(tf.data.TFRecordDataset(shards).batch(1))))[0, 1] < 0:
            return None
        rows = remembered(f"records-{digest(stamps, label)}", index)
    except tf.errors.DataLossError:
        folder = Path(shards[0]).parent
        raise InputError(f"{folder} is damaged. Delete it, and it is prepared again.") from None
    split = Split.whole(Records(shards, rows[:, :3], image), rows[:, 3])
    return split.take(np.flatnonzero(split.labels >= 0))
