"""A run's curves, for TensorBoard."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from trainers.loop.listener import Listener, Row, RunState, Training
from trainers.loop.run_directory import RunDirectory


class TensorBoard(Listener):
    """Writes every metric by step, and the test accuracy by layer, under `tensorboard/`."""

    def __init__(self) -> None:
        self._writer: Any = None

    def epoch_ended(
        self, state: RunState, training: Training, step: int, points: dict[int, dict[str, float]]
    ) -> None:
        """Write each stage's metrics."""
        for layer, point in points.items():
            self.log(state.setup.run, f"layer_{layer}", point, step)

    def layers_recorded(self, state: RunState, rows: list[Row]) -> None:
        """Write each new layer's test accuracy."""
        for row in rows:
            if row.get("accuracy") is not None:
                self.log(state.setup.run, "depth", {"test_accuracy": row["accuracy"]}, row["layer"])

    def log(self, run: RunDirectory, group: str, scalars: Mapping[str, float], step: int) -> None:
        """Write one point of each of a group's curves."""
        if not run.writer:
            return
        self._writer = self._writer or tf.summary.create_file_writer(str(run.path / "tensorboard"))
        with self._writer.as_default(step):
            for name, value in scalars.items():
                tf.summary.scalar(f"{group}/{name}", value)
        self._writer.flush()
