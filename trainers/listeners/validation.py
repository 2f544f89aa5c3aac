"""Scores on the validation split, and stopping when they no longer rise."""

from export.cli import console
from trainers.listeners.predictor import Predictor
from trainers.loop.listener import Listener, Row, RunState, Training
from trainers.report.summary import VALIDATION_SCORES
from zoo.assessment import assess


class Validation(Listener):
    """Adds the heads' validation accuracy, and the method's own scores, to each epoch's metrics."""

    def __init__(self) -> None:
        self._predictor: Predictor | None = None

    def training_started(self, state: RunState, training: Training) -> None:
        """Prepare to run the working copy's heads."""
        setup, stack = state.setup, training.stack
        if setup.data.validation and (heads := stack.headed_layers):
            split, size = setup.data.validation, setup.options.batch_size
            self._predictor = Predictor(setup.machine, stack, heads, split, size)

    def epoch_ended(
        self, state: RunState, training: Training, step: int, points: dict[int, dict[str, float]]
    ) -> None:
        """Score the working copy."""
        data = state.setup.data
        if not data.validation:
            return
        scores = state.method.scores(training.stack, data.validation, data.train)
        points[training.stack.depth] |= {f"validation_{name}": x for name, x in scores.items()}
        for layer, found in self._head_scores(state).items():
            points.get(layer, {}).update(found)

    def training_ended(self, state: RunState, training: Training, results: dict[int, Row]) -> None:
        """Score any heads within a stage, which have no curve, and let go of the working copy."""
        if within := set(training.stack.headed_layers) - set(training.stages):
            for layer, found in self._head_scores(state).items():
                results[layer] |= found if layer in within else {}
        self._predictor = None

    def _head_scores(self, state: RunState) -> dict[int, dict[str, float]]:
        data, scores = state.setup.data, {}
        for layer, outputs in self._predictor.answers().items() if self._predictor else ():
            assert data.validation
            found = assess(data.task, outputs, data.validation.truth, data.class_names).headline()
            scores[layer] = {f"validation_{name}": score for name, score in found.items()}
        return scores

    def layers_saved(self, state: RunState, rows: list[Row]) -> None:
        """Give each row its last epoch's score. Its accuracy may be None."""
        for row in rows:
            last = row["curve"][-1] if row["curve"] else {}
            row.setdefault("validation_accuracy", None)
            row |= {key: last[key] for key in VALIDATION_SCORES if key in last}


class Patience(Listener):
    """Stops a run once this many layers in a row have not raised the best validation accuracy."""

    def __init__(self, layers: int) -> None:
        self.layers = layers

    def should_stop(self, state: RunState) -> bool:
        """Return whether the best layer lies that far down, and if so say which it is."""
        rows = state.metrics["layers"]
        scored = {
            r["layer"]: r[key] for r in rows for key in VALIDATION_SCORES if r.get(key) is not None
        }
        if not scored:
            return False
        best = max(scored, key=scored.__getitem__)
        if state.stack.depth - best < self.layers:
            return False
        console.say(f"Validation accuracy has not risen since layer {best}, so no more are added.")
        return True
