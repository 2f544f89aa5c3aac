"""ViT and DINOv2, from the layout of `transformers`."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from zoo.pretrained.backbone import Backbone, Weights, layer_ends, require
from zoo.pretrained.transformer_layers import Encoder, Patches

# Of a block in each architecture: its two normalisations, and its perceptron's two layers.
_NAMES = {
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}
_EPSILONS = {"vit": 1e-12, "dinov2": 1e-6}


def transformer(config: Mapping[str, Any], weights: Weights, parts: int | None) -> Backbone:
    """Build the transformer that a checkpoint describes, with its blocks in `parts` groups."""
    require(config, hidden_act="gelu", use_swiglu_ffn=False, num_channels=3)
    kind, heads = config["model_type"], config["num_attention_heads"]
    kernel, bias = _pair(weights, "embeddings.patch_embeddings.projection")
    width, _, patch, _ = kernel.shape
    first, table = np.split(weights["embeddings.position_embeddings"][0], [1])
    grid = math.isqrt(len(table))
    pictures = keras.Input((None, None, 3), name="pictures")
    maps = (patches := Patches(width, patch, grid, name="patches"))(pictures)
    class_token = (weights["embeddings.cls_token"] + first).ravel()
    kernel = kernel.transpose(2, 3, 1, 0).reshape(-1, width)
    patches.set_weights([kernel, bias, table.reshape(grid, grid, width), class_token])

    hidden = len(weights[f"encoder.layer.0.{_NAMES[kind][2]}.weight"])
    epsilon, depth = config.get("layer_norm_eps", _EPSILONS[kind]), config["num_hidden_layers"]
    ends, names = layer_ends(depth, parts), []
    for start, stop in zip([0, *ends], ends, strict=False):
        names.append(f"blocks_{start + 1}_to_{stop}")
        encoder = Encoder(stop - start, heads, hidden, epsilon, stop == depth, name=names[-1])
        maps = encoder(maps)
        own = [each for n in range(start, stop) for each in _block(weights, n, kind, heads)]
        encoder.set_weights([*own, *(_pair(weights, "layernorm") if stop == depth else ())])
    classifier = None
    if "classifier.weight" in weights:
        # DINOv2's reads the class token and the patches' mean, and ViT's the class token alone.
        kernel, bias = _pair(weights, "classifier")
        classifier = np.pad(kernel.T, [(0, 2 * width - kernel.shape[1]), (0, 0)]), bias
    return Backbone(keras.Model(pictures, maps, name=kind), names[:-1], classifier)


def _block(weights: Weights, index: int, kind: str, heads: int) -> Iterator[np.ndarray]:
    """One block's kernels and biases, in the order of an `Encoder`'s."""
    prefix = f"encoder.layer.{index}."
    first_norm, second_norm, up, down = _NAMES[kind]

    def after(norm: str, name: str, scale: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        (gamma, beta), (kernel, bias) = (_pair(weights, prefix + each) for each in (norm, name))
        return (kernel * (gamma * scale)).T, (kernel @ beta + bias) * scale

    def scaled(name: str, number: int) -> tuple[np.ndarray, np.ndarray]:
        kernel, bias = _pair(weights, prefix + name)
        scale = weights[f"{prefix}layer_scale{number}.lambda1"] if kind == "dinov2" else 1.0
        return kernel.T * scale, bias * scale

    per_head = len(weights[f"{prefix}{first_norm}.weight"]) // heads
    yield from after(first_norm, "attention.attention.query", per_head**-0.5)
    yield from after(first_norm, "attention.attention.key")
    yield from after(first_norm, "attention.attention.value")
    yield from scaled("attention.output.dense", 1)
    yield from after(second_norm, up)
    yield from scaled(down, 2)


def _pair(weights: Weights, name: str) -> tuple[np.ndarray, np.ndarray]:
    kernel = weights[f"{name}.weight"]
    return kernel, weights.get(f"{name}.bias", np.zeros(len(kernel), "float32"))
