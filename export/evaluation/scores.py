"""All that can be said of a model's answers to a labelled data set."""

import dataclasses
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from export.cli import console
from export.data import decoding, paths
from export.data.splits import Data, Split
from export.data.survey import Survey
from export.data.views import evaluation_batches
from export.engines import Engine
from export.evaluation.matching import Matched, matched
from zoo import InputError
from zoo.assessment import assess
from zoo.pictures.view import View
from zoo.tasks import Classes

if TYPE_CHECKING:
    from export.evaluate import EvaluateSettings

_CACHE_GB = 4.0


def evaluated(model: Engine, settings: EvaluateSettings) -> dict[str, Any]:
    """Return the contents of the JSON file. Only pictures that are new to the model are scored."""
    data, splits = _read(model, settings)
    view = dataclasses.replace(model.view, scale=Survey(splits[0]).scale(model.view.scale))
    size = settings.batch_size or model.batch_size
    parts = [matched(model, data, split, settings.dataset) for split in splits]
    decoded = [_decoded(data, part.split, view) for part in parts]
    seen = _seen(model, decoded)
    new = [split.take(~old) for split, old in zip(decoded, seen, strict=True) if not old.all()]
    old = [split.take(old) for split, old in zip(decoded, seen, strict=True)]
    # Where nothing is new, the score on the training pictures is all that can be said.
    scored, columns = new or decoded, parts[0].outputs
    outputs = np.concatenate([_answers(model, each, view, size) for each in scored])[:, columns]
    if not np.isfinite(outputs).all():
        raise InputError(f"{settings.model} gives answers that are not numbers. Train it again.")
    truth = np.concatenate([each.truth for each in scored])
    own = assess(model.task, outputs, truth, [model.class_names[index] for index in columns])
    trained = {
        "pictures": sum(map(len, old)),
        **({} if new else own.headline()),
        "files": _files(old),
    }
    found: dict[str, Any] = {
        "model": settings.model,
        "dataset": settings.dataset,
        "task": model.task.kind,
        "pretrained": model.origin and dataclasses.asdict(model.origin),
        "pictures": sum(map(len, new)),
        "distinct_pictures": len({each for split in new for each in split.identities.tolist()}),
        "skipped_pictures": sum(len(part.split) for part in parts) - sum(map(len, decoded)),
        "unknown_classes": _unknown(parts),
        "accuracy": None,
    }
    if files := _files(new):
        worst = own.worst(settings.worst).items()
        found |= own.scores(found["distinct_pictures"]) | {
            "classes": own.by_name(),
            "confusions": own.confusions(),
            "calibration": own.reliability(),
            "worst_mistakes": [{"file": files[position]} | mistake for position, mistake in worst],
        }
    return found | {"trained_on": None if model.trained_on is None else trained}


def _seen(model: Engine, splits: list[Split]) -> list[np.ndarray]:
    """For each split, which pictures the model has trained on, or on a copy or group of."""
    known = () if model.trained_on is None else model.trained_on
    identities = np.concatenate([each.identities[np.isin(each.contents, known)] for each in splits])
    return [np.isin(each.identities, identities) for each in splits]


def _files(splits: list[Split]) -> list[str]:
    return [split.reader.name(row) for split in splits for row in split.rows]


def _read(model: Engine, settings: EvaluateSettings) -> tuple[Data, list[Split]]:
    """The data set, and the splits of it that are asked for."""
    spec = settings.manifest_spec()
    if paths.is_manifest(settings.dataset):
        # The model says what the cells mean, and its names say which columns to read.
        spec = dataclasses.replace(spec, task=spec.task or model.task.kind)  # type: ignore[arg-type]
        if model.task != Classes() and not spec.target:
            spec = dataclasses.replace(
                spec, target=paths.titled(settings.dataset, model.class_names)
            )
    data = paths.read_local(settings.dataset, spec, classes_named=True, for_training=False)
    if data is None:
        hint = paths.suggestion(Path(settings.dataset))
        raise InputError(f"--dataset={settings.dataset} does not exist. {hint}")
    splits = {name: split for name, split in data.splits().items() if split}
    wanted = settings.split or next((n for n in ("test", "validation") if n in splits), "all")
    if wanted == "all":
        return data, list(splits.values())
    if wanted not in splits:
        raise InputError(f"{settings.dataset} has no {wanted} split. Give --split=all.")
    if not settings.split and len(splits) > 1:
        console.say(f"Scoring the {wanted} split; --split changes that.")
    return data, [splits[wanted]]


def _decoded(data: Data, split: Split, view: View) -> Split:
    """The pictures that can be read, with their fingerprints."""
    alone, folder = data.with_splits({"train": split}), Path(tempfile.gettempdir())
    return decoding.decoded(alone, view, False, _CACHE_GB, folder, title="labelled").train


def _answers(model: Engine, split: Split, view: View, size: int) -> np.ndarray:
    size, found = min(size, len(split)), list[np.ndarray]()
    with console.Progress("Pictures", len(split)) as progress:
        for views, _ in evaluation_batches(split, view, size):
            progress.advance(min(size, len(split) - size * len(found)))
            found.append(model.run({"images": views.numpy()})[model.task.output])
    return np.concatenate(found)[: len(split)]


def _unknown(parts: list[Matched]) -> dict[str, int]:
    names = dict.fromkeys(name for part in parts for name in part.unknown)
    return {name: sum(part.unknown.get(name, 0) for part in parts) for name in names}
