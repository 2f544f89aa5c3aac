"""One training step of a `zoo.Layerwise`: each part's gradient in turn, and then the updates."""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
from keras import ops

from zoo import keras_hooks
from zoo.errors import InputError
from zoo.local.differentiation import backend, scratch_scope
from zoo.local.freezing import step_shares
from zoo.local.fusing import with_fused_norms
from zoo.local.objectives import Objective, Step
from zoo.types import Tensor


class Stepper:
    """Steps the parts of a `zoo.Layerwise`. Keras neither tracks nor saves what it holds.

    Attributes:
        objective: The loss of each part that has a head.
        turn: The index of the lowest part that trains, or None if all do. On the sequential
            schedule it is the only one.
    """

    def __init__(self, parts: Sequence[keras.Model], objective: Objective) -> None:
        self._parts = [with_fused_norms(part) for part in parts]
        self.objective = objective
        self.turn: int | None = None

    def step(self, local: Any, data: Any) -> dict[str, Tensor]:
        """Train on one batch, and return the logs."""
        if not local.optimizer.built:  # It would build itself for the first turn's weights alone.
            local.optimizer.build(local.trainable_weights)
        _check(local, self.turn)
        batch = keras.utils.unpack_x_y_sample_weight(data)
        passed, count = batch[0], ops.shape(keras.tree.flatten(batch[0])[0])[0]
        for part in self._finished:
            passed = part(passed, training=False)
        trained = range(self.turn or 0, len(self._parts))
        trained = trained[:1] if local.schedule == "sequential" else trained
        crossing = local.schedule == "progressive"
        gradients: dict[int, Tensor] = {}
        penalties, frozen = 0.0, trainable_in(self._finished)
        for joined in [trained] if crossing else [range(n, n + 1) for n in trained]:
            span = slice(joined.start, joined.stop)
            own = *self._parts[span], *local.heads[span], *local.helpers[span]
            weights = without(trainable_in(own), frozen)
            evaluate = functools.partial(self._chained, local, joined, passed, batch, trained[-1])
            found, (passed, losses) = backend().gradients(evaluate, weights)
            for key, gradient in zip(map(id, weights), found, strict=True):
                if gradient is not None:  # A weight that two parts share gets the sum.
                    earlier = gradients.get(key)
                    gradients[key] = gradient if earlier is None else ops.add(earlier, gradient)
            for index, (loss, penalty) in zip(joined, losses, strict=True):
                local.part_losses[index].update_state(loss + penalty, count)
                penalties += penalty
        expected = without(trainable_in(self._parts[n] for n in trained), frozen)
        if missed := [each.path for each in expected if id(each) not in gradients]:
            warnings.warn(f"No loss reaches {missed}, which therefore do not train.", stacklevel=1)
        local._loss_tracker.update_state(loss + penalties, count)
        local.head_training.apply(gradients, local.optimizer)
        with self._slowed(local, frozen) if crossing else contextlib.nullcontext():
            backend().apply(local.optimizer, gradients, local.trainable_weights)
        trackers = [local.part_losses[index] for index in trained]
        return local.get_metrics_result() | {each.name: each.result() for each in trackers}

    @property
    def _finished(self) -> list[keras.Model]:
        return self._parts[: self.turn or 0]

    @contextlib.contextmanager
    def _slowed(self, local: Any, frozen: Sequence[keras.Variable]) -> Iterator[None]:
        """Shorten the steps that are taken within, for each part that is to be frozen later."""
        shares, slowed = step_shares(local.progress[0], len(self._parts)), list[Any]()
        for part, share in list(zip(self._parts, shares, strict=True))[self.turn : -1]:
            own = without(part.trainable_weights, [*frozen, *(each[0] for each in slowed)])
            slowed += [(weight, ops.copy(weight), share) for weight in own]
        yield
        for weight, before, share in slowed:
            weight.assign(before + ops.cast(share, before.dtype) * (weight - before))

    def _chained(
        self, local: Any, joined: range, passed: Any, batch: Any, scored: int
    ) -> tuple[Tensor, Any]:
        """`_evaluate` for parts that share a gradient: their summed loss, and each one's own."""
        total, losses = 0.0, []
        for index in joined:
            scaled, (passed, *own) = self._evaluate(local, index, passed, batch, index == scored)
            total += scaled
            losses.append(own)
        return total, (passed, losses)

    def _evaluate(
        self, local: Any, index: int, taken: Any, batch: Any, scored: bool
    ) -> tuple[Tensor, Any]:
        """Return a part's loss as the optimizer needs it; and its outputs, loss and penalties.

        The part that is `scored` is the one whose predictions the compiled metrics see.
        """
        inputs, targets, sample_weight = batch
        part, replicas = self._parts[index], backend().replicas()
        given = part(taken, training=True)
        penalties = part.losses

        def logged_loss(predictions: Any) -> Tensor:
            return local._compile_loss(targets, predictions, sample_weight) * replicas

        def compiled_loss(predictions: Any) -> Tensor:
            # With several outputs, Keras logs the loss of each as it computes it.
            with scratch_scope():
                return logged_loss(predictions)

        if index == len(local.heads):
            predictions, loss = given, logged_loss(given)
        else:
            head, helper = local.heads[index], local.helpers[index]
            seen = taken, given
            if local.schedule == "progressive":  # The model's own loss trains the part.
                seen = keras.tree.map_structure(ops.stop_gradient, seen)
            step = Step(inputs, targets, sample_weight, *seen, head, helper, compiled_loss)
            loss = ops.cast(self.objective(step), "float32")
            if scored:
                logged_loss(predictions := step.predictions)
            penalties += [*head.losses, *(() if helper is None else helper.losses)]
        if scored:
            local.compute_metrics(inputs, targets, predictions, sample_weight)
        # The regulariser of a shared weight is among the `losses` of each part, but counts once.
        below = set(map(id, trainable_in(self._parts[:index])))
        shared = [each for each in part.trainable_weights if id(each) in below and each.regularizer]
        penalties += [-each.regularizer(each) for each in shared]
        penalty = sum((ops.sum(ops.cast(each, "float32")) for each in penalties), ops.zeros(()))
        scaled = local.optimizer.scale_loss((loss + penalty) / replicas)
        return scaled, (None if scored else given, loss, penalty)


