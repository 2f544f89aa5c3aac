"""What the dense and the convolutional RBM share: everything but the linear map."""

from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.layers import pooling
from zoo.layers.block import Block
from zoo.layers.building import build_for
from zoo.layers.probabilistic_pooling import ProbabilisticMaxPooling
from zoo.types import Seed, Shape, Tensor


class BoltzmannLayer(Block):
    """A restricted Boltzmann machine with visible units v and binary hidden units h.

        gaussian   E = (|v - c|^2 / 2 - <h, up(v)> - <b, h>) / sigma^2
        binary     E = (       -<c, v> - <h, up(v)> - <b, h>) / sigma^2

    Sigma divides the whole energy, so with binary visibles it is a temperature. Calling the layer
    gives the pooling units' probabilities. A subclass supplies `up` and its adjoint `down`.

    A method that is given visible units builds the layer for them, as the first call does. One
    that is given only hidden units raises a ValueError until the layer is built.
    """

    fully_connected = False
    """Whether every hidden unit sees every visible one."""

    def __init__(
        self, pool_size: int, visible: str, sigma: float, kernel_initializer: Any, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if visible not in ("binary", "gaussian"):
            raise ValueError(f"`visible` must be 'binary' or 'gaussian'; got {visible!r}.")
        self.visible = visible
        self.initial_sigma = sigma
        small = keras.initializers.RandomNormal(stddev=0.01)
        self.kernel_initializer = keras.initializers.get(kernel_initializer or small)
        self.pooling = ProbabilisticMaxPooling(pool_size, dtype=self.dtype_policy, name="pooling")

    def _add_weights(self, kernel: Shape, visible_bias: Shape) -> None:
        def weight(name: str, shape: Shape, start: Any, trainable: bool = True) -> Any:
            return self.add_weight(shape, start, name=name, trainable=trainable, autocast=False)

        self.kernel = weight("kernel", kernel, self.kernel_initializer)
        self.hidden_bias = weight("hidden_bias", kernel[-1:], "zeros")
        self.visible_bias = weight("visible_bias", visible_bias, "zeros")
        self.sigma = weight("sigma", (), keras.initializers.Constant(self.initial_sigma), False)

    def up(self, visible: Tensor) -> Tensor:
        """What the visible units send to the hidden ones, in the compute dtype."""
        raise NotImplementedError

    def down(self, hidden: Tensor) -> Tensor:
        """The adjoint: <up(v), h> = <v, down(h)>."""
        raise NotImplementedError

    @property
    def filter_shape(self) -> Shape:
        """The shape of the visible units that one hidden unit sees."""
        raise NotImplementedError

    def placed_filters(self, pooled: np.ndarray) -> Tensor:
        """Return the sum of the filters, each weighted and placed by these pooling units."""
        raise NotImplementedError

    def known_share(self, known: Tensor) -> Tensor:
        """Return how much of each pooling unit's field is known, given a mask (B, H, W, 1)."""
        raise NotImplementedError

    def call(self, visible: Tensor) -> Tensor:
        return self.pooling(self.hidden_logits(visible))

    @property
    def gain(self) -> Tensor:
        """1 / sigma^2."""
        return 1 / ops.square(self.sigma if self.built else float(self.initial_sigma))

    def hidden_logits(self, visible: Tensor) -> Tensor:
        return (ops.cast(self.up(visible), "float32") + self.hidden_bias) * self.gain

    def hidden_probabilities(self, visible: Tensor) -> Tensor:
        """P(h = 1 | v), before pooling."""
        return self.pooling.probabilities(self.hidden_logits(visible))

    def visible_mean(self, hidden: Tensor) -> Tensor:
        """E[v | h]."""
        field = ops.cast(self.down(hidden), "float32") + self.visible_bias
        return field if self.visible == "gaussian" else ops.sigmoid(field * self.gain)

    def energy(self, visible: Tensor, hidden: Tensor) -> Tensor:
        """E(v, h) for each example. No block of h may have two units on."""
        return self._visible_energy(visible) - _total(hidden * self.hidden_logits(visible))

    def free_energy(self, visible: Tensor) -> Tensor:
        """F(v) = -log sum_h exp(-E(v, h)) for each example."""
        blocks = self.pooling.log_partition(self.hidden_logits(visible))
        return self._visible_energy(visible) - _total(blocks)

    def _visible_energy(self, visible: Tensor) -> Tensor:
        build_for(self, visible)
        visible = ops.cast(visible, "float32")
        if self.visible == "gaussian":
            return _total(ops.square(visible - self.visible_bias)) / 2 * self.gain
        return -_total(visible * self.visible_bias) * self.gain

    def sample_hidden(self, visible: Tensor, seed: Seed) -> Tensor:
        return self.pooling.sample(self.hidden_logits(visible), seed)[0]

    def sample_visible(self, hidden: Tensor, seed: Seed) -> Tensor:
        from zoo.belief import sampling

        mean = self.visible_mean(hidden)
        if self.visible == "gaussian":
            return sampling.normal(mean, self.sigma, seed)
        return sampling.bernoulli(mean, seed)

    def gibbs(self, visible: Tensor, seed: Seed, steps: int = 1) -> Tensor:
        """The visible units after `steps` rounds of block Gibbs sampling from these."""
        from zoo.belief import sampling

        def sweep(step: Tensor, visible: Tensor) -> Tensor:
            first, second = sampling.split(sampling.fold(seed, step))
            drawn = self.sample_visible(self.sample_hidden(visible, first), second)
            return ops.reshape(drawn, ops.shape(visible))

        build_for(self, visible)
        return ops.fori_loop(0, steps, sweep, ops.cast(visible, "float32"))

    def features(self, maps: Tensor, grid: int) -> Tensor:
        """Square roots of smooth averages on a grid, at unit length.

        The probabilities are sparse and tiny. This spreads them to a scale that suits an SVM.
        """
        rows, columns = (min(grid, side) for side in maps.shape[1:3])
        averages = pooling.blur_to(ops.cast(maps, "float32"), rows, columns)
        flat = ops.reshape(averages, (-1, rows * columns * maps.shape[-1]))
        return ops.sqrt(flat / (ops.sum(flat, axis=-1, keepdims=True) + 1e-12) + 1e-12)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "visible": self.visible,
            "sigma": self.initial_sigma,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }


def is_boltzmann(block: keras.Layer) -> bool:
    """Return whether a block is an RBM, so that its outputs are probabilities of binary units."""
    return isinstance(block, BoltzmannLayer)


def _total(values: Tensor) -> Tensor:
    return ops.sum(values, axis=list(range(1, len(values.shape))))
