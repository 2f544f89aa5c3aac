"""LiteRT's `.tflite` files, as a `Format`."""

import io
import math
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import qtyping
from ai_edge_quantizer import quantizer as quantizing
from tensorflow.lite.python.convert_phase import ConverterError

from export.portable import rounding
from export.portable.formats import THREADS, ConversionError, Kind, Operation
from export.portable.graph import Arrays, Graph, Run

_SIGNATURE, _DESCRIPTION = "serving_default", "layerwise.json"
_WITH_FILTERS = "CONV_2D", "FULLY_CONNECTED"
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), "convolution"),
    **dict.fromkeys(("MAX_POOL_2D", "ADD", "PAD", "RELU", "CONCATENATION"), "link"),
    "FULLY_CONNECTED": "dense",
}


def convert(graph: Graph) -> bytes:
    """Return a float32 file of built-in operators, with a signature that has the graph's names."""
    try:
        converted = tf.lite.TFLiteConverter.from_concrete_functions([graph.function]).convert()
    except ConverterError as error:
        names = dict.fromkeys(re.findall(r"'tf\.(\w+)' op", str(error)))
        raise ConversionError(f"it has no operator for {', '.join(names) or 'a step'}") from error
    model = flatbuffer_utils.read_model_from_bytearray(converted)
    main = model.subgraphs[0]

    def named(names: Mapping[str, str], indices: Sequence[int]) -> list[schema.TensorMapT]:
        pairs = list(zip(map(str.encode, names), indices, strict=True))
        for name, index in pairs:
            main.tensors[index].name = name
        return [schema.TensorMapT(name, index) for name, index in pairs]

    ends = named(graph.inputs, main.inputs), named(graph.outputs, main.outputs)
    model.signatureDefs = [schema.SignatureDefT(*ends, _SIGNATURE.encode(), 0)]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def operations(file: bytes) -> list[Operation]:
    """Return the products with a constant kernel, and the links."""
    model, found = flatbuffer_utils.read_model_from_bytearray(file), []
    tensors = model.subgraphs[0].tensors
    for each in model.subgraphs[0].operators:
        kind = _KINDS.get(flatbuffer_utils.opcode_to_name(model, each.opcodeIndex))
        read = [tensors[index] for index in each.inputs if index >= 0]
        inputs = [t.name.decode() for t in read if model.buffers[t.buffer].data is None]
        if kind and inputs and (kind == "link" or len(inputs) == 1):
            output = tensors[each.outputs[0]].name.decode()
            weights = 0 if kind == "link" else math.prod(read[1].shape)
            found.append(Operation(output.split(";"), kind, inputs, output, weights))
    return found


def quantizer(file: bytes, batches: Sequence[Arrays]) -> Callable[[Sequence[Operation]], bytes]:
    """Convolutions get fixed ranges. A dense product finds each row's range as it runs."""

    rounded: dict[int, bytes] = {}

    def recipe(given: bytes, chosen: Sequence[Operation]) -> quantizing.Quantizer:
        found, any_kind = quantizing.Quantizer(given), qtyping.TFLOperationName.ALL_SUPPORTED
        for each in chosen:
            scope = f"^{re.escape(each.output)};?$"
            if each.kind == "dense":
                found.add_dynamic_config(scope, any_kind, 8)
            else:
                found.add_static_config(scope, any_kind, 8, 8)
        return found

    ranges = recipe(file, operations(file)).calibrate({_SIGNATURE: batches}, num_threads=THREADS)

    def quantized(chosen: Sequence[Operation]) -> bytes:
        quiet = {"enable_progress_bar": False, "enable_progress_report": False}
        on_grid = _on_grid(file, {each.output for each in chosen}, rounded)
        return bytes(recipe(on_grid, chosen).quantize(ranges, **quiet).quantized_model)

    return quantized


def _on_grid(file: bytes, outputs: set[str], rounded: dict[int, bytes]) -> bytes:
    """The file with some products' kernels rounded. `rounded` keeps them for the next call."""
    model = flatbuffer_utils.read_model_from_bytearray(file)
    tensors = model.subgraphs[0].tensors
    for each in model.subgraphs[0].operators:
        has_filters = flatbuffer_utils.opcode_to_name(model, each.opcodeIndex) in _WITH_FILTERS
        if has_filters and tensors[each.outputs[0]].name.decode() in outputs:
            kernel = tensors[each.inputs[1]]
            buffer, (filters, *_, channels) = model.buffers[kernel.buffer], kernel.shape
            if kernel.buffer not in rounded:
                cells = np.frombuffer(buffer.data, "float32").reshape(filters, -1, channels)
                rounded[kernel.buffer] = rounding.balanced(cells.mT, 127).mT.tobytes()
            buffer.data = np.frombuffer(rounded[kernel.buffer], "uint8")
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def runner(file: bytes) -> Run:
    """Return a function that runs a file in LiteRT."""
    try:
        interpreter = Interpreter(model_content=file, num_threads=THREADS)
        interpreter.allocate_tensors()
    except (ValueError, RuntimeError) as error:
        raise ConversionError(f"LiteRT says: {str(error)[:200]}") from error
    signature = interpreter.get_signature_runner()

    def run(batch: Mapping[str, np.ndarray]) -> Arrays:
        return signature(**batch)

    return run


def described(file: bytes, description: str) -> bytes:
    """Append a ZIP archive, which is how LiteRT's models carry their associated files."""
    with zipfile.ZipFile(whole := io.BytesIO(file), "a") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), description)
    return whole.getvalue()


def description(file: bytes) -> str | None:
    """Return the text in the appended archive."""
    try:
        return zipfile.ZipFile(io.BytesIO(file)).read(_DESCRIPTION).decode()
    except zipfile.BadZipFile, KeyError:
        return None
