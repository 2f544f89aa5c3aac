"""What `--dataset` names."""

import math
import re
from pathlib import Path

import numpy as np

from export.data import decoding
from export.data.paths import is_path, read_any
from export.data.splits import Data
from export.data.survey import Survey
from trainers.data import holdout
from trainers.data.options import DataSpec
from zoo import InputError


def default_folder(purpose: str, dataset: str) -> Path:
    """Where results go unless a flag says otherwise."""
    name = Path(dataset).resolve().stem if is_path(dataset) else dataset
    return Path("runs", re.sub(r"[^\w.-]+", "_", f"{purpose}-{name}"))


def open_data(spec: DataSpec) -> Data:
    """The data set divided into its splits, as a run without a base divides it. None is cached."""
    source = open_source(spec)
    return holdout.divided(decoding.fingerprinted(source, Survey(source.train).scale()), spec)


def open_source(spec: DataSpec, most_trained: int | None = None) -> Data:
    """The chosen classes of a data set, in the splits that it comes with. Nothing is decoded yet.

    Of a large set of files, only as many are kept as `--max_examples` can need; and where it has
    a split to test on, as `most_trained` training pictures can.
    """
    data = read_any(spec)
    if spec.needs_labels and len(np.unique(data.train.truth, axis=0)) < 2:
        raise InputError(f"{spec.dataset} has a single class. Training needs two or more.")
    if not data.train.reader.encoded:
        return data
    tested = len(data.splits()) > 1
    splits = data.splits()
    for name, split in splits.items():
        if wanted := spec.max_examples or (tested and name == "train" and most_trained):
            spare = 2 if tested else 1 / holdout.TEST_SHARE
            count = math.ceil(wanted * spare / (1 - spec.validation_fraction))
            splits[name] = split.divide(count, spec.seed, first=2)[0]
    return data.with_splits(splits)
