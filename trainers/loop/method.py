"""What the loop and its listeners ask of a way of training."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

from export.data.splits import Data, Split
from trainers.loop.plan import Plan
from trainers.loop.stage import Stage
from zoo import Stack
from zoo.layers import Preprocessing
from zoo.pictures.view import View


class Column(NamedTuple):
    """A column of the closing table: a key of the layers' metrics, its title and its format."""

    key: str
    title: str
    template: str = "{:.4f}"


class Curve(NamedTuple):
    """A chart of one metric by epoch.

    Attributes:
        key: The metric's name.
        caption: What the report says beneath it.
        label: The vertical axis's label.
        dashed: The name of a metric that is drawn beside it.
        percent: Whether the values are fractions, to be shown as percentages.
    """

    key: str
    caption: str
    label: str
    dashed: str = ""
    percent: bool = False


class Method(abc.ABC):
    """A way to build and train layers. It counts them from 0, leaving out any base.

    Attributes:
        depth: How many layers it trains.
        columns: Which of its stages' `findings` and its own `scores` the closing table shows.
        curves: How the report draws its metrics. Any other is drawn under its own name.
        freezes_in_turn: Whether layers that train together are each frozen, scored and exported
            when their own epochs end. The others go on from the checkpoint.
    """

    depth: int
    freezes_in_turn = False
    columns: Sequence[Column] = ()
    curves: Sequence[Curve] = ()

    def preprocessing(self, view: View, mean: list[float], std: list[float]) -> Preprocessing:
        """Return the start of a new stack, given the statistics of the training pictures."""
        return Preprocessing.of(view, mean, std)

    def next_stop(self, done: int) -> int:
        """Return how many layers will be frozen once those after the first `done` have trained."""
        return done + 1

    def epochs(self, given: tuple[float, ...], layers: range) -> tuple[float, ...]:
        """Return every layer's epochs, given the run's, for these layers that start together."""
        return given

    @abc.abstractmethod
    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Return the stack with these layers added, and how many of them each stage holds.

        It is also called before the run, on a stack that is thrown away, so it has to make new
        Keras layers every time.
        """

    @abc.abstractmethod
    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """Return the stage that trains these blocks, and the head on the last of them.

        The layers are copies in the machine's precision, and the call is in its device's scope.
        """

    def stage_with(
        self, blocks: Sequence[keras.Layer], heads: Sequence[keras.Layer | None], plan: Plan
    ) -> Stage:
        """Return the `stage`, given each block's head. Only some methods have any but the last."""
        return self.stage(blocks, heads[-1], plan)

    def stale_in_format_1(self, stages: Sequence[Stage], layers: range) -> set[str]:
        """Return the names of the variables that a checkpoint of format 1 must not restore."""
        return set()

    def finished(self, stack: Stack, findings: dict[str, Any]) -> Stack:
        """Return the stack to keep, given what its top stage found."""
        return stack

    def scores(self, stack: Stack, unseen: Split, train: Split) -> dict[str, float]:
        """Return any measure besides a head's accuracy, on pictures that it has not trained on."""
        return {}

    def illustrate(self, stack: Stack, data: Data, folder: Path) -> dict[str, Path]:
        """Write any pictures of the finished stack, and return their files by caption."""
        return {}
