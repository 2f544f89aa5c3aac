"""The filter that lets a Gaussian RBM learn edges rather than patches of brightness."""

import functools

import numpy as np
from keras import ops

from zoo.layers import pooling
from zoo.types import Tensor

VARIANCE = 0.1
"""Of a Gaussian RBM's input. The paper's values of sigma assume it."""

_FINE, _COARSE, _NEIGHBOURHOOD = 0.6, 2.0, 10.0
# Below this deviation, a standardised picture is blank and is not amplified further.
_BLANK = 0.02
# The deviation of a band-passed picture of which nothing is known.
_TYPICAL = 0.3
_RIDGE = 0.01


def band_pass(maps: Tensor) -> Tensor:
    """A difference of Gaussians of 0.6 and 2 pixels. As a matrix, it is symmetric."""
    return _blurred(maps, _FINE) - _blurred(maps, _COARSE)


def contrast_gain(filtered: Tensor, known: Tensor | None = None) -> Tensor:
    """What evens out a band-passed picture's contrast, and gives it a variance of `VARIANCE`.

    Where `known` (B, H, W, 1) is 0, the picture is taken to have the contrast of the rest.
    """
    energy = ops.mean(ops.square(filtered), axis=-1, keepdims=True)
    if known is not None:
        typical = (_mean(energy * known) + 1e-6 * _TYPICAL**2) / (_mean(known) + 1e-6)
        energy = known * energy + (1 - known) * typical
    gain = ops.rsqrt(_blurred(energy, _NEIGHBOURHOOD) + (_mean(energy) + _BLANK**2) / 4)
    return gain * ops.sqrt(VARIANCE / _mean((energy + _BLANK**2) * ops.square(gain)))


def extend(maps: Tensor, known: Tensor) -> Tensor:
    """Fade the known part into the rest, so that its border is no edge to the filter."""
    faded = _blurred(maps * known, _COARSE) / (_blurred(known, _COARSE) + 0.01)
    return known * maps + (1 - known) * faded


def unwhiten(whitened: Tensor, guess: Tensor, known: Tensor) -> Tensor:
    """The picture that is `guess` where known, and elsewhere whitens most nearly to `whitened`.

    The filter loses the lowest frequencies, so those stay near the guess's. This is ridge
    regression, solved by conjugate gradients.
    """
    filtered, free = band_pass(guess), 1 - known
    wanted = free * (whitened / contrast_gain(filtered, known) - filtered)
    change = ops.zeros_like(guess)
    direction = residual = free * band_pass(wanted)
    for _ in range(40):
        image = free * band_pass(band_pass(direction)) + _RIDGE * direction
        size = _mean(ops.square(residual)) + 1e-30
        step = size / (_mean(direction * image) + 1e-30)
        change, residual = change + step * direction, residual - step * image
        direction = residual + _mean(ops.square(residual)) / size * direction
    return guess + change


def _mean(maps: Tensor) -> Tensor:
    return ops.mean(maps, axis=(1, 2, 3), keepdims=True)


def _blurred(maps: Tensor, deviation: float) -> Tensor:
    return pooling.separable(maps, *(_blur(side, deviation) for side in maps.shape[1:3]))


@functools.cache
def _blur(side: int, deviation: float) -> np.ndarray:
    """A Gaussian blur of a line that is mirrored at its ends."""
    reach = np.arange(-round(4 * deviation), round(4 * deviation) + 1)
    taps = np.exp(-0.5 * (reach / deviation) ** 2)
    sources = (np.arange(side)[:, None] + reach) % (2 * side)
    matrix = np.zeros((side, side))
    mirrored = np.minimum(sources, 2 * side - 1 - sources)
    np.add.at(matrix, (np.arange(side)[:, None], mirrored), taps / taps.sum())
    return matrix.astype("float32")
