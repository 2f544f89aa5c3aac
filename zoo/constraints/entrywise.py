"""Balls whose norm looks at a weight's entries, or at its filters, one by one."""

import math
from typing import Any

import keras
from keras import ops

from zoo.constraints.base import Ball, Tensors, as_matrix, length, thresholded, unit
from zoo.types import Shape, Tensor


class _EntrywiseBall(Ball):
    def projects(self, shape: Shape) -> bool:
        return True


@keras.saving.register_keras_serializable("layerwise")
class FrobeniusBall(_EntrywiseBall):
    """sqrt(sum w^2) <= radius. Its atom is the normalised gradient."""

    def measure(self, weight: Tensor) -> Tensor:
        return length([weight])

    def extreme_point(self, gradient: Tensor) -> Tensor:
        return unit(gradient)

    def nearest(self, weights: Tensors, bounds: Tensor) -> Tensors:
        return self.shrunk(weights, bounds)


@keras.saving.register_keras_serializable("layerwise")
class LInfBall(_EntrywiseBall):
    """max |w| <= radius. Its atom is the gradient's sign."""

    default_expansion = 15.0

    def measure(self, weight: Tensor) -> Tensor:
        return ops.max(ops.abs(weight))

    def extreme_point(self, gradient: Tensor) -> Tensor:
        return ops.sign(gradient)

    def nearest(self, weights: Tensors, bounds: Tensor) -> Tensors:
        return [ops.clip(weights[0], -bounds[0], bounds[0])]


@keras.saving.register_keras_serializable("layerwise")
class L1Ball(_EntrywiseBall):
    """sum |w| <= radius. Its atom is one entry, so a step raises only one weight."""

    default_expansion = 15.0

    def measure(self, weight: Tensor) -> Tensor:
        return ops.sum(ops.abs(weight))

    def extreme_point(self, gradient: Tensor) -> Tensor:
        return ops.sign(gradient) * _largest(ops.abs(gradient), 1)

    def nearest(self, weights: Tensors, bounds: Tensor) -> Tensors:
        return [ops.sign(weights[0]) * thresholded(ops.abs(weights[0]), bounds[0], bounds[0])]


class _FewAtOnce(_EntrywiseBall):
    """max(max size, sum of sizes / k) <= radius. An atom has k parts of size 1, and no others."""

    def __init__(self, radius: float | None, k: float, expansion: float | None) -> None:
        super().__init__(radius, expansion=expansion)
        if not (0 < k < 1 or (k >= 1 and k == int(k))):
            raise ValueError(f"`k` must be a count, or a fraction between 0 and 1; got {k}.")
        self.k = k

    def sizes(self, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def measure(self, weight: Tensor) -> Tensor:
        sizes = self.sizes(weight)
        return ops.maximum(ops.max(sizes), ops.sum(sizes) / self._count(sizes))

    def nearest(self, weights: Tensors, bounds: Tensor) -> Tensors:
        sizes = self.sizes(weights[0])
        allowed = thresholded(sizes, bounds[0], self._count(sizes) * bounds[0])
        return [ops.reshape(weights[0] * (allowed / (sizes + 1e-30)), weights[0].shape)]

    def chosen(self, gradient: Tensor) -> Tensor:
        sizes = self.sizes(gradient)
        return _largest(sizes, self._count(sizes))

    def _count(self, sizes: Tensor) -> int:
        parts = math.prod(sizes.shape)
        return min(int(self.k), parts) if self.k >= 1 else max(round(self.k * parts), 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"k": self.k}


@keras.saving.register_keras_serializable("layerwise")
class KSparseBall(_FewAtOnce):
    """max |w| <= radius and sum |w| <= k radius. Its atom is the signs of k entries.

    `k` is a count or, below 1, a fraction of the entries.
    """

    def __init__(
        self, radius: float | None = None, k: float = 0.1, *, expansion: float | None = None
    ) -> None:
        super().__init__(radius, k, expansion)

    def sizes(self, weight: Tensor) -> Tensor:
        return ops.abs(weight)

    def extreme_point(self, gradient: Tensor) -> Tensor:
        return ops.sign(gradient) * self.chosen(gradient)


@keras.saving.register_keras_serializable("layerwise")
class GroupBall(_FewAtOnce):
    """The sum of the filters' lengths <= radius. Its atom is one whole filter.

    With `k`, a count or a fraction of the filters, the atom has k: no filter is longer than the
    radius, and their lengths sum to at most k times it.
    """

    def __init__(
        self, radius: float | None = None, k: float = 1, *, expansion: float | None = None
    ) -> None:
        super().__init__(radius, k, expansion)

    def sizes(self, weight: Tensor) -> Tensor:
        return ops.sqrt(ops.sum(ops.square(as_matrix(weight)), axis=0))

    def extreme_point(self, gradient: Tensor) -> Tensor:
        filters = unit(as_matrix(gradient), axis=0) * self.chosen(gradient)
        return ops.reshape(filters, gradient.shape)


def _largest(sizes: Tensor, count: int) -> Tensor:
    """1 at exactly `count` of the largest entries, however many tie, and 0 elsewhere."""
    flat = ops.reshape(sizes, (-1,))
    places = ops.argmax(flat)[None] if count == 1 else ops.top_k(flat, count, sorted=False)[1]
    marks = ops.scatter(places[:, None], ops.ones(count, "float32"), flat.shape)
    return ops.reshape(marks, sizes.shape)
