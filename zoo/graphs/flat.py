"""A functional or sequential model as one graph, with the models inside it opened up."""

import collections
import functools
from typing import Any

import keras
from keras import ops

from zoo.errors import InputError
from zoo.graphs import nodes
from zoo.graphs.nodes import Symbol
from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class Masked(keras.layers.Layer):
    """Gives a tensor a mask again, once the two have travelled apart: [tensor, mask] to tensor."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False} | kwargs)

    def call(self, inputs: list[Tensor]) -> Tensor:
        return ops.copy(inputs[0])

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any = None) -> Tensor:
        return inputs[1]

    def compute_output_spec(self, inputs: list[Symbol]) -> Symbol:
        return keras.KerasTensor(inputs[0].shape, inputs[0].dtype)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return input_shape[0]


class FlatGraph:
    """Calls a model's layers again on new inputs. The model itself is left as it was.

    Attributes:
        inputs: Symbolic tensors, in the structure that the model takes.
        outputs: Likewise, in the structure that it gives.
        named: By the name of each layer or inner model, the tensors of its last call.
    """

    def __init__(self, model: keras.Model) -> None:
        if isinstance(model, keras.Sequential) and not hasattr(model, "inputs"):
            raise InputError(f"{model.name} has no input shape. Start it with a `keras.Input`.")
        if not _is_graph(model):
            raise InputError(
                f"{getattr(model, 'name', model)} is no functional or sequential model, so its "
                "graph cannot be read. If its `call` only calls layers and `keras.ops`, give "
                "`keras.Model(inputs, model.call(inputs))`, with `inputs = keras.Input(shape)`."
            )
        self.named: dict[str, list[Symbol]] = {}
        self._owners: dict[str, set[int]] = collections.defaultdict(set)
        self._note_names(model)
        self.inputs = keras.tree.map_structure(like, _inputs_of(model))
        self.outputs = self._through(model, self.inputs, {})

    def _note_names(self, model: keras.Model) -> None:
        for layer in _layers_of(model):
            self._owners[layer.name].add(id(layer))
            if _is_graph(layer):
                self._note_names(layer)

    def _through(self, model: keras.Model, inputs: Any, context: dict[str, Any]) -> Any:
        """`context` has the `training` that an enclosing model was called with, if any."""
        if isinstance(model, keras.Sequential):
            for layer in model.layers:
                inputs = self._call(context, layer, inputs)
            return inputs
        pairs = zip(model.inputs, keras.tree.flatten(inputs), strict=True)
        values = {id(own): _cast(given, own.dtype) for own, given in pairs}
        calls = nodes.behind(model.outputs)
        nodes.replay(calls, values, lambda op: functools.partial(self._call, context, op))
        outputs = keras.tree.map_structure(lambda tensor: values[id(tensor)], model.output)
        return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs

    def _call(self, context: dict[str, Any], operation: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(operation, keras.Layer):
            kwargs = context | kwargs
        if self._opens(operation, args, kwargs):
            inputs, masks = args[0], kwargs.pop("mask", None)
            if masks is not None:
                inputs = keras.tree.map_structure(_with_mask, inputs, masks)
            outputs = self._through(operation, inputs, kwargs)
        else:
            outputs = operation(*args, **kwargs)
        self.named[operation.name] = keras.tree.flatten(outputs)
        return outputs

    def _opens(self, operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether an inner model is sure to do the same as its layers do, called in its place."""
        if not _is_graph(operation) or operation.activity_regularizer or len(args) != 1:
            return False
        # A model's layers must have different names, which those of two inner models need not.
        clash = any(len(self._owners[layer.name]) > 1 for layer in _layers_of(operation))
        if clash or not kwargs.keys() <= {"training", "mask"}:
            return False
        given, own = (keras.tree.flatten(each) for each in (args[0], _inputs_of(operation)))
        keyed = {isinstance(each, dict) for each in (args[0], _inputs_of(operation))}
        return len(keyed) == 1 and [t.ndim for t in given] == [t.ndim for t in own]


def like(tensor: Symbol, name: str | None = None) -> Symbol:
    """A new input with a tensor's shape and type. By default it has the name of that input."""
    name = name or nodes.maker_of(tensor).name
    return keras.Input(
        batch_shape=tensor.shape, dtype=tensor.dtype, sparse=tensor.sparse, name=name
    )


def _is_graph(layer: Any) -> bool:
    """Whether it is a built model whose `call` is Keras's own, and so does what its graph says."""
    plain = getattr(type(layer), "call", str).__qualname__ in ("Functional.call", "Sequential.call")
    return plain and hasattr(layer, "inputs")


def _inputs_of(model: keras.Model) -> Any:
    if isinstance(model, keras.Sequential):
        return model.inputs[0] if len(model.inputs) == 1 else model.inputs
    return model.input


def _layers_of(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in model.layers if not isinstance(layer, keras.layers.InputLayer)]


def _cast(tensor: Symbol, dtype: str) -> Symbol:
    if tensor.dtype == dtype:
        return tensor
    return _with_mask(ops.cast(tensor, dtype), nodes.mask_of(tensor))


def _with_mask(tensor: Symbol, mask: Symbol | None) -> Symbol:
    return tensor if mask is None else Masked()([tensor, mask])
