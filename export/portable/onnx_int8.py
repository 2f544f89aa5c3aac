"""ONNX graphs in int8, with the weights held to 7 bits.

Without VNNI, ONNX Runtime adds pairs of products in 16 bits, and 2 x 255 x 127 does not fit. The
sums would saturate, and a file would be right only on the processor that checked it.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from export.portable import rounding
from export.portable.formats import Operation
from export.portable.graph import Arrays

_LARGEST_WEIGHT, _LARGEST_VALUE = 64, 127


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, batches: Sequence[Arrays]) -> None:
        self._left = iter(batches)

    def get_next(self) -> Arrays | None:
        return next(self._left, None)


class Quantizer:
    """Gives a float32 file with some operations in int8. It runs the batches only once."""

    def __init__(self, file: bytes, batches: Sequence[Arrays]) -> None:
        self._file, self._batches, self._ranges = file, batches, b""
        self._rounded: dict[str, onnx.TensorProto] = {}

    def __call__(self, chosen: Sequence[Operation]) -> bytes:
        """Return the file with these in int8. The first call must have all that later ones have."""
        model = onnx.load_from_string(self._file)
        self._round(model.graph, {each.sources[0] for each in chosen if each.kind != "link"})
        if any(each.kind == "convolution" for each in chosen):
            model = self._with_fixed_ranges(
                model, [e.sources[0] for e in chosen if e.kind != "dense"]
            )
        _range_rows(model.graph, {each.sources[0] for each in chosen if each.kind == "dense"})
        return model.SerializeToString()

    def _round(self, graph: onnx.GraphProto, products: set[str]) -> None:
        """Put their kernels on the grid, from which rounding to the nearest will not move them."""
        names = {node.input[1] for node in graph.node if node.name in products}
        for constant in (each for each in graph.initializer if each.name in names):
            if constant.name not in self._rounded:
                kernel = numpy_helper.to_array(constant)
                filters = kernel.T if kernel.ndim == 2 else kernel
                cells = filters.reshape(*filters.shape[:2], -1)
                filters = rounding.balanced(cells, _LARGEST_WEIGHT).reshape(filters.shape)
                kernel = filters.T if kernel.ndim == 2 else filters
                self._rounded[constant.name] = numpy_helper.from_array(kernel, constant.name)
            constant.CopyFrom(self._rounded[constant.name])

    def _with_fixed_ranges(self, model: onnx.ModelProto, nodes: list[str]) -> onnx.ModelProto:
        with tempfile.TemporaryDirectory() as folder:
            made, ranges = Path(folder, "int8.onnx"), Path(folder, "ranges.json")
            if self._ranges:
                ranges.write_bytes(self._ranges)
            quantization.quantize_static(
                model,
                made,
                _Batches(self._batches),
                op_types_to_quantize=[n.op_type for n in model.graph.node if n.name in nodes],
                nodes_to_quantize=nodes,
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                calibration_cache_path=ranges,
            )
            self._ranges = ranges.read_bytes()
            return _shielded(onnx.load(made))


def _shielded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Put a plain copy before each float32 convolution that reads int8.

    ONNX Runtime would otherwise quantize one that lies between two others as it loads the file,
    with 8 bits and one range for all its filters.
    """
    widened = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Conv" and node.input[0] in widened and node.input[1] not in widened:
            copy = helper.make_node("Sum", node.input[:1], [f"{node.output[0]}/input"])
            node.input[0] = copy.output[0]
            model.graph.node.insert(index, copy)
    return model


def _range_rows(graph: onnx.GraphProto, names: set[str]) -> None:
    """Make these matrix products integer ones, for which each row is scaled by its largest value.

    A transformer has a few tokens that are far larger than the rest, so no one range suits all.
    """
    constants = {each.name: each for each in graph.initializer}
    added = {
        "int8/step": np.float32(1 / _LARGEST_VALUE),
        "int8/zero": np.uint8(_LARGEST_VALUE + 1),
        "int8/least": np.float32(1e-20),
    }
    nodes: dict[str, onnx.NodeProto] = {}
    for node in graph.node:
        if node.name not in names:
            nodes[node.output[0]] = node
            continue
        kernel = numpy_helper.to_array(constants[node.input[1]])
        steps = np.maximum(np.abs(kernel).max(0), 1e-20) / _LARGEST_WEIGHT
        added[f"{node.input[1]}/int8"] = np.round(kernel / steps).astype("int8")
        added[f"{node.input[1]}/steps"] = steps / _LARGEST_VALUE
        # Products that read the same rows share the nodes that round them.
        nodes |= {each.output[0]: each for each in _integer_product(*node.input, *node.output)}
    constants |= {name: numpy_helper.from_array(np.asarray(x), name) for name, x in added.items()}
    read = {name for node in nodes.values() for name in node.input}
    kept = [each for name, each in constants.items() if name in read]
    graph.CopyFrom(
        helper.make_graph(list(nodes.values()), graph.name, graph.input, graph.output, kept)
    )


def _integer_product(rows: str, kernel: str, output: str) -> Iterator[onnx.NodeProto]:
    node = helper.make_node
    yield node("Abs", [rows], [f"{rows}/sizes"])
    yield node("ReduceMax", [f"{rows}/sizes"], [f"{rows}/largest"], axes=[-1])
    yield node("Max", [f"{rows}/largest", "int8/least"], [f"{rows}/range"])
    yield node("Div", [rows, f"{rows}/range"], [f"{rows}/unit"])
    yield node("QuantizeLinear", [f"{rows}/unit", "int8/step", "int8/zero"], [f"{rows}/int8"])
    yield node("MatMulInteger", [f"{rows}/int8", f"{kernel}/int8", "int8/zero"], [f"{output}/int"])
    yield node("Cast", [f"{output}/int"], [f"{output}/float"], to=onnx.TensorProto.FLOAT)
    yield node("Mul", [f"{output}/float", f"{kernel}/steps"], [f"{output}/unscaled"])
    yield node("Mul", [f"{output}/unscaled", f"{rows}/range"], [output])
