"""The layers of a vision transformer, with every scale and offset folded into a kernel.

Between groups of blocks, tokens travel as a map (B, h, w, 2 C). Each place has the class token
and then its own patch's token, so that whatever works on a map works on a transformer's layer.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.types import Shape, Tensor


class Folded(keras.layers.Layer):
    """A layer whose weights are made empty, to be filled from a checkpoint."""

    def add_pair(self, name: str, *shape: int) -> list[keras.Variable]:
        """Add a kernel of this shape, and its bias."""
        shapes = {f"{name}_kernel": shape, f"{name}_bias": shape[-1:]}
        return [self.add_weight(each, "zeros", name=key) for key, each in shapes.items()]

    def affine(self, rows: Tensor, pair: list[keras.Variable]) -> Tensor:
        """Return rows (N, D) times a pair's kernel, plus its bias."""
        kernel, bias = (ops.cast(each, rows.dtype) for each in pair)
        return ops.add(ops.matmul(rows, kernel), bias)


@keras.saving.register_keras_serializable("layerwise")
class Patches(Folded):
    """From pictures (B, H, W, 3) to a map of tokens, which know their positions.

    Args:
        width: The length C of a token.
        patch: The side of a patch. Pixels that fill no whole patch are left out.
        grid: The side of the table of positions. For another, it is interpolated bicubically.
    """

    def __init__(self, width: int, patch: int, grid: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.patch, self.grid = width, patch, grid

    def build(self, input_shape: Shape) -> None:
        self.projection = self.add_pair("projection", self.patch**2 * input_shape[-1], self.width)
        self.positions = self.add_weight((self.grid, self.grid, self.width), "zeros", name="places")
        self.class_token = self.add_weight((self.width,), "zeros", name="class_token")

    def call(self, pictures: Tensor) -> Tensor:
        side, (_, rows, columns, _) = self.patch, self.compute_output_shape(pictures.shape)
        whole = pictures[:, : rows * side, : columns * side]
        patches = ops.reshape(whole, (-1, side, columns, side * pictures.shape[-1]))
        flat = ops.reshape(ops.swapaxes(patches, 1, 2), (-1, side * patches.shape[-1]))
        tokens = ops.reshape(self.affine(flat, self.projection), (-1, rows, columns, self.width))
        tokens += self._positions(rows, columns)
        return ops.concatenate([ops.zeros_like(tokens) + self.class_token, tokens], -1)

    def _positions(self, rows: int, columns: int) -> Tensor:
        if rows == columns == self.grid:
            return self.positions
        down, across = (_bicubic(self.grid, count) for count in (rows, columns))
        table = ops.matmul(down, ops.reshape(ops.cast(self.positions, "float32"), (self.grid, -1)))
        table = ops.matmul(across, ops.reshape(table, (rows, self.grid, self.width)))
        return ops.cast(table, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, _ = input_shape
        return batch, *(side and side // self.patch for side in sides), 2 * self.width

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"width": self.width, "patch": self.patch, "grid": self.grid}


@keras.saving.register_keras_serializable("layerwise")
class Encoder(Folded):
    """Pre-norm transformer blocks, from a map of tokens to another.

    Args:
        depth: The number of blocks.
        heads: The number of attention heads.
        hidden: The width of each block's perceptron.
        epsilon: That of the layer normalisations.
        final_norm: Whether a layer normalisation follows the last block.
    """

    def __init__(
        self, depth: int, heads: int, hidden: int, epsilon: float, final_norm: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.depth, self.heads, self.hidden = depth, heads, hidden
        self.epsilon, self.final_norm = epsilon, final_norm

    def build(self, input_shape: Shape) -> None:
        self.width = width = input_shape[-1] // 2
        shapes = dict.fromkeys(("query", "key", "value", "output"), (width, width))
        shapes |= {"up": (width, self.hidden), "down": (self.hidden, width)}
        self.blocks = [
            [self.add_pair(f"{name}_{index}", *shape) for name, shape in shapes.items()]
            for index in range(self.depth)
        ]
        names = ("gamma", "beta") if self.final_norm else ()
        self.norm = [self.add_weight((width,), "zeros", name=name) for name in names]

    def call(self, maps: Tensor) -> Tensor:
        width, (_, rows, columns, _) = self.width, maps.shape
        patches = ops.reshape(maps[..., width:], (-1, rows * columns, width))
        tokens = ops.concatenate([maps[:, :1, 0, :width], patches], 1)
        # TensorFlow fuses a bias and an activation into a product only if that has two axes.
        states = ops.reshape(tokens, (-1, width))
        for *attention, up, down in self.blocks:
            states += self._attended(self._normalized(states), tokens.shape[1], attention)
            hidden = ops.gelu(self.affine(self._normalized(states), up), approximate=False)
            states += self.affine(hidden, down)
        if self.final_norm:
            gamma, beta = (ops.cast(each, states.dtype) for each in self.norm)
            states = self._normalized(states) * gamma + beta
        tokens = ops.reshape(states, (-1, *tokens.shape[1:]))
        both = ops.tile(tokens[:, :1], (1, rows * columns, 1)), tokens[:, 1:]
        return ops.reshape(ops.concatenate(both, -1), (-1, rows, columns, 2 * width))

    def _normalized(self, states: Tensor) -> Tensor:
        # The squares of the largest activations would overflow float16.
        wide = ops.cast(states, "float32") if self.compute_dtype == "float16" else states
        centred = wide - ops.mean(wide, -1, keepdims=True)
        variance = ops.mean(ops.square(centred), -1, keepdims=True)
        return ops.cast(centred * ops.rsqrt(variance + self.epsilon), states.dtype)

    def _attended(self, states: Tensor, count: int, pairs: list[Any]) -> Tensor:
        shape = (-1, count, self.heads, self.width // self.heads)
        queries, keys, values = (ops.reshape(self.affine(states, p), shape) for p in pairs[:3])
        scores = ops.matmul(ops.transpose(queries, (0, 2, 1, 3)), ops.transpose(keys, (0, 2, 3, 1)))
        mixed = ops.matmul(ops.softmax(scores), ops.transpose(values, (0, 2, 1, 3)))
        return self.affine(ops.reshape(ops.swapaxes(mixed, 1, 2), (-1, self.width)), pairs[3])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def multiply_adds(self, shape: Shape) -> int:
        """The arithmetic of its kernels and its attention, for one picture."""
        tokens = 1 + math.prod(shape[1:3])
        return self.depth * tokens * self.width * 2 * (2 * self.width + self.hidden + tokens)

    def get_config(self) -> dict[str, Any]:
        names = "depth", "heads", "hidden", "epsilon", "final_norm"
        return super().get_config() | {name: getattr(self, name) for name in names}


def _bicubic(old: int, new: int) -> np.ndarray:
    """The matrix (new, old) of Keys's cubic interpolation with a = -3/4, as PyTorch has it."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)]).astype("float32")
