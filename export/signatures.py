"""The three signatures of an exported model."""

import functools
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from zoo import Stack
from zoo.layers import Ensemble
from zoo.pictures.decode import decode
from zoo.pictures.view import View
from zoo.types import Tensor

_FILES = tf.TensorSpec((None,), tf.string, "image_bytes")
_PIXELS = tf.TensorSpec((None, None, None, None), tf.uint8, "images")


def write_saved_model(stack: Stack, folder: Path) -> None:
    """Save a whole stack: its last block's features, and the vote of whichever heads it has."""
    stack = stack.frozen()
    view = stack.preprocessing.view
    view_files, view_pixels = _viewers(view)

    @tf.function(input_signature=[tf.TensorSpec((None, *view.shape), tf.uint8)], autograph=False)
    def network(views: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        inputs = stack.preprocessing.normalize(views)
        maps, votes = stack.propagate(inputs, stack.depth, stack.headed_layers)
        outputs = {"features": stack.pool(maps)}
        if votes:
            outputs["probabilities"] = Ensemble(dtype="float32")(votes)
            best = tf.argmax(outputs["probabilities"], -1)
            outputs["label"] = tf.gather(list(stack.class_names), best)
        return maps, outputs

    def serving_default(image_bytes: Tensor) -> dict[str, Tensor]:
        return network(view_files(image_bytes))[1]

    def pixels(images: Tensor) -> dict[str, Tensor]:
        return network(view_pixels(images))[1]

    def feature_map(images: Tensor) -> dict[str, Tensor]:
        return {"feature_map": network(view_pixels(images))[0]}

    # The archive tracks the variables that the endpoints read, and so no others.
    archive = keras.export.ExportArchive()
    archive.add_endpoint("serving_default", serving_default, [_FILES])
    archive.add_endpoint("pixels", pixels, [_PIXELS])
    archive.add_endpoint("feature_map", feature_map, [_PIXELS])
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    archive.write_out(str(folder), options, verbose=False)


@functools.cache
def _viewers(view: View) -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]:
    """Functions from files and from pixels to the view, traced once for all of a run's exports."""
    pixels = tf.function(view.of, input_signature=[_PIXELS], autograph=False)

    def files(image_bytes: Tensor) -> Tensor:
        spec = tf.TensorSpec(view.shape, tf.uint8)
        return tf.map_fn(
            lambda f: pixels(decode(f)[None])[0], image_bytes, fn_output_signature=spec
        )

    return tf.function(files, input_signature=[_FILES], autograph=False), pixels
