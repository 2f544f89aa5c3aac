"""How fully the constrained optimizers use their bounds."""

from typing import Any

from trainers.listeners.tensorboard import TensorBoard
from trainers.loop.listener import Listener, Row, RunState, Training
from trainers.loop.stage import Stage


class Bounds(Listener):
    """Adds the use of the bounds and the duality gap to each curve and each row."""

    def __init__(self, tensorboard: TensorBoard) -> None:
        self._tensorboard = tensorboard

    def epoch_ended(
        self, state: RunState, training: Training, step: int, points: dict[int, dict[str, float]]
    ) -> None:
        """Add the totals to the curves, and give each bound its own curve in TensorBoard."""
        for layer, stage in training.stages.items():
            found = bounds_of(stage)
            for name, measures in found.pop("bounds", {}).items():
                self._tensorboard.log(state.setup.run, f"bounds/{name}", measures, step)
            points[layer] |= found

    def training_ended(self, state: RunState, training: Training, results: dict[int, Row]) -> None:
        """Add the final figures to the rows."""
        for layer, stage in training.stages.items():
            results[layer] |= bounds_of(stage)


def bounds_of(stage: Stage) -> dict[str, Any]:
    """Return each bound's use and duality gap, the largest use and the sum of the gaps.

    The result is empty unless an optimizer of the stage has `diagnostics`.
    """
    found: dict[str, Any] = {}
    for group in stage.groups:
        found |= getattr(group.optimizer, "diagnostics", dict)()
    if not found:
        return {}
    return {
        "bound_usage": max(each.usage for each in found.values()),
        "duality_gap": sum(each.gap for each in found.values()),
        "bounds": {name: each._asdict() for name, each in found.items()},
    }
