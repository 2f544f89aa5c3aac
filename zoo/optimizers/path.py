"""Optimizers that measure a step by the path norm, and so do not notice a rescaled ReLU unit."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from zoo.constraints.base import Tensors, as_matrix, dense, positive
from zoo.errors import InputError
from zoo.optimizers import joint
from zoo.optimizers.joint import Diagnosis, JointOptimizer
from zoo.paths.network import SquaredNetwork
from zoo.paths.tracing import Model, Tracer
from zoo.types import Tensor

# Added to gamma, which is 0 for a weight on no live path. The gradient is 0 there too.
_TINY = 1e-30
# A derived bound on P stays within float32.
_LARGEST = 3e38
_EXPANSION, _MOST_EXPANSION = 6.0, 1e6
# Adaptive steps count at least this much of an equal share of the paths as a layer's own.
_LEAST_SHARE = 0.01
# After a step: the weights' squares, the squared path norm, and its bound.
_Moved = tuple[Tensors, Tensor, Tensor]


class _PathOptimizer(JointOptimizer):
    """Knows gamma = dP / d(w^2) for every weight, where P is the squared path norm.

    Its config describes the model's graph, and its variables hold the frozen weights, so that
    it comes back from a `.keras` file without the model.
    """

    couples_layers = True
    """A step moves every layer, even one that has no gradient."""

    def __init__(
        self,
        model: Model | SquaredNetwork,
        learning_rate: Any,
        momentum: float,
        adaptive: bool | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, momentum, adaptive, **kwargs)
        self._tracer = None if isinstance(model, SquaredNetwork) else Tracer(model)
        self._network: Any = self._tracer.network if self._tracer else model

    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        network, tracer = self._network, self._tracer
        shapes = [list(variable.shape) for variable in variables]
        others = tracer and list(map(self._var_key, tracer.trainable)) != list(
            map(self._var_key, variables)
        )
        if others or shapes != list(map(list, network.shapes[: network.trainable])):
            raise ValueError(
                f"{type(self).__name__} trains all of its model's trainable weights, and no "
                "others. Create it after choosing which layers are frozen."
            )
        for variable in variables:
            joint.check_unconstrained(variable)
        super().build(variables)
        # Initializers run outside any graph that is being traced, so they read the model.
        values = functools.cache(tracer.frozen) if tracer else None
        self.frozen = [
            self.add_variable(
                tuple(shape),
                (lambda shape, dtype, n=n: values()[n]) if values else "zeros",
                "float32",
                name=f"frozen_{n}",
            )
            for n, shape in enumerate(network.shapes[network.trainable :])
        ]
        if self.adaptive:
            self.squares = self.add_optimizer_variables(variables, "squares")
            self.initial_total = self.add_variable((), dtype="float32", name="initial_total")

    def _weights(self) -> list[Tensor]:
        return [dense(each) for each in (*self._trainable_variables, *self.frozen)]

    def _adaptive_steps(self, gradients: dict[int, Tensor], rate: Tensor) -> dict[int, Tensor]:
        """Adam's steps, each in units of its filter's length as the path norm measures that.

        A unit's rescaling changes those lengths just as it changes the weights.
        """
        network, steps = self._network, {}
        squares = [ops.square(each) for each in self._weights()]
        total, layers = network.sweep(squares)
        first = self._kept(self.initial_total, lambda: self._usual_total(squares, total))
        depth = network.depth()
        # Adam's steps do not grow with the weights, so the layers' average growth is taken out.
        rate = rate * (first / ops.maximum(total, first)) ** (0.5 / depth)
        for gammas, through in layers:
            # A layer that starts at 0 has no length of its own yet.
            last = gammas.keys() & network.last_weights()
            paths = ops.maximum(through(), first if last else _LEAST_SHARE * total / depth)
            filters = next(iter(gammas.values())).shape[-1]
            for index, gamma in gammas.items():
                direction = self.adams_direction(index, gradients, self.averaged(index, gradients))
                lengths = ops.sqrt(paths / filters) * ops.rsqrt(gamma + _TINY)
                steps[index] = -rate * direction * ops.where(gamma > 0, lengths, 0)
            if len(gammas) == 2:
                kernel, bias = gammas
                steps[bias] *= self._bias_factor(kernel, bias, gammas)
        return steps

    def _bias_factor(self, kernel: int, bias: int, gammas: dict[int, Tensor]) -> Tensor:
        """How much smaller a layer's inputs are than in the squared network, by its gradients.

        The squared network passes on what ReLUs cut off, so in a deep layer it would give the
        bias steps that are far larger than anything the kernel adds.
        """
        by_kernel, by_bias = (
            ops.mean(ops.divide_no_nan(dense(self.squares[n]), gammas[n])) for n in (kernel, bias)
        )
        return ops.sqrt(ops.minimum((by_kernel + _TINY) / (by_bias + _TINY), 1))

    def _usual_total(self, squares: Tensors, total: Tensor) -> Tensor:
        """P, or where it is 0, what it would be if the last layer's filters had a length of 1."""
        squares = list(squares)
        for index in self._network.last_weights():
            squares[index] = ops.full_like(squares[index], 1 / as_matrix(squares[index]).shape[0])
        return ops.where(total > 0, total, self._network.total(squares))

    def _kept(self, variable: Any, first: Callable[[], Tensor]) -> Tensor:
        """The value of a variable that is 0 until the first step sets it to `first()`."""
        stored = dense(variable)
        value = ops.cond(stored > 0, lambda: stored, first)
        self.assign(variable, value)
        return value

    def save_own_variables(self, store: Any) -> None:
        if self._tracer:
            self.build(self._tracer.trainable)
        super().save_own_variables(store)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"model": dataclasses.asdict(self._network)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        network = SquaredNetwork.from_config(config["model"])
        return super().from_config(config | {"model": network}, custom_objects)


