"""Matching the classes of a data set with those of a model, by name."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from export.cli import console
from export.data.paths import is_manifest, titled
from export.data.splits import Data, Split, composed
from export.engines import Engine
from zoo import InputError
from zoo.phrases import some
from zoo.tasks import Classes, Labels


class Matched(NamedTuple):
    """Pictures whose truth is in a model's terms.

    Attributes:
        split: Those that can be scored.
        outputs: The indices of the model's outputs that the truth speaks of.
        unknown: For each name that the model lacks, how many pictures have it.
    """

    split: Split
    outputs: list[int]
    unknown: dict[str, int]


def matched(model: Engine, data: Data, split: Split, dataset: str) -> Matched:
    """Translate a split's truth. Pictures of a class that the model lacks are left out."""
    ours, theirs = list(model.class_names), data.class_names
    if model.task == Labels() and data.task == Classes():
        split = dataclasses.replace(
            split, targets=np.eye(len(theirs), dtype="float32")[split.labels]
        )
    elif model.task.kind != data.task.kind:
        raise InputError(
            f"The model predicts {model.task.noun}, and {dataset} has {data.task.noun}. Name other "
            "data, or choose its column with --target and --task."
        )
    places = np.array(_places(theirs, ours))
    if (places < 0).all():
        raise InputError(
            f"{dataset} has {some(theirs)}, and the model knows none of them. Use its names, which "
            f"are {some(ours, 20)}."
        )
    if split.targets is None:
        counts, outputs = np.bincount(split.labels, minlength=len(theirs)), np.arange(len(ours))
        split = dataclasses.replace(split, labels=places[split.labels].astype("int32"))
        split = split.take(split.labels >= 0)
    else:
        counts, outputs = np.count_nonzero(split.targets, 0), places[places >= 0]
        targets = split.targets[:, places >= 0]
        # Where a manifest has no column for each label, one that it does not mention is absent.
        if model.task == Labels() and not (is_manifest(dataset) and titled(dataset, theirs)):
            targets, outputs = (
                targets @ np.eye(len(ours), dtype="float32")[outputs],
                np.arange(len(ours)),
            )
        split = dataclasses.replace(split, targets=targets)
    unknown = {theirs[n]: int(counts[n]) for n in np.flatnonzero((places < 0) & (counts > 0))}
    if not split:
        raise InputError(f"The model knows no class of that split of {dataset}. Give --split.")
    return Matched(split, outputs.tolist(), unknown)


def _places(theirs: Sequence[str], ours: Sequence[str]) -> list[int]:
    """The index among our names of each of theirs, or -1. Exact matches go before loose ones."""
    exact = {composed(name): place for place, name in enumerate(ours)}
    loose = collections.defaultdict(list)
    for place, name in enumerate(ours):
        loose[_loosely(name)].append(place)
    places = []
    for name in theirs:
        near = loose[_loosely(name)] if len(name) > 2 else []
        places.append(exact.get(composed(name), near[0] if len(near) == 1 else -1))
    numbers = [str(number) for number in range(len(ours))]
    if max(places) < 0 and sorted(theirs) == sorted(numbers):
        console.say(f"The data's classes are numbers. Taking them for {some(ours, 20)}, in order.")
        return list(map(int, theirs))
    return places


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", composed(name)).strip().casefold()
