"""What each architecture makes of a checkpoint."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from zoo.errors import InputError

Weights = Mapping[str, np.ndarray]
DEFAULT_PARTS = 4


class Backbone(NamedTuple):
    """A pretrained model, before it is cut.

    Attributes:
        model: From standardised pictures to its last map.
        cuts: The names of the layers that it is cut after.
        classifier: The kernel and bias that turn that map's mean into logits, if it has them.
    """

    model: keras.Model
    cuts: list[str]
    classifier: tuple[np.ndarray, np.ndarray] | None


class UnsupportedError(Exception):
    """A checkpoint is of a variant that would be computed wrongly. The message says which."""


def require(config: Mapping[str, Any], **values: Any) -> None:
    """Raise an `UnsupportedError` if a configuration gives any of these settings another value."""
    for name, value in values.items():
        if config.get(name, value) != value:
            raise UnsupportedError(f"{name}={config[name]}")


def layer_ends(blocks: int, parts: int | None) -> list[int]:
    """Return how many of a model's blocks lie in or beneath each of its equally deep parts."""
    parts = parts or min(DEFAULT_PARTS, blocks)
    if not 1 <= parts <= blocks:
        raise InputError(f"The model has {blocks} blocks, so it can have 1 to {blocks} parts.")
    return [blocks * number // parts for number in range(1, parts + 1)]
