"""A linear head for every layer of a base."""

import dataclasses

import numpy as np

from trainers.transfer.features import GRIDS, Features
from trainers.transfer.linear import Linear, Problem
from zoo import Stack
from zoo.layers import LinearHead

# A finer grid is tried while the pictures or its features are no more than this many, since the
# time of a fit grows with the cube of that number; and while it fits in about this many bytes.
_LARGEST_SYSTEM, _MOST_BYTES = 3072, 2**30


@dataclasses.dataclass(frozen=True)
class Head:
    """A linear model of a layer's map, as averaged to a grid."""

    grid: int
    model: Linear

    def logits(self, features: Features, layer: int) -> np.ndarray:
        """Return its logits for some pictures."""
        return features.of(layer, self.grid) @ self.model.kernel + self.model.bias


def fit_heads(problem: Problem, features: Features, depth: int) -> dict[int, Head]:
    """Return each layer's head. A finer grid is tried from the top down, for as long as it pays."""
    coarse, fine = GRIDS
    heads, pays = {}, True
    for layer in range(depth, 0, -1):
        heads[layer] = Head(coarse, problem.fit(features.of(layer, coarse)))
        count, width = len(problem.split), features.width(layer, fine)
        affordable = min(count, width) <= _LARGEST_SYSTEM and 4 * count * width <= _MOST_BYTES
        if pays and affordable and width > features.width(layer, coarse):
            finer = Head(fine, problem.fit(features.of(layer, fine)))
            pays = problem.losses(finer.model).sum() < problem.losses(heads[layer].model).sum()
            heads[layer] = finer if pays else heads[layer]
    return dict(sorted(heads.items()))


def with_heads(base: Stack, heads: dict[int, Head]) -> Stack:
    """Return a base with these heads as its layers'."""
    layers = [
        LinearHead.of(
            *(head.model.kernel, head.model.bias, base.map_shape(layer)),
            grid=head.grid,
            name=f"head_{layer}",
        )
        for layer, head in heads.items()
    ]
    return base.replaced(heads=layers)
