"""A run from start to end: train layers, freeze them, score them, export them, and go on."""

import gc
from typing import Any

import numpy as np

from export import publish
from export.cli import console
from export.models_config import write_models_config
from trainers.data.splits import Split
from trainers.loop import summary
from trainers.loop.checkpoint import Position
from trainers.loop.evaluation import Predictor
from trainers.loop.fit import Fit, epochs_of
from trainers.loop.machine import Machine
from trainers.loop.run_directory import RunDirectory, path_for
from trainers.loop.setup import Setup, set_up
from trainers.loop.stage import Method
from trainers.report.page import write_report
from trainers.settings import LayerwiseSettings
from zoo import InputError, Stack, costs, early_exit, scoring
from zoo.layers import Ensemble, clone


def grow(settings: LayerwiseSettings, method: Method) -> Stack:
    """Bring the run that `settings` describes to the method's depth, from wherever it stands."""
    machine = Machine.create(settings)
    run = RunDirectory(path_for(settings), writer=machine.is_chief)
    with machine.watching_workers(), run.opened(settings.overwrite):
        growth = _Growth(set_up(settings, method, machine, run), method)
        while position := growth.next_position():
            growth.train(position)
            gc.collect()  # Traced graphs are cyclic, and hold on to the working copy.
        growth.finish()
        machine.poll(0)  # A worker that left now would look lost to the one still exporting.
    return growth.stack


