"""tf.data pipelines of (uint8 pictures, labels). Every batch is full, so shapes are static.

A batch depends on the seed and its step alone. Each worker computes the whole batch's rows and
noise, and then reads only its own `share`.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from export.data import crops
from export.data.splits import Split
from export.data.views import BATCHES_AT_ONCE, PICTURES_AT_ONCE, bounded, viewed
from trainers.data import augment
from trainers.data.options import Augmentation
from zoo import balancing
from zoo.pictures.view import View
from zoo.types import Tensor

# A call from tf.data into Python costs as much as a small step, so each plans many.
_ROWS_AT_ONCE = 2048
_MEASURED_BATCHES = 32


@dataclasses.dataclass(frozen=True)
class TrainingBatches:
    """Shuffled, augmented batches. An epoch's last batch is topped up with its first examples.

    Epochs are counted on from `first_epoch`, so that each layer sees other orders and flips.
    """

    split: Split
    view: View
    augmentation: Augmentation
    size: int
    seed: int
    first_epoch: int = 0

    @property
    def per_epoch(self) -> int:
        return math.ceil(len(self.split) / self.size)

    def dataset(self, steps: range, share: slice = slice(None)) -> tf.data.Dataset:
        count = len(range(self.size)[share])
        example = next(self._plan(range(1), share))

        def chunks() -> Iterator[tuple[np.ndarray, ...]]:
            planned = self._plan(steps, share)
            while chunk := list(itertools.islice(planned, math.ceil(_ROWS_AT_ONCE / self.size))):
                yield tuple(map(np.stack, zip(*chunk, strict=True)))

        parts = tuple(tf.TensorSpec((None, *part.shape), part.dtype) for part in example)
        plan = tf.data.Dataset.from_generator(chunks, output_signature=parts).unbatch()
        return bounded(
            (self._cropped if self.augmentation.random_crop else self._shifted)(plan, count)
        )

    def _shifted(self, plan: tf.data.Dataset, count: int) -> tf.data.Dataset:
        def move(images: Tensor, labels: Tensor, flips: Tensor, noise: Tensor) -> Tensor:
            if self.augmentation.shift:
                images = augment.shift(images, noise, self.augmentation.shift)
            if self.augmentation.flip:
                images = augment.mirror(images, flips)
            return tf.ensure_shape(images, (count, *self.view.shape)), labels

        return viewed(plan, self.split.reader, self.view, count).map(move, BATCHES_AT_ONCE)

    def _cropped(self, plan: tf.data.Dataset, count: int) -> tf.data.Dataset:
        reader = self.split.reader

        def crop(item: Tensor, label: Tensor, flip: Tensor, *where: Tensor) -> Tensor:
            image = crops.crop(reader, item, where[0], where[1], self.view)
            return tf.cond(flip, lambda: tf.reverse(image, [1]), lambda: image), label

        def read(rows: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
            return reader.crop_items(rows, boxes=rest[-1]), *rest

        items = plan.map(read, BATCHES_AT_ONCE)
        return items.unbatch().map(crop, PICTURES_AT_ONCE).batch(count, drop_remainder=True)

    def _order(self, epoch: int) -> np.ndarray:
        """An epoch's positions. Balancing repeats some and leaves out as many others."""
        rng, labels = np.random.default_rng([self.seed, 1, epoch]), self.split.labels
        order = rng.permutation(len(labels))
        if not (self.augmentation.balance and balancing.is_uneven(labels)):
            return order
        # Evenly spaced draws, so that a picture comes as often as its weight says, give or take 1.
        ends = np.cumsum(balancing.weights(labels)[order])
        draws = (rng.random() + np.arange(len(labels))) * ends[-1] / len(labels)
        return rng.permutation(order[np.searchsorted(ends, draws).clip(max=len(labels) - 1)])

    def _plan(self, steps: range, share: slice) -> Iterator[tuple[np.ndarray, ...]]:
        """For each step: rows, labels, flips, and the noise for shifts or the boxes for crops."""
        split, order = self.split, None
        flipped_first = np.random.default_rng([self.seed, 0]).integers(2, size=len(split))
        for step in steps:
            epoch, batch = divmod(step, self.per_epoch)
            epoch += self.first_epoch
            if order is None or not batch:
                order = self._order(epoch)
            chosen = order.take(batch * self.size + np.arange(self.size), mode="wrap")[share]
            flips = ((flipped_first[chosen] + epoch) % 2 == 1) & self.augmentation.flip
            head = split.rows[chosen], split.truth[chosen], flips
            rng = np.random.default_rng([self.seed, 2, epoch, batch])
            if self.augmentation.random_crop:
                assert split.descriptions is not None, "Crops need `decoding.decoded` pictures."
                described = split.descriptions[chosen]
                noise = rng.random((self.size, crops.NOISE))[share]
                yield *head, described, crops.boxes(described[:, :2], noise)
            else:
                yield *head, rng.random((self.size, 2), np.float32)[share]


def channel_moments(split: Split, view: View, random_crop: bool) -> tuple[list[float], list[float]]:
    """Return the mean and deviation of each channel, over a fixed sample of a split's pictures."""
    plain = Augmentation(random_crop=random_crop)
    batches = TrainingBatches(split, view, plain, min(32, len(split)), seed=0)
    steps = range(min(_MEASURED_BATCHES, batches.per_epoch))
    totals = np.zeros((2, view.channels))
    for images, _ in batches.dataset(steps).as_numpy_iterator():
        pixels = images.reshape(-1, view.channels).T / 255
        totals += pixels.mean(1), np.square(pixels).mean(1)
    mean, square = totals / len(steps)
    std = np.sqrt(np.maximum(square - mean**2, 1e-4))
    # Rounded, so that they do not depend on how a processor adds.
    return mean.round(4).tolist(), std.round(4).tolist()
