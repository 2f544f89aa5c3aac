"""The state of the layers in training: one `.npz` of named arrays, with a JSON header."""

import contextlib
import dataclasses
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo import InputError, storage


@dataclasses.dataclass
class Position:
    """How far the layers from `start` up to `stop` have come. They count from 0, above any base.

    Where layers are frozen in turn, the lowest of them may have finished already.

    Attributes:
        sums: For each stage, the running sums of this epoch's first `summed` steps.
        curves: For each stage, a point for every finished epoch.
        own_paces: Whether each layer has its own learning rate and epochs. The layers in a
            checkpoint of format 1 all have the first one's rate and the largest number of epochs.
    """

    start: int
    stop: int
    step: int = 0
    seconds: float = 0.0
    summed: int = 0
    sums: list[dict[str, float]] = dataclasses.field(default_factory=list)
    curves: list[list[dict[str, float]]] = dataclasses.field(default_factory=list)
    own_paces: bool = True


def save(path: Path, position: Position, variables: Mapping[str, Any]) -> None:
    """Replace the checkpoint with this position and these variables' values."""
    arrays = {name: variable.numpy() for name, variable in variables.items()}
    with storage.replacing(path) as draft:
        np.savez(draft, position=json.dumps(dataclasses.asdict(position)), **arrays)


def read_position(path: Path) -> Position:
    """Return how far a checkpoint's layers have come."""
    header = _header(path)
    return Position(own_paces=header.pop("own_paces", False), **header)


def has_format_1(path: Path) -> bool:
    """Whether format 1 wrote it, in which every stage was bounded by the first one's flags."""
    return "own_paces" not in _header(path)


def _header(path: Path) -> dict[str, Any]:
    with _opened(path) as arrays:
        return json.loads(arrays["position"].item())


def restore(path: Path, variables: Mapping[str, Any]) -> None:
    """Give each variable its stored value."""
    with _opened(path) as arrays:
        stored = [name for name in arrays if name != "position"]
        for is_scale in (False, True):
            names, keys = (
                [name for name in each if name.startswith("loss_scale") == is_scale]
                for each in (variables, stored)
            )
            if set(names) <= set(keys):
                keys = names
            elif is_scale and len(keys) != len(names):
                continue  # --precision=auto may need a loss scale on one machine and not another.
            # Otherwise they go by order: Keras numbers unnamed layers anew in every process.
            for name, key in zip(names, keys, strict=True):
                variables[name].assign(arrays[key])


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            yield arrays
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or belongs to other layers. Delete it, and the unfinished layer "
            "starts again."
        ) from error
