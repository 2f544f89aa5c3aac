"""A stack's answers for any number of files, a batch at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

import zoo
from export.cli import console
from export.cli.shared import FolderSettings
from zoo import InputError, Stack, costs
from zoo.pictures.listing import listed
from zoo.pictures.reading import stream_views
from zoo.types import Tensor


def prepared(stack: Stack, settings: FolderSettings) -> Stack:
    """A folded copy, in the precision asked for."""
    stack = stack.frozen()
    return stack if settings.precision == "float32" else zoo.layers.clone(stack, "mixed_bfloat16")


def on_views(stack: Stack, function: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    """A function of preprocessed pictures as a graph that takes any number of uint8 views."""
    spec = tf.TensorSpec((None, *stack.preprocessing.view.shape), tf.uint8)
    return tf.function(
        lambda views: function(stack.preprocessing.normalize(views)), [spec], autograph=False
    )


def answers(
    stack: Stack, function: Callable[[Tensor], Any], settings: FolderSettings
) -> Iterator[tuple[list[str], Any]]:
    """Paths, and `function` of their preprocessed pictures. Unreadable files are skipped."""
    paths, view = listed([settings.images], console.say), stack.preprocessing.view
    size, network = settings.batch_size or costs.batch_size_for(stack), on_views(stack, function)
    done = 0
    with console.Progress("Pictures", len(paths)) as progress:
        for batch, views in stream_views(paths, view, size, console.skip):
            yield batch, keras.tree.map_structure(lambda each: each.numpy(), network(views))
            progress.advance(len(batch))
            done += len(batch)
    if not done:
        raise InputError(f"--images={settings.images} has no picture that can be read. Check it.")
    if done < len(paths):
        console.say(f"Skipped {len(paths) - done:,} of {len(paths):,} files.")
