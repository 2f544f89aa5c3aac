"""The heads' optimizer, which is apart from the model's.

Heads start from nothing even where the model is only being fine-tuned, and no bound or weight decay
of the model's is meant for them.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.local.differentiation import backend
from zoo.types import Tensor

_RATE = 0.002


class HeadTraining(keras.layers.Layer):
    """Updates the weights that belong to heads alone.

    Args:
        weights: Those weights.
        optimizer: Any Keras optimizer. By default it is Adam, whose rate keeps the same share of
            its peak as the model's optimizer does.
    """

    def __init__(self, weights: Sequence[keras.Variable], optimizer: Any = None) -> None:
        super().__init__(name="head_training", dtype="float32")
        self.given = keras.optimizers.get(optimizer)
        self.optimizer = self.given or keras.optimizers.Adam(_RATE, name="head_adam")
        self.peak_rate = self.add_weight((), "zeros", trainable=False, name="peak_rate")
        # Behind a function, Keras does not take them for this layer's weights.
        self._trained = lambda: list(weights)
        self.optimizer.build(self._trained())
        self.built = True

    def apply(self, gradients: dict[int, Tensor], leader: keras.optimizers.Optimizer) -> None:
        """Take a step.

        Args:
            gradients: By the `id` of their weights, with the loss scale of `leader`.
            leader: The model's optimizer.
        """
        if self.given is None:
            rate = ops.cast(leader.learning_rate, "float32")
            peak = ops.maximum(self.peak_rate, rate)
            self.peak_rate.assign(peak)
            self.optimizer.learning_rate.assign(_RATE * ops.where(rate < peak, rate / peak, 1))
        found = {id(w): gradients[id(w)] for w in self._trained() if id(w) in gradients}
        scale = leader.scale_loss(1.0)
        if ops.is_tensor(scale) or scale != 1:
            # The leader skips a step that overflows, and lowers its scale.
            for key, gradient in found.items():
                finite = ops.all(ops.isfinite(gradient))
                found[key] = ops.where(finite, ops.divide(gradient, scale), 0)
        backend().apply(self.optimizer, found, self._trained())
