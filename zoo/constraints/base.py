"""What every constraint set can do, given its norms and the extreme points of their unit balls."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.types import Shape, Tensor

Tensors = list[Tensor]

_BISECTIONS = 20


class ConstraintSet:
    """The weights whose `norms` are each within a bound. Most sets have one: their radius.

    A subclass works on a list of tensors, which has one item unless the set is `joint`.

    Args:
        radius: The bound on `norm`. None leaves it to `FrankWolfe`, which takes the radius at
            which an atom is `expansion` times as long as the initial weights.
        expansion: See above. The default suits the set.
    """

    joint = False
    """Whether one bound spans several layers' kernels."""

    default_expansion = 8.0
    """What `expansion` is when it is not given."""

    def __init__(self, radius: float | None = None, *, expansion: float | None = None) -> None:
        self.radius = positive("radius", radius)
        self._given_expansion = positive("expansion", expansion)
        self.expansion = self._given_expansion or self.default_expansion

    @property
    def bounds(self) -> tuple[float | None, ...]:
        return (self.radius,)

    def norms(self, weights: Tensors) -> Tensors:
        """One scalar for each bound."""
        raise NotImplementedError

    def unit_atoms(self, gradients: Tensors) -> list[Tensors]:
        """For each bound, the s that maximises <g, s> where it is 1 and the others are 0.

        No entry of g is above 1 in size. Where g is 0, so is s.
        """
        raise NotImplementedError

    def memory_size(self, shape: Shape) -> int:
        """How many numbers `quick_atoms` carries from one step to the next."""
        return 0

    def quick_atoms(self, gradients: Tensors, memory: Tensor) -> tuple[list[Tensors], Tensor]:
        """What training takes for `unit_atoms`: always feasible, and nearly as good."""
        return self.unit_atoms(gradients), memory

    def quick_share(self, weights: Tensors, bounds: Tensor) -> Tensor:
        """What training takes for `share`: never less than it, and cheap enough for every step."""
        return self.share(weights, bounds)

    def projects(self, shape: Shape) -> bool:
        """Whether `nearest` is cheap enough for every step, on a weight of this shape."""
        return False

    def nearest(self, weights: Tensors, bounds: Tensor) -> Tensors:
        """The point of the set that is nearest to weights outside it: their projection."""
        raise NotImplementedError

    def norm(self, weights: Any) -> Tensor:
        """What the radius bounds."""
        return self._scaled_norms(self._listed(weights))[0]

    def usage(self, weights: Any) -> Tensor:
        """The largest share of a bound that the weights take up. The set is where it is <= 1."""
        return self.share(self._listed(weights), self._given())

    def feasible(self, weights: Any) -> Any:
        """The weights, shrunk towards 0 just as far as brings them into the set."""
        return self._like(weights, self.shrunk(self._listed(weights), self._given()))

    def oracle(self, gradient: Any) -> Any:
        """The point s of the set that minimises <gradient, s>; 0 for a gradient of 0."""
        return self._like(gradient, self.minimizer(self._listed(gradient), self._given()))

    def share(self, weights: Tensors, bounds: Tensor) -> Tensor:
        """`usage` under these bounds."""
        return ops.max(self._scaled_norms(weights) / bounds)

    def shrunk(self, weights: Tensors, bounds: Tensor) -> Tensors:
        """`feasible` under these bounds."""
        excess = ops.maximum(self.share(weights, bounds), 1)
        return [each / excess for each in weights]

    def minimizer(self, gradients: Tensors, bounds: Tensor) -> Tensors:
        """`oracle` under these bounds."""
        return combined(self.unit_atoms(normalized(gradients)[0]), bounds)

    def bounds_for(self, weights: Tensors, roomy: bool = False) -> Tensor:
        """The bounds, with those that were left open derived from these initial weights.

        Unless `expansion` was given, `roomy` bounds also hold twice the weights, and are no
        tighter for weights that start unusually small.
        """
        if None not in self.bounds:
            return self._given()
        weights = [_typical_if_zero(each) for each in weights]
        roomy = roomy and self._given_expansion is None
        if roomy:
            weights = [_at_least_typical(each) for each in weights]
        lengths = ops.stack([length(atom) for atom in self.unit_atoms(normalized(weights)[0])])
        derived = self.expansion * length(weights) / ops.where(lengths > 0, lengths, 1)
        if roomy:
            derived = ops.maximum(derived, 2 * self._scaled_norms(weights))
        return ops.stack(
            [ops.cast(each or derived[n], "float32") for n, each in enumerate(self.bounds)]
        )

    def _scaled_norms(self, weights: Tensors) -> Tensor:
        weights, scale = normalized(weights)
        return ops.stack(self.norms(weights)) * scale

    def _given(self) -> Tensor:
        if self.radius is None:
            raise ValueError(f"This {type(self).__name__} has no radius. Give it one.")
        return ops.array(self.bounds, "float32")

    def _listed(self, weights: Any) -> Tensors:
        several = self.joint and isinstance(weights, Sequence)
        return [dense(each) for each in (weights if several else [weights])]

    def _like(self, given: Any, results: Tensors) -> Any:
        return results if self.joint and isinstance(given, Sequence) else results[0]

    def get_config(self) -> dict[str, Any]:
        return {"radius": self.radius, "expansion": self._given_expansion}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> ConstraintSet:
        return cls(**config)