@keras.saving.register_keras_serializable("layerwise")
class PathSGD(_PathOptimizer):
    """w <- w - rate m / gamma (Neyshabur, Salakhutdinov and Srebro, 2015). It bounds nothing.

    Args:
        model: See `zoo.path_norm`.
        learning_rate: A number or a schedule. By default 0.001, or 0.01 for classic steps.
        momentum: The weight of the past in m, the gradient's running average.
        adaptive: Whether to take Adam's step instead, scaled so that it does not notice a rescaled
            unit either. It needs no tuning. By default, when there is no `learning_rate`.
    """

    _CLASSIC_RATE = 0.01

    def __init__(
        self,
        model: Model,
        learning_rate: Any = None,
        momentum: float = 0.9,
        adaptive: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, learning_rate, momentum, adaptive, **kwargs)

    def step(self, gradients: dict[int, Tensor], rate: Tensor) -> None:
        rule = self._adaptive_steps if self.adaptive else self._classic_steps
        for index, change in rule(gradients, rate).items():
            self.assign_add(self._trainable_variables[index], change)

    def _classic_steps(self, gradients: dict[int, Tensor], rate: Tensor) -> dict[int, Tensor]:
        _, layers = self._network.sweep([ops.square(each) for each in self._weights()])
        return {
            index: -rate * self.averaged(index, gradients) / (gamma + _TINY)
            for gammas, _ in layers
            for index, gamma in gammas.items()
        }


