"""What the loop trains, without knowing what kind it is."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from trainers.data.splits import Data, Split
from trainers.loop.trainee import Plan, Trainee
from zoo import Stack
from zoo.layers import Preprocessing
from zoo.pictures.view import View
from zoo.types import Tensor

Sums = dict[str, Tensor]


class Stage(Trainee, abc.ABC):
    """Blocks with a local objective and an optimizer of their own."""

    @abc.abstractmethod
    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, list[Tensor]]:
        """The maps for a stage above, sums over this replica's examples, and the gradients.

        The sums include "loss". The optimizer adds the replicas' gradients, so each is that of a
        sum divided by the global batch, and scaled by `optimizer.scale_loss`.
        """

    def step(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums]:
        """Update once. The maps it returns are from before the update, and carry no gradient."""
        maps, sums, gradients = self.gradients(inputs, labels)
        self.apply(gradients)
        return maps, sums

    def findings(self) -> dict[str, Any]:
        """What `metrics.json` should say of the trained layer. A "warning" is shown as well."""
        return {}


class Method(abc.ABC):
    """A way to train `depth` layers. It counts them from 0, leaving out any base."""

    depth: int
    exit_tolerance = 0.0

    def preprocessing(self, view: View, mean: list[float], std: list[float]) -> Preprocessing:
        """The start of a new stack, given the training pictures' statistics."""
        return Preprocessing.of(view, mean, std)

    def next_stop(self, done: int) -> int:
        """With `done` layers frozen, how many there will be once the next ones have trained."""
        return done + 1

    @abc.abstractmethod
    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add these layers, untrained. Also says how many of them each stage holds."""

    @abc.abstractmethod
    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """The stage that trains these blocks, and the head on the last of them."""

    def finished(self, stack: Stack, findings: dict[str, Any]) -> Stack:
        """The stack to keep, given what its top stage found."""
        return stack

    def scores(self, stack: Stack, unseen: Split, train: Split) -> dict[str, float]:
        """Any measure besides a head's accuracy, on pictures that it has not trained on."""
        return {}

    def illustrate(self, stack: Stack, data: Data, folder: Path) -> dict[str, Path]:
        """Write any pictures of the finished stack, and return them by their captions."""
        return {}
