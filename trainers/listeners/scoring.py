"""Scores on the test split: of each finished layer, and of the ensemble of their heads."""

import functools
from typing import Any

import numpy as np

from export.data.splits import Data
from trainers.listeners.answers import Answers
from trainers.loop.listener import Listener, Row, RunState
from trainers.report import summary
from zoo.assessment import assess


class Scoring(Listener):
    """Adds test scores to each row, and "ensemble" and "test" to the run's metrics."""

    _data: Data

    def __init__(self, answers: Answers) -> None:
        self.answers = answers

    def run_started(self, state: RunState) -> None:
        """Note the data that the scores are taken on."""
        self._data = state.setup.data

    def layers_saved(self, state: RunState, rows: list[Row]) -> None:
        """Score the new layers. A layer without a head has an accuracy of None."""
        new = [layer for layer in state.stack.headed_layers if layer >= rows[0]["layer"]]
        self.answers.to_test(state, new)
        if self._data.test:
            rows[-1] |= state.method.scores(state.stack, self._data.test, self._data.train)
        for row in rows:
            row |= self.scores(self.answers.test.get(row["layer"])) | row
        state.metrics.pop("ensemble", None)

    def growth_ended(self, state: RunState) -> None:
        """Score the ensemble, and describe the test split."""
        heads, metrics = state.stack.headed_layers, state.metrics
        if heads and (found := self.answers.to_test(state, heads)):
            metrics["ensemble"] = self.scores(state.stack.vote([*found.outputs.values()], heads))
            for layer, outputs in found.outputs.items():  # Earlier releases kept fewer scores.
                row = metrics["layers"][layer - 1]
                row |= self.scores(outputs) | row
        if heads:
            metrics["test"] = self._about_test

    def scores(self, outputs: np.ndarray | None) -> dict[str, Any]:
        """Return the scores of these answers to the test split, as `metrics.json` has them."""
        data, blank = self._data, {"accuracy": None, "top5_accuracy": None}
        if outputs is None or data.test is None:
            return blank
        found = assess(data.task, outputs, data.test.truth, data.class_names)
        return blank | found.scores(self._about_test["distinct_pictures"])

    @functools.cached_property
    def _about_test(self) -> dict[str, Any]:
        return summary.about_test(self._data)
