"""The one rule by which a stack turns a picture's own values into levels from 0 to 255."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
from keras import ops

from zoo.errors import InputError
from zoo.types import Tensor

FEW_LEVELS = 31
"""A set of 8-bit pictures whose values stay at or below this is stretched, as masks are."""

# Floats up to this are read as running from 0 to 1. Resizing makes them overshoot a little.
_UNIT = 1.5
# A 16-bit picture that stays below this would keep under 16 levels in its upper byte.
_DIM = 4096


@dataclasses.dataclass(frozen=True)
class Scale:
    """The values that a stack's training pictures had.

    Each picture is judged by itself, so its levels do not depend on the rest of its batch.

    Attributes:
        low: The value that becomes level 0: one number, or one for each channel.
        high: The value that becomes level 255.
        kind: "8-bit" for ordinary pictures, which may also come as floats from 0 to 1, or fill 16
            bits; masks have a `high` of 1. "deep" for any other range, such as that of a 12-bit
            camera. "both" for such a range where 8-bit pictures are known to span the same.
    """

    low: tuple[float, ...] = (0.0,)
    high: tuple[float, ...] = (255.0,)
    kind: Literal["8-bit", "deep", "both"] = "8-bit"

    @property
    def dtype(self) -> str:
        """The type in which an export takes pixels."""
        return "float32" if self.kind == "deep" or min(self.low) < 0 else "uint8"

    @property
    def refusal(self) -> str:
        """Why a picture that `accepts` turns down cannot be used, and the cure."""
        if self.kind == "8-bit":
            return (
                "its values are not those of an ordinary picture: 0 to 255, floats from 0 to 1, "
                f"or 16 bits that reach {_DIM}. Scale it so, or train on pictures like it."
            )
        return (
            f"its values are not on the scale of the training pictures, {self}. Give "
            "them as they were in training; read_picture needs deep=True for that."
        )

    def __str__(self) -> str:
        return f"{min(self.low):.5g} to {max(self.high):.5g}"

    def keeps(self, dtype: str) -> bool:
        """Whether values of this type are their own levels."""
        return dtype == "uint8" and (self.kind == "both" or self == Scale())

    def levels(self, images: Tensor) -> Tensor:
        """Pictures (B, H, W, C) of any numeric type as uint8. Values out of range are clipped."""
        dtype = ops.dtype(images)
        if self.keeps(dtype):
            return images
        values = ops.cast(images, "float32")
        if self.kind != "8-bit":
            low, high = (ops.array(list(each), "float32") for each in (self.low, self.high))
            return to_pixels((values - low) * (255 / (high - low)))
        if dtype == "uint16":
            return ops.cast(values / 256, "uint8")
        top = ops.max(values, axis=(1, 2, 3), keepdims=True)
        if self.high[0] < 255:
            return to_pixels(values * ops.where(top <= 2 * self.high[0], 255 / self.high[0], 1.0))
        return to_pixels(values if "int" in dtype else values * ops.where(top <= _UNIT, 255.0, 1.0))

    def accepts(self, images: Tensor) -> Tensor:
        """For each of (B, H, W, C), whether its values can be on this scale. NaN never is."""
        dtype = ops.dtype(images)
        if dtype == "uint8":
            return ops.full(ops.shape(images)[:1], self.kind != "deep", "bool")
        values = ops.cast(images, "float32")
        bottom, mean, top = (each(values, (1, 2, 3)) for each in (ops.min, ops.mean, ops.max))
        if self.kind == "8-bit" and dtype == "uint16":
            return (top == 0) | (top >= _DIM)
        low, high = (0, 255) if self.kind == "8-bit" else (min(self.low), max(self.high))
        # By the mean, so that a hot pixel or a brighter picture is clipped, and not refused.
        near = (mean >= low - (high - low) / 4) & (mean <= high + (high - low))
        if self.kind == "8-bit":
            standardised = (bottom < -0.1) & (top < 16)
            return near & ~standardised & (top < 2 * high)
        from_0_to_1 = (top > 0) & (top <= _UNIT) & (bottom >= 0)
        return near & ~from_0_to_1 if "float" in dtype and high > 100 else near

    def check(self, images: Tensor) -> None:
        """Raise `InputError` unless the scale `accepts` all of these pictures.

        While a graph is being traced only their type is known, so only that is checked.
        """
        dtype = ops.dtype(images)
        try:
            fine = self.kind != "deep" if dtype == "uint8" else bool(ops.all(self.accepts(images)))
        except TypeError:
            return
        if not fine:
            raise InputError(f"A picture of {dtype} cannot be used: {self.refusal}")

    @classmethod
    def measured(cls, pictures: Sequence[np.ndarray]) -> "Scale":
        """The scale of a sample of training pictures, each with its channels last."""
        deep = [picture for picture in pictures if picture.dtype != np.uint8]
        chosen = deep or pictures
        values = np.concatenate([picture.reshape(-1, picture.shape[-1]) for picture in chosen])
        values = values[np.isfinite(values).all(1)].astype(np.float64)
        if not values.any():
            return cls()
        if chosen[0].dtype != np.uint16 and (plain := _plain_high(values)):
            return cls(high=(plain,))
        # Standardising gives each channel a range of its own. Otherwise that would change colours.
        columns = values.T if values.min() < 0 else values.reshape(1, -1)
        low, high = zip(*map(_range, columns), strict=True)
        if chosen[0].dtype == np.uint16 and high[0] - low[0] > 2**15:
            return cls((0.0,), (65535.0,), "both")
        mixed = len(deep) < len(pictures)
        exact = values.min() < 0 and _is_whole((values - low) * 255 / np.subtract(high, low))
        return cls(low, high, "both" if mixed or exact else "deep")


def to_pixels(images: Tensor) -> Tensor:
    """Round floats to uint8."""
    return ops.cast(ops.clip(images + 0.5, 0, 255), "uint8")


def _plain_high(values: np.ndarray) -> float | None:
    """The `high` of values that stand for 8-bit pictures, and None for any others."""
    low, high = values.min(), values.max()
    if low >= 0 and high <= 255 and _is_whole(values, 1e-4) and high >= 1:
        return float(round(high)) if high <= FEW_LEVELS else 255.0
    levels = values * 255 if high <= _UNIT else values
    within = levels.min() > -5 and levels.max() < 268
    many = np.ptp(levels) >= 64 or (levels.max() > FEW_LEVELS and _is_whole(levels))
    return 255.0 if within and many else None


def _is_whole(values: np.ndarray, tolerance: float = 0.1) -> bool:
    return bool(np.abs(values - np.rint(values)).max() <= tolerance)


def _range(values: np.ndarray) -> tuple[float, float]:
    """The extremes, without hot and dead pixels: the few values that lie beyond a wide gap."""
    lower, upper = np.quantile(values, [0.01, 0.99])
    if lower == upper:
        return float(values.min()), float(values.max() + (not np.ptp(values)))
    return -_upper_end(-values, -upper, -lower), _upper_end(values, lower, upper)


def _upper_end(values: np.ndarray, lower: float, upper: float) -> float:
    tail = np.unique(np.append(values[values > upper], upper))
    gaps = np.flatnonzero(np.diff(tail) > tail[:-1] - lower)
    # Room is left above the rest, so that what is clipped still stands out from it.
    return float(2 * tail[gaps[0]] - lower if len(gaps) else tail[-1])
