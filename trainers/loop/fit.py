"""The training loop: it steps stages on top of frozen blocks, and checkpoints them."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Sequence
from typing import Any

from export.cli import console
from trainers.data.batches import TrainingBatches
from trainers.loop import checkpoint, interrupts
from trainers.loop.checkpoint import Position
from trainers.loop.evaluation import Predictor
from trainers.loop.setup import Setup
from trainers.loop.stage import Method
from trainers.loop.steppers import Stepper
from trainers.loop.trainee import Plan
from trainers.loop.working_copy import WorkingCopy
from trainers.settings import at_layer
from zoo import InputError, Stack
from zoo.scoring import accuracy

# Looking at the results makes a GPU wait, and workers must all look at the same steps.
_SECONDS_BETWEEN_LOOKS, _WORKER_STEPS_BETWEEN_LOOKS = 0.5, 10


def epochs_of(setup: Setup, position: Position) -> float:
    """How long layers that train side by side take: the largest of their numbers of epochs."""
    layers = range(position.start, position.stop)
    return max(at_layer(setup.settings.epochs, layer) for layer in layers)


class Fit:
    """Trains the top layers of `stack` in place, from `position`, which it advances.

    `sizes` says how many of those layers each stage holds.
    """

    def __init__(
        self, setup: Setup, method: Method, stack: Stack, sizes: Sequence[int], position: Position
    ) -> None:
        self.setup, self.method, self.position = setup, method, position
        settings, machine, data = setup.settings, setup.machine, setup.data
        earlier = sum(map(math.ceil, settings.deciding("epochs", position.start)))
        self.batches = TrainingBatches(
            data.train, stack.preprocessing.view, settings, setup.batch_size, settings.seed, earlier
        )
        self.plan = self._plan()
        self.copy = WorkingCopy(machine, method, stack, sizes, self.plan)
        first = stack.depth - sum(sizes) + 1
        self.title = f"Layer {first}" if first == stack.depth else f"Layers {first}-{stack.depth}"
        self.validator = None
        if data.validation and (heads := self.copy.stack.headed_layers):
            self.validator = Predictor(
                machine, self.copy.stack, heads, data.validation, setup.batch_size
            )

    def _plan(self) -> Plan:
        setup, position, per_epoch = self.setup, self.position, self.batches.per_epoch

        def steps(epochs: float) -> int:
            return math.ceil(round(epochs * per_epoch, 6))

        longest, scaled = steps(epochs_of(setup, position)), setup.machine.precision == "float16"
        plan = Plan(longest, per_epoch, setup.batch_size, scaled, position.start)
        if not position.own_paces:
            return dataclasses.replace(plan, shared_rate=position.start)
        return dataclasses.replace(plan, layer_steps=tuple(map(steps, setup.settings.epochs or ())))

    def _restore(self) -> None:
        path, variables = self.setup.run.checkpoint, self.copy.variables()
        settings, layers = self.setup.settings, range(self.position.start, self.position.stop)
        flags = settings.constraint or [None], settings.radius or [None]
        differ = any(len({at_layer(flag, layer) for layer in layers}) > 1 for flag in flags)
        if differ and checkpoint.has_format_1(path):
            # The upper stages were given the first one's bound, and take their own from here on.
            stale = {name for stage in self.copy.stages[1:] for name in stage.bound_state()}
            variables = {name: each for name, each in variables.items() if name not in stale}
        checkpoint.restore(path, variables)

    def run(self) -> dict[int, dict[str, Any]]:
        """Returns each layer's epochs, and each stage's curve and findings under its top layer."""
        position, plan, machine = self.position, self.plan, self.setup.machine
        if position.step:
            self._restore()
            console.say(f"{self.title}: resuming at step {position.step} of {plan.steps}")
        else:
            position.sums = [{} for _ in self.copy.stages]
            position.curves = [[] for _ in self.copy.stages]
        if position.step < plan.steps:
            remaining = functools.partial(self.batches.dataset, range(position.step, plan.steps))
            stepper = self.copy.stepper(machine.distribute(remaining, plan.batch_size))
            with contextlib.closing(stepper), interrupts.deferred() as signals:
                self._loop(stepper, signals)
        self.copy.write_back()
        results: dict[int, dict[str, Any]] = {}
        below = self.copy.stack.depth - position.stop
        for index in range(position.start, position.stop) if position.own_paces else ():
            epochs = at_layer(self.setup.settings.epochs, index)
            results[below + index + 1] = {"epochs": epochs, "curve": []}
        stages = zip(self.copy.top_layers, self.copy.stages, position.curves, strict=True)
        for layer, stage, curve in stages:
            found = stage.findings() | stage.bounds() | {"curve": curve}
            results[layer] = results.get(layer, {}) | found
        return results

    def _loop(self, stepper: Stepper, signals: list[int]) -> None:
        position, plan, machine = self.position, self.plan, self.setup.machine
        size = plan.batch_size
        looked = saved = time.monotonic()
        with console.Progress(self.title, plan.steps * size, position.step * size) as progress:
            while position.step < plan.steps:
                if position.step % plan.steps_per_epoch == 0:
                    for stage in self.copy.stages:
                        stage.start_epoch(position.step // plan.steps_per_epoch)
                stepper.step()
                position.step += 1
                last = position.step == plan.steps
                epoch_ends = last or position.step % plan.steps_per_epoch == 0
                if not (epoch_ends or self._time_to_look(looked, saved, signals)):
                    continue
                steps = self._tally(stepper)
                progress.advance(steps * size, f"loss {self._means(-1)['loss']:.3f}")
                if epoch_ends:
                    self._end_epoch()
                position.seconds += time.monotonic() - looked
                signal = int(machine.poll(signals[0] if signals else 0).max())
                if last or signal or self._checkpoint_due(saved):
                    self._checkpoint()
                    saved = time.monotonic()
                if signal or (last and signals):
                    raise interrupts.Interrupted(signal or signals[0])
                looked = time.monotonic()

    def _time_to_look(self, looked: float, saved: float, signals: list[int]) -> bool:
        if self.setup.machine.workers > 1:
            return self.position.step % _WORKER_STEPS_BETWEEN_LOOKS == 0
        # A pipeline empties when it is looked at, so it is given a few batches per device first.
        if self.position.step % (4 * len(self.setup.machine.layer_devices) or 1):
            return bool(signals)
        waited = time.monotonic() - looked >= _SECONDS_BETWEEN_LOOKS
        return waited or bool(signals) or self._checkpoint_due(saved)

    def _checkpoint_due(self, saved: float) -> bool:
        return time.monotonic() - saved >= self.setup.settings.checkpoint_seconds

    def _tally(self, stepper: Stepper) -> int:
        """Add the finished steps to this epoch's sums, and return how many there were."""
        steps = stepper.collect()
        for step in steps:
            for total, sums in zip(self.position.sums, step, strict=True):
                for name, value in sums.items():
                    total[name] = total.get(name, 0.0) + float(value)
        self.position.summed += len(steps)
        if not all(math.isfinite(total["loss"]) for total in self.position.sums):
            raise self._diverged()
        return len(steps)

    def _means(self, stage: int) -> dict[str, float]:
        examples = self.position.summed * self.plan.batch_size
        return {name: total / examples for name, total in self.position.sums[stage].items()}

    def _end_epoch(self) -> None:
        position, validator, validation = self.position, self.validator, self.setup.data.validation
        predictions = validator.probabilities() if validator else {}
        for stage, layer in enumerate(self.copy.top_layers):
            bounds = self.copy.stages[stage].bounds()
            for name, measures in bounds.pop("bounds", {}).items():
                self.setup.run.log(f"bounds/{name}", measures, position.step)
            point = self._means(stage) | bounds
            if validation and layer == self.copy.stack.depth:
                scores = self.method.scores(self.copy.stack, validation, self.setup.data.train)
                point |= {f"validation_{name}": score for name, score in scores.items()}
            if validator and layer in predictions:
                point["validation_accuracy"] = accuracy(predictions[layer], validator.labels)
            self.setup.run.log(f"layer_{layer}", point, position.step)
            position.curves[stage].append(
                {"epoch": position.step / self.plan.steps_per_epoch} | point
            )
        position.sums, position.summed = [{} for _ in self.copy.stages], 0

    def _checkpoint(self) -> None:
        if not all(stage.is_finite() for stage in self.copy.stages):
            raise self._diverged()
        if self.setup.run.writer:
            checkpoint.save(self.setup.run.checkpoint, self.position, self.copy.variables())

    def _diverged(self) -> InputError:
        return InputError(
            f"{self.title}: the loss or a weight is NaN or infinite by step {self.position.step}. "
            "The last checkpoint and the exports are intact. Lower --learning_rate; to keep "
            "finished layers, give this run as the --base of a new one."
        )
