"""From a Keras model to its `SquaredNetwork`. A layer whose paths are not bounded is refused."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo import keras_hooks
from zoo.constraints.base import dense
from zoo.paths import rules
from zoo.paths.network import SquaredNetwork, Step
from zoo.stack import Stack
from zoo.types import Tensor

type Model = keras.Model | Sequence[keras.Layer]


def path_norm(model: Model) -> float:
    """The root of the sum, over every path through a ReLU network, of its squared weights' product.

    Rescaling a unit's inputs by c and its outputs by 1 / c changes neither it nor the network.
    `model` is a built Sequential or functional model, a `Stack`, or a list of layers.
    """
    tracer = Tracer(model)
    squares = [ops.square(dense(weight)) for weight in (*tracer.trainable, *tracer.frozen())]
    return float(ops.sqrt(tracer.network.total(squares)))


class Tracer:
    """Walks a model, whose tensors it stands in for by the numbers of their steps."""

    def __init__(self, model: Model) -> None:
        layers = [model] if isinstance(model, keras.Layer) else list(model)
        if unbuilt := [layer.name for layer in layers if not layer.built]:
            raise ValueError(f"{unbuilt[0]} is not built. Give the model an `Input`.")
        self.trainable = [weight for layer in layers for weight in layer.trainable_weights]
        self._numbers = {id(weight): number for number, weight in enumerate(self.trainable)}
        self._steps: list[Step] = []
        self._frozen: list[Any] = []
        self._used: set[int] = set()
        self._squashed: dict[int, Any] = {}
        if isinstance(model, Stack):
            top = [] if model.heads[-1] is None else [model.heads[-1]]
            layers, shapes = [*model.blocks, *top], [model.map_shape(0)]
        elif isinstance(model, keras.Model):
            if not hasattr(model, "inputs"):
                raise rules.refusal(model, "its `call` cannot be read. Use the functional API")
            shapes = [each.shape for each in model.inputs]
        else:
            shapes = [layers[0].get_build_config()["input_shape"]]
        if any(None in shape[1:] for shape in shapes):
            raise ValueError(f"A path norm depends on the input's size; got {shapes}. Fix it.")
        inputs = [self.add("input", shape=list(shape[1:])) for shape in shapes]
        outputs = self.chain(layers, inputs if len(inputs) > 1 else inputs[0])
        self._steps.append(Step("join", keras.tree.flatten(outputs)))
        sizes = [list(weight.shape) for weight in (*self.trainable, *self.frozen())]
        self.network = SquaredNetwork(self._steps, sizes, len(self.trainable))

    def frozen(self) -> list[Tensor]:
        """The values, as they are now, of the weights that do not train."""
        return [dense(each() if callable(each) else each) for each in self._frozen]

    def chain(self, layers: Sequence[Any], inputs: Any) -> Any:
        return functools.reduce(lambda maps, layer: self.through(layer, maps), layers, inputs)

    def through(self, layer: Any, *inputs: Any, **_: Any) -> Any:
        """Add a layer's steps, and return its output's."""
        if isinstance(layer, keras.Sequential):
            return self.chain(layer.layers, *inputs)
        if isinstance(layer, keras.Function):
            return self._through_graph(layer, inputs[0])
        if getattr(layer, "data_format", None) == "channels_first":
            raise rules.refusal(layer, "its channels come first")
        if not all(isinstance(each, int) for each in keras.tree.flatten(inputs)):
            raise rules.refusal(layer, "it takes a constant")
        return rules.rule_for(layer)(self, layer, *inputs)

    def _through_graph(self, model: keras.Function, inputs: Any) -> Any:
        """Keras walks a functional model for us, and calls `through` in place of each layer."""
        keras_hooks.require(model, "_run_through_graph", user="The path norm")
        visited = []

        def stand_in(layer: Any) -> Any:
            visited.append(layer)
            return functools.partial(self.through, layer)

        changed = keras_hooks.unsupported("The path norm", "has changed `_run_through_graph`")
        try:
            outputs = model._run_through_graph(inputs, stand_in)
        except Exception as error:
            if visited:
                raise
            raise changed from error
        if not visited and any(
            not isinstance(n, keras.layers.InputLayer) for n in model.operations
        ):
            raise changed
        return outputs

    def add(self, kind: str, *inputs: int, weights: Sequence[Any] = (), **options: Any) -> int:
        """Add a step. A weight is a variable, None, or a function that gives a frozen value."""
        for each in self._squashed.keys() & inputs:
            raise rules.refusal(self._squashed[each], "only an output may have that activation")
        numbers = [self._number(weight) for weight in weights if weight is not None]
        self._steps.append(Step(kind, list(inputs), options, numbers))
        return len(self._steps) - 1

    def squashed(self, layer: Any, logits: int) -> int:
        """A softmax or sigmoid. Paths end at the logits, so nothing may follow it."""
        output = self.add("add", logits)
        self._squashed[output] = layer
        return output

    def _number(self, weight: Any) -> int:
        if id(weight) not in self._numbers:
            self._frozen.append(weight)
            return len(self.trainable) + len(self._frozen) - 1
        if id(weight) in self._used:
            raise ValueError(f"The path norm cannot bound {weight.path}: it is used twice.")
        self._used.add(id(weight))
        return self._numbers[id(weight)]
