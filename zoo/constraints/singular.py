"""Balls whose norm looks at singular values. A kernel is one (kh * kw * c_in) x c_out matrix."""

import math
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from zoo.constraints.base import Ball, Tensors, as_matrix, length, thresholded, unit
from zoo.types import Shape, Tensor

_SQUARINGS, _POWER_STEPS, _NEWTON_STEPS, _BOUNDING_SQUARINGS = 16, 2, 5, 5
# No singular value that `orthogonalize` returns is above this.
_NEWTON_CEILING = 1.21
# An SVD at every step is affordable up to this rows x columns x rank, such as 1024 x 256 x 256.
_MOST_SVD_WORK = 2**26


class _SingularBall(Ball):
    def projects(self, shape: Shape) -> bool:
        sides = math.prod(shape[:-1]), math.prod(shape[-1:])
        return max(sides) * min(sides) ** 2 <= _MOST_SVD_WORK


@keras.saving.register_keras_serializable("layerwise")
class NuclearBall(_SingularBall):
    """The sum of the singular values <= radius. Its atom is the leading pair, u v'.

    Training finds v by a few power iterations from the last step's. `oracle` has no last step,
    so it raises g'g to a high power by squaring. Neither takes an SVD.
    """

    def measure(self, weight: Tensor) -> Tensor:
        return ops.sum(ops.svd(as_matrix(weight), compute_uv=False))

    def extreme_point(self, gradient: Tensor) -> Tensor:
        matrix = as_matrix(gradient)
        wide = matrix.shape[0] < matrix.shape[1]
        power = _gram(matrix)
        for _ in range(_SQUARINGS):
            power = _squared_at_unit_length(power)
        leading = ops.take(power, ops.argmax(ops.diagonal(power))[None], axis=0)
        right = ops.matmul(leading, matrix) if wide else leading
        return _rank_one(gradient, unit(right))

    def memory_size(self, shape: Shape) -> int:
        return shape[-1] if shape else 1

    def quick_atoms(self, gradients: Tensors, memory: Tensor) -> tuple[list[Tensors], Tensor]:
        matrix = as_matrix(gradients[0])
        # The nudge starts the first step, and frees a v to which a new gradient is orthogonal.
        nudge = np.random.default_rng(0).normal(size=(1, matrix.shape[1])).astype("float32")
        right = memory[None] + 0.01 * unit(ops.convert_to_tensor(nudge))
        for _ in range(_POWER_STEPS):
            right = unit(ops.matmul(_left(matrix, right), matrix))
        return [[_rank_one(gradients[0], right)]], right[0]

    def quick_share(self, weights: Tensors, bounds: Tensor) -> Tensor:
        """A matrix is the sum of its rows, or of its columns, and each of those has rank 1."""
        squares = ops.square(as_matrix(weights[0]) / bounds[0])
        return ops.minimum(*(ops.sum(ops.sqrt(ops.sum(squares, axis))) for axis in (0, 1)))

    def nearest(self, weights: Tensors, bounds: Tensor) -> Tensors:
        return _with_values(weights[0], lambda values: thresholded(values, bounds[0], bounds[0]))


@keras.saving.register_keras_serializable("layerwise")
class SpectralBall(_SingularBall):
    """The largest singular value <= radius. Its atom is U V'.

    `oracle` takes an SVD. Training takes Newton-Schulz iterations, scaled to stay in the ball.
    """

    default_expansion = 20.0

    def measure(self, weight: Tensor) -> Tensor:
        return ops.max(ops.svd(as_matrix(weight), compute_uv=False))

    def extreme_point(self, gradient: Tensor) -> Tensor:
        left, values, right = ops.svd(as_matrix(gradient), full_matrices=False)
        kept = ops.cast(values > 1e-6 * values[0], "float32")
        return ops.reshape(ops.matmul(left * kept, right), gradient.shape)

    def quick_atoms(self, gradients: Tensors, memory: Tensor) -> tuple[list[Tensors], Tensor]:
        atom = orthogonalize(as_matrix(gradients[0]), _NEWTON_STEPS) / _NEWTON_CEILING
        return [[ops.reshape(atom, gradients[0].shape)]], memory

    def quick_share(self, weights: Tensors, bounds: Tensor) -> Tensor:
        """The 128-norm of the singular values, which is at most 5% above the largest of 500."""
        power = _gram(as_matrix(weights[0]) / bounds[0])
        share = ops.sqrt(length([power]))
        for count in range(2, _BOUNDING_SQUARINGS + 2):
            power = _squared_at_unit_length(power)
            share *= length([power]) ** 0.5**count
        return share

    def nearest(self, weights: Tensors, bounds: Tensor) -> Tensors:
        return _with_values(weights[0], lambda values: ops.minimum(values, bounds[0]))


def orthogonalize(matrix: Tensor, steps: int = 3, dtype: str = "float32") -> Tensor:
    """Approximate U V' of the matrix U S V' by quintic Newton-Schulz iterations.

    In float32 singular values end below 1.21; each step multiplies the small ones by about 3.4.
    """
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(orthogonalize(ops.transpose(matrix), steps, dtype))
    x = ops.cast(unit(matrix), dtype)
    for _ in range(steps):
        gram = ops.matmul(ops.transpose(x), x)
        factor = 2.0315 * ops.matmul(gram, gram) - 4.775 * gram
        x = ops.matmul(x, factor + 3.4445 * ops.eye(gram.shape[0], dtype=dtype))
    return ops.cast(x, ops.dtype(matrix))


def _with_values(weight: Tensor, change: Callable[[Tensor], Tensor]) -> Tensors:
    """The kernel with its singular values changed."""
    left, values, right = ops.svd(as_matrix(weight), full_matrices=False)
    return [ops.reshape(ops.matmul(left * change(values), right), weight.shape)]


def _gram(matrix: Tensor) -> Tensor:
    """The smaller of m m' and m' m."""
    wide = matrix.shape[0] < matrix.shape[1]
    return ops.einsum("ik,jk->ij" if wide else "ki,kj->ij", matrix, matrix)


def _squared_at_unit_length(matrix: Tensor) -> Tensor:
    matrix = unit(matrix)
    # Products of vanishing entries are subnormal, which some processors crawl through.
    matrix = ops.where(ops.abs(matrix) > 1e-12, matrix, 0)
    return ops.matmul(matrix, matrix)


def _left(matrix: Tensor, right: Tensor) -> Tensor:
    """u = g v / |g v|. Both vectors are rows."""
    return ops.transpose(unit(ops.matmul(matrix, ops.transpose(right))))


def _rank_one(gradient: Tensor, right: Tensor) -> Tensor:
    """u v' with the u that goes with v, so that <g, u v'> >= 0 however rough v is."""
    return ops.reshape(ops.transpose(_left(as_matrix(gradient), right)) * right, gradient.shape)
