"""A stack's layers as networks from uint8 views, with the outputs of their SavedModels."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from export.portable import description
from export.portable.files import Job
from export.portable.graph import Network
from zoo import Stack
from zoo.tasks import Classes, Labels, Task
from zoo.types import Tensor


def layer_job(stack: Stack, layer: int, views: np.ndarray) -> Job:
    """Return the job for blocks 1 to `layer` and that layer's head, checked on these views."""
    part = stack.up_to(layer, heads=[layer]).frozen()

    def outputs(inputs: Tensor) -> dict[str, Tensor]:
        maps, answers = part.propagate(inputs, layer, [layer])
        return {"features": part.pool(maps)} | (_answer(part.task, *answers) if answers else {})

    task = part.task if part.headed_layers else None
    network, about = on_views(part, outputs), description.of_stack(part)
    return Job(f"layer_{layer}", network, {"images": views}, task, about)


def on_views(stack: Stack, function: Callable[[Tensor], dict[str, Tensor]]) -> Network:
    """Return a function of preprocessed pictures as a network with the input `images`."""
    spec = tf.TensorSpec((None, *stack.preprocessing.view.shape), tf.uint8, "images")
    return Network(lambda images: function(stack.preprocessing.normalize(images)), [spec])


def _answer(task: Task, outputs: Tensor) -> dict[str, Tensor]:
    """Labels are numbers here, since LiteRT's CompiledModel and most accelerators have no text."""
    answer = {task.output: outputs}
    if task == Classes():
        answer["label"] = tf.argmax(outputs, -1, tf.int32)
    elif task == Labels():
        answer["labels"] = tf.cast(outputs > 0.5, tf.int32)
    return answer
