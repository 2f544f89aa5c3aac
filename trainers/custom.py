"""Training with a method of one's own, from Python and without flags."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainers.data.options import Augmentation, DataSpec, Framing
from trainers.listeners.exporting import Exporting
from trainers.listeners.standard import standard_listeners
from trainers.loop.growth import grow
from trainers.loop.listener import Listener
from trainers.loop.machine import Machine
from trainers.loop.method import Method
from trainers.loop.run_directory import Choice, RunDirectory
from trainers.loop.setup import LoopOptions, digests_of, prepare_data, set_up
from trainers.per_layer import at_layer
from trainers.report.page import Heading
from zoo import InputError, Stack

_TRAINER = "trainers.custom"
_NO_FLAGS = "# This run was started from Python. Its arguments are in run.json.\n"
# These say where things lie, or change only the speed. The data and the base have digests.
_MAY_CHANGE = ("dataset", "data_dir", "manual_dir", "cache_gb")


def train(
    method: Method,
    run_dir: str | os.PathLike[str],
    data: DataSpec = DataSpec(),
    *,
    epochs: float | Sequence[float] = 3,
    batch_size: int = 128,
    framing: Framing = Framing(),
    augmentation: Augmentation = Augmentation(),
    base: Stack | None = None,
    feature_grid: int = 2,
    precision: str = "auto",
    replicas: int | None = None,
    checkpoint_seconds: float = 120.0,
    listeners: Sequence[Listener] = (),
) -> Stack:
    """Start, resume or grow a run of any method, and return its stack.

    The run is scored, exported and reported as a trainer's is. It stores these arguments, and
    refuses to resume with others. It cannot tell whether the method's own code has changed.

    Args:
        method: Builds the layers and their stages.
        run_dir: Where everything is written.
        data: Which pictures to read. Its seed also decides their order.
        epochs: The epochs of every layer, or a number for each.
        batch_size: The examples in a step, over all replicas.
        framing: How pictures are brought to one size.
        augmentation: How training pictures are varied.
        base: A stack whose frozen blocks the new layers are put on.
        feature_grid: The side that exported features are averaged to.
        precision: `auto`, `float32`, `bfloat16` or `float16`.
        replicas: How many GPUs to use, by default all; or, without any, logical CPU devices.
        checkpoint_seconds: The time between checkpoints.
        listeners: Further listeners, which follow the standard ones.

    Raises:
        InputError: If the data or the directory cannot be used, or the training diverges.
    """
    per_layer = tuple(np.ravel(epochs).astype(float).tolist())
    if min(per_layer, default=0) <= 0 or method.depth < 1:
        raise InputError("`epochs` and the method's `depth` have to be above 0. Raise them.")
    data = dataclasses.replace(data, dataset=os.path.expanduser(data.dataset))  # noqa: PTH111
    base = base.up_to(base.depth, heads=()) if base else None
    options = LoopOptions(per_layer, batch_size, augmentation, data.seed, checkpoint_seconds)
    given = {
        "method": type(method).__name__,
        "epochs": per_layer,
        "batch_size": batch_size,
        "feature_grid": feature_grid,
        "precision": precision,
        **vars(data) | vars(framing) | vars(augmentation),
    }
    arguments = json.loads(json.dumps(given, default=str))

    machine = Machine.create(batch_size, replicas, precision)
    run = RunDirectory(Path(run_dir).expanduser().absolute(), writer=machine.is_chief)
    with machine.watching_workers(), run.opened():
        _check_unchanged(run, arguments, digests={})
        exporting = Exporting()
        exporting.check(run, (base.depth if base else 0) + method.depth)
        prepared = prepare_data(method, run, base, data, framing, augmentation.random_crop)
        digests = digests_of(prepared.data, base)
        _check_unchanged(run, arguments, digests)
        setup = set_up(method, machine, run, base, prepared, options, feature_grid)
        run.begin(_TRAINER, digests | {"arguments": arguments}, _NO_FLAGS)
        heading = Heading(f"{given['method']} on {Path(data.dataset).name}", data.needs_labels)
        return grow(setup, method, [*standard_listeners(exporting, heading), *listeners])


def _check_unchanged(
    run: RunDirectory, arguments: Mapping[str, Any], digests: dict[str, str]
) -> None:
    if begun := run.begun:
        run.check_trainer(_TRAINER)
        was, now = (_choices(each, begun) for each in (run.origin["arguments"], arguments))
        run.check_unchanged(was, now, digests)


def _choices(arguments: Mapping[str, Any], layers: int) -> dict[str, Choice]:
    effects = {**arguments, **dict.fromkeys(_MAY_CHANGE)}
    effects["epochs"] = [at_layer(arguments["epochs"], index) for index in range(layers)]
    return {name: Choice(str(value), effects[name]) for name, value in arguments.items()}