class _Growth:
    def __init__(self, setup: Setup, method: Method) -> None:
        self.setup, self.method, self.run = setup, method, setup.run
        self.rows: list[dict[str, Any]] = self.run.metrics["layers"]
        self.stack = self.run.finished_stack() or setup.ground
        self.unfinished = self.run.position(self.done)
        self.predictions: dict[int, np.ndarray] = {}
        if self.unfinished and self.unfinished.stop > max(method.depth, self.done + 1):
            raise InputError(
                f"--max_layers={method.depth} would cut layers that are training together. "
                f"Give at least {self.unfinished.stop}."
            )
        place = self.done * 2**40 + (self.unfinished.step if self.unfinished else 0)
        if np.ptp(setup.machine.poll(place)):
            raise InputError(f"The workers see different runs in {self.run.path}. Share it.")

    @property
    def done(self) -> int:
        return self.stack.depth - self.setup.ground.depth

    def next_position(self) -> Position | None:
        if self.done >= self.method.depth or self._stalled():
            return None
        position, self.unfinished = self.unfinished, None
        return position or Position(self.done, self.method.next_stop(self.done))

    def _stalled(self) -> bool:
        patience = self.setup.settings.patience
        scored = [row for row in self.rows if row["validation_accuracy"] is not None]
        if not (patience and scored):
            return False
        best = max(scored, key=lambda row: row["validation_accuracy"])["layer"]
        if self.stack.depth - best < patience:
            return False
        console.say(f"Validation accuracy has not risen since layer {best}, so no more are added.")
        return True

    def train(self, position: Position) -> None:
        """Train the next layers, and commit them."""
        stack, sizes = self.method.extend(self.stack, range(position.start, position.stop))
        results = Fit(self.setup, self.method, stack, sizes, position).run()
        data = self.setup.data
        self.stack = stack = self.method.finished(stack, results[stack.depth])
        stack.trained_on = self.setup.trained_on
        if data.test:
            results[stack.depth] |= self.method.scores(stack, data.test, data.train)
        new = range(len(self.rows) + 1, stack.depth + 1)
        self._predict([layer for layer in stack.headed_layers if layer in new])
        rows = [self._row(layer, position, results.get(layer, {"curve": []})) for layer in new]
        self.run.write_stack(stack)
        if self.run.writer:
            for layer in new:
                publish.publish_layer(stack, layer, self.run.export, self.setup.settings.overwrite)
            names = [f"layer_{layer}" for layer in range(1, stack.depth + 1)]
            write_models_config(self.run.export, names, self.setup.settings.serving_root)
        self.rows += rows
        for outdated in ("ensemble", "early_exit"):
            self.run.metrics.pop(outdated, None)
        self.run.write_metrics()
        self.run.drop_checkpoint()
        for row in rows:
            summary.announce(row)
            if row["accuracy"] is not None:
                self.run.log("depth", {"test_accuracy": row["accuracy"]}, row["layer"])

    def _predict(self, heads: list[int]) -> None:
        if missing := [layer for layer in heads if layer not in self.predictions]:
            self.predictions |= self._probabilities(missing, self.setup.data.test)

    def _probabilities(self, heads: list[int], split: Split | None) -> dict[int, np.ndarray]:
        """Run these heads in float32 and folded, exactly as they export."""
        if not split:
            return {}
        machine, stack = self.setup.machine, self.stack.up_to(max(heads), heads).frozen()
        if machine.replicas > 1:
            with machine.scope():
                stack = clone(stack)
        # Half a batch in float32 needs no more memory than training in half precision did.
        return Predictor(machine, stack, heads, split, self.setup.batch_size // 2).probabilities()

    def _scores(self, probabilities: np.ndarray | None) -> dict[str, Any]:
        test = self.setup.data.test
        if probabilities is None or test is None:
            return {"accuracy": None, "top5_accuracy": None}
        distinct, names = len(np.unique(test.identities)), self.setup.data.class_names
        found = scoring.scores(probabilities.argmax(1), test.labels, names, distinct)
        return found | {"top5_accuracy": scoring.accuracy(probabilities, test.labels, top=5)}

    def _row(self, layer: int, position: Position, result: dict[str, Any]) -> dict[str, Any]:
        curve = result["curve"]
        base = layer <= self.setup.ground.depth
        exported = self.stack.up_to(layer, heads=[layer])
        return {
            "layer": layer,
            **self._scores(self.predictions.get(layer)),
            "validation_accuracy": curve[-1].get("validation_accuracy") if curve else None,
            "seconds": 0 if base else position.seconds / (position.stop - position.start),
            "epochs": 0 if base else epochs_of(self.setup, position),
            "parameters": exported.count_params(),
            "flops": 2 * int(np.sum(costs.by_layer(exported))),
            "map_shape": list(self.stack.map_shape(layer)[1:]),
            "base": base,
            **result,
        }

    def finish(self) -> None:
        """Score the ensemble and early exit, export whatever is missing, and report."""
        heads, metrics, run = self.stack.headed_layers, self.run.metrics, self.run
        self._predict(heads)
        if self.predictions:
            vote = Ensemble(dtype="float32")([self.predictions[layer] for layer in heads])
            metrics["ensemble"] = self._scores(vote.numpy())
        for layer, probabilities in self.predictions.items():  # Format 1 has only some scores.
            self.rows[layer - 1] |= self._scores(probabilities) | self.rows[layer - 1]
        if heads:
            metrics["test"] = summary.about_test(self.setup.data)
        if self.stack.trained_on is None:
            self.stack.trained_on = self.setup.trained_on
            run.write_stack(self.stack)
        self._fit_exits()
        run.write_metrics()
        summary.show(metrics, top5=len(self.stack.class_names) > 10)
        if run.writer:
            settings = self.setup.settings
            publish.publish_stack(self.stack, run.export, settings.serving_root, settings.overwrite)
            pictures = self.method.illustrate(self.stack, self.setup.data, run.path)
            write_report(self.setup, self.stack, self.predictions.get(self.stack.depth), pictures)
        console.say(f"Report: {run.path / 'report.html'}\nSavedModels: {run.export}")

    def _fit_exits(self) -> None:
        heads, validation = self.stack.headed_layers, self.setup.data.validation
        self.run.metrics.pop("early_exit", None)
        if len(heads) < 2 or heads[-1] < self.stack.depth or not validation:
            return
        unseen, tolerance = self._probabilities(heads, validation), self.method.exit_tolerance
        thresholds = early_exit.fit_thresholds(self.stack, unseen, validation.labels, tolerance)
        if thresholds != self.stack.exit_thresholds:
            self.stack = self.stack.with_exits(thresholds)
            self.run.write_stack(self.stack)
        answers, exits, arithmetic = early_exit.outcome(self.stack, self.predictions or unseen)
        self.run.metrics["early_exit"] = self._scores(answers) | {
            "arithmetic": arithmetic,
            "exits": [
                {"layer": n, "threshold": thresholds.get(n), "share": float(np.mean(exits == n))}
                for n in (*thresholds, self.stack.depth)
            ],
        }
