"""Tiny pretrained models with seeded weights, in the layouts of `transformers` and `timm`."""

import json
import re
import zlib

import numpy as np
from safetensors.numpy import save_file

PIXELS = np.random.default_rng(0).normal(size=(2, 32, 40, 3)).astype("float32")
CLASSES = {"0": "ant", "1": "bee", "2": "cat"}
MOMENTS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3]}
TRANSFORMER = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
TRANSFORMER |= {"image_size": 24, "patch_size": 8, "id2label": CLASSES}
RESNET = {"model_type": "resnet", "embedding_size": 4, "hidden_sizes": [8, 16], "depths": [2, 1]}
RESNET |= {"id2label": CLASSES}
CONFIGS = {
    "vit": TRANSFORMER | {"model_type": "vit", "intermediate_size": 24, "qkv_bias": False},
    "dinov2": TRANSFORMER | {"model_type": "dinov2", "mlp_ratio": 2},
    "basic": RESNET | {"layer_type": "basic"},
    "bottleneck": RESNET | {"layer_type": "bottleneck"},
}
PROCESSORS = {
    "vit": {"size": 32},
    "dinov2": {"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": 32},
    "basic": {"size": 32, "crop_pct": 0.9},
    "bottleneck": {"size": {"shortest_edge": 32}},
}


def write(folder, kind, dtype="float32", **changes):
    """Write a model of `transformers`, with a classifier. `timm` is `bottleneck` in that layout."""
    weights = {n: values(n, s) for n, s in shapes("bottleneck" if kind == "timm" else kind).items()}
    files = {"config.json": CONFIGS.get(kind, {}) | changes}
    if kind == "timm":
        weights = {timm_name(name): each for name, each in weights.items()}
        own = {"input_size": [3, 32, 32], "crop_pct": 0.95, "mean": [0.4] * 3, "std": [0.2] * 3}
        files["config.json"] = {"architecture": "resnet26", "pretrained_cfg": own} | changes
    else:
        files["preprocessor_config.json"] = PROCESSORS[kind] | MOMENTS
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    (folder / "README.md").write_text("---\ntags:\n- vision\nlicense: mit\n---\n# A tiny model\n")
    save_file({n: each.astype(dtype) for n, each in weights.items()}, folder / "model.safetensors")
    return folder


def values(name, shape):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if len(shape) == 1 and not name.endswith(("bias", "mean")):
        return rng.uniform(0.5, 1.5, shape)
    return rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]) if "weight" in name else 9)


def shapes(kind):
    return (resnet_shapes if "layer_type" in CONFIGS[kind] else transformer_shapes)(kind)


def transformer_shapes(kind):
    dino = kind == "dinov2"
    layers = {"embeddings.patch_embeddings.projection": (12, 3, 8, 8), "layernorm": (12,)}
    found = {"embeddings.cls_token": (1, 1, 12), "embeddings.position_embeddings": (1, 10, 12)}
    found |= {"embeddings.mask_token": (1, 12)} if dino else {}
    for at in ("encoder.layer.0", "encoder.layer.1"):
        own = ("norm1", "norm2", "mlp.fc1", "mlp.fc2")
        names = (
            own
            if dino
            else ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
        )
        layers |= dict(
            zip((f"{at}.{n}" for n in names), [(12,), (12,), (24, 12), (12, 24)], strict=True)
        )
        layers[f"{at}.attention.output.dense"] = 12, 12
        projections = [f"{at}.attention.attention.{n}" for n in ("query", "key", "value")]
        if dino:
            layers |= dict.fromkeys(projections, (12, 12))
            found |= {f"{at}.layer_scale{n}.lambda1": (12,) for n in (1, 2)}
        else:
            found |= {f"{name}.weight": (12, 12) for name in projections}
    for name, shape in layers.items():
        found |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    classifier = {"classifier.weight": (3, 24 if dino else 12), "classifier.bias": (3,)}
    return {f"{kind}.{name}": shape for name, shape in found.items()} | classifier


def resnet_shapes(kind):
    kernels, below = {"embedder.embedder": (4, 3, 7, 7)}, 4
    for stage, unit, width in ((0, 0, 8), (0, 1, 8), (1, 0, 16)):
        at, thin = f"encoder.stages.{stage}.layers.{unit}", width // 4
        path = [(thin, below, 1, 1), (thin, thin, 3, 3), (width, thin, 1, 1)]
        path = [(width, below, 3, 3), (width, width, 3, 3)] if kind == "basic" else path
        kernels |= {f"{at}.layer.{n}": shape for n, shape in enumerate(path)}
        kernels |= {} if unit else {f"{at}.shortcut": (width, below, 1, 1)}
        below = width
    found = {"classifier.1.weight": (3, 16), "classifier.1.bias": (3,)}
    for name, shape in kernels.items():
        found[f"resnet.{name}.convolution.weight"] = shape
        for part in ("weight", "bias", "running_mean", "running_var"):
            found[f"resnet.{name}.normalization.{part}"] = shape[:1]
    return found


def timm_name(name):
    *path, layer, weight = name.split(".")
    if path == ["classifier"]:
        return f"fc.{weight}"
    numbers, is_norm = [int(n) for n in re.findall(r"\d", name)], layer == "normalization"
    unit = f"layer{numbers[0] + 1}.{numbers[1]}." if numbers else ""
    if "shortcut" in path:
        return f"{unit}downsample.{int(is_norm)}.{weight}"
    return f"{unit}{'bn' if is_norm else 'conv'}{numbers[2] + 1 if numbers else 1}.{weight}"
