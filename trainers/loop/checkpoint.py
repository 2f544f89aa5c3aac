"""The state of the layers in training: one `.npz` of named arrays, with a JSON header."""

import dataclasses
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo import InputError, storage


@dataclasses.dataclass
class Position:
    """How far the layers from `start` up to `stop` have come. They count from 0, above any base.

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
    arrays = {name: variable.numpy() for name, variable in variables.items()}
    with storage.replacing(path) as draft:
        np.savez(draft, position=json.dumps(dataclasses.asdict(position)), **arrays)


def read_position(path: Path) -> Position:
    header = _header(path)
    return Position(own_paces=header.pop("own_paces", False), **header)


def has_format_1(path: Path) -> bool:
    """Whether format 1 wrote it, in which every stage was bounded by the first one's flags."""
    return "own_paces" not in _header(path)


def _header(path: Path) -> dict[str, Any]:
    return json.loads(_read(path, ["position"])["position"].item())


def restore(path: Path, variables: Mapping[str, Any]) -> None:
    for name, array in _read(path, list(variables)).items():
        variables[name].assign(array)


def _read(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            # --precision=auto may need a loss scale on one machine and not on another.
            needed = [name for name in names if name in arrays or not name.startswith("loss_scale")]
            return {name: arrays[name] for name in needed}
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged. Delete it, and the unfinished layer starts again."
        ) from error
