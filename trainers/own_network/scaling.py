"""Giving a user's trained model the calibration, or the units, that the stack's answers have."""

import keras
import numpy as np
from keras import ops

from zoo import Stack, calibration
from zoo.graphs import nodes
from zoo.graphs.placing import has_kernel
from zoo.tasks import Numbers, Task

Affine = tuple[np.ndarray, np.ndarray]


def affine_of(stack: Stack) -> Affine:
    """Return the scale and the shift (K,) that a stack applies to its last head's logits."""
    own = stack.calibrations.get(calibration.key_of([stack.depth]), calibration.Calibration())
    apply = stack.task.outputs if isinstance(stack.task, Numbers) else own
    shift = np.asarray(apply(np.zeros(len(stack.class_names), "float32")))
    scale = stack.task.std if isinstance(stack.task, Numbers) else own.scale
    return np.broadcast_to(np.asarray(scale, "float32"), shift.shape), shift


def folded_into(logits: keras.Model, affine: Affine) -> bool:
    """Put a scale and a shift into a model's last kernel, if that has the same effect."""
    scale, shift = affine
    layer = [call for call in nodes.behind(logits.outputs) if has_kernel(call)][-1].operation
    pictures = np.random.default_rng(0).random((2, *logits.input.shape[1:]), "float32")
    before, weights = np.asarray(logits(pictures)), layer.get_weights()
    if any(each.shape[-1:] != shift.shape for each in weights):
        return False
    layer.set_weights([each * scale + (shift if each.ndim == 1 else 0) for each in weights])
    if np.allclose(logits(pictures), before * scale + shift, 1e-4, 1e-4 * scale.max()):
        return True
    layer.set_weights(weights)
    return False


def followed_by(model: keras.Model, affine: Affine, task: Task | None) -> keras.Model:
    """Return a model with a scale and a shift on its logits, beneath the activation of any task."""
    (given,), (scale, shift) = model.outputs, affine
    scaling = keras.layers.Rescaling(scale.tolist(), shift.tolist(), name="output_scaling")
    given = ops.cast(given, "float32")
    outputs = task.outputs(scaling(task.logits(given))) if task else scaling(given)
    return keras.Model(model.inputs[0], outputs, name=model.name)
