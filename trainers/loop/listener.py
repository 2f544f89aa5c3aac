"""What the loop tells its listeners, and when."""

import dataclasses
from typing import Any

from trainers.loop.method import Method
from trainers.loop.setup import Setup
from trainers.loop.stage import Stage
from zoo import Stack

Row = dict[str, Any]
"""One layer's entry in `metrics.json`."""


@dataclasses.dataclass
class RunState:
    """A run as it stands.

    Attributes:
        setup: Its data, machine and directory.
        method: What it trains.
        stack: The finished layers, in float32 and on no particular device.
    """

    setup: Setup
    method: Method
    stack: Stack

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`. Its "layers" are the rows of the recorded layers."""
        return self.setup.run.metrics

    @property
    def done(self) -> int:
        """How many layers have finished, not counting those of a base."""
        return self.stack.depth - self.setup.base_stack.depth

    def save_stack(self, stack: Stack) -> None:
        """Make this the run's stack, in memory and on disk."""
        self.stack = stack
        self.setup.run.write_stack(stack)


@dataclasses.dataclass(frozen=True)
class Training:
    """The layers that are training at the moment.

    Attributes:
        stack: The working copy, on the machine's devices and in its precision.
        stages: Each stage, by the number of its top layer in the stack.
    """

    stack: Stack
    stages: dict[int, Stage]


class Listener:
    """Is told what happens in a run. A subclass overrides the events that concern it.

    The events are listed in the order in which they occur. Each goes to the listeners in their
    order, so a later listener sees what an earlier one has added. Every worker has its own
    listeners, and files should be written only where `state.setup.run.writer` is true. If the
    process dies before the layers are recorded, their events from `training_started` on recur.
    """

    def run_started(self, state: RunState) -> None:
        """The run has been set up, whether it is new or resumed."""

    def should_stop(self, state: RunState) -> bool:
        """Return whether to add no more layers, though the method has more."""
        return False

    def training_started(self, state: RunState, training: Training) -> None:
        """Some layers are about to train, or to resume."""

    def epoch_ended(
        self, state: RunState, training: Training, step: int, points: dict[int, dict[str, float]]
    ) -> None:
        """An epoch has ended. `points` has each stage's mean metrics, and may be added to."""

    def training_ended(self, state: RunState, training: Training, results: dict[int, Row]) -> None:
        """The last step is done. `results` go into the layers' rows, and may be added to."""

    def layers_saved(self, state: RunState, rows: list[Row]) -> None:
        """New layers are in the saved stack. Their rows may be added to."""

    def layers_recorded(self, state: RunState, rows: list[Row]) -> None:
        """Their rows are in `metrics.json`, so they will never train again."""

    def growth_ended(self, state: RunState) -> None:
        """No more layers will be added. `state.metrics` may be added to."""

    def run_finished(self, state: RunState) -> None:
        """The stack and the metrics are final, and on disk."""
