"""Total variation across a conv kernel's grid: smooth filters."""

import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.constraints.base import ConstraintSet, Tensors, positive
from zoo.types import Shape, Tensor

_MOST_ENUMERATED = 16
# Rounds of primal-dual iterations, and the iterations in each: for `oracle`, and in training.
_THOROUGH, _QUICK = (12, 60), (3, 10)


@keras.saving.register_keras_serializable("layerwise")
class GridTVBall(ConstraintSet):
    """For each slice w[..., i, o] of a kernel: sum |w_a - w_b| over neighbouring cells <= radius.

    That leaves constants free, so each slice's mean is bounded too. A dense kernel's grid is one
    cell, to which only that second bound applies.

    An atom's slice takes two values, on a set S of cells and off it, with S maximising
    g(S) / cut(S). Lines and grids of up to 16 cells try every S. Larger grids search for it by
    primal-dual iterations, which is always feasible and nearly always optimal.

    Args:
        radius: See `ConstraintSet`.
        mean_bound: The most that a slice's mean may be in size; by default the radius.
    """

    default_expansion = 15.0

    def __init__(
        self,
        radius: float | None = None,
        mean_bound: float | None = None,
        *,
        expansion: float | None = None,
    ) -> None:
        super().__init__(radius, expansion=expansion)
        self.mean_bound = positive("mean_bound", mean_bound) or self.radius

    @property
    def bounds(self) -> tuple[float | None, ...]:
        return self.radius, self.mean_bound

    def norms(self, weights: Tensors) -> Tensors:
        slices, grid = _slices(weights[0])
        jumps = ops.abs(ops.matmul(slices, _differences(grid).T))
        return [ops.max(ops.sum(jumps, axis=1)), ops.max(ops.abs(ops.mean(slices, axis=1)))]

    def unit_atoms(self, gradients: Tensors) -> list[Tensors]:
        return _atoms(gradients[0], *_THOROUGH)

    def quick_atoms(self, gradients: Tensors, memory: Tensor) -> tuple[list[Tensors], Tensor]:
        return _atoms(gradients[0], *_QUICK), memory

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"mean_bound": self.mean_bound}


def _slices(kernel: Tensor) -> tuple[Tensor, Shape]:
    """A row of cells for each slice, and the grid's shape."""
    grid = tuple(kernel.shape[:-2]) or (1,)
    return ops.transpose(ops.reshape(kernel, (math.prod(grid), -1))), grid


def _atoms(gradient: Tensor, rounds: int, iterations: int) -> list[Tensors]:
    slices, grid = _slices(gradient)
    mean = ops.mean(slices, axis=1, keepdims=True)
    centred, cells = slices - mean, slices.shape[1]
    if cells == 1:
        best = centred
    elif cells <= _MOST_ENUMERATED or cells == max(grid):
        table = _two_valued(ops.convert_to_tensor(_splits(grid)), grid)
        gains = ops.matmul(centred, ops.transpose(table))
        best = ops.take(table, ops.argmax(ops.abs(gains), axis=1), axis=0)
    else:
        best = _searched(centred, grid, rounds, iterations)
    best = best * ops.sign(ops.sum(best * centred, axis=1, keepdims=True))
    constant = ops.broadcast_to(ops.sign(mean), slices.shape)
    return [[ops.reshape(ops.transpose(each), gradient.shape)] for each in (best, constant)]


def _two_valued(members: Tensor, grid: Shape) -> Tensor:
    """Rows of 0 and 1, centred and scaled to a variation of 1."""
    cut = ops.sum(ops.abs(ops.matmul(members, _differences(grid).T)), axis=1, keepdims=True)
    return (members - ops.mean(members, axis=1, keepdims=True)) / cut


def _searched(centred: Tensor, grid: Shape, rounds: int, iterations: int) -> Tensor:
    """Dinkelbach's method: with t the best ratio so far, minimise t cut(S) - g(S), relaxed."""
    differences = _differences(grid)
    degrees = np.abs(differences).sum(0)

    def ratio(atom: Tensor) -> Tensor:
        return ops.abs(ops.sum(atom * centred, axis=1, keepdims=True))

    def improve(_: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        best, levels, flows = state
        demand = centred / (ratio(best) + 1e-30)

        def iterate(_: Tensor, pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            old, flows = pair
            new = ops.clip(old - (ops.matmul(flows, differences) - demand) / degrees, 0, 1)
            return new, ops.clip(flows + ops.matmul(new - old / 2, differences.T), -1, 1)

        levels, flows = ops.fori_loop(0, iterations, iterate, (levels, flows))
        found = _best_level_set(levels, centred, grid)
        return ops.where(ratio(found) > ratio(best), found, best), levels, flows

    levels, flows = ops.full_like(centred, 0.5), ops.zeros((centred.shape[0], len(differences)))
    start = _best_level_set(centred, centred, grid), levels, flows
    return ops.fori_loop(0, rounds, improve, start)[0]


def _best_level_set(levels: Tensor, centred: Tensor, grid: Shape) -> Tensor:
    """The best atom whose S is the cells with the highest levels, however many."""
    order = ops.argsort(-levels, axis=1)
    ranks = ops.cast(ops.argsort(order, axis=1), "float32")
    # A cell that joins S cuts its edges to later cells, and mends those to earlier ones.
    later = ops.sign(ops.matmul(ranks, _differences(grid).T))
    change = -ops.matmul(later, _differences(grid))
    cuts, sums = (
        ops.cumsum(ops.take_along_axis(each, order, axis=1), axis=1)[:, :-1]
        for each in (change, centred)
    )
    last = ops.cast(ops.argmax(ops.abs(sums) / cuts, axis=1), "float32")
    return _two_valued(ops.cast(ranks <= last[:, None], "float32"), grid)


@functools.cache
def _differences(grid: Shape) -> np.ndarray:
    """A row for each pair of neighbouring cells, with 1 and -1 at them."""
    cells = np.eye(math.prod(grid), dtype="float32").reshape(*grid, -1)
    rows = [np.diff(cells, axis=axis).reshape(-1, cells.shape[-1]) for axis in range(len(grid))]
    return np.concatenate(rows)


@functools.cache
def _splits(grid: Shape) -> np.ndarray:
    """Every way to cut the grid into two connected parts, as rows of 0 and 1."""
    cells = math.prod(grid)
    if cells == max(grid):
        return np.tri(cells - 1, cells, dtype="float32")
    members = (np.arange(1, 2 ** (cells - 1))[:, None] >> np.arange(cells)) & 1
    touching = np.abs(_differences(grid).T @ _differences(grid))

    def connected(parts: np.ndarray) -> np.ndarray:
        reached = np.eye(cells)[parts.argmax(1)]
        for _ in range(cells):
            reached = (reached @ touching > 0) * parts
        return (reached == parts).all(1)

    return members[connected(members) & connected(1 - members)].astype("float32")
