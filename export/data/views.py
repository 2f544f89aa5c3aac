"""A split's pictures as a model sees them, in order and in batches of one size."""

import math
import os

import numpy as np
import tensorflow as tf

from export.data.readers import Reader
from export.data.splits import Split
from zoo.pictures.view import View
from zoo.types import Tensor

PICTURES_AT_ONCE = 8 * (os.cpu_count() or 1)
BATCHES_AT_ONCE = min(os.cpu_count() or 1, 8)


def evaluation_batches(
    split: Split, view: View, size: int, share: slice = slice(None)
) -> tf.data.Dataset:
    """A split's views in order. The last batch is padded, and the caller drops the padding."""
    positions = np.arange(math.ceil(len(split) / size) * size).reshape(-1, size)[:, share]
    positions %= len(split)
    plan = tf.data.Dataset.from_tensor_slices((split.rows[positions], split.truth[positions]))
    return bounded(viewed(plan, split.reader, view, positions.shape[1]))


def views_of(split: Split, view: View, positions: np.ndarray) -> np.ndarray:
    """The views of a few of a split's pictures, in this order."""
    few = split.take(positions)
    return next(iter(evaluation_batches(few, view, len(few))))[0].numpy()


def _items(plan: tf.data.Dataset, reader: Reader) -> tf.data.Dataset:
    return plan.map(lambda rows, *rest: (reader.items(rows), *rest), BATCHES_AT_ONCE)


def viewed(plan: tf.data.Dataset, reader: Reader, view: View, count: int) -> tf.data.Dataset:
    """Return batches of `count` views in place of the rows with which a plan's batches begin."""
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
