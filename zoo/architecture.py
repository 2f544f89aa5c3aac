"""From the description of a greedy network to its blocks and heads, one layer at a time."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from zoo.initializers import PassThrough
from zoo.layers import AuxiliaryHead, GreedyBlock
from zoo.stack import Stack
from zoo.types import Shape

_Start = Callable[[int], Any]
_LINEAR_GRID = 4


def _uniform(seed: int) -> Any:
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform", seed)


def _he(seed: int) -> Any:
    return keras.initializers.VarianceScaling(2, "fan_out", "untruncated_normal", seed)


def _small(seed: int) -> Any:
    return keras.initializers.RandomNormal(stddev=0.01, seed=seed)


def _zeros(seed: int) -> Any:
    return "zeros"


# From a seed to the initializer of a conv kernel, a hidden dense kernel and the linear layer.
INITIALIZATIONS: dict[str, tuple[_Start, _Start, _Start]] = {
    "identity": (PassThrough, _uniform, _zeros),
    "uniform": (_uniform, _uniform, _uniform),
    "he": (_he, _small, _small),
}


@dataclasses.dataclass(frozen=True)
class LayerDesign:
    """A block and its head. A `head_width` of None takes the head's usual multiple of `width`.

    A block that is not `normalized` starts with its batch norm folded into it, and trains without.
    Its filters' lengths then say how much they matter, which a group constraint relies on.
    """

    width: int
    downsample: str = "none"
    bias: bool | None = None
    head: str = "next"
    head_width: int | None = None
    normalized: bool = True


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A greedy network. Layers are indexed from 0, not counting any base beneath them.

    A `next` head is made of the k - 1 blocks that follow, so `layers` must reach that far. With
    `live_paths`, no head's linear layer starts at 0: an optimizer that divides by the weight of
    the paths above a layer would then take steps of any length.
    """

    layers: Sequence[LayerDesign]
    k: int = 3
    batch_norm: bool = True
    batch_norm_scale: bool = False
    initialization: str = "identity"
    seed: int = 0
    live_paths: bool = False

    def extend(self, stack: Stack, index: int, with_head: bool = True) -> Stack:
        """Put layer `index` on a stack. What a `next` head below has learned carries on."""
        below = stack.heads[-1] if index and self.layers[index - 1].head == "next" else None
        number = stack.depth + 1
        block = self._block(index, f"block_{number}")
        head, new_blocks = None, [block]
        if with_head:
            maps = block.compute_output_shape(stack.map_shape(stack.depth))
            head = self._head(index, maps, len(stack.class_names), f"head_{number}")
            new_blocks += head.blocks if self.layers[index].head == "next" else []
        taller = stack.extended(block, head)
        for new, trained in zip(new_blocks, [] if below is None else below.blocks, strict=False):
            new.set_weights(trained.get_weights())
        if self.layers[index].normalized:
            return taller
        block = block.frozen()
        block.trainable = True
        return stack.extended(block, head)

    def _block(self, index: int, name: str) -> GreedyBlock:
        layer = self.layers[index]
        options = {"downsample": layer.downsample, "use_bias": layer.bias}
        return self._conv(layer.width, self._seed(index, 0), name=name, **options)

    def _conv(self, width: int, seed: int, **options: Any) -> GreedyBlock:
        return GreedyBlock(
            width,
            batch_norm=self.batch_norm,
            batch_norm_scale=self.batch_norm_scale,
            kernel_initializer=INITIALIZATIONS[self.initialization][0](seed),
            **options,
        )

    def _head(self, index: int, maps: Shape, classes: int, name: str) -> AuxiliaryHead:
        layer = self.layers[index]

        def width(multiple: int) -> int:
            return layer.head_width or multiple * layer.width

        def convs(count: int, filters: int, **options: Any) -> list[GreedyBlock]:
            options["use_bias"] = False if self.batch_norm else layer.bias
            return [
                self._conv(filters, self._seed(index, n), name=f"conv_{n}", **options)
                for n in range(1, count + 1)
            ]

        parts: dict[str, Any]
        match layer.head:
            case "next":
                blocks = [self._block(index + n, f"conv_{n}") for n in range(1, self.k)]
                parts = {"blocks": blocks, "pooled_norm": "features"}
            case "linear":
                parts = {"grid": min(_LINEAR_GRID, *maps[1:3]), "pooled_norm": "features"}
            case "conv":
                parts = {"blocks": convs(self.k - 1, width(1)), "pooled_norm": "channels"}
            case "vgg_conv":
                # Unpadded convolutions, as long as they leave a map for the 2 x 2 average.
                roomy = math.ceil(min(maps[1:3]) / 2) >= 2 * self.k
                blocks = convs(self.k - 1, width(2), padding="valid" if roomy else "same")
                parts = {"shrink": 2, "blocks": blocks, "pooled_norm": "channels"}
            case "vgg_dense":
                parts = {"grid": None, "hidden": [width(8)] * 2, "hidden_norm": False}
            case "mlp":
                parts = {"hidden": [width(4)] * 3}
            case "mlp_sr":
                blocks = convs(3, layer.width, kernel_size=1)
                parts = {"shrink": 4, "blocks": blocks, "hidden": [width(4)] * 3}
            case unknown:
                raise ValueError(f"There is no head called {unknown!r}.")
        if not self.batch_norm:
            parts |= {"pooled_norm": None, "hidden_norm": False}
        _, hidden, linear = INITIALIZATIONS[self.initialization]
        if self.live_paths and linear is _zeros:
            linear = _uniform
        starts = [hidden] * len(parts.get("hidden", ())) + [linear]
        initializers = [start(self._seed(index, 100 + n)) for n, start in enumerate(starts)]
        return AuxiliaryHead(classes, dense_initializers=initializers, name=name, **parts)

    def _seed(self, index: int, part: int) -> int:
        return int(np.random.default_rng([self.seed, index, part]).integers(2**31 - 1))
