"""A ReLU network with its weights squared, whose output on an input of ones is its path norm.

P is the sum, over paths from an input or a bias to an output, of their squared weights' product.
ReLU is the identity on such a network, so every step is linear in its input and in its weights.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from keras import ops

from zoo.layers import pooling
from zoo.types import Tensor


@dataclasses.dataclass(frozen=True)
class Step:
    """One of `KINDS` on the outputs of earlier steps. `weights` numbers a kernel and any bias."""

    kind: str
    inputs: Sequence[int] = ()
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    weights: Sequence[int] = ()

    def __call__(self, outputs: Sequence[Tensor], squares: Sequence[Tensor]) -> Tensor:
        """From all earlier steps' outputs, and this one's own squared weights."""
        operands = [*(outputs[each] for each in self.inputs), *squares[:1]]
        output = KINDS[self.kind](*operands, **self.options)
        return output + squares[1] if len(squares) > 1 else output


class Visit(NamedTuple):
    """A layer's turn in a sweep.

    Attributes:
        gammas: dP / d(w^2) of its trainable weights, by their numbers.
        through: Gives the part of P on paths through them, sum gamma w^2, as they now are.
    """

    gammas: dict[int, Tensor]
    through: Callable[[], Tensor]


@dataclasses.dataclass(frozen=True)
class SquaredNetwork:
    """Steps in order, of which the last gives the output.

    Weights are numbered: first the `trainable` ones, and then the frozen.
    """

    steps: Sequence[Step]
    shapes: Sequence[Sequence[int]]
    trainable: int

    def forward(self, squares: Sequence[Tensor]) -> list[Tensor]:
        """Every step's output. The last one's sum is P."""
        outputs: list[Tensor] = []
        for step in self.steps:
            outputs.append(step(outputs, [squares[each] for each in step.weights]))
        return outputs

    def total(self, squares: Sequence[Tensor]) -> Tensor:
        return ops.sum(self.forward(squares)[-1])

    def sweep(self, squares: list[Tensor]) -> tuple[Tensor, Iterator[Visit]]:
        """P, and then each layer that trains, from the input on.

        Whatever the caller has put in `squares` for one layer counts for the next. The layers
        above are still as they were, so one backward pass serves for all.
        """
        outputs = self.forward(squares)
        slopes = self._backward(outputs, squares)

        def visit(step: Step, slope: Tensor) -> Visit:
            def through() -> Tensor:
                own = [squares[n] if n < self.trainable else 0 * squares[n] for n in step.weights]
                return ops.sum(slope * step(outputs, own))

            found = _pulled_back(step, slope, outputs, [squares[n] for n in step.weights], 1)
            pairs = zip(step.weights, found, strict=True)
            return Visit({n: gamma for n, gamma in pairs if n < self.trainable}, through)

        def layers() -> Iterator[Visit]:
            for number, (step, slope) in enumerate(zip(self.steps, slopes, strict=True)):
                if self._trains(step):
                    yield visit(step, slope)
                outputs[number] = step(outputs, [squares[each] for each in step.weights])

        return ops.sum(outputs[-1]), layers()

    def depth(self) -> int:
        """How many layers a `sweep` visits."""
        return sum(map(self._trains, self.steps))

    def _trains(self, step: Step) -> bool:
        return any(each < self.trainable for each in step.weights)

    def _backward(self, outputs: list[Tensor], squares: Sequence[Tensor]) -> list[Tensor]:
        """dP / d(output) of every step."""
        slopes = [*map(ops.zeros_like, outputs[:-1]), ops.ones_like(outputs[-1])]
        for number, step in reversed(list(enumerate(self.steps))):
            if inputs := {each: outputs[each] for each in step.inputs}:
                own = [squares[each] for each in step.weights]
                for each, slope in _pulled_back(step, slopes[number], inputs, own, 0).items():
                    slopes[each] = slopes[each] + slope
        return slopes

    def last_weights(self) -> list[int]:
        """Trainable weights near the output. A path that has any has one of these."""
        return [each for step in self._tail() for each in step.weights if each < self.trainable]

    def bypassed(self) -> bool:
        """Whether some path has no trainable weight."""
        frozen = (each >= self.trainable for step in self._tail() for each in step.weights)
        return any(frozen) or any(step.kind == "input" for step in self._tail())

    def _tail(self) -> Iterator[Step]:
        """The steps from the output back to the last trainable kernels."""
        reached = {len(self.steps) - 1}
        for number, step in reversed(list(enumerate(self.steps))):
            if number in reached:
                yield step
                if not step.weights or step.weights[0] >= self.trainable:
                    reached.update(step.inputs)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> SquaredNetwork:
        steps = [Step(**step) for step in config["steps"]]
        return cls(steps, config["shapes"], config["trainable"])


def _pulled_back(step: Step, slope: Tensor, outputs: Any, squares: Any, argument: int) -> Any:
    """The derivatives of <slope, step(outputs, squares)> by one of those two."""
    return ops.grad(lambda *both: ops.sum(slope * step(*both)), argument)(outputs, squares)


def _pool(maps: Tensor, window: Any, strides: Any, padding: str, average: bool) -> Tensor:
    """A maximum can pass on any cell, at a weight of 1. An average of m passes each at 1 / m."""
    sides = tuple(maps.shape[1:-1])
    if window is None:
        total = ops.sum(maps, tuple(range(1, len(sides) + 1)), keepdims=True)
        return total / math.prod(sides) ** 2 if average else total

    def sums(values: Tensor) -> Tensor:
        ones = ops.ones((*window, 1, 1), "float32")
        by_channel = ops.conv(ops.swapaxes(values, 0, -1), ones, tuple(strides), padding)
        return ops.swapaxes(by_channel, 0, -1)

    return sums(maps) / ops.square(sums(ops.ones((1, *sides, 1)))) if average else sums(maps)


def _average_to(maps: Tensor, grid: int | None, shrink: int) -> Tensor:
    bins = (pooling.bins(side, grid or math.ceil(side / shrink)) ** 2 for side in maps.shape[1:3])
    return pooling.separable(maps, *bins)


def _convolution(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda maps, kernel, strides, padding, dilation: operation(
        maps, kernel, tuple(strides), padding, dilation_rate=tuple(dilation)
    )


KINDS: dict[str, Callable[..., Tensor]] = {
    "input": lambda shape: ops.ones((1, *shape), "float32"),
    "dense": ops.matmul,
    "conv": _convolution(ops.conv),
    "depthwise": _convolution(ops.depthwise_conv),
    "scale": ops.multiply,
    "pool": _pool,
    "average_to": _average_to,
    "space_to_depth": pooling.space_to_depth,
    "add": lambda first, *others: sum(others, first),
    "concatenate": lambda *parts, axis: ops.concatenate(parts, axis),
    "reshape": lambda maps, shape: ops.reshape(maps, (1, *shape)),
    "pad": lambda maps, margins: ops.pad(maps, [(0, 0), *map(tuple, margins)]),
    "join": lambda *parts: ops.concatenate([ops.reshape(part, (-1,)) for part in parts]),
}
