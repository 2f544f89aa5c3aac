"""What a call costs in arithmetic and in memory, found by calling it on symbolic tensors.

A layer's `call` is followed down to `keras.ops`. One that uses its back end directly, as a
recurrent layer does, cannot be followed, and is estimated from its weights and outputs.
"""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import ml_dtypes  # noqa: F401 (It teaches NumPy bfloat16.)
import numpy as np

from zoo.graphs import nodes
from zoo.graphs.nodes import Symbol

# Operations whose result shares its memory with their input, or replaces one that is not kept.
_FREE = frozenset({"Add", "Cast", "ExpandDims", "Reshape", "Squeeze", "StopGradient", "Subtract"})
# These layers do more in training than can be followed. They keep this many outputs' worth.
_KEPT_IN_TRAINING = {"BatchNormalization": 2.0, "Dropout": 1.25}


class Cost(NamedTuple):
    """Of one call: the multiply-adds of its products, and the bytes that its gradient needs."""

    multiply_adds: int
    kept_bytes: float


def cost_of(operation: Any, *args: Any, **kwargs: Any) -> Cost:
    """The cost of a built layer or an operation, on symbolic tensors whose shapes are all known."""
    costs = list(_costs(operation, args, kwargs))
    return Cost(sum(each[0] for each in costs), sum(each[1] for each in costs))


def size_of(tensor: Symbol) -> int:
    """A symbolic tensor's bytes. A length that is not known counts as 1."""
    dtype = "object" if tensor.dtype == "string" else tensor.dtype
    return _count(tensor.shape) * np.dtype(dtype).itemsize


def is_kernel(weight: keras.Variable) -> bool:
    """Whether a weight is a matrix or a filter, and no bias or scale."""
    return len(weight.shape) > 1 and weight.name not in ("bias", "beta", "gamma")


def _costs(operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Cost]:
    kind, is_layer = type(operation).__name__, isinstance(operation, keras.Layer)
    inner = (
        _followed(operation, args, kwargs) if is_layer and kind not in _KEPT_IN_TRAINING else None
    )
    for node in inner or ():
        yield from _costs(node.operation, node.arguments.args, node.arguments.kwargs)
    if inner is not None:
        return
    outputs = keras.tree.flatten(operation.compute_output_spec(*args, **kwargs))
    kept = sum(map(size_of, outputs)) * _KEPT_IN_TRAINING.get(kind, kind not in _FREE)
    if kind == "MultiHeadAttention":
        yield _attention(operation.get_config(), outputs[0], *args, **kwargs)
    elif is_layer:
        yield _estimated(operation, keras.tree.flatten(args)[0], outputs[0], kept)
    elif kind == "DotProductAttention":
        (batch, queries, heads, width), keys = args[0].shape, args[1].shape[1]
        scores = batch * heads * queries * keys
        yield Cost(2 * scores * width, kept * (1 + scores / _count(outputs[0].shape)))
    else:
        yield Cost(_multiply_adds(kind, operation, args, outputs[0]), kept)


def _followed(layer: keras.Layer, args: Any, kwargs: Any) -> list[nodes.Node] | None:
    """The calls that a layer makes, or None if it cannot run on symbolic tensors."""

    def fresh(value: Any) -> Any:
        is_symbol = isinstance(value, keras.KerasTensor)
        return keras.KerasTensor(value.shape, value.dtype) if is_symbol else value

    args, kwargs = keras.tree.map_structure(fresh, (args, kwargs))
    given = {name: value for name, value in kwargs.items() if name != "training"}
    # The scope keeps whatever the call assigns, or adds as a loss, from reaching the layer.
    with keras.StatelessScope(collect_losses=True), warnings.catch_warnings(action="ignore"):
        try:
            outputs = keras.tree.flatten(layer.call(*args, **given))
        except Exception:  # Each back end refuses a symbolic tensor in its own way.
            return None
    return nodes.behind(each for each in outputs if isinstance(each, keras.KerasTensor))


def _attention(
    config: dict[str, Any], output: Symbol, query: Symbol, value: Symbol, *_: Any, **__: Any
) -> Cost:
    """Its four projections, and the two products between every query and every key."""
    heads, keyed, valued = config["num_heads"], config["key_dim"], config["value_dim"]
    queries, keys = (_count(each.shape[:-1]) for each in (query, value))
    scores = heads * queries * keys // query.shape[0]
    per_query = keyed * query.shape[-1] + valued * output.shape[-1]
    projections = heads * (queries * per_query + keys * (keyed + valued) * value.shape[-1])
    kept = heads * (queries + keys) * (keyed + valued) + scores + _count(output.shape)
    itemsize = size_of(output) / _count(output.shape)
    return Cost(projections + scores * (keyed + valued), kept * itemsize)


def _estimated(layer: keras.Layer, first_input: Symbol, output: Symbol, kept: float) -> Cost:
    """Every kernel is taken to be applied once at each place of the input or of the output."""
    kernels = [weight.shape for weight in layer.weights if is_kernel(weight)]
    if not kernels or "int" in first_input.dtype:  # Integers are looked up, not multiplied.
        return Cost(0, kept)
    places = _count((output if output.ndim >= first_input.ndim else first_input).shape[:-1])
    products = 4 * places * sum(shape[-1] for shape in kernels)
    return Cost(places * sum(map(math.prod, kernels)), max(kept, products))


def _multiply_adds(kind: str, operation: Any, args: tuple[Any, ...], output: Symbol) -> int:
    match kind:
        case "Matmul" | "Dot":
            return _count(output.shape) * args[0].shape[-1]
        case "Conv" | "DepthwiseConv" | "SeparableConv":
            kernels = args[1 : 3 if kind == "SeparableConv" else 2]
            return _count(output.shape[:-1]) * sum(math.prod(each.shape) for each in kernels)
        case "ConvTranspose":
            return _count(args[0].shape[:-1]) * math.prod(args[1].shape)
        case "Einsum":
            return _einsum_size(operation.subscripts, [each.shape for each in args])
    return 0


def _einsum_size(subscripts: str, shapes: list[tuple[int, ...]]) -> int:
    """The product of the lengths of all the indices, which two operands have to run through."""
    lengths: dict[str, int] = {}
    for term, shape in zip(
        subscripts.replace(" ", "").split("->")[0].split(","), shapes, strict=True
    ):
        # The axes that an ellipsis stands for are numbered from the last, as they broadcast.
        spread = "".join(map(str, reversed(range(len(shape) - len(term) + 3))))
        for index, length in zip(term.replace("...", spread), shape, strict=True):
            lengths[index] = max(length, lengths.get(index, 1))
    return math.prod(lengths.values()) if len(shapes) > 1 else 0


def _count(shape: tuple[int | None, ...]) -> int:
    return math.prod(length or 1 for length in shape)
