"""ResNets, from the layouts of `timm` and of `transformers`."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from zoo.pretrained.backbone import Backbone, UnsupportedError, Weights, layer_ends, require
from zoo.pretrained.resnet_layers import Convolutions

TIMM_NAMES = re.compile(r"resnet\d+|wide_resnet\d+_2")
"""The architectures of `timm` that are plain ResNets. Others may have the very same weights."""

# From the names in `transformers` to those in `timm`, which counts stages and layers from 1.
_RENAMED: dict[str, Any] = {
    r"^embedder\.embedder": "layer.0",
    r"^encoder\.stages\.(\d+)\.layers": lambda found: f"layer{int(found[1]) + 1}",
    r"layer\.(\d)\.convolution": lambda found: f"conv{int(found[1]) + 1}",
    r"layer\.(\d)\.normalization": lambda found: f"bn{int(found[1]) + 1}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
    r"^classifier\.1": "fc",
}
_EPSILON = 1e-5


def resnet(config: Mapping[str, Any], weights: Weights, parts: int | None) -> Backbone:
    """Build the ResNet that a checkpoint describes. By default each stage is one part."""
    require(config, hidden_act="relu", num_channels=3, downsample_in_first_stage=False)
    if unknown := config.get("model_args", {}).keys() - {"num_classes"}:
        raise UnsupportedError(f"the model_args {min(unknown)}")
    weights = {_timm_name(name): each for name, each in weights.items()}
    pictures = keras.Input((None, None, 3), name="pictures")
    maps = _applied(pictures, weights, "stem", [("conv1", "bn1", 2)], None)
    maps = keras.layers.ZeroPadding2D(1, "channels_last", name="margin")(maps)
    maps = keras.layers.MaxPooling2D(3, 2, data_format="channels_last", name="pooling")(maps)
    stages = [list(_present(weights, f"layer{n}.{{}}.conv1", 0)) for n in _stages(weights)]
    names = []
    for stage, units in enumerate(stages, 1):
        for unit in units:
            prefix, stride = f"layer{stage}.{unit}.", 2 if stage > 1 and not unit else 1
            numbers = list(_present(weights, prefix + "conv{}", 1))
            strided = 1 if len(numbers) == 2 or config.get("downsample_in_bottleneck") else 2
            path = [
                (f"{prefix}conv{n}", f"{prefix}bn{n}", stride if n == strided else 1)
                for n in numbers
            ]
            projection = f"{prefix}downsample.0", f"{prefix}downsample.1", stride
            shortcut = [projection] if f"{projection[0]}.weight" in weights else []
            names.append(f"stage_{stage}_unit_{unit + 1}")
            maps = _applied(maps, weights, names[-1], path, shortcut)
    ends = layer_ends(len(names), parts) if parts else list(itertools.accumulate(map(len, stages)))
    classifier = (weights["fc.weight"].T, weights["fc.bias"]) if "fc.weight" in weights else None
    cuts = [names[end - 1] for end in ends[:-1]]
    return Backbone(keras.Model(pictures, maps, name="resnet"), cuts, classifier)


def _timm_name(name: str) -> str:
    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name


def _stages(weights: Weights) -> Iterator[int]:
    return _present(weights, "layer{}.0.conv1", 1)


def _present(weights: Weights, pattern: str, first: int) -> Iterator[int]:
    """The numbers, from the first on, for which the pattern names a layer."""
    numbers = itertools.count(first)
    return itertools.takewhile(lambda n: f"{pattern.format(n)}.weight" in weights, numbers)


def _applied(
    maps: Any,
    weights: Weights,
    name: str,
    path: Sequence[tuple[str, str, int]],
    shortcut: Sequence[tuple[str, str, int]] | None,
) -> Any:
    """Apply convolutions, each given by its name, that of its batch norm, and its stride."""
    described, folded = [], list[np.ndarray]()
    for convolution, norm, stride in [*path, *(shortcut or ())]:
        kernel = weights[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        factor = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * factor
        described.append((len(kernel), len(bias), stride))
        folded += (kernel[0, 0] if len(kernel) == 1 else kernel) * factor, bias
    projections = None if shortcut is None else described[len(path) :]
    layer = Convolutions(described[: len(path)], projections, name=name)
    maps = layer(maps)
    layer.set_weights(folded)
    return maps
