"""A network as a graph of constants and common operations, which every converter can read."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import convert_to_constants

from export.session import untraced
from zoo.layers import convolution
from zoo.types import Tensor

Arrays = dict[str, np.ndarray]
"""The inputs or the outputs of a batch, by name."""

Run = Callable[[Mapping[str, np.ndarray]], Arrays]


@dataclasses.dataclass(frozen=True)
class Network:
    """A function from tensors to named outputs, with the name, shape and type of each input."""

    function: Callable[..., dict[str, Tensor]]
    specs: Sequence[tf.TensorSpec]

    def __call__(self, batch: Mapping[str, np.ndarray]) -> Arrays:
        """Return the live network's outputs, which a file has to match."""
        outputs = self.function(*(tf.constant(batch[spec.name]) for spec in self.specs))
        return {name: np.asarray(each) for name, each in outputs.items()}


class Graph:
    """A network with its weights as constants, and without the choices among convolution methods.

    Attributes:
        function: A concrete function of the inputs in order, which gives the outputs in order.
        inputs: The name of each input's tensor, by the input's own name.
        outputs: Likewise.
        is_widened: Whether the network computes in floats of 16 bits. The graph never does.
    """

    def __init__(self, network: Network) -> None:
        with tf.device("CPU:0"), convolution.plainly(), untraced():
            traced = tf.function(network.function, autograph=False)
            concrete = traced.get_concrete_function(*network.specs)
        frozen = convert_to_constants.convert_variables_to_constants_v2(
            concrete, lower_control_flow=False, aggressive_inlining=True
        )
        given = zip(network.specs, frozen.inputs, strict=True)
        self.inputs = {spec.name: tensor.name for spec, tensor in given}
        # TensorFlow flattens a dict in the order of its keys.
        made = zip(sorted(concrete.structured_outputs), frozen.outputs, strict=True)
        self.outputs = {name: tensor.name for name, tensor in made}
        types = {each.dtype for op in frozen.graph.get_operations() for each in op.outputs}
        self.is_widened = bool(types & {tf.float16, tf.bfloat16})
        self.function = _widened(frozen) if self.is_widened else frozen


def _widened(function: Any) -> Any:
    """The same concrete function, with float32 in the place of every narrower float."""
    definition = function.graph.as_graph_def()
    narrow = tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum
    for attribute in (each for node in definition.node for each in node.attr.values()):
        if attribute.type in narrow:
            attribute.type = tf.float32.as_datatype_enum
        elif attribute.tensor.dtype in narrow:
            values = tf.make_ndarray(attribute.tensor).astype("float32")
            attribute.tensor.CopyFrom(tf.make_tensor_proto(values))
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])
    return whole.prune(
        *([each.name for each in end] for end in (function.inputs, function.outputs))
    )


def in_batches(run: Run, inputs: Mapping[str, np.ndarray], size: int) -> Arrays:
    """Return the outputs for any number of rows, which are run `size` at a time."""
    found = list(map(run, batches(inputs, size)))
    return {name: np.concatenate([each[name] for each in found]) for name in found[0]}


def batches(inputs: Mapping[str, np.ndarray], size: int) -> list[Arrays]:
    """Divide some inputs into batches. The last may be smaller."""
    return [rows(inputs, slice(start, start + size)) for start in range(0, count(inputs), size)]


def rows(arrays: Mapping[str, np.ndarray], chosen: slice) -> Arrays:
    """Return the same rows of every array."""
    return {name: each[chosen] for name, each in arrays.items()}


def count(arrays: Mapping[str, np.ndarray]) -> int:
    """Return the number of rows."""
    return len(next(iter(arrays.values())))
