"""Progressive separability: each probe's test accuracy at each layer."""

import collections
import csv
import dataclasses
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import zoo
from export.cli import console
from trainers.data import decoding, sources
from trainers.data.batches import evaluation_batches
from trainers.data.readers import Reader
from trainers.data.splits import Split
from trainers.probing.classifiers import PROBES, Examples, scaled
from trainers.report import charts
from trainers.settings import ProbeSettings
from zoo import Stack, storage
from zoo.layers import pooling
from zoo.types import Tensor

_PIXEL_GRID = 32
_LEGEND = {"linear": "Linear", "nearest_neighbour": "Nearest neighbour", "svm": "Gaussian SVM"}


def measure(settings: ProbeSettings) -> list[dict[str, float]]:
    stack = zoo.load(settings.model)
    stack = stack.up_to(stack.depth, heads=()).frozen()
    data = sources.open_data(settings)
    pool, _ = data.train.divide(max(settings.labels) * settings.draws, settings.seed)
    data = dataclasses.replace(data, train=pool)
    view, scratch = stack.preprocessing.view, Path(tempfile.gettempdir())
    data = decoding.decoded(data, view, False, settings.cache_gb, scratch)
    model = Path(settings.model).resolve().stem
    folder = Path(settings.output or sources.default_folder(f"probe-{model}", settings.dataset))
    folder.mkdir(parents=True, exist_ok=True)
    splits = data.train, data.validation, data.test
    features = [split and features_by_layer(stack, split, settings.batch_size) for split in splits]
    rows = separability(features, settings)
    with storage.replacing(folder / "probe.csv") as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    with storage.replacing(folder / "probe.png") as draft:
        _plot(rows).savefig(draft, dpi=150)
    console.say(f"Table and plot: {folder}/probe.csv and probe.png")
    return rows


def separability(features: Sequence[Any], settings: ProbeSettings) -> list[dict[str, float]]:
    """From `features_by_layer` of the training, validation (or None) and test split."""
    whole = Split.whole(Reader(), features[0][0].labels)
    rows: list[dict[str, float]] = []
    for labels in sorted({min(count, len(whole)) for count in settings.labels}):
        draws = range(settings.draws if labels < len(whole) else 1)
        chosen = [whole.divide(labels, settings.seed + draw)[0].rows for draw in draws]
        for layer in range(len(features[0])):
            used = range(1, layer + 1) if settings.concatenate and layer else [layer]
            train, *others = (split and _joined([split[n] for n in used]) for split in features)
            scores = []
            for positions in chosen:
                sets = scaled(Examples(train.features[positions], train.labels[positions]), *others)
                scores.append([PROBES[name](*sets) for name in settings.probes])
            means = dict(zip(settings.probes, np.mean(scores, axis=0).tolist(), strict=True))
            rows.append({"layer": layer, "labels": labels, **means})
            told = ", ".join(f"{name} {console.percent(mean)}" for name, mean in means.items())
            console.say(f"{f'Layer {layer}' if layer else 'Pixels'}, {labels:,} labels: {told}")
    return rows


def _joined(parts: list[Examples]) -> Examples:
    return Examples(np.hstack([part.features for part in parts]), parts[0].labels)


def features_by_layer(stack: Stack, split: Split, batch_size: int) -> list[Examples]:
    """The pixels, averaged to at most 32 x 32, and every layer's features, in one pass."""
    view = stack.preprocessing.view

    @tf.function(autograph=False)
    def extract(images: Tensor) -> list[Tensor]:
        maps = stack.preprocessing.standardize(images)
        pixels = pooling.average_to(maps, *(min(side, _PIXEL_GRID) for side in view.shape[:2]))
        features = [tf.reshape(pixels, (-1, math.prod(pixels.shape[1:])))]
        maps = stack.preprocessing.normalize(images)
        for layer, block in enumerate(stack.blocks, 1):
            maps = block(maps)
            features.append(stack.pool(maps, layer))
        return features

    size, batches = min(batch_size, len(split)), []
    with console.Progress("Features", len(split)) as progress:
        for images, _ in evaluation_batches(split, view, size):
            batches.append([each.numpy() for each in extract(images)])
            progress.advance(min(size, len(split) - size * (len(batches) - 1)))
    layers = zip(*batches, strict=True)
    return [Examples(np.concatenate(parts)[: len(split)], split.labels) for parts in layers]


def _plot(rows: list[dict[str, float]]) -> Figure:
    several = len({row["labels"] for row in rows}) > 1
    lines = collections.defaultdict(list)
    for name in list(rows[0])[2:]:
        for row in rows:
            label = _LEGEND[name] + (f", {row['labels']:,} labels" if several else "")
            lines[label].append((row["layer"], row[name]))
    return charts.figure(charts.Chart("Layer (0: pixels)", "Test accuracy", lines, percent=True))
