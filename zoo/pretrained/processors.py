"""A checkpoint's own preprocessing: its size, crop, interpolation and standardisation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo.layers import Preprocessing
from zoo.pictures.view import View
from zoo.pretrained.backbone import UnsupportedError

# Pillow's numbers for them.
_INTERPOLATIONS = {2: "bilinear", 3: "bicubic"}
# From this side on, the processor of the ResNets stretches a picture and does not crop it.
_UNCROPPED = 384


def of_timm(config: Mapping[str, Any]) -> Preprocessing:
    """Return the preprocessing that the `pretrained_cfg` of a `timm` model describes."""
    _, height, width = config["input_size"]
    view = View(
        *(height, width, 3, config.get("crop_pct", 0.875)),
        stretch=config.get("crop_mode") == "squash",
        interpolation=_known(config.get("interpolation", "bicubic")),
    )
    return Preprocessing.of(view, config["mean"], config["std"])


def of_transformers(config: Mapping[str, Any], model_type: str) -> Preprocessing:
    """Return the preprocessing that a `preprocessor_config.json` describes."""
    size, fraction = config.get("size", 224), 1.0
    height, width = _sides(size)
    stretch = "height" in size if isinstance(size, Mapping) else model_type == "vit"
    if config.get("do_center_crop") and "crop_size" in config:
        resized, (height, width) = min(height, width), _sides(config["crop_size"])
        fraction = min(height, width, resized) / resized
    elif model_type == "resnet" and not stretch:
        stretch = height >= _UNCROPPED
        fraction = 1.0 if stretch else config.get("crop_pct") or 0.875
    resample = config.get("resample", 2 if model_type == "vit" else 3)
    view = View(height, width, 3, fraction, stretch, interpolation=_known(resample))
    mean, std = (np.broadcast_to(config.get(key, 0.5), 3) for key in ("image_mean", "image_std"))
    if not config.get("do_normalize", True):
        mean, std = np.zeros(3), np.ones(3)
    white = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    return Preprocessing.of(view, list(mean / white), list(std / white))


def _sides(size: Any) -> tuple[int, int]:
    if not isinstance(size, Mapping):
        return tuple(np.broadcast_to(size, 2).tolist())
    return (size["height"], size["width"]) if "height" in size else _sides(size["shortest_edge"])


def _known(interpolation: Any) -> str:
    name = _INTERPOLATIONS.get(interpolation, interpolation)
    if name not in _INTERPOLATIONS.values():
        raise UnsupportedError(f"the interpolation {name}")
    return name
