"""Layers that heads need for sequences and maps whose lengths are known only when they run."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class Resampled(keras.layers.Layer):
    """[x, reference] to x at other lengths, by its nearest places. Channels are the last axis.

    Args:
        lengths: For each axis between the batch and the channels, its new length, or None.
        rules: For each, a factor and an offset. Where the length is None, it is
            ceil(factor * the reference's length) + offset.
    """

    def __init__(
        self, lengths: Sequence[int | None], rules: Sequence[Sequence[float]], **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False} | kwargs)
        self.lengths, self.rules = list(lengths), [list(rule) for rule in rules]

    def call(self, inputs: list[Tensor]) -> Tensor:
        """Return the resampled tensor."""
        values, reference = inputs
        for axis, (new, (factor, offset)) in enumerate(
            zip(self.lengths, self.rules, strict=True), 1
        ):
            old = ops.shape(values)[axis]
            if new is None:
                up, down = (round(factor), 1) if factor >= 1 else (1, round(1 / factor))
                new = (ops.shape(reference)[axis] * up + down - 1) // down + int(offset)
            if not (isinstance(old, int) and isinstance(new, int) and old == new):
                values = ops.take(values, ops.arange(new, dtype="int32") * old // new, axis)
        return values

    def compute_output_spec(self, inputs: list[Any]) -> keras.KerasTensor:
        """Return the result's shape and type. An open length is known if the reference's is."""
        (batch, *_, channels), known = inputs[0].shape, inputs[1].shape[1:]
        lengths = [
            new or (known[axis] and int(-(-known[axis] * factor // 1) + offset))
            for axis, (new, (factor, offset)) in enumerate(
                zip(self.lengths, self.rules, strict=True)
            )
        ]
        return keras.KerasTensor((batch, *lengths, channels), inputs[0].dtype)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return super().get_config() | {"lengths": self.lengths, "rules": self.rules}


@keras.saving.register_keras_serializable("layerwise")
class SequenceSummary(keras.layers.Layer):
    """[states (B, T, C), valid (B, T, 1)] to the mean, maximum, first and last valid state.

    Those are what models read from a sequence: by pooling, at a class token, or after a recurrence.
    `valid` is 1 or 0, and the result is (B, 4 C).
    """

    def call(self, inputs: list[Tensor]) -> Tensor:
        """Return the four vectors side by side."""
        states, valid = inputs
        counted = ops.cumsum(ops.cast(valid, "float32"), axis=1)
        count, states = ops.maximum(counted[:, -1:], 1), states * valid
        shares = 1 / count, counted == 1, counted == count
        sums = [ops.sum(states * ops.cast(share, states.dtype), axis=1) for share in shares]
        return ops.concatenate([*sums, ops.max(states, axis=1)], axis=-1)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        """Return (B, 4 C)."""
        return input_shape[0][0], 4 * input_shape[0][-1]