def trainable_in(layers: Iterable[keras.Layer | None]) -> list[keras.Variable]:
    """Return the layers' trainable weights, each of them once."""
    found = (w for layer in layers if layer is not None for w in layer.trainable_weights)
    return list({id(each): each for each in found}.values())


def without(variables: Iterable[Any], others: Iterable[Any]) -> list[keras.Variable]:
    """Return the variables that are not among the others."""
    excluded = set(map(id, others))
    return [each for each in variables if id(each) not in excluded]


def _check(local: Any, turn: int | None) -> None:
    keras_hooks.require(local, "_compile_loss", "_loss_tracker", user="zoo.Layerwise")
    if local._compile_loss is None:
        raise InputError("The heads have no loss to learn from. Give `compile` a `loss`.")
    if local.schedule != "decoupled" and turn is None:
        raise InputError(f"The {local.schedule} schedule moves on by epochs. Train it with `fit`.")
    optimizer = getattr(local.optimizer, "inner_optimizer", local.optimizer)
    if turn is not None and getattr(optimizer, "couples_layers", False):
        raise InputError(
            f"This {type(optimizer).__name__} moves several layers together, so no part would stay "
            'frozen. Use schedule="decoupled".'
        )
    if not local.parts[-1].trainable_weights:
        raise InputError(
            "The last part has no trainable weights, so it could not follow what the parts "
            "beneath it learn. Cut lower with `after`, or make one of its layers trainable."
        )
