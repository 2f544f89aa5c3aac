"""Total variation on the network's graph, as Ravi et al. define it: balanced neurons."""

import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.constraints.base import ConstraintSet, Tensors, length, positive, unit
from zoo.errors import InputError
from zoo.types import Tensor


@keras.saving.register_keras_serializable("layerwise")
class NetworkTVBall(ConstraintSet):
    """|A w|_p <= radius, where (A w)_v is neuron v's outgoing less its incoming weights.

    It takes the kernels of a chain of layers, as a list from input to output. A convolution's
    neurons are its channels. Weights that flow in a circle unbalance no neuron, so the length of
    that part of w is bounded too.

    Args:
        radius: See `ConstraintSet`.
        circulation_bound: The most that length may be; by default the radius.
        p: 1, 2 or `math.inf`.
    """

    joint = True

    def __init__(
        self,
        radius: float | None = None,
        circulation_bound: float | None = None,
        p: float = 1,
        *,
        expansion: float | None = None,
    ) -> None:
        super().__init__(radius, expansion=expansion)
        self.circulation_bound = positive("circulation_bound", circulation_bound) or self.radius
        self.p = float(p)
        if self.p not in (1, 2, math.inf):
            raise ValueError(f"`p` must be 1, 2 or math.inf; got {p}.")

    @property
    def bounds(self) -> tuple[float | None, ...]:
        return self.radius, self.circulation_bound

    def norms(self, weights: Tensors) -> Tensors:
        chain = _Chain(weights)
        return [ops.norm(chain.imbalance(weights), self.p), length(chain.circulation(weights))]

    def unit_atoms(self, gradients: Tensors) -> list[Tensors]:
        chain = _Chain(gradients)
        imbalance = self._imbalance(chain.potential(chain.imbalance(gradients)))
        # Where there is little circulation, rounding is much of it. A second pass removes that.
        circulation = chain.circulation(chain.circulation(gradients))
        size = length(circulation)
        factor = ops.where(size > 1e-5 * length(gradients), 1 / ops.maximum(size, 1e-30), 0)
        return [chain.flow(chain.potential(imbalance)), [factor * each for each in circulation]]

    def _imbalance(self, potential: Tensor) -> Tensor:
        """The d that maximises <potential, d>, with |d|_p <= 1 and a sum of 0."""
        if self.p == 2:
            return unit(potential - ops.mean(potential))
        count = potential.shape[0]
        by_rank = np.sign(np.arange(count, dtype="float32") - (count - 1) / 2)
        if self.p == 1:
            by_rank[1:-1] = 0
            by_rank /= 2
        chosen = ops.take(by_rank, ops.argsort(ops.argsort(potential)))
        return chosen * ops.sign(ops.max(potential) - ops.min(potential))

    def get_config(self) -> dict[str, Any]:
        # JSON has no infinity.
        own = {"circulation_bound": self.circulation_bound, "p": str(self.p)}
        return super().get_config() | own


class _Chain:
    """The graph of these kernels. Between two neurons there is an edge for each kernel position."""

    def __init__(self, kernels: Tensors) -> None:
        self.shapes = [tuple(kernel.shape) for kernel in kernels]
        if min(map(len, self.shapes)) < 2:
            raise ValueError(f"NetworkTVBall bounds kernels alone; got shapes {self.shapes}.")
        self.widths = [self.shapes[0][-2], *(shape[-1] for shape in self.shapes)]
        for shape, inputs in zip(self.shapes, self.widths, strict=False):
            if shape[-2] % inputs:
                raise InputError(
                    f"NetworkTVBall needs a chain of layers, but a kernel of shape {shape} "
                    f"follows one with {inputs} outputs. Choose another set."
                )
        self.edges = [math.prod(shape) for shape in self.shapes]

    def imbalance(self, weights: Tensors) -> Tensor:
        """A w, for the neurons from input to output."""
        pairs = zip(weights, itertools.pairwise(self.widths), strict=True)
        kernels = [ops.reshape(weight, (-1, *ends)) for weight, ends in pairs]
        leaving = [*(ops.sum(kernel, (0, 2)) for kernel in kernels), 0]
        arriving = [0, *(ops.sum(kernel, (0, 1)) for kernel in kernels)]
        return ops.concatenate([out - into for out, into in zip(leaving, arriving, strict=True)])

    def potential(self, imbalance: Tensor) -> Tensor:
        """A phi with A A' phi = imbalance. Whole layers are joined, so it has a closed form."""
        edges, parts, level, crossing = [0, *self.edges, 0], [], 0.0, 0.0
        for layer, own in enumerate(self._by_layer(imbalance)):
            if layer:
                level -= crossing / edges[layer]
            degree = (edges[layer] + edges[layer + 1]) / self.widths[layer]
            parts.append((own - ops.mean(own)) / degree + level)
            crossing += ops.sum(own)
        return ops.concatenate(parts)

    def flow(self, potential: Tensor) -> Tensors:
        """A' phi: on each edge, its source's potential less its target's."""
        flows = []
        ends = itertools.pairwise(self._by_layer(potential))
        for shape, (source, target) in zip(self.shapes, ends, strict=True):
            sources = ops.tile(source, [math.prod(shape[:-1]) // source.shape[0]])
            flows.append(ops.reshape(sources[:, None] - target, shape))
        return flows

    def circulation(self, weights: Tensors) -> Tensors:
        """The part of the weights that unbalances no neuron."""
        flows = self.flow(self.potential(self.imbalance(weights)))
        return [weight - flow for weight, flow in zip(weights, flows, strict=True)]

    def _by_layer(self, values: Tensor) -> Tensors:
        edges = itertools.accumulate(self.widths, initial=0)
        return [values[start:stop] for start, stop in itertools.pairwise(edges)]
