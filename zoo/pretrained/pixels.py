"""The pixel values that a user's model is given, in training and afterwards."""

import keras
import numpy as np
from keras import ops

from zoo.graphs import nodes
from zoo.graphs.flat import FlatGraph
from zoo.graphs.placing import has_kernel
from zoo.layers import Preprocessing

LEVELS = (0, 255)
"""The values of black and white in an ordinary picture."""

_SCALING = "pixel_scaling"


def expected_range(model: keras.Model, size: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the black and white that a model is made for, or None if it does not scale its input.

    A white picture is followed up to the first kernel, so it makes no difference whether the model
    scales by `Rescaling`, `Normalization` or plain arithmetic. One that makes 255 larger is meant
    for values from 0 to 1.
    """
    graph = FlatGraph(model)
    (taken,) = keras.tree.flatten(graph.inputs)
    if "float" not in taken.dtype:
        return LEVELS
    calls = nodes.behind(keras.tree.flatten(graph.outputs))
    first = next((call for call in calls if has_kernel(call)), calls[-1]).input_tensors[0]
    values = {id(taken): ops.full((1, *size, taken.shape[-1]), 255, taken.dtype)}
    # Layers that augment pictures do so unless they are told that they are not training.
    nodes.replay(nodes.behind([first]), values, _in_inference)
    white = float(ops.max(ops.abs(ops.cast(values[id(first)], "float32"))))
    if np.isclose(white, 255, rtol=0.01):
        return None
    return LEVELS if white < 255 else (0, 1)


def _in_inference(operation: keras.Operation) -> object:
    if not isinstance(operation, keras.Layer):
        return operation
    return lambda *args, **kwargs: operation(*args, **kwargs | {"training": False})


def moments_for(black: float, white: float, channels: int) -> tuple[list[float], list[float]]:
    """Return the mean and deviation by which `Preprocessing` gives pictures these extremes."""
    return [-black / (white - black)] * channels, [1 / (white - black)] * channels


def taking_levels(model: keras.Model, preprocessing: Preprocessing) -> keras.Model:
    """Return a model that takes 0 to 255, from one that was trained behind this preprocessing.

    It is the model itself if that changes nothing. Otherwise it has the same layers behind one
    `Rescaling`, which has no weights.
    """
    mean, std = np.array(preprocessing.mean), np.array(preprocessing.std)
    scale, offset = 1 / (255 * std), -mean / std
    if np.allclose(scale, 1) and not offset.any():
        return model
    names = {layer.name for layer in model.layers}
    name = _SCALING if _SCALING not in names else f"{_SCALING}_{len(names)}"
    scaling = keras.layers.Rescaling(scale.tolist(), offset.tolist(), name=name, dtype="float32")
    (taken,) = model.inputs
    inputs = keras.Input(batch_shape=taken.shape, name=nodes.maker_of(taken).name)
    if isinstance(model, keras.Sequential):
        return keras.Sequential([inputs, scaling, *model.layers], name=model.name)
    values = {id(taken): scaling(inputs)}
    nodes.replay(nodes.behind(model.outputs), values)
    return keras.Model(
        keras.tree.map_structure(lambda _: inputs, model.input),
        keras.tree.map_structure(lambda tensor: values[id(tensor)], model.output),
        name=model.name,
    )
