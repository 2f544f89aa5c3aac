"""From networks to files that have been run in their own runtime, and found right."""

import dataclasses
import json
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from export.cli import console
from export.portable import fidelity, formats, int8
from export.portable.formats import ConversionError, Format
from export.portable.graph import Arrays, Graph, Network, Run, count, in_batches, rows
from zoo import InputError, outputs
from zoo.tasks import Task

_BATCH, _FLOAT_PICTURES = 8, 16
# As shares of the largest output. The second is for a model that itself rounds to 16 bits.
_TOLERANCE, _NARROW_TOLERANCE = 1e-3, 0.1
_TIMED_SECONDS = 0.2


@dataclasses.dataclass(frozen=True)
class Job:
    """A network to be written as a file.

    Attributes:
        name: The file's name, without its suffix.
        network: What it computes.
        inputs: What it is calibrated and checked on.
        task: What the network's head predicts, if it has one.
        description: What the file says about itself.
    """

    name: str
    network: Network
    inputs: Arrays
    task: Task | None = None
    description: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Checked(NamedTuple):
    """A file's contents, and what running it has shown.

    Attributes:
        file: Its bytes.
        narrow: How many of its convolutions and dense products are in int8.
        products: How many it has.
        pictures: How many it was checked on. None of them calibrated it.
        agreement: The share of those that got the network's own class or labels, if it gives any.
        error: The largest `fidelity.relative_error` among its other outputs, if it has any.
    """

    file: bytes
    narrow: int
    products: int
    pictures: int
    agreement: float | None
    error: float | None


class Written(NamedTuple):
    """A file's path, its size in bytes, the single pictures that it runs a second, and the rest."""

    path: Path
    size: int
    rate: float
    checked: Checked


@console.muted()
def checked(job: Job, kind: Format, precision: str) -> Checked:
    """Convert a network, quantize it if the `precision` is int8, and hold it against the original.

    Raises:
        ConversionError: If the format cannot express it, or gives other answers.
    """
    graph = Graph(job.network)
    file = kind.convert(graph)
    judging = int8.halves(job.inputs)[1] if precision == "int8" else job.inputs
    few = rows(judging, slice(_FLOAT_PICTURES))
    live, run = in_batches(job.network, few, _BATCH), kind.runner(file)
    tolerance = _NARROW_TOLERANCE if graph.is_widened else _TOLERANCE
    for batch in (slice(1), slice(None), slice(-3, None)):
        _check_same(rows(live, batch), run(rows(few, batch)), tolerance)
    made = int8.Quantized(file, 0, sum(each.kind != "link" for each in kind.operations(file)))
    if precision == "int8":
        # The float32 file has just been found right, and is quicker than the live network.
        live = in_batches(run, few := judging, _BATCH)
        made = int8.quantized(
            kind, graph, file, job.inputs, lambda found: fidelity.damage(live, found, job.task)
        )
    about = dict(job.description) | {
        "outputs": list(live),
        "precision": "int8" if made.narrow else "float32",
    }
    file = kind.described(made.file, json.dumps(about, indent=1))
    found = in_batches(kind.runner(file), few, _BATCH - 1)
    agreement = fidelity.agreement(live, found, job.task)
    others = [n for n in fidelity.measured(live) if agreement is None or n != "probabilities"]
    error = max((fidelity.relative_error(live[n], found[n]) for n in others), default=None)
    return Checked(file, made.narrow, made.products, count(few), agreement, error)


def paths_for(names: Iterable[str], folder: Path, format: str) -> list[Path]:
    """Return where the files of these names go."""
    return [folder / f"{name}{formats.SUFFIXES[format]}" for name in names]


def write_all(jobs: Iterable[Job], folder: Path, format: str, precision: str) -> list[Written]:
    """Write a file for each job, or else none. Call `outputs.check` on their paths first.

    Raises:
        InputError: If one of them cannot be converted.
    """
    kind, done = formats.named(format), []
    with tempfile.TemporaryDirectory() as waiting:
        for job in jobs:
            try:
                result = checked(job, kind, precision)
            except ConversionError as error:
                raise InputError(
                    f"{job.name} cannot be written as {format}, since {error}. Nothing was "
                    "written. Try another format, or a lower layer."
                ) from error
            (path,) = paths_for([job.name], folder, format)
            Path(waiting, path.name).write_bytes(result.file)
            with console.muted():
                alone = rate(kind.runner(result.file), rows(job.inputs, slice(1)))
            done.append(Written(path, len(result.file), alone, result._replace(file=b"")))
        for each in done:
            with outputs.writing(each.path) as draft:
                Path(waiting, each.path.name).copy(draft)
    return done


def _check_same(live: Arrays, found: Arrays, tolerance: float) -> None:
    for name, exact in live.items():
        if found[name].shape != exact.shape:
            raise ConversionError(f"its {name} would have another shape than the model's")
    for name in fidelity.measured(live):
        if not np.isfinite(live[name]).all():
            raise ConversionError(f"the model's own {name} are not all numbers")
        limit = tolerance * np.abs(live[name]).max()
        if not np.allclose(found[name], live[name], atol=limit):
            raise ConversionError(f"its {name} would differ from the model's")


def rate(run: Run, batch: Arrays) -> float:
    """Return how many examples a function answers in a second, in batches like this."""
    run(batch)
    started, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < _TIMED_SECONDS:
        run(batch)
        calls += 1
    return calls * count(batch) / elapsed