class Ball(ConstraintSet):
    """A set with one norm, on one tensor."""

    def measure(self, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def extreme_point(self, gradient: Tensor) -> Tensor:
        """The s of norm at most 1 that maximises <g, s>. See `unit_atoms`."""
        raise NotImplementedError

    def norms(self, weights: Tensors) -> Tensors:
        return [self.measure(weights[0])]

    def unit_atoms(self, gradients: Tensors) -> list[Tensors]:
        return [[self.extreme_point(gradients[0])]]


def dense(values: Any) -> Tensor:
    """A tensor of float32, with the repeated rows of a sparse gradient summed."""
    tensor = ops.cast(ops.convert_to_tensor(values, sparse=False), "float32")
    # Keras leaves TensorFlow's IndexedSlices as they are, until an operation needs their shape.
    return ops.reshape(tensor, tensor.dense_shape) if hasattr(tensor, "dense_shape") else tensor


def normalized(tensors: Tensors) -> tuple[Tensors, Tensor]:
    """The tensors over their largest entry, so that no square overflows or vanishes; and it."""
    largest = ops.max(ops.stack([ops.max(ops.abs(each)) for each in tensors]))
    # Processors divide by multiplying with the reciprocal, which must not underflow.
    scale = ops.clip(largest, 1e-37, 1e37)
    return [each / scale for each in tensors], scale


def combined(atoms: list[Tensors], bounds: Tensor) -> Tensors:
    """The oracle's answer, from the unit atoms of each bound."""
    scaled = [[-bounds[n] * each for each in atom] for n, atom in enumerate(atoms)]
    return [sum(others, first) for first, *others in zip(*scaled, strict=True)]


def length(tensors: Tensors) -> Tensor:
    return ops.sqrt(sum(ops.sum(ops.square(each)) for each in tensors))


def unit(tensor: Tensor, axis: int | None = None, size: float = 1.0) -> Tensor:
    """At this Euclidean length; or at less, where its squares are too small to add up."""
    return tensor * (size * ops.rsqrt(ops.sum(ops.square(tensor), axis) + 1e-24))


def thresholded(sizes: Tensor, largest: Tensor, total: Tensor) -> Tensor:
    """The nearest numbers to these, none below 0, that are <= `largest` and sum to <= `total`.

    They are clip(sizes - t, 0, largest). Bisection finds t, from the side that keeps the sum.
    """

    def lowered(threshold: Tensor) -> Tensor:
        return ops.clip(sizes - threshold, 0, largest)

    def halve(_: Tensor, ends: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        low, high = ends
        middle = (low + high) / 2
        enough = ops.sum(lowered(middle)) <= total
        return ops.where(enough, low, middle), ops.where(enough, middle, high)

    return lowered(
        ops.fori_loop(0, _BISECTIONS, halve, (ops.zeros((), "float32"), ops.max(sizes)))[1]
    )


def as_matrix(weight: Tensor) -> Tensor:
    """A kernel with one column per filter. A vector is one row."""
    return ops.reshape(weight, (-1, weight.shape[-1] if len(weight.shape) else 1))


def positive(name: str, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise ValueError(f"`{name}` must be a positive number; got {value}.")
    return None if value is None else float(value)


def _at_least_typical(weight: Tensor) -> Tensor:
    """Scale a kernel up, if need be, until its filters have an average length of 1."""
    typical = as_matrix(weight).shape[1] ** 0.5
    return weight * ops.maximum(typical / ops.maximum(length([weight]), 1e-18), 1)


def _typical_if_zero(weight: Tensor) -> Tensor:
    deviation = as_matrix(weight).shape[0] ** -0.5
    typical = keras.random.normal(weight.shape, stddev=deviation, dtype="float32", seed=0)
    return ops.where(ops.any(weight != 0), weight, typical)
