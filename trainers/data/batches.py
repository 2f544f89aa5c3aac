"""tf.data pipelines of (uint8 pictures, labels). Every batch is full, so shapes are static.

A batch depends on the seed and its step alone. Each worker computes the whole batch's rows and
noise, and then reads only its own `share`.
"""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from trainers.data import augment, crops
from trainers.data.options import Augmentation
from trainers.data.readers import Reader
from trainers.data.splits import Split
from zoo.pictures.view import View
from zoo.types import Tensor

PICTURES_AT_ONCE = 8 * (os.cpu_count() or 1)
BATCHES_AT_ONCE = min(os.cpu_count() or 1, 8)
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

        return _views(plan, self.split.reader, self.view, count).map(move, BATCHES_AT_ONCE)

    def _cropped(self, plan: tf.data.Dataset, count: int) -> tf.data.Dataset:
        reader = self.split.reader

        def crop(item: Tensor, label: Tensor, flip: Tensor, *where: Tensor) -> Tensor:
            image = crops.crop(reader, item, where[0], where[1], self.view)
            return tf.cond(flip, lambda: tf.reverse(image, [1]), lambda: image), label

        def read(rows: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
            return reader.crop_items(rows, boxes=rest[-1]), *rest

        items = plan.map(read, BATCHES_AT_ONCE)
        return items.unbatch().map(crop, PICTURES_AT_ONCE).batch(count, drop_remainder=True)

    def _plan(self, steps: range, share: slice) -> Iterator[tuple[np.ndarray, ...]]:
        """For each step: rows, labels, flips, and the noise for shifts or the boxes for crops."""
        split, order = self.split, None
        flipped_first = np.random.default_rng([self.seed, 0]).integers(2, size=len(split))
        for step in steps:
            epoch, batch = divmod(step, self.per_epoch)
            epoch += self.first_epoch
            if order is None or not batch:
                order = np.random.default_rng([self.seed, 1, epoch]).permutation(len(split))
            chosen = order.take(batch * self.size + np.arange(self.size), mode="wrap")[share]
            flips = ((flipped_first[chosen] + epoch) % 2 == 1) & self.augmentation.flip
            head = split.rows[chosen], split.labels[chosen], flips
            rng = np.random.default_rng([self.seed, 2, epoch, batch])
            if self.augmentation.random_crop:
                assert split.descriptions is not None, "Crops need `decoding.decoded` pictures."
                described = split.descriptions[chosen]
                noise = rng.random((self.size, crops.NOISE))[share]
                yield *head, described, crops.boxes(described[:, :2], noise)
            else:
                yield *head, rng.random((self.size, 2), np.float32)[share]


def evaluation_batches(
    split: Split, view: View, size: int, share: slice = slice(None)
) -> tf.data.Dataset:
    """A split's views in order. The last batch is padded, and the caller drops the padding."""
    positions = np.arange(math.ceil(len(split) / size) * size).reshape(-1, size)[:, share]
    positions %= len(split)
    plan = tf.data.Dataset.from_tensor_slices((split.rows[positions], split.labels[positions]))
    return bounded(_views(plan, split.reader, view, positions.shape[1]))


def views_of(split: Split, view: View, positions: np.ndarray) -> np.ndarray:
    """The views of a few of a split's pictures, in this order."""
    few = Split(split.reader, split.rows[positions], split.labels[positions])
    return next(iter(evaluation_batches(few, view, len(few))))[0].numpy()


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


def _items(plan: tf.data.Dataset, reader: Reader) -> tf.data.Dataset:
    return plan.map(lambda rows, *rest: (reader.items(rows), *rest), BATCHES_AT_ONCE)


def _views(plan: tf.data.Dataset, reader: Reader, view: View, count: int) -> tf.data.Dataset:
    items = _items(plan, reader)
    if reader.viewed or view.keeps(reader.shape or ()):
        return items

    def frame(item: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        return view.framed(reader.picture(item, view.scale)[None])[0], *rest

    return items.unbatch().map(frame, PICTURES_AT_ONCE).batch(count, drop_remainder=True)


def bounded(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Prefetch, without tf.data's tuner.

    Its buffers may take half the machine's memory, and closing an iterator can wait many seconds
    for its thread to wake.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.prefetch(2).with_options(options)
