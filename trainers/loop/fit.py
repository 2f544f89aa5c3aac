"""The inner loop: it steps stages on top of frozen blocks, and checkpoints them."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Sequence

from export.cli import console
from trainers.data.batches import TrainingBatches
from trainers.loop import checkpoint, interrupts
from trainers.loop.checkpoint import Position
from trainers.loop.listener import Listener, Row, RunState, Training
from trainers.loop.plan import Plan
from trainers.loop.steppers import Stepper
from trainers.loop.working_copy import WorkingCopy
from trainers.per_layer import at_layer
from zoo import InputError, Stack

# Fetching the metrics makes a GPU wait, and all workers must fetch them at the same steps.
_SECONDS_BETWEEN_SYNCS, _WORKER_STEPS_BETWEEN_SYNCS = 0.5, 10


class Fit:
    """Trains the top layers of a stack in place.

    Args:
        state: The run, which does not have these layers yet.
        stack: The run's stack with the new layers on top.
        sizes: How many of the new layers each stage holds.
        position: How far they have come. It is advanced in place.
        listeners: Those to tell of the start, each epoch and the end.

    Attributes:
        finishing: The layers that it finishes: all, or the lowest if the method freezes in turn.
    """

    def __init__(
        self,
        state: RunState,
        stack: Stack,
        sizes: Sequence[int],
        position: Position,
        listeners: Sequence[Listener],
    ) -> None:
        self.state, self.position, self.listeners = state, position, listeners
        self.setup, self.options = state.setup, state.setup.options
        self.batches = TrainingBatches(
            self.setup.data.train,
            stack.preprocessing.view,
            self.options.augmentation,
            self.options.batch_size,
            self.options.seed,
            self.options.epochs_before(position.start),
        )
        self.epochs = state.method.epochs(self.options.epochs, range(position.start, position.stop))
        self.plan = self._plan(first=position.stop - sum(sizes))
        self.finishing, self._last_step = range(self.plan.layer, position.stop), self.plan.steps
        if state.method.freezes_in_turn:
            self._last_step = self.plan.own_steps
            ends = [self.plan.above(n).own_steps for n in range(len(self.finishing))]
            self.finishing = self.finishing[: ends.count(self._last_step)]
        self.copy = WorkingCopy(self.setup.machine, state.method, stack, sizes, self.plan)
        stages = dict(zip(self.copy.top_layers, self.copy.stages, strict=True))
        self.training = Training(self.copy.stack, stages)
        first = stack.depth - sum(sizes) + 1
        self.title = f"Layer {first}" if first == stack.depth else f"Layers {first}-{stack.depth}"

    def run(self) -> dict[int, Row]:
        """Train, and return each layer's epochs, with each stage's results under its top layer."""
        position, plan = self.position, self.plan
        if position.step:
            self._restore()
            if plan.layer == position.start or position.step not in plan.layer_steps:
                console.say(f"{self.title}: resuming at step {position.step} of {plan.steps}")
        else:
            position.sums = [{} for _ in self.copy.stages]
            position.curves = [[] for _ in self.copy.stages]
        for listener in self.listeners:
            listener.training_started(self.state, self.training)
        if steps := range(position.step, self._last_step):
            remaining = functools.partial(self.batches.dataset, steps)
            stepper = self.copy.stepper(self.setup.machine.distribute(remaining, plan.batch_size))
            with contextlib.closing(stepper), interrupts.deferred() as signals:
                self._loop(stepper, signals)
        self.copy.write_back()
        results = self._results()
        for listener in self.listeners:
            listener.training_ended(self.state, self.training, results)
        return results

    def _plan(self, first: int) -> Plan:
        options, position, per_epoch = self.options, self.position, self.batches.per_epoch

        def steps(epochs: float) -> int:
            return math.ceil(round(epochs * per_epoch, 6))

        longest = steps(options.most_epochs(position))
        loss_scaling = self.setup.machine.precision == "float16"
        plan = Plan(longest, per_epoch, options.batch_size, loss_scaling, first)
        plan = dataclasses.replace(plan, task=self.state.stack.task)
        if not position.own_paces:
            return dataclasses.replace(plan, shared_rate=position.start)
        return dataclasses.replace(plan, layer_steps=tuple(map(steps, self.epochs)))

    def _restore(self) -> None:
        path, variables = self.setup.run.checkpoint, self.copy.variables()
        if checkpoint.has_format_1(path):
            layers = range(self.position.start, self.position.stop)
            stale = self.state.method.stale_in_format_1(self.copy.stages, layers)
            variables = {name: each for name, each in variables.items() if name not in stale}
        checkpoint.restore(path, variables)

    def _results(self) -> dict[int, Row]:
        position, results = self.position, dict[int, Row]()
        below = self.copy.stack.depth - position.stop
        for index in range(position.start, position.stop) if position.own_paces else ():
            results[below + index + 1] = {"epochs": at_layer(self.epochs, index)}
        for (layer, stage), curve in zip(
            self.training.stages.items(), position.curves, strict=True
        ):
            results[layer] = results.get(layer, {}) | stage.findings() | {"curve": curve}
        return results

    def _loop(self, stepper: Stepper, signals: list[int]) -> None:
        position, plan, machine = self.position, self.plan, self.setup.machine
        size = plan.batch_size
        synced = saved = time.monotonic()
        with console.Progress(self.title, plan.steps * size, position.step * size) as progress:
            while position.step < self._last_step:
                if position.step % plan.steps_per_epoch == 0:
                    for stage in self.copy.stages:
                        stage.start_epoch(position.step // plan.steps_per_epoch)
                stepper.step()
                position.step += 1
                last = position.step == self._last_step
                epoch_ends = position.step == plan.steps or not position.step % plan.steps_per_epoch
                if not (last or epoch_ends or self._sync_due(synced, saved, signals)):
                    continue
                steps = self._sync_metrics(stepper)
                progress.advance(steps * size, f"loss {self._means(-1)['loss']:.3f}")
                if epoch_ends:
                    self._end_epoch()
                position.seconds += time.monotonic() - synced
                signal = int(machine.poll(signals[0] if signals else 0).max())
                if last or signal or self._checkpoint_due(saved):
                    self._checkpoint()
                    saved = time.monotonic()
                if signal or (last and signals):
                    raise interrupts.Interrupted(signal or signals[0])
                synced = time.monotonic()

    def _sync_due(self, synced: float, saved: float, signals: list[int]) -> bool:
        if self.setup.machine.workers > 1:
            return self.position.step % _WORKER_STEPS_BETWEEN_SYNCS == 0
        # A sync empties a pipeline, so it is given a few batches per device first.
        if self.position.step % (4 * len(self.setup.machine.layer_devices) or 1):
            return bool(signals)
        waited = time.monotonic() - synced >= _SECONDS_BETWEEN_SYNCS
        return waited or bool(signals) or self._checkpoint_due(saved)

    def _checkpoint_due(self, saved: float) -> bool:
        return time.monotonic() - saved >= self.options.checkpoint_seconds

    def _sync_metrics(self, stepper: Stepper) -> int:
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
        position = self.position
        points = {layer: self._means(stage) for stage, layer in enumerate(self.training.stages)}
        for listener in self.listeners:
            listener.epoch_ended(self.state, self.training, position.step, points)
        for curve, point in zip(position.curves, points.values(), strict=True):
            curve.append({"epoch": position.step / self.plan.steps_per_epoch} | point)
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
