"""Gradients of one part at a time, on each of Keras's back ends.

A step is written once, as code that assigns to variables. On JAX it runs in a `StatelessScope`.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
from keras.src.backend.common.stateless_scope import get_stateless_scope

from zoo.types import Tensor

Weights = Sequence[keras.Variable]
Evaluation = Callable[[], tuple[Tensor, Any]]
"""Returns a loss, and a structure of other tensors."""


class Backend:
    """What a step needs of a back end."""

    def gradients(self, evaluate: Evaluation, weights: Weights) -> tuple[list[Tensor], Any]:
        """Return the loss's gradients, and the other tensors, which no gradient passes back to.

        Those become available only with the gradients. Otherwise a compiler would run the next
        part first, and hold the activations of both. A weight that has no gradient may get None.
        """
        raise NotImplementedError

    def apply(self, optimizer: Any, gradients: dict[int, Tensor], weights: Weights) -> None:
        """Update those of an optimizer's weights that have a gradient under their `id`."""
        if chosen := [each for each in weights if id(each) in gradients]:
            optimizer.apply([gradients[id(each)] for each in chosen], chosen)

    def run(self, step: Callable[[Any], Any], state: Sequence[Weights], *arguments: Any) -> Any:
        """Call `step(data)`, given the arguments of Keras's `train_step`."""
        return step(*arguments)

    def replicas(self) -> int:
        """The number of replicas whose gradients the optimizer adds up."""
        return 1


class _TensorFlow(Backend):
    def gradients(self, evaluate: Evaluation, weights: Weights) -> tuple[list[Tensor], Any]:
        import tensorflow as tf
        from tensorflow.compiler.tf2xla.python import xla

        with tf.GradientTape() as tape:
            loss, others = evaluate()
        gradients = tape.gradient(loss, list(weights))
        found = [each for each in gradients if each is not None]
        if tf.__internal__.get_enclosing_xla_context():  # XLA has no control dependencies.
            dense = [each for each in found if not isinstance(each, tf.IndexedSlices)]
            given = [each for each in keras.tree.flatten(others) if each is not None]
            held = iter(xla.optimization_barrier(*dense, *given))
            later = {id(each): next(held) for each in (*dense, *given)}
            return _mapped(lambda each: later.get(id(each), each), (gradients, others))
        with tf.control_dependencies(tf.nest.flatten(found, expand_composites=True)):
            return gradients, _mapped(tf.identity, others)

    def replicas(self) -> int:
        import tensorflow as tf

        return tf.distribute.get_strategy().num_replicas_in_sync


class _Torch(Backend):
    def gradients(self, evaluate: Evaluation, weights: Weights) -> tuple[list[Tensor], Any]:
        import torch

        loss, others = evaluate()
        gradients = torch.autograd.grad(loss, [each.value for each in weights], allow_unused=True)
        return list(gradients), _mapped(torch.detach, others)

    def apply(self, optimizer: Any, gradients: dict[int, Tensor], weights: Weights) -> None:
        import torch

        with torch.no_grad():
            super().apply(optimizer, gradients, weights)


class _Jax(Backend):
    def gradients(self, evaluate: Evaluation, weights: Weights) -> tuple[list[Tensor], Any]:
        import jax

        def pure(values: list[Tensor]) -> tuple[Tensor, Any]:
            with scratch_scope(zip(weights, values, strict=True)) as scope:
                before = dict(scope.state_mapping)
                loss, others = evaluate()
            changed = scope.state_mapping.items()
            return loss, (others, {key: new for key, new in changed if new is not before.get(key)})

        values = [each.value for each in weights]
        gradients, (others, assigned) = jax.grad(pure, has_aux=True)(values)
        get_stateless_scope().state_mapping |= assigned
        return jax.lax.optimization_barrier((gradients, others))

    def apply(self, optimizer: Any, gradients: dict[int, Tensor], weights: Weights) -> None:
        given = [gradients.get(id(each)) for each in weights]
        if all(each is None for each in given):
            return
        state, values = ([each.value for each in kind] for kind in (optimizer.variables, weights))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Gradients do not exist")
            values, state = optimizer.stateless_apply(state, given, values)
        for variable, value in zip(
            [*weights, *optimizer.variables], [*values, *state], strict=True
        ):
            variable.assign(value)

    def run(self, step: Callable[[Any], Any], state: Sequence[Weights], *arguments: Any) -> Any:
        values, data = arguments
        pairs = zip(*map(keras.tree.flatten, (list(state), values)), strict=True)
        with keras.StatelessScope(list(pairs), collect_losses=True) as scope:
            logs = step(data)
        return logs, tuple([scope.get_current_value(each) for each in kind] for kind in state)


def backend() -> Backend:
    """Return the back end that Keras is using."""
    return _BACKENDS[keras.backend.backend()]


def scratch_scope(values: Iterable[tuple[Any, Tensor]] = ()) -> keras.StatelessScope:
    """A scope in which variables have their present `values`, or these, and keep no assignment."""
    scope, outer = keras.StatelessScope(list(values), collect_losses=True), get_stateless_scope()
    scope.state_mapping = (outer.state_mapping if outer else {}) | scope.state_mapping
    return scope


def _mapped(function: Callable[[Tensor], Tensor], structure: Any) -> Any:
    return keras.tree.map_structure(lambda x: None if x is None else function(x), structure)


_BACKENDS = {"tensorflow": _TensorFlow(), "jax": _Jax(), "torch": _Torch()}
