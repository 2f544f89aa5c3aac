"""The first layer of every stack, so that preprocessing travels with the weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from zoo.layers import whitening
from zoo.pictures.scale import Scale
from zoo.pictures.view import View
from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class Preprocessing(keras.layers.Layer):
    """Turns pictures of any size, grey or colour, into a stack's input.

    Args:
        size: The height and width that pictures are cropped and resized to.
        mean: Per channel, on a scale of 0 to 1. Its length sets the number of channels.
        std: Likewise.
        crop_fraction: The share of the picture's side that the centre crop keeps.
        whiten: Whether to band-pass the standardised picture, and even out its contrast.
        stretch: Whether a picture of another shape is stretched to `size`, and not cropped to it.
        scale: The values that pictures have, as a `Scale` or its config; by default 0 to 255.
        interpolation: How pictures are resized: `bilinear` or `bicubic`.
    """

    def __init__(
        self,
        size: Sequence[int],
        mean: Sequence[float],
        std: Sequence[float],
        crop_fraction: float = 1.0,
        whiten: bool = False,
        stretch: bool = False,
        scale: Scale | Mapping[str, Any] = Scale(),  # noqa: B008
        interpolation: str = "bilinear",
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        if not isinstance(scale, Scale):
            scale = Scale.from_config(scale)
        self.view = View(size[0], size[1], len(mean), crop_fraction, stretch, scale, interpolation)
        self.mean = [float(value) for value in mean]
        self.std = [float(value) for value in std]
        self.whiten = whiten

    @classmethod
    def of(
        cls, view: View, mean: Sequence[float], std: Sequence[float], whiten: bool = False
    ) -> Preprocessing:
        """The preprocessing that looks at pictures through this view."""
        options = view.crop_fraction, whiten, view.stretch, view.scale, view.interpolation
        return cls(view.shape[:2], mean, std, *options, name="preprocessing")

    def call(self, images: Tensor) -> Tensor:
        self.view.scale.check(images)
        return self.normalize(self.view.of(images))

    def normalize(self, images: Tensor) -> Tensor:
        """The stack's input, from pictures that already have the view's shape."""
        maps = self.standardize(images)
        if self.whiten:
            maps = whitening.band_pass(maps)
            maps *= whitening.contrast_gain(maps)
        return ops.cast(maps, self.compute_dtype)

    def standardize(self, images: Tensor) -> Tensor:
        mean, std = self._moments()
        return (ops.cast(images, "float32") - mean) / std

    def unstandardize(self, maps: Tensor) -> Tensor:
        mean, std = self._moments()
        return maps * std + mean

    def _moments(self) -> list[Tensor]:
        return [255 * ops.array(list(values), "float32") for values in (self.mean, self.std)]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *self.view.shape

    def get_build_config(self) -> None:
        """Nothing: the shape it was first called on must not change a stack's config."""

    def get_config(self) -> dict[str, Any]:
        # The default is left out, so that an earlier stack's exports stay up to date.
        method = self.view.interpolation
        return super().get_config() | {
            **({} if method == "bilinear" else {"interpolation": method}),
            "size": [self.view.height, self.view.width],
            "mean": list(self.mean),
            "std": list(self.std),
            "crop_fraction": self.view.crop_fraction,
            "whiten": self.whiten,
            "stretch": self.view.stretch,
            "scale": self.view.scale.get_config(),
        }
