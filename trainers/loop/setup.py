"""What is settled before the first step: the data, the batches and the stack to build on."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from export.data.splits import Data
from export.data.survey import Survey
from trainers.data import holdout, preparing, sources
from trainers.data.batches import channel_moments
from trainers.data.framing import view_for
from trainers.data.options import Augmentation, DataSpec, Framing
from trainers.data.preparing import Prepared
from trainers.loop import preflight
from trainers.loop.checkpoint import Position
from trainers.loop.machine import Machine, check_batch
from trainers.loop.method import Method
from trainers.loop.run_directory import RunDirectory
from trainers.per_layer import at_layer
from zoo import Stack
from zoo.digests import digest
from zoo.layers import Preprocessing


@dataclasses.dataclass(frozen=True)
class LoopOptions:
    """How the loop feeds and saves the layers. Layers count from 0, above any base.

    Attributes:
        epochs: Each layer's number of epochs. The last value serves all layers above.
        batch_size: The examples in a step, over all replicas.
        augmentation: How training pictures are varied.
        seed: Decides their order and their variations.
        checkpoint_seconds: The time between checkpoints.
        first_epoch: The number of the first layer's first epoch, which decides its batches too.
    """

    epochs: tuple[float, ...]
    batch_size: int
    augmentation: Augmentation
    seed: int
    checkpoint_seconds: float
    first_epoch: int = 0

    def most_epochs(self, position: Position) -> float:
        """Return the largest number of epochs among layers that train side by side."""
        return max(at_layer(self.epochs, n) for n in range(position.start, position.stop))

    def epochs_before(self, layer: int) -> int:
        """Return the number of a layer's first epoch, so that no two layers get the same order."""
        return self.first_epoch + sum(math.ceil(at_layer(self.epochs, n)) for n in range(layer))


@dataclasses.dataclass(frozen=True)
class Setup:
    """What all of a run's layers share.

    Attributes:
        machine: Where they compute.
        run: Where they are stored.
        data: What they train and are scored on.
        options: How they are fed. Its batch is no larger than the training split.
        base_stack: The preprocessing, and any frozen blocks beneath the run's first layer.
        trained_on: The fingerprints of the run's training pictures, and of its base's.
    """

    machine: Machine
    run: RunDirectory
    data: Data
    options: LoopOptions
    base_stack: Stack
    trained_on: np.ndarray


def prepare_data(
    method: Method,
    run: RunDirectory,
    base: Stack | None,
    spec: DataSpec,
    framing: Framing,
    random_crop: bool,
    recover_seen: Callable[[Stack, Data], np.ndarray] | None = None,
) -> Prepared:
    """Open a run's data. The method's network is tried out before any picture is decoded.

    Args:
        method: What will be trained.
        run: Its directory, which also holds the cache.
        base: The stack that it builds on, if any.
        spec: Which pictures to read.
        framing: How to bring them to one size.
        random_crop: Whether training will take random crops.
        recover_seen: Finds the training pictures of a base that has no record of them, given
            the base and the undivided data.
    """
    base_view = base.preprocessing.view if base else None
    channels = base_view.channels if base_view else framing.channels or 1
    rehearse = functools.cache(functools.partial(preflight.rehearse, method, run, base, channels))
    if size := framing.image_size or (base_view and base_view.shape[:2]):
        rehearse(size)
    source = sources.open_source(spec)
    view = view_for(framing, Survey(source.train), base_view, random_crop)
    rehearse(view.shape[:2])
    seen = base.trained_on if base else holdout.NOTHING
    if seen is None:
        seen = recover_seen(base, source) if base and recover_seen else holdout.NOTHING
    owner = "base" if base else "network" if framing.channels else None
    return preparing.by_content(
        source, spec, view, seen, run.path, random_crop=random_crop, trained_model=owner
    )


def digests_of(data: Data, base: Stack | None) -> dict[str, str]:
    """Return digests of a run's data and base, which may move but must not change."""
    return {
        "dataset": data.identity,
        "pictures": digest(*(split.contents for split in data.splits().values())),
        "base": digest(*base.get_weights()) if base else "",
    }


def set_up(
    method: Method,
    machine: Machine,
    run: RunDirectory,
    base: Stack | None,
    prepared: Prepared,
    options: LoopOptions,
    feature_grid: int,
) -> Setup:
    """Make the stack that a run starts from, and count its pictures in `run.metrics`."""
    data, view, trained_on = prepared
    options = dataclasses.replace(options, batch_size=min(options.batch_size, len(data.train)))
    check_batch(options.batch_size, machine.replicas)
    if base:
        below = base.preprocessing
        preprocessing = Preprocessing.of(view, below.mean, below.std, below.whiten)
    else:
        moments = channel_moments(data.train, view, options.augmentation.random_crop)
        preprocessing = method.preprocessing(view, *moments)
    blocks = list(base.blocks) if base else []
    base_stack = Stack(
        *(preprocessing, blocks, [None] * len(blocks), data.class_names, feature_grid),
        task=data.task,
        origin=base.origin if base else None,
    )
    run.metrics["examples"] = {name: len(split) for name, split in data.splits().items()}
    run.metrics["skipped_pictures"] = data.skipped
    return Setup(machine, run, data, options, base_stack, trained_on)
