"""A user's trained Keras picture model as a stack of features."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from zoo.errors import InputError
from zoo.graphs import nodes, placing
from zoo.graphs.cutting import Cutting
from zoo.graphs.flat import FlatGraph
from zoo.layers import Preprocessing, clone
from zoo.pictures.view import View
from zoo.pretrained import pixels
from zoo.pretrained.backbone import DEFAULT_PARTS
from zoo.pretrained.keras_file import Network
from zoo.pretrained.origin import Origin
from zoo.stack import Stack

_OPEN_SIDE = 224
Moments = tuple[Sequence[float], Sequence[float]]
# The families of `keras.applications` that do not scale their input, by their models' names.
_CAFFE = re.compile(r"(resnet(50|101|152)|vgg(16|19))$")
_APPLICATIONS: dict[str, Moments] = {
    _CAFFE.pattern: (np.divide([123.68, 116.779, 103.939], 255).tolist(), [1 / 255] * 3),
    r"resnet\d+v2$|mobilenet(v2)?_\d|inception_|xception$|nasnet": ([0.5] * 3, [0.5] * 3),
    r"densenet\d+$": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
}


class UnknownScaleWarning(UserWarning):
    """A model neither scales its input nor is known, so its pixel range had to be assumed."""


def stack_of(network: Network, parts: int | None, pixel_range: Sequence[float] | None) -> Stack:
    """Return a model without its classifier, in layers of about equal arithmetic.

    Args:
        network: The model. Where it leaves the pictures' size open, that is 224 x 224.
        parts: The most layers to make. A cut lies only where a single tensor crosses.
        pixel_range: The values that it expects for black and white, if they are to be chosen.
    """
    height, width = (side or _OPEN_SIDE for side in network.size)
    moments: Moments
    if pixel_range:
        black, white = pixel_range
        moments, in_bgr = pixels.moments_for(black, white, network.channels), False
    else:
        moments, in_bgr = _expected(network, (height, width))
    backbone = _backbone(network, in_bgr)
    blocks = Cutting(backbone, parts or DEFAULT_PARTS, place=placing.by_arithmetic).parts
    origin = Origin(Path(network.title).name, network.digest, layers=len(blocks))
    preprocessing = Preprocessing.of(View(height, width, network.channels), *moments)
    return Stack(preprocessing, blocks, [None] * len(blocks), feature_grid=1, origin=origin)


def _expected(network: Network, size: tuple[int, int]) -> tuple[Moments, bool]:
    """The mean and deviation by which a model's input is standardised, and whether it is BGR."""
    if extremes := pixels.expected_range(network.model, size):
        return pixels.moments_for(*extremes, network.channels), False
    models = [each for each in network.model._flatten_layers() if isinstance(each, keras.Model)]
    for pattern, moments in _APPLICATIONS.items():
        named = [each for each in models if re.match(pattern, each.name)]
        if named and network.channels == 3:
            return moments, pattern == _CAFFE.pattern
    warnings.warn(
        f"{network.title} does not scale its input, so it is given values from 0 to 255. If it was "
        "trained on others, give zoo.load its pixel_range.",
        UnknownScaleWarning,
        stacklevel=4,
    )
    return pixels.moments_for(*pixels.LEVELS, network.channels), False


def _backbone(network: Network, in_bgr: bool) -> keras.Model:
    """A float32 copy that ends where the model's last dense layer begins, before any pooling."""
    graph = FlatGraph(clone(network.model, "float32"))
    (taken,), (last,) = keras.tree.flatten(graph.inputs), keras.tree.flatten(graph.outputs)
    with_kernels = list(filter(placing.has_kernel, nodes.behind([last])))
    if not with_kernels:
        raise InputError(f"{network.title} has no layer with a kernel. Name a trained model.")
    if last.ndim == 2 and len(with_kernels) > 1 and with_kernels[-1].outputs[0].ndim == 2:
        last = with_kernels[-1].input_tensors[0]
    earlier = last
    while earlier.ndim == 2 and (call := nodes.source(earlier)):
        if placing.has_kernel(call) or len(call.input_tensors) > 1:
            break
        earlier = call.input_tensors[0]
    last = earlier if earlier.ndim == 4 else last
    pictures = keras.Input(taken.shape[1:], name="pictures")
    given = keras.ops.flip(pictures, -1) if in_bgr else pictures
    values = {id(taken): given if taken.dtype == "float32" else keras.ops.cast(given, taken.dtype)}
    nodes.replay(nodes.behind([last]), values)
    return keras.Model(pictures, values[id(last)], name=network.model.name)
