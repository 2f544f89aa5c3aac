"""How a base looks at pictures, chosen on a sample of the training split."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from export.cli import console
from export.data.splits import Data
from trainers.transfer.features import FeatureCache
from trainers.transfer.linear import Problem
from zoo import Stack
from zoo.layers import Preprocessing
from zoo.pictures.view import View
from zoo.pretrained.pixels import moments_for

PIXEL_RANGES = (0, 255), (0, 1), (-1, 1)
# These have a half and a quarter of the pixels.
_SIDES, _SMALLEST_SIDE = (0.7, 0.5), 96
_SAMPLE, _SAMPLE_A_CLASS = 256, 4
# A smaller side may raise the cross-validated loss by this share, and by this much besides.
_TOLERATED_SHARE, _TOLERATED_LOSS = 0.08, 0.015


class Trial:
    """Scores variants of a base by the cross-validated loss of a linear head on its top layer.

    Args:
        data: The decoded data.
        cache: Keeps the features, so that those of the chosen variant are not computed again.
        policy: The dtype policy to compute them in.
    """

    def __init__(self, data: Data, cache: FeatureCache, policy: str) -> None:
        self._cache, self._policy, self._data = cache, policy, data
        count = max(_SAMPLE, _SAMPLE_A_CLASS * len(data.class_names))
        sample = data.train.divide(count, seed=0, first=2)[0].stored()
        judged = np.ones(len(sample), bool)
        self._problem = Problem(data.task, len(data.class_names), sample, False, judged)

    def _loss(self, base: Stack) -> float:
        sample = self._problem.split
        features = self._cache.features(base, sample, self._policy, "Trying the base on a sample")
        return float(self._problem.losses(self._problem.fit(features.of(base.depth, 1))).mean())

    def pixel_range(self, base: Stack) -> Sequence[int]:
        """Return the usual range of values under which a base's features are best."""
        chosen = min(PIXEL_RANGES, key=lambda each: self._loss(with_pixel_range(base, each)))
        console.say(
            f"The base does not scale its input. Values from {chosen[0]} to {chosen[1]} do best on "
            "training pictures; --pixel_range changes that."
        )
        return chosen

    def smallest_side(self, base: Stack) -> Stack:
        """Return the base at the smallest size that does about as well as its own.

        It keeps its size where trying others could not save time, or if it takes no other.
        """
        first, view = base.blocks[0], base.preprocessing.view
        takes_any = isinstance(first, keras.Model) and first.inputs[0].shape[1:3] == (None, None)
        pictures = sum(map(len, self._data.splits().values()))
        if not takes_any or pictures < 3 * len(self._problem.split):
            return base
        stride = round(view.height / base.map_shape(1)[1]) if len(base.map_shape(1)) == 4 else 1
        chosen, own = base, self._loss(base)
        limit = own * (1 + _TOLERATED_SHARE) + _TOLERATED_LOSS
        for share in _SIDES:
            height, width = (round(side * share / stride) * stride for side in view.shape[:2])
            variant = looking(base, dataclasses.replace(view, height=height, width=width))
            if min(height, width) < _SMALLEST_SIDE or (loss := self._loss(variant)) > limit:
                break
            chosen = variant
            if loss > own:  # The next would lose more, and is not worth trying.
                break
        if chosen is not base:
            height, width, _ = chosen.preprocessing.view.shape
            console.say(
                f"On training pictures, {height} x {width} does about as well as {view.height} x "
                f"{view.width}, and is faster. --image_size changes that."
            )
        return chosen


def looking(base: Stack, view: View) -> Stack:
    """Return a base with the view that suits a run's data."""
    own = base.preprocessing
    return base.replaced(preprocessing=Preprocessing.of(view, own.mean, own.std, own.whiten))


def with_pixel_range(base: Stack, extremes: Sequence[int]) -> Stack:
    """Return a base that is given these values for black and white."""
    view = base.preprocessing.view
    moments = moments_for(extremes[0], extremes[1], view.channels)
    return base.replaced(preprocessing=Preprocessing.of(view, *moments))
