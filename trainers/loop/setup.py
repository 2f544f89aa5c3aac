"""Everything that is settled before the first step: the data, the defaults and the empty stack."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

import zoo
from export.cli import console
from trainers.data import sources
from trainers.data.batches import TrainingBatches
from trainers.data.splits import Data, digest
from trainers.loop import optimizers, preflight, run_data
from trainers.loop.machine import Machine
from trainers.loop.run_directory import RunDirectory
from trainers.loop.stage import Method
from trainers.settings import LayerwiseSettings
from trainers.settings.common import PictureSettings
from zoo import InputError, Stack
from zoo.pictures.view import View

_MEASURED_BATCHES = 32


@dataclasses.dataclass(frozen=True)
class Setup:
    """What all of a run's layers share.

    Attributes:
        ground: The stack beneath its first layer.
        trained_on: The fingerprints of its training pictures, and of its base's.
    """

    settings: LayerwiseSettings
    machine: Machine
    run: RunDirectory
    data: Data
    ground: Stack
    batch_size: int
    trained_on: np.ndarray


def set_up(
    settings: LayerwiseSettings, method: Method, machine: Machine, run: RunDirectory
) -> Setup:
    """Check all that can be checked, the quickest first, and only then mark the directory."""
    base = _base(settings)
    run.check(settings)
    preflight.check_obeyed(settings, run)
    preflight.check_exports(settings, run, base)
    if run.split_by_listing:
        settings = _with_stored_defaults(settings, run)
        data, view, trained_on = run_data.by_listing(settings, base, run.path)
    else:
        rehearse = functools.cache(functools.partial(preflight.rehearse, method, run, base))
        if size := settings.image_size or (base and base.preprocessing.view.shape[:2]):
            rehearse(size)
        data, view, trained_on = run_data.by_content(
            settings, base, run.path, check=lambda view: rehearse(view.shape[:2])
        )
    settings = _resolved(settings, run, data, view, base)
    origin = {
        "dataset": data.identity,
        "pictures": digest(*(split.contents for split in data.splits().values())),
        "base": digest(*base.get_weights()) if base else "",
    }
    run.check(settings, origin)
    if settings.patience and not data.validation:
        raise InputError("--patience has no validation picture that is new to the model. Drop it.")
    batch_size = min(settings.batch_size, len(data.train))
    if batch_size < machine.replicas:
        raise InputError(
            f"A batch of {batch_size} cannot be shared by {machine.replicas} replicas. "
            "Raise --batch_size, or lower --replicas."
        )
    if base:
        below = base.preprocessing
        preprocessing = zoo.layers.Preprocessing.of(view, below.mean, below.std, below.whiten)
    else:
        preprocessing = method.preprocessing(view, *_moments(data, view, settings.random_crop))
    blocks = list(base.blocks) if base else []
    assert settings.feature_grid is not None
    ground = Stack(
        preprocessing, blocks, [None] * len(blocks), data.class_names, settings.feature_grid
    )
    run.metrics["examples"] = {name: len(split) for name, split in data.splits().items()}
    run.metrics["skipped_pictures"] = data.skipped
    run.begin(settings, origin)
    counts = ", ".join(f"{count:,} {name}" for name, count in run.metrics["examples"].items())
    shape = " x ".join(map(str, view.shape))
    labels = f"{len(data.class_names)} classes" if settings.needs_labels else "no labels used"
    console.say(f"{counts} pictures; {shape}; {labels}; {machine.summary}")
    return Setup(settings, machine, run, data, ground, batch_size, trained_on)


def _base(settings: LayerwiseSettings) -> Stack | None:
    if not settings.base:
        return None
    base = zoo.load(settings.base)
    if (settings.base_layers or 0) > base.depth:
        raise InputError(f"--base_layers is more than the base's {base.depth}. Lower it.")
    return base.up_to(settings.base_layers or base.depth, heads=())


def _with_stored_defaults(settings: LayerwiseSettings, run: RunDirectory) -> LayerwiseSettings:
    """Fill in the flags whose defaults come out differently since the run began."""
    stored = run.stored(type(settings))
    names = "image_size", "crop_fraction", "fit", "epochs", "learning_rate"
    return dataclasses.replace(
        settings, **{name: getattr(settings, name) or getattr(stored, name) for name in names}
    )


def _resolved(
    settings: LayerwiseSettings, run: RunDirectory, data: Data, view: View, base: Stack | None
) -> LayerwiseSettings:
    """The settings as `flags.cfg` records them: no default left open, and no relative path."""
    pictures, fewest, most = settings.default_length
    epochs = math.ceil(pictures / len(data.train))
    located = [name for name in ("data_dir", "manual_dir") if getattr(settings, name)]
    located += ["base"] if base and settings.base not in zoo.presets() else []
    located += ["dataset"] if sources.is_path(settings.dataset) else []
    changes: dict[str, Any] = {n: str(Path(getattr(settings, n)).absolute()) for n in located}
    changes |= {"base_layers": base.depth} if base else {}
    return dataclasses.replace(
        optimizers.with_defaults(settings),
        run_dir=str(run.path),
        epochs=settings.epochs or (min(max(epochs, fewest), most),),
        image_size=view.shape[:2],
        fit="stretch" if view.stretch else "crop",
        crop_fraction=view.crop_fraction,
        feature_grid=settings.feature_grid
        or (base.feature_grid if base else settings.default_grid),
        **changes,
    )


def _moments(data: Data, view: View, random_crop: bool) -> tuple[list[float], list[float]]:
    """The mean and deviation of each channel, over a fixed sample of the training pictures."""
    plain = PictureSettings(shift=0, random_crop=random_crop)
    batches = TrainingBatches(data.train, view, plain, min(32, len(data.train)), seed=0)
    steps = range(min(_MEASURED_BATCHES, batches.per_epoch))
    totals = np.zeros((2, view.channels))
    for images, _ in batches.dataset(steps).as_numpy_iterator():
        pixels = images.reshape(-1, view.channels).T / 255
        totals += pixels.mean(1), np.square(pixels).mean(1)
    mean, square = totals / len(steps)
    std = np.sqrt(np.maximum(square - mean**2, 1e-4))
    # Rounded, so that they do not depend on how a processor adds.
    return mean.round(4).tolist(), std.round(4).tolist()
