"""What each kind of layer is in the squared network."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from keras import activations, ops

from zoo.layers import AuxiliaryHead, BatchNorm, DenseBlock, GreedyBlock, ResidualUnit

_RELUS = (activations.linear, activations.relu, activations.leaky_relu)
_OUTPUTS = (activations.softmax, activations.log_softmax, activations.sigmoid)
_HALVING = {"window": [2, 2], "strides": [2, 2], "padding": "same"}


class Steps(Protocol):
    """Where a rule writes a layer's steps. Each method gives the number of the last one."""

    def add(self, kind: str, *inputs: int, weights: Sequence[Any] = (), **options: Any) -> int:
        """Add one step."""

    def through(self, layer: Any, *inputs: Any) -> Any:
        """Add the steps of a layer."""

    def chain(self, layers: Sequence[Any], inputs: Any) -> Any:
        """Add the steps of several layers, one after another."""

    def squashed(self, layer: Any, logits: int) -> int:
        """Add an activation that only an output may have."""


def rule_for(layer: Any) -> Callable[..., int]:
    """A subclass may compute anything, so only the class itself has its rule."""
    kind = type(layer)
    rule = _KERAS.get(kind.__name__) if kind.__module__.startswith("keras.") else _OURS.get(kind)
    if rule is None:
        raise refusal(layer, "it is no dense, conv, pooling, ReLU, add or concatenate layer")
    return rule


def refusal(layer: Any, cause: str) -> ValueError:
    return ValueError(f"The path norm cannot bound {layer.name} ({type(layer).__name__}): {cause}.")


def _unchanged(tracer: Steps, layer: Any, maps: int) -> int:
    return maps


def _activation(tracer: Steps, layer: Any, maps: int) -> int:
    if layer.activation in _OUTPUTS:
        return tracer.squashed(layer, maps)
    if layer.activation not in _RELUS:
        raise refusal(layer, "its activation is not ReLU")
    return maps


def _relu(tracer: Steps, layer: Any, maps: int) -> int:
    threshold, ceiling = getattr(layer, "threshold", 0), getattr(layer, "max_value", None)
    if threshold or ceiling is not None or getattr(layer, "negative_slope", 0) > 1:
        raise refusal(layer, "it has a ceiling, a threshold or a slope above 1")
    return maps


def _weighted(kind: str) -> Callable[..., int]:
    def rule(tracer: Steps, layer: Any, maps: int) -> int:
        if len(layer.weights) > 2 or getattr(layer, "padding", None) == "causal":
            raise refusal(layer, "it is causal, quantised or has LoRA weights")
        options = {}
        if kind != "dense":
            strides, dilation = list(layer.strides), list(layer.dilation_rate)
            options = {"strides": strides, "padding": layer.padding, "dilation": dilation}
        maps = tracer.add(kind, maps, weights=[layer.kernel, layer.bias], **options)
        return _activation(tracer, layer, maps)

    return rule


def _pooling(tracer: Steps, layer: Any, maps: int) -> int:
    average = "Average" in type(layer).__name__
    if hasattr(layer, "pool_size"):
        where = {"window": list(layer.pool_size), "strides": list(layer.strides)}
        return tracer.add("pool", maps, padding=layer.padding, average=average, **where)
    maps = tracer.add("pool", maps, window=None, strides=None, padding="valid", average=average)
    return maps if layer.keepdims else tracer.add("reshape", maps, shape=[-1])


def _keras_batch_norm(tracer: Steps, layer: Any, maps: int) -> int:
    def affine() -> tuple[Any, Any]:
        factor = ops.rsqrt(layer.moving_variance + layer.epsilon)
        factor = factor * layer.gamma if layer.scale else factor
        return factor, (layer.beta if layer.center else 0) - factor * layer.moving_mean

    return _batch_norm(tracer, layer, maps, affine)


def _batch_norm(tracer: Steps, layer: Any, maps: int, affine: Callable[[], tuple[Any, Any]]) -> int:
    if layer.trainable:
        raise refusal(layer, "its statistics move outside the optimizer. Freeze or remove it")
    if getattr(layer, "axis", -1) != -1:
        raise refusal(layer, "its axis is not -1")
    return tracer.add("scale", maps, weights=[lambda: affine()[0], lambda: affine()[1]])


def _add(tracer: Steps, layer: Any, *operands: Any) -> int:
    return tracer.add("add", *(operands if len(operands) > 1 else operands[0]))