@keras.saving.register_keras_serializable("layerwise")
class PathCG(_PathOptimizer):
    """Conditional gradients under `zoo.path_norm(model) <= radius`, which holds after every step.

    That set is convex in one layer at a time, so layers step in turn from the input. With B the
    part of radius^2 that paths around a layer leave to it, and m the gradient's running average:

        s = -sqrt(B) (m / gamma) / sqrt(sum m^2 / gamma)        w <- w + rate (s - w)

    Args:
        model: See `zoo.path_norm`.
        learning_rate: The share of the way to s, from 0 to 1; or a schedule. For adaptive steps
            it is Adam's rate, and by default 0.001.
        radius: By default `expansion` times the path norm at the first step.
        expansion: By default 6. For adaptive steps that is doubled for each layer, up to a million.
        momentum: The weight of the past in m.
        adaptive: Whether to take `PathSGD`'s adaptive step instead, and shrink the last layer if
            the bound needs it. By default, when there is no `learning_rate`.
    """

    def __init__(
        self,
        model: Model,
        learning_rate: Any = None,
        radius: float | None = None,
        expansion: float | None = None,
        momentum: float = 0.9,
        adaptive: bool | None = None,
        **kwargs: Any,
    ) -> None:
        joint.check_step_size(learning_rate)
        super().__init__(model, learning_rate, momentum, adaptive, **kwargs)
        if self.use_ema:
            raise ValueError("An average of weights can break a path bound. Drop `use_ema`.")
        self.radius = positive("radius", radius)
        self.expansion = positive("expansion", expansion) or self._default_expansion()
        if self._tracer:
            self._check([*map(dense, self._tracer.trainable), *self._tracer.frozen()])

    def _default_expansion(self) -> float:
        """Nothing pulls adaptive steps towards 0, and the layers' growths multiply."""
        doublings = self._network.depth() if self.adaptive else 0
        return min(_EXPANSION * 2 ** min(doublings, 64), _MOST_EXPANSION)

    def _check(self, weights: list[Tensor]) -> None:
        squares = [ops.square(each) for each in weights]
        if not math.isfinite(self._network.total(squares) * min(self.expansion, _EXPANSION) ** 2):
            raise InputError("The model's path norm overflows float32. Start from smaller weights.")
        if self.radius and self.radius**2 <= (floor := float(self._floor(squares))):
            raise ValueError(f"Frozen paths alone have a norm of {floor**0.5:.3g}. Raise `radius`.")

    def build(self, variables: list[Any]) -> None:
        if not self.built:
            super().build(variables)
            self.limit = self.add_variable((), dtype="float32", name="limit")

    def step(self, gradients: dict[int, Tensor], rate: Tensor) -> None:
        weights = self._weights()
        rule = self._step_freely if self.adaptive else self._step_in_turn
        squares, total, limit = rule(weights, gradients, ops.clip(rate, 0, 1))
        # After a classic step, only a start outside the set or rounding leaves anything to shrink.
        floor = self._floor(squares)
        shrink = ops.sqrt(ops.relu(limit - floor) / (ops.maximum(total, limit) - floor + _TINY))
        for index in self._network.last_weights():
            weights[index] = weights[index] * shrink
        for variable, weight in zip(self._trainable_variables, weights, strict=False):
            self.assign(variable, weight)

    def _step_in_turn(self, weights: Tensors, gradients: dict[int, Tensor], rate: Tensor) -> _Moved:
        """Move `weights` in place by the classic step."""
        squares = [ops.square(each) for each in weights]
        total, layers = self._network.sweep(squares)
        limit = self._limit(total)
        for gammas, through in layers:
            around = total - through()
            averages = {index: self.averaged(index, gradients) for index in gammas}
            directions, reach = _atom(averages, gammas, limit - around)
            for index, direction in directions.items():
                weights[index] = (1 - rate) * weights[index] - (rate * reach) * direction
                squares[index] = ops.square(weights[index])
            total = around + through()
        return squares, total, limit

    def _step_freely(self, weights: Tensors, gradients: dict[int, Tensor], rate: Tensor) -> _Moved:
        """Move `weights` in place by the adaptive step, which may leave the set."""
        for index, change in self._adaptive_steps(gradients, rate).items():
            weights[index] = weights[index] + change
        squares = [ops.square(each) for each in weights]
        return squares, self._network.total(squares), self._limit(dense(self.initial_total))

    def _limit(self, total: Tensor) -> Tensor:
        """radius^2. A network that starts at 0 is given the norm that 1 output usually has."""
        derived = ops.minimum(self.expansion**2 * ops.where(total > 0, total, 1), _LARGEST)
        return self._kept(self.limit, lambda: dense(self.radius**2) if self.radius else derived)

    def _floor(self, squares: list[Tensor]) -> Tensor:
        """The part of P on paths that have no trainable weight."""
        network = self._network
        last, bypassed = network.last_weights(), network.bypassed()
        squares = [ops.zeros_like(x) if n in last else x for n, x in enumerate(squares)]
        return network.total(squares) if bypassed else 0.0

    def diagnostics(self) -> dict[str, Diagnosis]:
        """The bound, once it has had a step. Its gap is the sum of the layers'."""
        if not (self.built and float(self.limit)):
            return {}
        weights, gap = self._weights(), 0.0
        squares = [ops.square(each) for each in weights]
        total, layers = self._network.sweep(squares)
        for gammas, through in layers:
            averages = {index: dense(self.momentums[index]) for index in gammas}
            directions, reach = _atom(averages, gammas, dense(self.limit) - total + through())
            gap += float(_dot(averages, weights) + reach * _dot(averages, directions))
        return {"paths": Diagnosis(float(ops.sqrt(total / dense(self.limit))), gap)}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"radius": self.radius, "expansion": self.expansion}


def _atom(
    averages: dict[int, Tensor], gammas: dict[int, Tensor], budget: Tensor
) -> tuple[dict[int, Tensor], Tensor]:
    """A layer's atom is -reach * direction. It is 0 where the gradient is too small to square."""
    directions = {index: averages[index] / (gamma + _TINY) for index, gamma in gammas.items()}
    return directions, ops.sqrt(ops.relu(budget)) * ops.rsqrt(_dot(averages, directions) + 1e-26)


def _dot(some: dict[int, Tensor], others: Any) -> Tensor:
    return sum(ops.sum(each * others[index]) for index, each in some.items())
