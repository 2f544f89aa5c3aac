"""What a stack sees of a picture, in evaluation and in every export."""

import dataclasses

import keras
from keras import ops

from zoo.pictures.scale import Scale, to_pixels
from zoo.types import Tensor

_LUMA = (0.299, 0.587, 0.114)


@dataclasses.dataclass(frozen=True)
class View:
    """The largest central box of this shape, scaled by `crop_fraction`, and resized.

    With `stretch`, the box has the picture's own shape instead, so that its sides are not lost.
    The `interpolation` is bilinear or bicubic, and is antialiased.
    """

    height: int
    width: int
    channels: int
    crop_fraction: float = 1.0
    stretch: bool = False
    scale: Scale = Scale()
    interpolation: str = "bilinear"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def keeps(self, shape: tuple[int | None, ...]) -> bool:
        """Whether levels of this shape are their own view."""
        return tuple(shape) == self.shape and self.crop_fraction == 1

    def of(self, images: Tensor) -> Tensor:
        """Pictures (B, H, W, 1 or 3) on the `scale`, as uint8 (B, height, width, channels)."""
        return self.framed(self.scale.levels(images))

    def framed(self, images: Tensor) -> Tensor:
        """`of` for uint8 levels, to which the scale has been applied already."""
        if self.keeps(images.shape[1:]):
            return images
        pixels = to_channels(to_pixels(self._resized(images)), self.channels)
        return ops.reshape(pixels, (-1, *self.shape))

    def box(self, height: Tensor, width: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The top, left, height and width of what it sees of a picture of this size."""
        rows = self._kept(height, width, self.height, self.width)
        columns = self._kept(width, height, self.width, self.height)
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def _resized(self, images: Tensor) -> Tensor:
        top, left, rows, columns = self.box(*ops.shape(images)[1:3])
        box = images[:, top : top + rows, left : left + columns]

        def keep() -> Tensor:
            return ops.cast(box, "float32")

        def resize() -> Tensor:
            return _resize(box, (self.height, self.width), self.interpolation)

        fits = (rows == self.height) & (columns == self.width)
        if isinstance(fits, bool):
            return keep() if fits else resize()
        return ops.cond(fits, keep, resize)

    def _kept(self, side: Tensor, other: Tensor, target: int, other_target: int) -> Tensor:
        """The box's length along `side`: a Python number where the shape is static."""
        if isinstance(side, int) and isinstance(other, int):
            longest = side if self.stretch else min(side, other * target / other_target)
            return max(1, int(longest * self.crop_fraction + 0.5))
        side, other = ops.cast(side, "float64"), ops.cast(other, "float64")
        longest = side if self.stretch else ops.minimum(side, other * target / other_target)
        return ops.maximum(1, ops.cast(longest * self.crop_fraction + 0.5, "int32"))


def _resize(images: Tensor, size: tuple[int, int], method: str) -> Tensor:
    """An antialiased resize from uint8 to float32."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # The same numbers without a float copy, which for a photo costs as much as decoding it.
        return tf.image.resize(images, size, method, antialias=True)
    return ops.image.resize(ops.cast(images, "float32"), size, method, antialias=True)


def to_channels(images: Tensor, channels: int) -> Tensor:
    """Pictures (..., 1 or 3) of uint8 as (..., channels), by repetition or by luma."""
    if images.shape[-1] == channels:
        return images
    weights = ops.ones(3, "float32") if channels == 3 else ops.array(_LUMA, "float32")
    weighted = ops.cast(images, "float32") * weights
    return to_pixels(weighted if channels == 3 else ops.sum(weighted, axis=-1, keepdims=True))
