"""ONNX files, as a `Format`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tf2onnx
from google.protobuf.message import DecodeError
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from export.portable import onnx_int8
from export.portable.formats import THREADS, ConversionError, Kind, Operation
from export.portable.graph import Arrays, Graph, Run

_OPSET = 17
_DESCRIPTION = "layerwise"
_KINDS: dict[str, Kind] = {
    "Conv": "convolution",
    "MatMul": "dense",
    **dict.fromkeys(("MaxPool", "Add", "Pad", "Relu", "Clip", "Concat"), "link"),
}
_REFUSALS = runtime_errors.Fail, runtime_errors.InvalidGraph, runtime_errors.NotImplemented


def convert(graph: Graph) -> bytes:
    """Return a float32 file of the standard domain's operators."""
    ends = graph.inputs | graph.outputs
    try:
        model, _ = tf2onnx.convert.from_graph_def(
            graph.function.graph.as_graph_def(),
            "layerwise",
            list(graph.inputs.values()),
            list(graph.outputs.values()),
            opset=_OPSET,
            custom_op_handlers={"Erfc": (_erfc, [])},
            tensors_to_rename={tensor: name for name, tensor in ends.items()},
        )
    except (ValueError, RuntimeError) as error:
        raise ConversionError(f"the converter says: {str(error)[:200]}") from error
    # The converter only logs an operation that it cannot translate, and leaves it in.
    strangers = {n.op_type for n in model.graph.node if n.domain or not onnx.defs.has(n.op_type)}
    if strangers:
        raise ConversionError(f"it has no operator for {', '.join(sorted(strangers))}")
    return model.SerializeToString()


def _erfc(graph: Any, node: Any, name: str, _: object) -> None:
    """TensorFlow writes GELU with erfc, and ONNX has only erf."""
    one, erf = graph.make_const(f"{name}/one", np.float32(1)), graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def operations(file: bytes) -> list[Operation]:
    """Return the products with a constant kernel, and the links."""
    graph, found = onnx.load_from_string(file).graph, []
    constants = {"": ()} | {each.name: each.dims for each in graph.initializer}
    readers = {name: node.name for node in graph.node for name in node.input}
    for node in graph.node:
        kind, inputs = _KINDS.get(node.op_type), [n for n in node.input if n not in constants]
        if kind and inputs and (kind == "link" or inputs == node.input[:1]):
            kernel = () if kind == "link" else constants[node.input[1]]
            if kind != "dense" or len(kernel) == 2:
                # A node that has taken in its padding has a new name, but the next one has not.
                sources = node.name, readers.get(node.output[0], "")
                found.append(Operation(sources, kind, inputs, node.output[0], math.prod(kernel)))
    return found


def quantizer(file: bytes, batches: Sequence[Arrays]) -> Callable[[Sequence[Operation]], bytes]:
    """Convolutions get fixed ranges. A dense product finds each row's range as it runs."""
    return onnx_int8.Quantizer(file, batches)


def runner(file: bytes) -> Run:
    """Return a function that runs a file in ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 4
    # Between calls, its threads would otherwise spin on the cores that decode pictures.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    except _REFUSALS as error:
        raise ConversionError(f"ONNX Runtime says: {str(error)[:200]}") from error
    names = [each.name for each in session.get_outputs()]

    def run(batch: Mapping[str, np.ndarray]) -> Arrays:
        return dict(zip(names, session.run(names, dict(batch)), strict=True))

    return run


def described(file: bytes, description: str) -> bytes:
    """Set the text as a metadata property."""
    model = onnx.load_from_string(file)
    onnx.helper.set_model_props(model, {_DESCRIPTION: description})
    return model.SerializeToString()


def description(file: bytes) -> str | None:
    """Return that property."""
    try:
        properties = onnx.load_from_string(file).metadata_props
    except DecodeError:
        return None
    return next((each.value for each in properties if each.key == _DESCRIPTION), None)
