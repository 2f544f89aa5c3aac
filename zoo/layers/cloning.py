"""Copies of layers, in their own precision or another, and on other devices."""

import warnings
from typing import Any

import keras


def clone(layer: keras.Layer, policy: str | None = None) -> keras.Layer:
    """A copy of a built layer, with weights of its own.

    The weights are made in the caller's device or strategy scope.

    Args:
        layer: Any layer with a `get_config`. Its classes need not be registered.
        policy: The dtype policy of the copy's every part. By default each keeps its own.
    """
    config = keras.layers.serialize(layer)
    classes = {type(part).__name__: type(part) for part in layer._flatten_layers()}
    own = {name: kind for name, kind in classes.items() if not kind.__module__.startswith("keras.")}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r"`build\(\)` was called on layer")
        copy = keras.layers.deserialize(_with_policy(config, policy) if policy else config, own)
    if len(copy.weights) < len(layer.weights):  # It has no `build`, and makes them when called.
        copy(keras.KerasTensor(layer.get_build_config()["input_shape"]))
    copy.set_weights(layer.get_weights())
    for part in copy._flatten_layers():
        if isinstance(part, keras.layers.Normalization):
            part.finalize_state()  # It computes with tensors that it derives from its weights.
    return copy


def _with_policy(config: Any, policy: str) -> Any:
    if isinstance(config, list):
        return [_with_policy(item, policy) for item in config]
    if not isinstance(config, dict):
        return config
    # An input, a cast and a tensor have a dtype too, but only a layer has `trainable` beside it.
    changes = {"dtype": policy} if {"dtype", "trainable"} <= config.keys() else {}
    return {key: _with_policy(value, policy) for key, value in config.items()} | changes
