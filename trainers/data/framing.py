"""The size and shape at which a new stack sees its pictures."""

import dataclasses
import math

import numpy as np

from export.cli import console
from export.data.survey import Survey
from trainers.data.options import Framing
from zoo.pictures.view import View

_LARGEST_KEPT_SIDE, _DEFAULT_SIDE = 96, 64
# A crop may cost this share of a picture, and more only for this share of the pictures.
_TOLERATED_LOSS, _TOLERATED_PICTURES = 0.34, 0.02


def view_for(framing: Framing, survey: Survey, base: View | None, random_crop: bool) -> View:
    """Return the view that `framing` asks for. The base or the data decides what it leaves open."""
    sizes = np.array(survey.shapes)[:, :2]
    height, width = framing.image_size or (base.shape[:2] if base else _default_size(sizes))
    ratios = sizes[:, 1] / sizes[:, 0] * height / width
    cut = np.mean(np.minimum(ratios, 1 / ratios) < 1 - _TOLERATED_LOSS)
    stretch = framing.fit == "stretch"
    if not framing.fit and not random_crop:
        needed = cut > _TOLERATED_PICTURES and not framing.image_size
        stretch = bool(needed or (base and base.stretch))
    if not framing.image_size and (sizes != (height, width)).any():
        how = "stretched" if stretch else "resized"
        console.say(f"Pictures are {how} to {height} x {width}; --image_size changes that.")
    if cut > _TOLERATED_PICTURES and not (stretch or framing.fit or random_crop):
        console.say(
            f"Cropping to {height} x {width} cuts over a third off {cut:.0%} of the pictures. "
            "--fit=stretch keeps them whole."
        )
    crop_fraction = framing.crop_fraction or (base.crop_fraction if base else 1.0)
    channels = base.channels if base else framing.channels or survey.channels
    scale = survey.scale(base.scale if base else None)
    view = View(height, width, channels, crop_fraction, stretch, scale)
    return dataclasses.replace(view, interpolation=base.interpolation) if base else view


def _default_size(sizes: np.ndarray) -> tuple[int, int]:
    """The pictures' own size if they are small and alike, or else a modest one of their shape."""
    if (sizes == sizes[0]).all() and sizes[0].prod() <= _LARGEST_KEPT_SIDE**2:
        return tuple(sizes[0].tolist())
    root = math.sqrt(np.median(sizes[:, 1] / sizes[:, 0]))
    height = max(1, round(_DEFAULT_SIDE / root))
    return height, min(max(1, round(height * root**2)), _DEFAULT_SIDE**2)
