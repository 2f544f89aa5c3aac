"""tf.data pipelines of (uint8 pictures, labels). Every batch is full, so shapes are static.

A batch depends on the seed and its step alone. Each worker computes the whole batch's rows and
noise, and then reads only its own `share`.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from trainers.data import augment
from trainers.data.readers import Reader
from trainers.data.splits import Split
from trainers.settings.common import PictureSettings
from zoo.pictures.view import View
from zoo.types import Tensor

_PARALLEL = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": True}


@dataclasses.dataclass(frozen=True)
class TrainingBatches:
    """Shuffled, augmented batches. An epoch's last batch is topped up with its first examples.

    Epochs are counted on from `first_epoch`, so that each layer sees other orders and flips.
    """

    split: Split
    view: View
    settings: PictureSettings
    size: int
    seed: int
    first_epoch: int = 0

    @property
    def per_epoch(self) -> int:
        return math.ceil(len(self.split) / self.size)

    def dataset(self, steps: range, share: slice = slice(None)) -> tf.data.Dataset:
        settings, reader, view = self.settings, self.split.reader, self.view
        count = len(range(self.size)[share])
        signature = (
            tf.TensorSpec((count,), tf.int64),
            tf.TensorSpec((count,), tf.int32),
            tf.TensorSpec((count,), tf.bool),
            tf.TensorSpec((count, 2 + augment.CROP_NOISE), tf.float32),
        )

        def crop(item: Tensor, label: Tensor, flip: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
            if reader.encoded:
                return augment.random_crop_of_file(item, noise[2:], view), label, flip, noise
            return augment.random_crop(reader.picture(item), noise[2:], view), label, flip, noise

        def move(images: Tensor, labels: Tensor, flips: Tensor, noise: Tensor) -> Tensor:
            if settings.shift and not settings.random_crop:
                images = augment.shift(images, noise[:, :2], settings.shift)
            if settings.flip:
                images = augment.mirror(images, flips)
            return tf.ensure_shape(images, (count, *view.shape)), labels

        plan = tf.data.Dataset.from_generator(
            lambda: self._plan(steps, share), output_signature=signature
        )
        if settings.random_crop:
            crops = _items(plan, reader).unbatch().map(crop, **_PARALLEL)
            dataset = crops.batch(count, drop_remainder=True)
        else:
            dataset = _views(plan, reader, view, count)
        return _bounded(dataset.map(move, **_PARALLEL))

    def _plan(self, steps: range, share: slice) -> Iterator[tuple[np.ndarray, ...]]:
        split, order = self.split, None
        flipped_first = np.random.default_rng([self.seed, 0]).integers(2, size=len(split))
        for step in steps:
            epoch, batch = divmod(step, self.per_epoch)
            epoch += self.first_epoch
            if order is None or not batch:
                order = np.random.default_rng([self.seed, 1, epoch]).permutation(len(split))
            chosen = order.take(batch * self.size + np.arange(self.size), mode="wrap")[share]
            rng = np.random.default_rng([self.seed, 2, epoch, batch])
            noise = rng.random((self.size, 2 + augment.CROP_NOISE), np.float32)[share]
            flips = (flipped_first[chosen] + epoch) % 2 == 1
            yield split.rows[chosen], split.labels[chosen], flips, noise


def evaluation_batches(
    split: Split, view: View, size: int, share: slice = slice(None)
) -> tf.data.Dataset:
    """A split's views in order. The last batch is padded, and the caller drops the padding."""
    positions = np.arange(math.ceil(len(split) / size) * size).reshape(-1, size)[:, share]
    positions %= len(split)
    plan = tf.data.Dataset.from_tensor_slices((split.rows[positions], split.labels[positions]))
    return _bounded(_views(plan, split.reader, view, positions.shape[1]))


def _items(plan: tf.data.Dataset, reader: Reader) -> tf.data.Dataset:
    return plan.map(lambda rows, *rest: (reader.items(rows), *rest), **_PARALLEL)


def _views(plan: tf.data.Dataset, reader: Reader, view: View, count: int) -> tf.data.Dataset:
    items = _items(plan, reader)
    if reader.viewed or view.keeps(reader.shape or ()):
        return items

    def look(item: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        return view.of(reader.picture(item)[None])[0], *rest

    return items.unbatch().map(look, **_PARALLEL).batch(count, drop_remainder=True)


def _bounded(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Prefetch, without letting the tuner's buffers take half the machine's memory."""
    options = tf.data.Options()
    options.autotune.ram_budget = 2**30
    return dataset.prefetch(2).with_options(options)
