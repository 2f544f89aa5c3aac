"""Progressive separability: each probe's test accuracy at each layer."""

import collections
import csv
import dataclasses
import functools
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import zoo
from export.cli import console
from export.cli.shared import ManifestSettings
from export.data.readers import Reader
from export.data.splits import Data, Split
from export.data.survey import Survey
from export.data.views import evaluation_batches
from trainers.data import preparing, sources
from trainers.probing.classifiers import PROBES, Examples, scaled
from trainers.report import charts, summary
from trainers.settings import ProbeSettings
from trainers.wiring import provenance
from zoo import InputError, Stack, outputs, scoring
from zoo.layers import pooling
from zoo.pictures.view import View
from zoo.types import Tensor

_PIXEL_GRID = 32
_LEGEND = {"linear": "Linear", "nearest_neighbour": "Nearest neighbour", "svm": "Gaussian SVM"}


def measure(settings: ProbeSettings) -> list[dict[str, float]]:
    """Probe a stack, write the table and the plot, and return the table's rows."""
    stack, settings = zoo.load(settings.model), _with_dataset(settings)
    model = Path(settings.model).resolve().stem
    folder = Path(settings.output or sources.default_folder(f"probe-{model}", settings.dataset))
    outputs.check([folder / "probe.csv", folder / "probe.png"], settings.overwrite)
    data = _unseen_data(stack, settings)
    stack = stack.up_to(stack.depth, heads=()).frozen()
    splits = data.train, data.validation, data.test
    view = dataclasses.replace(stack.preprocessing.view, scale=data.scale)
    features = [s and features_by_layer(stack, s, settings.batch_size, view) for s in splits]
    about = summary.about_test(data)
    rows = separability(features, settings, data.class_names, about)
    for sentence in (summary.describe_test(about), *summary.untested(about)):
        console.say(sentence)
    with outputs.writing(folder / "probe.csv") as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    with outputs.writing(folder / "probe.png") as draft:
        _plot(rows, settings.probes).savefig(draft, dpi=150)
    console.say(f"Table and plot: {folder}/probe.csv and probe.png")
    return rows


def _with_dataset(settings: ProbeSettings) -> ProbeSettings:
    """Without `--dataset`, a run is probed on its own."""
    if settings.dataset:
        return settings
    if not (stored := provenance.stored_settings(settings.model)):
        raise InputError(f"Which pictures should {settings.model} be probed on? Give --dataset.")
    names = (
        "dataset",
        "data_dir",
        "manual_dir",
        "classes",
        "max_examples",
        *ManifestSettings.flags(),
    )
    own = {name: getattr(settings, name) or getattr(stored, name) for name in names}
    console.say(f"Probing on the run's own data, {stored.dataset}.")
    return dataclasses.replace(settings, **own)


def _unseen_data(stack: Stack, settings: ProbeSettings) -> Data:
    """The decoded data, with nothing in its test split that the stack has trained on."""
    view, most = stack.preprocessing.view, max(settings.labels) * settings.draws
    spec, folder = settings.data_spec(), Path(tempfile.gettempdir())
    source = sources.open_source(spec, most)
    if source.train.targets is not None:
        raise InputError(
            f"Probes need one class a picture, and {spec.dataset} has {source.task.noun}. "
            "Name another --target."
        )
    seen = provenance.trained_on(settings.model, stack, spec, source)
    view = dataclasses.replace(view, scale=Survey(source.train).scale(view.scale))
    data = preparing.by_content(source, spec, view, seen, folder, trained_model="model").data
    if not data.test:
        raise InputError(
            f"{settings.model} has trained on the pictures of {settings.dataset}, so none is left "
            "to test on. Give a --dataset with pictures that it has not seen."
        )
    return dataclasses.replace(data, train=data.train.divide(most, settings.seed)[0])


def separability(
    features: Sequence[Any],
    settings: ProbeSettings,
    class_names: Sequence[str],
    about_test: Mapping[str, Any],
) -> list[dict[str, float]]:
    """Each probe's accuracy by layer, and its balanced accuracy too where classes are uneven.

    Args:
        features: `features_by_layer` of the training, validation (or None) and test split.
        settings: The probes, and their numbers of labels.
        class_names: By index.
        about_test: What `summary.about_test` says of the data.
    """
    whole, truth = Split.whole(Reader(), features[0][0].labels), features[2][0].labels
    score = functools.partial(
        scoring.scores,
        labels=truth,
        class_names=class_names,
        distinct=about_test["distinct_pictures"],
    )
    rows: list[dict[str, float]] = []
    for labels in sorted({min(count, len(whole)) for count in settings.labels}):
        draws = range(settings.draws if labels < len(whole) else 1)
        chosen = [whole.divide(labels, settings.seed + draw)[0].rows for draw in draws]
        for layer in range(len(features[0])):
            used = range(1, layer + 1) if settings.concatenate and layer else [layer]
            train, *others = (split and _joined([split[n] for n in used]) for split in features)
            found: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
            for positions in chosen:
                sets = scaled(Examples(train.features[positions], train.labels[positions]), *others)
                for name in settings.probes:
                    found[name].append(score(PROBES[name](*sets)))
            rows.append(_row(layer, labels, found, about_test["uneven"]))
    best = max(found, key=lambda name: rows[-1][name])
    for failure in scoring.failures(found[best][0], f"The last layer's best probe, {best},"):
        console.say(f"Warning: {failure}")
    return rows


def _row(
    layer: int, labels: int, found: Mapping[str, list[dict[str, Any]]], uneven: bool
) -> dict[str, float]:
    """Average each probe's scores over its draws, and print them."""
    row: dict[str, float] = {"layer": layer, "labels": labels}
    told = []
    for name, draws in found.items():
        plain, balanced, (low, high) = (
            np.mean([scores[key] for scores in draws], axis=0).tolist()
            for key in ("accuracy", "balanced_accuracy", "accuracy_interval")
        )
        row |= {name: plain} | ({f"{name}_balanced": balanced} if uneven else {})
        note = f"; balanced {balanced:.1%}" if uneven else ""
        told.append(f"{name} {console.percent(plain)} ({low:.1%} to {high:.1%}{note})")
    console.say(f"{f'Layer {layer}' if layer else 'Pixels'}, {labels:,} labels: {', '.join(told)}")
    return dict(sorted(row.items(), key=lambda item: item[0].endswith("_balanced")))


def _joined(parts: list[Examples]) -> Examples:
    return Examples(np.hstack([part.features for part in parts]), parts[0].labels)


def features_by_layer(stack: Stack, split: Split, batch_size: int, view: View) -> list[Examples]:
    """The pixels, averaged to at most 32 x 32, and every layer's features, in one pass."""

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


def _plot(rows: list[dict[str, float]], probes: Sequence[str]) -> Figure:
    several = len({row["labels"] for row in rows}) > 1
    lines = collections.defaultdict(list)
    for name in dict.fromkeys(probes):
        for row in rows:
            label = _LEGEND[name] + (f", {row['labels']:,} labels" if several else "")
            lines[label].append((row["layer"], row[name]))
    return charts.figure(charts.Chart("Layer (0: pixels)", "Test accuracy", lines, percent=True))