def _padding(tracer: Steps, layer: Any, maps: int) -> int:
    margins = ops.convert_to_numpy(layer.padding).reshape(-1, 2).tolist()
    return tracer.add("pad", maps, margins=[*margins, [0, 0]])


def _present(*layers: Any) -> list[Any]:
    return [layer for layer in layers if layer is not None]


def _greedy_block(tracer: Steps, block: GreedyBlock, maps: int) -> int:
    if block.downsample == "invertible":
        maps = tracer.add("space_to_depth", maps)
    if block.downsample in ("max", "average"):
        maps = tracer.add("pool", maps, average=block.downsample == "average", **_HALVING)
    strides = [2, 2] if block.downsample == "stride" else [1, 1]
    options = {"strides": strides, "padding": block.padding, "dilation": [1, 1]}
    maps = tracer.add("conv", maps, weights=[block.kernel, block.bias], **options)
    if block.downsample == "max_after":
        maps = tracer.add("pool", maps, average=False, **_HALVING)
    return tracer.chain(_present(block.norm), maps)


def _head(tracer: Steps, head: AuxiliaryHead, maps: int) -> int:
    maps = tracer.chain(head.blocks, tracer.add("average_to", maps, grid=None, shrink=head.shrink))
    if head.grid is None:
        maps = tracer.add("pool", maps, average=False, **_HALVING)
    else:
        maps = tracer.add("average_to", maps, grid=head.grid, shrink=1)
    by_channel = head.pooled_norm == "channels"
    maps = tracer.add("reshape", tracer.chain([head.norm] * by_channel, maps), shape=[-1])
    maps = tracer.chain(_present(None if by_channel else head.norm), maps)
    for index, dense in enumerate(head.dense):
        maps = tracer.chain([dense, *head.dense_norms[index : index + 1]], maps)
    return maps


def _residual_unit(tracer: Steps, unit: ResidualUnit, maps: int) -> int:
    branch = tracer.chain(_present(unit.opening_norm, unit.first, unit.second), maps)
    if unit.downsample:
        maps = tracer.add("pool", maps, average=True, **_HALVING)
    maps = tracer.add("pad", maps, margins=[[0, 0], [0, 0], [0, unit.new_channels]])
    return tracer.chain(_present(unit.closing_norm), tracer.add("add", maps, branch))


def _dense_block(tracer: Steps, block: DenseBlock, maps: int) -> int:
    return tracer.through(block.dense, tracer.add("reshape", maps, shape=[1, 1, -1]))


def _ranks(*names: str) -> list[str]:
    return [f"{name}{rank}D" for name in names for rank in (1, 2, 3)]


_UNCHANGED = ["Identity", "InputLayer", "Dropout", "GaussianNoise", *_ranks("SpatialDropout")]
_POOLINGS = _ranks("MaxPooling", "AveragePooling", "GlobalMaxPooling", "GlobalAveragePooling")
# By name, since `x + y` and `ops.relu(x)` leave operations in a model whose classes are private.
_KERAS: dict[str, Any] = {
    **dict.fromkeys(_UNCHANGED, _unchanged),
    **dict.fromkeys(["ReLU", "Relu", "LeakyReLU", "LeakyRelu"], _relu),
    **dict.fromkeys(_ranks("Conv"), _weighted("conv")),
    **dict.fromkeys(_ranks("DepthwiseConv"), _weighted("depthwise")),
    **dict.fromkeys(_ranks("ZeroPadding"), _padding),
    **dict.fromkeys(_POOLINGS, _pooling),
    "Activation": _activation,
    "Add": _add,
    "BatchNormalization": _keras_batch_norm,
    "Concatenate": lambda tracer, layer, parts: tracer.add("concatenate", *parts, axis=layer.axis),
    "Dense": _weighted("dense"),
    "Flatten": lambda tracer, layer, maps: tracer.add("reshape", maps, shape=[-1]),
    "Rescaling": lambda tracer, layer, maps: tracer.add(
        "scale", maps, weights=[layer.scale, layer.offset]
    ),
    "Reshape": lambda tracer, layer, maps: tracer.add("reshape", maps, shape=layer.target_shape),
    "Softmax": lambda tracer, layer, maps: tracer.squashed(layer, maps),
}
_OURS: dict[type, Callable[..., int]] = {
    AuxiliaryHead: _head,
    BatchNorm: lambda tracer, layer, maps: _batch_norm(tracer, layer, maps, layer.affine),
    DenseBlock: _dense_block,
    GreedyBlock: _greedy_block,
    ResidualUnit: _residual_unit,
}
