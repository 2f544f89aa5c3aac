"""Scores on the test split: of each finished layer, and of the ensemble of their heads."""

import functools
from typing import Any

import numpy as np

from trainers.data.splits import Data, Split
from trainers.listeners.predictor import Predictor
from trainers.loop.listener import Listener, Row, RunState
from trainers.report import summary
from zoo import scoring
from zoo.layers import Ensemble, clone


class Scoring(Listener):
    """Adds test scores to each row, and "ensemble" and "test" to the run's metrics.

    Attributes:
        predictions: Each head's probabilities on the test split, by its layer.
    """

    _data: Data

    def __init__(self) -> None:
        self.predictions: dict[int, np.ndarray] = {}

    def run_started(self, state: RunState) -> None:
        """Note the data that the scores are taken on."""
        self._data = state.setup.data

    def layers_saved(self, state: RunState, rows: list[Row]) -> None:
        """Score the new layers. A layer without a head has an accuracy of None."""
        self._predict(state, [n for n in state.stack.headed_layers if n >= rows[0]["layer"]])
        if self._data.test:
            rows[-1] |= state.method.scores(state.stack, self._data.test, self._data.train)
        for row in rows:
            row |= self.scores(self.predictions.get(row["layer"])) | row
        state.metrics.pop("ensemble", None)

    def growth_ended(self, state: RunState) -> None:
        """Score the ensemble, and describe the test split."""
        heads, metrics = state.stack.headed_layers, state.metrics
        self._predict(state, heads)
        if self.predictions:
            vote = Ensemble(dtype="float32")([self.predictions[layer] for layer in heads])
            metrics["ensemble"] = self.scores(vote.numpy())
        for layer, probabilities in self.predictions.items():  # Format 1 has only some scores.
            row = metrics["layers"][layer - 1]
            row |= self.scores(probabilities) | row
        if heads:
            metrics["test"] = self._about_test

    def scores(self, probabilities: np.ndarray | None) -> dict[str, Any]:
        """Return the scores of these answers to the test split, as `metrics.json` has them."""
        test = self._data.test
        if probabilities is None or test is None:
            return {"accuracy": None, "top5_accuracy": None}
        distinct, names = self._about_test["distinct_pictures"], self._data.class_names
        found = scoring.scores(probabilities.argmax(1), test.labels, names, distinct)
        return found | {"top5_accuracy": scoring.accuracy(probabilities, test.labels, top=5)}

    @functools.cached_property
    def _about_test(self) -> dict[str, Any]:
        return summary.about_test(self._data)

    def _predict(self, state: RunState, heads: list[int]) -> None:
        missing = [layer for layer in heads if layer not in self.predictions]
        if missing and self._data.test:
            self.predictions |= probabilities_of(state, missing, self._data.test)


def probabilities_of(state: RunState, heads: list[int], split: Split) -> dict[int, np.ndarray]:
    """Run some finished heads over a split, in float32 and folded, exactly as they export."""
    machine, stack = state.setup.machine, state.stack.up_to(max(heads), heads).frozen()
    if machine.replicas > 1:
        with machine.scope():
            stack = clone(stack)
    # Half a batch in float32 needs no more memory than training in half precision did.
    size = max(state.setup.options.batch_size // 2, 1)
    return Predictor(machine, stack, heads, split, size).probabilities()
