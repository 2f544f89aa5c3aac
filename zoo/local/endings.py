"""How a model ends, which its heads imitate.

A head predicts what the model's last layers with weights compute before their activation. The
model's own activations, reshaping and rescaling then turn that into an output. So the user's loss
gets probabilities, logits or quantities from a head just as it does from the model.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.errors import InputError
from zoo.graphs import measuring, nodes
from zoo.graphs.flat import Masked
from zoo.graphs.nodes import Node, Symbol
from zoo.local.cuts import Cut

# With this many sets of random weights, a linear output is all but sure to leave any range.
_TRIALS = 16


class Ending:
    """The calls above a cut that follow the model's last weights.

    Attributes:
        predicted: The tensors of the model's graph that a head has to predict.
    """

    def __init__(self, cut: Cut) -> None:
        self._cut = cut
        self._above = {id(call) for call in cut.above}
        self._repeated: set[int] = set()
        self.predicted: list[Symbol] = []
        for output in keras.tree.flatten(cut.outputs):
            self._follow(output, merged=False)

    def _follow(self, tensor: Symbol, merged: bool) -> None:
        call = nodes.source(tensor)
        if id(call) not in self._above or id(call) in self._repeated:
            return
        merges = sum(map(is_float, call.input_tensors)) > 1
        # A second merge is not followed, or a residual network's would be from end to end.
        if not (_learns(call.operation) or (merged and merges and is_float(tensor))):
            self._repeated.add(id(call))
            for each in call.input_tensors:
                self._follow(each, merged or merges)
        elif not is_float(tensor):
            raise InputError(f"No head can predict the {tensor.dtype} of {call.operation.name}.")
        elif not any(tensor is each for each in self.predicted):
            self.predicted.append(tensor)
            if (mask := nodes.mask_of(tensor)) is not None:
                self._follow(mask, merged)

    def outputs(self, crossing: list[Symbol], predictions: list[Symbol]) -> Any:
        """Return the model's outputs, from stand-ins for the cut's tensors and for `predicted`."""
        values = dict(zip(map(id, self._cut.crossing), crossing, strict=True))
        waiting = dict(zip(map(id, self.predicted), predictions, strict=True))

        def finish(tensor: Symbol) -> None:
            if id(tensor) in values:
                return
            call = nodes.source(tensor)
            if id(tensor) not in waiting:
                for each in call.input_tensors:
                    finish(each)
                nodes.replay([call], values)
                return
            value = values[id(tensor)] = waiting[id(tensor)]
            if (mask := nodes.mask_of(tensor)) is not None:
                finish(mask)
                value = Masked()([value, values[id(mask)]])
            activation = self._activation(call, tensor)
            values[id(tensor)] = keras.layers.Activation(activation, dtype=tensor.dtype)(value)

        for output in keras.tree.flatten(self._cut.outputs):
            finish(output)
        return keras.tree.map_structure(lambda tensor: values[id(tensor)], self._cut.outputs)

    def _activation(self, call: Node, tensor: Symbol) -> Callable[..., Any] | str | None:
        layer = call.operation
        layer = layer.layer if isinstance(layer, keras.layers.TimeDistributed) else layer
        if not _learns(layer):
            return None
        if type(layer).__module__.startswith("keras.") and not isinstance(layer, keras.Model):
            activation = getattr(layer, "activation", None)
            return None if getattr(activation, "weights", ()) else activation
        return _by_range(self._samples(call, tensor))

    def _samples(self, call: Node, tensor: Symbol) -> np.ndarray:
        """What a layer of the user's own gives for random inputs, with random weights."""
        rng, sizes, layer = np.random.default_rng(0), self._cut.cutting.sizes, call.operation
        position = [each is tensor for each in call.outputs].index(True)
        learned = [each for each in layer.weights if each.trainable or measuring.is_kernel(each)]

        def random(each: Symbol) -> Any:
            shape = sizes.shape(each)
            values = rng.normal(size=shape) if is_float(each) else np.ones(shape)
            return ops.cast(values, each.dtype)

        def sample() -> np.ndarray:
            args, kwargs = call.arguments.fill_in({id(t): random(t) for t in call.input_tensors})
            weights = [(w, rng.normal(size=w.shape) / _fan_in(w) ** 0.5) for w in learned]
            with keras.StatelessScope(weights):
                output = keras.tree.flatten(layer(*args, **kwargs))[position]
            return ops.convert_to_numpy(ops.cast(output, "float32"))

        return np.stack([sample() for _ in range(_TRIALS)])


def is_float(tensor: Symbol) -> bool:
    """Whether a tensor holds real numbers, and not indices, a mask or text."""
    return "float" in tensor.dtype


def _learns(operation: Any) -> bool:
    statistics = isinstance(operation, keras.layers.Normalization)
    return bool(getattr(operation, "weights", ())) and not statistics


def _fan_in(weight: keras.Variable) -> int:
    return int(np.prod(weight.shape[:-1]))


def _by_range(samples: np.ndarray) -> str | None:
    """The activation whose range these outputs fill."""
    if samples.max() <= 0 and np.allclose(np.exp(samples).sum(-1), 1, atol=0.02):
        return "log_softmax"
    if samples.min() < 0:
        return None
    if np.allclose(samples.sum(-1), 1, atol=0.02):
        return "softmax"
    return "sigmoid" if samples.max() <= 1 else "softplus"
