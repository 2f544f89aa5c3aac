"""A run from start to end: train layers, freeze them, score them, export them, and go on."""

import gc
from pathlib import Path
from typing import Any

import numpy as np

from export import publish
from trainers import console
from trainers.data import sources
from trainers.loop import summary
from trainers.loop.checkpoint import Position
from trainers.loop.evaluation import Predictor, accuracy
from trainers.loop.fit import Fit, epochs_of
from trainers.loop.machine import Machine
from trainers.loop.run_directory import RunDirectory
from trainers.loop.setup import Setup, set_up
from trainers.loop.stage import Method
from trainers.settings import LayerwiseSettings
from zoo import InputError, Stack
from zoo.layers import Ensemble, clone


def grow(settings: LayerwiseSettings, method: Method) -> Stack:
    """Bring the run that `settings` describes to the method's depth, from wherever it stands."""
    machine = Machine.create(settings)
    path = settings.run_dir or sources.default_folder(settings.experiment, settings.dataset)
    run = RunDirectory(Path(path).absolute(), writer=machine.is_chief)
    with machine.watching_workers(), run.opened():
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
        self.stack = stack
        new = range(len(self.rows) + 1, stack.depth + 1)
        self._predict([layer for layer in stack.headed_layers if layer in new])
        rows = [self._row(layer, position, results.get(layer, {"curve": []})) for layer in new]
        self.run.write_stack(stack)
        if self.run.writer:
            for layer in new:
                publish.publish_layer(stack, layer, self.run.export)
            names = [f"layer_{layer}" for layer in range(1, stack.depth + 1)]
            publish.write_models_config(self.run.export, names)
        self.rows += rows
        self.run.metrics.pop("ensemble", None)
        self.run.write_metrics()
        self.run.drop_checkpoint()
        for row in rows:
            summary.announce(row)
            if row["accuracy"] is not None:
                self.run.log("depth", {"test_accuracy": row["accuracy"]}, row["layer"])

    def _predict(self, heads: list[int]) -> None:
        """Run these heads on the test split, in float32 and folded, exactly as they export."""
        machine, test = self.setup.machine, self.setup.data.test
        if heads and test:
            stack = self.stack.up_to(max(heads), heads).frozen()
            if machine.replicas > 1:
                with machine.scope():
                    stack = clone(stack)
            # Half a batch in float32 needs no more memory than training in half precision did.
            predictor = Predictor(machine, stack, heads, test, self.setup.batch_size // 2)
            self.predictions |= predictor.probabilities()

    def _scores(self, probabilities: np.ndarray | None) -> dict[str, float | None]:
        test = self.setup.data.test
        if probabilities is None or test is None:
            return {"accuracy": None, "top5_accuracy": None}
        top1, top5 = (accuracy(probabilities, test.labels, top) for top in (1, 5))
        return {"accuracy": top1, "top5_accuracy": top5}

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
            "map_shape": list(self.stack.map_shape(layer)[1:]),
            "base": base,
            **result,
        }

    def finish(self) -> None:
        """Score the ensemble, export whatever is missing, and show the table."""
        heads = self.stack.headed_layers
        if heads and "ensemble" not in self.run.metrics:
            self._predict([layer for layer in heads if layer not in self.predictions])
            vote = Ensemble(dtype="float32")([self.predictions[layer] for layer in heads])
            self.run.metrics["ensemble"] = self._scores(vote.numpy())
        if self.run.writer:
            publish.publish_stack(self.stack, self.run.export)
        self.run.write_metrics()
        summary.show(self.run.metrics, top5=len(self.stack.class_names) > 10)
        if self.run.writer:
            self.method.illustrate(self.stack, self.run.path)
        console.say(f"Run and SavedModels: {self.run.path}")
