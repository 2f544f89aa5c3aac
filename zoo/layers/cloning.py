"""Copies of layers in another precision, or on other devices."""

from typing import Any

import keras


def clone(layer: keras.Layer, policy: str = "float32") -> keras.Layer:
    """A copy of a built layer, with its own weights, whose every part has this dtype policy.

    The weights are made in the caller's device or strategy scope.
    """
    copy = keras.layers.deserialize(_with_policy(keras.layers.serialize(layer), policy))
    copy.set_weights(layer.get_weights())
    return copy


def _with_policy(config: Any, policy: str) -> Any:
    if isinstance(config, list):
        return [_with_policy(item, policy) for item in config]
    if isinstance(config, dict):
        return {k: policy if k == "dtype" else _with_policy(v, policy) for k, v in config.items()}
    return config
