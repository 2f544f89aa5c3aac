"""Hierarchical inference: a stack of RBMs as one undirected model.

The energy is the sum of the layers' own, with each layer's pooling units p as the visible units
of the next, and with no visible bias above the pixels. So a layer's detection units hear from both
sides: the logits I from below, and one input T = down(h above) / sigma^2 per pooling block.
"""

import dataclasses
from collections.abc import Sequence

from keras import ops

from zoo.layers.boltzmann import BoltzmannLayer
from zoo.types import Seed, Tensor


@dataclasses.dataclass(frozen=True)
class Hierarchy:
    """RBMs from the bottom up. A state is a list: the visible units, then each layer's hidden.

    Without a seed, each update is mean field, and states hold probabilities. With one it is block
    Gibbs sampling.

    Attributes:
        evidence: Where part of a picture is missing: for each layer but the top, how far each
            block's input can be trusted, from 0 to 1. The rest of a block's activity is what the
            layer above generates, since a blank would otherwise count as evidence of nothing there.
    """

    layers: Sequence[BoltzmannLayer]
    evidence: Sequence[Tensor] | None = None

    def bottom_up(self, visible: Tensor, seed: Seed | None = None) -> list[Tensor]:
        """The state after one feed-forward pass."""
        state = [visible]
        for number, own in enumerate(_seeds(seed, len(self.layers)), 1):
            state.append(self._updated(state, number, own))
        return state

    def top_down(self, state: Sequence[Tensor]) -> list[Tensor]:
        """What the top layer's units alone imply: one pass down, by each RBM's visible mean."""
        state = list(state)
        for number in reversed(range(len(self.layers))):
            state[number] = self._implied(state, number)
        return state

    def update(
        self, state: Sequence[Tensor], number: int, seed: Seed | None = None
    ) -> list[Tensor]:
        """The state with layer `number` drawn from its neighbours; 0 is the visible units."""
        return [*state[:number], self._updated(state, number, seed), *state[number + 1 :]]

    def sweep(self, state: Sequence[Tensor], seed: Seed | None = None) -> list[Tensor]:
        """Update the hidden layers from the top down and up again. The visible units stay."""
        depth = len(self.layers)
        order = [*range(depth - 1, 0, -1), *range(2, depth + 1)] or [1]
        for number, own in zip(order, _seeds(seed, len(order)), strict=True):
            state = self.update(state, number, own)
        return list(state)

    def energy(self, state: Sequence[Tensor]) -> Tensor:
        """For each example. For a mean-field state with visible samples, its expectation."""
        total = self.layers[0].energy(state[0], state[1])
        for number in range(2, len(state)):
            terms = state[number] * self._logits(state, number)
            total -= ops.sum(terms, axis=list(range(1, len(terms.shape))))
        return total

    def _logits(self, state: Sequence[Tensor], number: int) -> Tensor:
        below = state[number - 1]
        if number > 1:
            below = self.layers[number - 2].pooling.pooled(below)
        return self.layers[number - 1].hidden_logits(below)

    def _updated(self, state: Sequence[Tensor], number: int, seed: Seed | None) -> Tensor:
        if number == 0:
            first, hidden = self.layers[0], state[1]
            return (
                first.visible_mean(hidden) if seed is None else first.sample_visible(hidden, seed)
            )
        logits, pooling = self._logits(state, number), self.layers[number - 1].pooling
        if number + 1 >= len(state):
            units = pooling.probabilities(logits)
        else:
            above = self.layers[number]
            top_down = ops.cast(above.down(state[number + 1]), "float32") * above.gain
            units = pooling.probabilities(logits, top_down)
            if self.evidence is not None:
                share = pooling.repeat(self.evidence[number - 1], units)
                units = share * units + (1 - share) * self._implied(state, number)
        return units if seed is None else pooling.draw(units, seed)

    def _implied(self, state: Sequence[Tensor], number: int) -> Tensor:
        """A layer's units as the RBM above would generate them."""
        mean = self.layers[number].visible_mean(state[number + 1])
        return self.layers[number - 1].pooling.spread(mean, state[number]) if number else mean


def _seeds(seed: Seed | None, count: int) -> list[Seed | None]:
    if seed is None:
        return [None] * count
    from zoo.belief import sampling

    return sampling.split(seed, count)
