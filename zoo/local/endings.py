"""How a model ends, which its heads imitate.

A head predicts what the model's last layers with weights compute before their activation. The
model's own activations, reshaping and rescaling then turn that into an output. So the user's loss
gets probabilities, logits or quantities from a head just as it does from the model.
"""

from collections.abc import Callable
from typing import Any

import keras

from zoo.errors import InputError
from zoo.graphs import nodes
from zoo.graphs.flat import Masked, like
from zoo.graphs.nodes import Node, Symbol
from zoo.local.cuts import Cut
from zoo.local.ranges import activations, is_float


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
        call: Node = nodes.source(tensor)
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
            call: Node = nodes.source(tensor)
            if id(tensor) not in waiting:
                for each in call.input_tensors:
                    finish(each)
                nodes.replay([call], values)
                return
            value = values[id(tensor)] = waiting[id(tensor)]
            if (mask := nodes.mask_of(tensor)) is not None:
                finish(mask)
                value = Masked()([value, values[id(mask)]])
            # An automatic name could be that of a layer in a model that was loaded from a file.
            options = {"dtype": tensor.dtype, "name": f"head_activation_{len(values)}"}
            activation = keras.layers.Activation(self._activation(call, tensor), **options)
            values[id(tensor)] = activation(value)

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

        def repeated(values: list[Any]) -> Any:
            pairs = zip(map(id, call.input_tensors), values, strict=True)
            args, kwargs = call.arguments.fill_in(dict(pairs))
            return call.operation(*args, **kwargs)

        found = activations(repeated, self._cut.sized(call.input_tensors), layer.weights)
        return next(name for name, each in zip(found, call.outputs, strict=True) if each is tensor)

    def output_activations(self) -> list[str | None]:
        """Return the activation whose range each of the model's outputs has."""
        crossing = self._cut.new_inputs()
        predictions = [like(each, f"predicted_{n}") for n, each in enumerate(self.predicted)]
        ending = keras.Model([*crossing, *predictions], self.outputs(crossing, predictions))
        return activations(ending, self._cut.sized([*self._cut.crossing, *self.predicted]), [])


def _learns(operation: Any) -> bool:
    statistics = isinstance(operation, keras.layers.Normalization)
    return bool(getattr(operation, "weights", ())) and not statistics
