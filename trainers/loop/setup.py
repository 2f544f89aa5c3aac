"""Everything that is settled before the first step: the data, the defaults and the empty stack."""

import dataclasses
import math
from pathlib import Path

import numpy as np

import zoo
from trainers import console
from trainers.data import decoding, sources
from trainers.data.batches import evaluation_batches
from trainers.data.splits import Data, Split, digest
from trainers.loop import optimizers
from trainers.loop.machine import Machine
from trainers.loop.run_directory import RunDirectory
from trainers.settings import LayerwiseSettings
from zoo import InputError, Stack
from zoo.pictures.view import View

_MEASURED_PICTURES = 1024
_DEFAULT_PICTURES_PER_LAYER, _FEWEST_EPOCHS, _MOST_EPOCHS = 30_000, 3, 60


@dataclasses.dataclass(frozen=True)
class Setup:
    """What all of a run's layers share. `ground` is the stack beneath its first one."""

    settings: LayerwiseSettings
    machine: Machine
    run: RunDirectory
    data: Data
    ground: Stack
    batch_size: int


def set_up(settings: LayerwiseSettings, machine: Machine, run: RunDirectory) -> Setup:
    """Check all that can be checked, and only then mark the directory as this run's."""
    base = _base(settings)
    data = sources.open_data(settings)
    view = _view(settings, data.train, base)
    settings = _resolved(settings, run, data, view, base)
    origin = {"dataset": data.identity, "base": digest(*base.get_weights()) if base else ""}
    run.check(settings, origin)
    data = decoding.decoded(data, view, settings.random_crop, settings.cache_gb, run.path)
    batch_size = min(settings.batch_size, len(data.train))
    if batch_size < machine.replicas:
        raise InputError(
            f"A batch of {batch_size} cannot be shared by {machine.replicas} replicas. "
            "Raise --batch_size, or lower --replicas."
        )
    mean, std = (base.preprocessing.mean, base.preprocessing.std) if base else _moments(data, view)
    preprocessing = zoo.layers.Preprocessing(
        view.shape[:2], mean, std, view.crop_fraction, name="preprocessing"
    )
    blocks = list(base.blocks) if base else []
    ground = Stack(
        preprocessing, blocks, [None] * len(blocks), data.class_names, settings.feature_grid
    )
    run.metrics["examples"] = {name: len(split) for name, split in data.splits().items()}
    run.metrics["skipped_pictures"] = data.skipped
    run.begin(settings, origin)
    counts = ", ".join(f"{count:,} {name}" for name, count in run.metrics["examples"].items())
    shape = " x ".join(map(str, view.shape))
    console.say(f"{counts} pictures; {shape}; {len(data.class_names)} classes; {machine.summary}")
    return Setup(settings, machine, run, data, ground, batch_size)


def _base(settings: LayerwiseSettings) -> Stack | None:
    if not settings.base:
        return None
    base = zoo.load(settings.base)
    if (settings.base_layers or 0) > base.depth:
        raise InputError(f"--base_layers is more than the base's {base.depth}. Lower it.")
    return base.up_to(settings.base_layers or base.depth, heads=())


def _view(settings: LayerwiseSettings, train: Split, base: Stack | None) -> View:
    if base:
        view = base.preprocessing.view
    else:
        shapes = decoding.survey(train)
        height, width = settings.image_size or decoding.default_size(shapes)
        view = View(height, width, channels=max(shape[2] for shape in shapes))
    height, width = settings.image_size or view.shape[:2]
    return View(height, width, view.channels, settings.crop_fraction or view.crop_fraction)


def _resolved(
    settings: LayerwiseSettings, run: RunDirectory, data: Data, view: View, base: Stack | None
) -> LayerwiseSettings:
    """The settings as `flags.cfg` records them: no default left open, and no relative path."""
    epochs = math.ceil(_DEFAULT_PICTURES_PER_LAYER / len(data.train))
    located = [name for name in ("base", "data_dir", "manual_dir") if getattr(settings, name)]
    located += ["dataset"] if sources.is_path(settings.dataset) else []
    return dataclasses.replace(
        optimizers.with_defaults(settings),
        run_dir=str(run.path),
        epochs=settings.epochs or (min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS),),
        image_size=view.shape[:2],
        crop_fraction=view.crop_fraction,
        base_layers=base.depth if base else None,
        **{name: str(Path(getattr(settings, name)).absolute()) for name in located},  # type: ignore[arg-type]
    )


def _moments(data: Data, view: View) -> tuple[list[float], list[float]]:
    """The mean and deviation of each channel, over a fixed sample of the training pictures."""
    sample = data.train.divide(_MEASURED_PICTURES, seed=0)[0]
    totals = np.zeros((2, view.channels))
    batches = 0
    for images, _ in evaluation_batches(sample, view, min(32, len(sample))).as_numpy_iterator():
        pixels = images.reshape(-1, view.channels).T / 255
        totals += pixels.mean(1), np.square(pixels).mean(1)
        batches += 1
    mean, square = totals / batches
    # Rounded, so that they do not depend on how a processor adds.
    std = np.sqrt(np.maximum(square - mean**2, 1e-4))
    return mean.round(4).tolist(), std.round(4).tolist()
