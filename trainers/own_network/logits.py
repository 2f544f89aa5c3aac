"""A classifier without its last activation, since a stack applies one of its own to every head."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers, ops

from zoo import InputError
from zoo.graphs import nodes
from zoo.graphs.flat import FlatGraph
from zoo.graphs.nodes import Node, Symbol
from zoo.layers import clone
from zoo.pretrained.keras_file import Network
from zoo.tasks import Classes, Labels, Task

_RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze")
_SMALLEST_PROBABILITY = 1e-30


def logits_model(
    network: Network, size: tuple[int, ...]
) -> tuple[keras.Model, keras.Model, Task | None]:
    """Copy a network in float32, and make that copy give logits for pictures of one size.

    Returns:
        A flat model from pictures to logits; the copy, which shares its layers and has its weights
        in the order of the network's; and the task that its softmax or sigmoid is meant for.

    Raises:
        InputError: If the network cannot take that size.
    """
    copy = clone(network.model, "float32")
    graph = FlatGraph(copy)
    (taken,), (given,) = keras.tree.flatten(graph.inputs), keras.tree.flatten(graph.outputs)
    last = _last_call(given)
    task = (
        Classes() if _applies(last, "softmax") else Labels() if _applies(last, "sigmoid") else None
    )
    inputs = keras.Input((*size, network.channels), dtype=taken.dtype, name=taken.name)
    values: dict[int, Any] = {id(taken): inputs}
    try:
        for call in nodes.behind([given]):
            if call is last and task:
                _replay_without_activation(call, values)
            else:
                nodes.replay([call], values)
        model = keras.Model(inputs, values[id(given)], name=copy.name)
        pictures = np.random.default_rng(0).uniform(0, 1, (2, *inputs.shape[1:]))
        answers = ops.convert_to_numpy(model(pictures.astype("float32"), training=False))
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        cure = "Give a larger --image_size." if None in network.size else "Check its layers."
        raise InputError(
            f"{network.title} cannot run on pictures of {size[0]} x {size[1]}. {cure}"
        ) from error
    # A softmax may lie deeper, as in an average of several or in a layer of the user's.
    if (
        not task
        and answers.shape[-1] > 1
        and answers.min() >= 0
        and np.allclose(answers.sum(-1), 1, atol=1e-4)
    ):
        logits = ops.log(ops.maximum(model.output, _SMALLEST_PROBABILITY))
        model, task = keras.Model(inputs, logits, name=copy.name), Classes()
    return model, copy, task


def _last_call(output: Symbol) -> Node:
    """The last call that changes the values of an output."""
    call: Node = nodes.source(output)
    while type(call.operation).__name__ in _RESHAPING or (
        type(call.operation) is layers.Activation and _applies(call, "linear")
    ):
        call = nodes.source(call.input_tensors[0])
    return call


def _applies(call: Node, name: str) -> bool:
    """Whether a call ends in this activation, as a layer, an operation or a layer's argument."""
    operation = call.operation
    if not type(operation).__module__.startswith("keras."):
        return False
    is_it = type(operation).__name__.lower() == name
    return is_it or getattr(operation, "activation", None) is activations.get(name)


def _replay_without_activation(call: Node, values: dict[int, Any]) -> None:
    if getattr(call.operation, "weights", ()):
        call.operation.activation = activations.linear
        nodes.replay([call], values)
    else:
        values[id(call.outputs[0])] = values[id(call.input_tensors[0])]
