"""Augmentations of a whole batch, as pure functions of it and of uniform noise from [0, 1)."""

import tensorflow as tf

from zoo.types import Tensor


def shift(images: Tensor, noise: Tensor, pixels: int) -> Tensor:
    """Move each of (B, H, W, C) by up to `pixels` each way, on black. `noise` is (B, 2)."""
    _, height, width, _ = images.shape
    pixels = min(pixels, height - 1, width - 1)
    margin = [[0, 0], [pixels, pixels], [pixels, pixels], [0, 0]]
    padded = tf.pad(images, margin)
    corners = tf.cast(noise * (2 * pixels + 1), tf.int32)
    rows = tf.gather(padded, corners[:, :1] + tf.range(height), axis=1, batch_dims=1)
    return tf.gather(rows, corners[:, 1:] + tf.range(width), axis=2, batch_dims=1)


def mirror(images: Tensor, chosen: Tensor) -> Tensor:
    """Flip the chosen ones of (B, H, W, C) from left to right."""
    count = tf.shape(images)[0]
    both = tf.concat([images, tf.reverse(images, [2])], 0)
    return tf.gather(both, tf.range(count) + count * tf.cast(chosen, tf.int32))
