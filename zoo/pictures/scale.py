"""The one rule by which a stack turns a picture's own values into levels from 0 to 255."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, Literal

from keras import ops

from zoo.errors import InputError
from zoo.types import Tensor

UNIT = 1.5
"""Floats up to this are read as running from 0 to 1. Resizing makes them overshoot a little."""

# A 16-bit picture that stays below this would keep under 16 levels in its upper byte.
_DIM = 4096
# A mask, or a picture of few levels, may have this share of values far above them.
_STRAY = 0.01
_PICTURE = (1, 2, 3)


@dataclasses.dataclass(frozen=True)
class Scale:
    """The values that a stack's training pictures had.

    Each picture is judged by itself, so its levels do not depend on the rest of its batch.

    Attributes:
        low: The value that becomes level 0: one number, or one for each channel.
        high: The value that becomes level 255.
        kind: Which pictures that range is for.
            "8-bit": ordinary pictures, which may also come as floats from 0 to 1, or fill 16 bits.
            Masks have a `high` of 1.
            "16-bit": those of type uint16. Any others are ordinary pictures.
            "standardised": all but uint8 ones, which are the pictures that they were made from.
            "integers" or "floats": all. Those of type uint8 are refused.
        bends: Pairs of a value and its level, where the line from `low` to `high` is bent.
    """

    low: tuple[float, ...] = (0.0,)
    high: tuple[float, ...] = (255.0,)
    kind: Literal["8-bit", "16-bit", "standardised", "integers", "floats"] = "8-bit"
    bends: tuple[tuple[float, float], ...] = ()

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Scale:
        """The inverse of `get_config`."""
        bends = tuple((value, level) for value, level in config["bends"])
        return cls(tuple(config["low"]), tuple(config["high"]), config["kind"], bends)

    def get_config(self) -> dict[str, Any]:
        """Its fields as JSON has them."""
        ends = {"low": list(self.low), "high": list(self.high)}
        return ends | {"kind": self.kind, "bends": list(map(list, self.bends))}

    def __str__(self) -> str:
        return f"{min(self.low):.5g} to {max(self.high):.5g}"

    @property
    def dtype(self) -> str:
        """The type in which an export takes pixels."""
        return "uint8" if self.kind in ("8-bit", "16-bit") else "float32"

    @property
    def takes_8_bits(self) -> bool:
        """Whether ordinary 8-bit pictures mean anything on this scale."""
        return self.kind not in ("integers", "floats")

    @property
    def refusal(self) -> str:
        """Why a picture that `accepts` turns down cannot be used, and the cure."""
        if self.kind == "8-bit":
            return (
                "its values are not those of an ordinary picture: 0 to 255, floats from 0 to 1, "
                f"or 16 bits that reach {_DIM}. Scale it so, or train on pictures like it."
            )
        return (
            f"its values are not on the scale of the training pictures, {self}. Give them as "
            "they were in training; read_picture needs deep=True for that."
        )

    def keeps(self, dtype: str) -> bool:
        """Whether values of this type are their own levels."""
        return dtype == "uint8" and self.takes_8_bits and not self._has_few_levels

    def levels(self, images: Tensor) -> Tensor:
        """Pictures (B, H, W, C) of any numeric type as uint8. Values out of range are clipped."""
        dtype = ops.dtype(images)
        if self.keeps(dtype):
            return images
        values = ops.cast(images, "float32")
        if dtype == "uint16" and (self.kind == "8-bit" or self == FULL_16_BITS):
            return ops.cast(values / 256, "uint8")
        if not self._is_ordinary(dtype):
            return to_pixels(self._mapped(values))
        if self._has_few_levels:
            stray = ops.mean(ops.cast(values > 2 * self.high[0], "float32"), _PICTURE, True)
            return to_pixels(values * ops.where(stray < _STRAY, 255 / self.high[0], 1.0))
        if "int" in dtype:
            return to_pixels(values)
        return to_pixels(values * ops.where(ops.max(values, _PICTURE, True) <= UNIT, 255.0, 1.0))

    def accepts(self, images: Tensor) -> Tensor:
        """For each of (B, H, W, C), whether its values can be on this scale. NaN never is."""
        dtype = ops.dtype(images)
        if dtype == "uint8":
            return ops.full(ops.shape(images)[:1], self.takes_8_bits, "bool")
        values = ops.cast(images, "float32")
        bottom, mean, top = (each(values, _PICTURE) for each in (ops.min, ops.mean, ops.max))
        if self.kind == "8-bit" and dtype == "uint16":
            return (top == 0) | (top >= _DIM)
        ordinary = self._is_ordinary(dtype)
        low, high = (0, 255) if ordinary else (min(self.low), max(self.high))
        # By the mean, so that a hot pixel or a brighter picture is clipped, and not refused.
        near = (mean >= low - (high - low) / 4) & (mean <= high + (high - low))
        if ordinary:
            standardised = (bottom < -0.1) & (top < 16)
            return near & ~standardised & (top < 2 * high)
        if self.kind == "floats":
            return near
        # These scales were whole numbers, which floats from 0 to 1 are not.
        whole = self._mapped(values) if self.kind == "standardised" else values
        fractional = ops.max(ops.abs(whole - ops.round(whole)), _PICTURE) > 0.25
        return near & ~(fractional & (bottom >= 0) & (top <= UNIT))

    def check(self, images: Tensor) -> None:
        """Raise `InputError` unless the scale `accepts` all of these pictures.

        While a graph is being traced only their type is known, so only that is checked.
        """
        dtype = ops.dtype(images)
        try:
            fine = self.takes_8_bits if dtype == "uint8" else bool(ops.all(self.accepts(images)))
        except TypeError:
            return
        if not fine:
            raise InputError(f"A picture of {dtype} cannot be used: {self.refusal}")

    def original(self, images: Tensor) -> Tensor:
        """The 8-bit pictures that these stand for, where they do, and otherwise themselves."""
        if self.kind == "standardised" or self == MASKS:
            return self.levels(images)
        dtype = ops.dtype(images)
        if self._has_few_levels:
            return to_pixels(ops.cast(images, "float32"))
        return Scale().levels(images) if self._is_ordinary(dtype) and dtype != "uint16" else images

    @property
    def _has_few_levels(self) -> bool:
        return self.kind == "8-bit" and self.high[0] < 255

    def _is_ordinary(self, dtype: str) -> bool:
        return self.kind == "8-bit" or (self.kind == "16-bit" and dtype != "uint16")

    def _mapped(self, values: Tensor) -> Tensor:
        """Each stretch of the line is added up from its own start, so a long one blurs no other."""
        low, high = (ops.array(list(each), "float32") for each in (self.low, self.high))
        points = itertools.pairwise([(low, 0.0), *self.bends, (high, 255.0)])
        return sum(
            (ops.minimum(ops.maximum(values, start), end) - start) / (end - start) * (to - level)
            for (start, level), (end, to) in points
        )


MASKS = Scale(high=(1.0,))
FULL_16_BITS = Scale((0.0,), (65535.0,), "16-bit")


def to_pixels(images: Tensor) -> Tensor:
    """Round floats to uint8."""
    return ops.cast(ops.clip(images + 0.5, 0, 255), "uint8")
