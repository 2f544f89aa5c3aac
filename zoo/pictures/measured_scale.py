"""Finding the scale of a set of pictures from a sample of their values."""

from collections.abc import Sequence

import numpy as np

from zoo.pictures.scale import FULL_16_BITS, UNIT, Scale

FEW_LEVELS = 31
"""A set of 8-bit pictures whose values stay at or below this is stretched, as masks are."""

# All but this share of the values, at either end, are the bulk.
_TAIL = 0.005
# A tail that is over the first multiple of the bulk's range is squeezed to the second.
_LONG_TAIL, _SQUEEZED_TAIL = 1.5, 0.5


def measured_scale(pictures: Sequence[np.ndarray]) -> Scale:
    """The scale of a sample of training pictures, each with its channels last."""
    deep = [picture for picture in pictures if picture.dtype != np.uint8]
    chosen = deep or pictures
    values = np.concatenate([picture.reshape(-1, picture.shape[-1]) for picture in chosen])
    values = values[np.isfinite(values).all(1)].astype(np.float64)
    if not values.any():
        return Scale()
    if chosen[0].dtype != np.uint16 and (plain := _plain(values, chosen) or _standardised(values)):
        return plain
    low, high = float(values.min()), float(values.max() + (not np.ptp(values)))
    bends = _bends(values)
    if chosen[0].dtype == np.uint16 and high - low > 2**15 and not bends:
        return FULL_16_BITS
    if len(deep) < len(pictures):
        return Scale((low,), (high,), "16-bit", bends)
    return Scale((low,), (high,), "integers" if _is_whole(values, 0) else "floats", bends)


def _plain(values: np.ndarray, pictures: Sequence[np.ndarray]) -> Scale | None:
    """The scale of values that stand for 8-bit pictures, as they are or divided by 255."""
    low, high = values.min(), values.max()
    if low >= 0 and 1 <= high <= 255 and _is_whole(values, 1e-4):
        return Scale(high=(float(round(high)),)) if high <= FEW_LEVELS else Scale()
    levels = values * 255 if high <= UNIT else values
    if levels.min() < -5 or levels.max() > 268:
        return None
    if high <= UNIT:
        many = np.ptp(levels) >= 64 or (levels.max() > FEW_LEVELS and _is_whole(levels))
        return Scale() if many else None
    # Among ordinary pictures, a faint one would be taken to run from 0 to 1.
    faint = any(0 < picture.max() <= UNIT for picture in pictures)
    return Scale() if high > 200 and not faint else None


def _standardised(values: np.ndarray) -> Scale | None:
    """The scale of 8-bit pictures whose channels were each shifted and stretched."""
    low, high = values.min(0), values.max(0)
    if low.min() >= 0 or (low == high).any() or _bends(values):
        return None
    exact = _is_whole((values - low) * 255 / (high - low))
    return Scale(tuple(low.tolist()), tuple(high.tolist()), "standardised") if exact else None


def _is_whole(values: np.ndarray, tolerance: float = 0.1) -> bool:
    return bool(np.abs(values - np.rint(values)).max() <= tolerance)


def _bends(values: np.ndarray) -> tuple[tuple[float, float], ...]:
    """Where a long tail would leave the bulk of the values few levels, the points that squeeze it.

    A tail may be hot pixels, a mark for missing data or the very signal, so it is never clipped.
    """
    low, high = values.min(), values.max()
    # Marks and saturated areas have the extreme values, and can be large.
    inner = values[(values > low) & (values < high)]
    lower, upper = np.quantile(inner, [_TAIL, 1 - _TAIL]) if inner.size else (low, low)
    bulk, tails = upper - lower, np.array([lower - low, high - upper])
    is_long = tails > _LONG_TAIL * bulk
    if not (bulk and is_long.any()):
        return ()
    below, above = np.where(is_long, _SQUEEZED_TAIL * bulk, tails)
    levels = 255 * np.array([below, below + bulk]) / (below + bulk + above)
    points = zip((lower, upper), levels, is_long, strict=True)
    return tuple((float(value), float(level)) for value, level, bent in points if bent)
