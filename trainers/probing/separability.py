"""Progressive separability: each probe's test accuracy at each layer."""

import csv
import dataclasses
import math
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

import zoo
from trainers import console
from trainers.data import decoding, sources
from trainers.data.batches import evaluation_batches
from trainers.data.splits import Split
from trainers.probing.classifiers import PROBES, Examples, scaled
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
    data = dataclasses.replace(data, train=data.train.divide(settings.labels, settings.seed)[0])
    view, scratch = stack.preprocessing.view, Path(tempfile.gettempdir())
    data = decoding.decoded(data, view, False, settings.cache_gb, scratch)
    model = Path(settings.model).resolve().stem
    folder = Path(settings.output or sources.default_folder(f"probe-{model}", settings.dataset))
    folder.mkdir(parents=True, exist_ok=True)
    console.say(f"Fitting on {len(data.train):,} pictures. Layer 0 is their pixels.")
    by_split = [
        _features(stack, split, settings.batch_size) if split else [None] * (stack.depth + 1)
        for split in (data.train, data.validation, data.test)
    ]
    rows: list[dict[str, float]] = []
    for layer, examples in enumerate(zip(*by_split, strict=True)):
        examples = tuple(scaled(*examples))
        rows.append({"layer": layer} | {name: PROBES[name](*examples) for name in settings.probes})
        scores = (f"{name} {console.percent(rows[-1][name])}" for name in settings.probes)
        console.say(f"Layer {layer}: {', '.join(scores)}")
    with storage.replacing(folder / "probe.csv") as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    with storage.replacing(folder / "probe.png") as draft:
        _plot(rows).savefig(draft, dpi=150)
    console.say(f"Table and plot: {folder}/probe.csv and probe.png")
    return rows


def _features(stack: Stack, split: Split, batch_size: int) -> list[Examples]:
    """The pixels, averaged to at most 32 x 32, and every layer's features, in one pass."""
    view = stack.preprocessing.view

    @tf.function(autograph=False)
    def extract(images: Tensor) -> list[Tensor]:
        maps = stack.preprocessing.normalize(images)
        pixels = pooling.average_to(maps, *(min(side, _PIXEL_GRID) for side in view.shape[:2]))
        features = [tf.reshape(pixels, (-1, math.prod(pixels.shape[1:])))]
        for block in stack.blocks:
            maps = block(maps)
            features.append(stack.pool(maps))
        return features

    size, batches = min(batch_size, len(split)), []
    with console.Progress("Features", len(split)) as progress:
        for images, _ in evaluation_batches(split, view, size):
            batches.append([each.numpy() for each in extract(images)])
            progress.advance(min(size, len(split) - size * (len(batches) - 1)))
    layers = zip(*batches, strict=True)
    return [Examples(np.concatenate(parts)[: len(split)], split.labels) for parts in layers]


def _plot(rows: list[dict[str, float]]) -> Figure:
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    layers = [row["layer"] for row in rows]
    for name, marker in zip(list(rows[0])[1:], "os^", strict=False):
        axes.plot(layers, [row[name] for row in rows], marker=marker, label=_LEGEND[name])
    axes.set(xlabel="Layer (0: pixels)", ylabel="Test accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False)
    return figure
