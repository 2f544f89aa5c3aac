"""The signatures of each kind of exported model."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import keras
import tensorflow as tf

from zoo import Stack
from zoo.layers import Ensemble
from zoo.pictures.reading import viewer
from zoo.pictures.view import View, to_pixels
from zoo.types import Tensor

Outputs = dict[str, Tensor]
Network = Callable[[Tensor], Outputs]

_FILES = tf.TensorSpec((None,), tf.string, "image_bytes")
_PIXELS = tf.TensorSpec((None, None, None, None), tf.uint8, "images")


class Endpoint(NamedTuple):
    function: Network
    spec: tf.TensorSpec


def layer_endpoints(stack: Stack) -> dict[str, Endpoint]:
    """The last block's features, and the vote of whichever heads the stack has."""

    def whole(inputs: Tensor) -> Outputs:
        maps, votes = stack.propagate(inputs, stack.depth, stack.headed_layers)
        answer = _answer(stack, Ensemble(dtype="float32")(votes)) if votes else {}
        return {"features": stack.pool(maps), **answer}

    # A graph of its own, since a server does not always drop a head whose answer is not asked for.
    def headless(inputs: Tensor) -> Outputs:
        maps, _ = stack.propagate(inputs, stack.depth)
        return {"features": stack.pool(maps), "feature_map": maps}

    view, blocks = stack.preprocessing.view, _on_views(stack, headless)

    def alone(name: str) -> Endpoint:
        return Endpoint(lambda images: {name: blocks(_resizer(view)(images))[name]}, _PIXELS)

    return _on_pictures(stack, whole) | {name: alone(name) for name in ("features", "feature_map")}


def early_exit_endpoints(stack: Stack) -> dict[str, Endpoint]:
    def network(inputs: Tensor) -> Outputs:
        probabilities, layers = stack.exit_early(inputs)
        return {**_answer(stack, probabilities), "layer": layers}

    return _on_pictures(stack, network)


def generator_endpoints(stack: Stack) -> dict[str, Endpoint]:
    gan = stack.blocks[0]

    def draw(latents: Tensor) -> Outputs:
        return {"images": to_pixels(stack.preprocessing.unstandardize(gan.generate(latents)))}

    return {
        "serving_default": Endpoint(draw, tf.TensorSpec((None, gan.latent_size), name="latents"))
    }


def write_saved_model(endpoints: Mapping[str, Endpoint], folder: Path) -> None:
    # The archive tracks the variables that the endpoints read, and so no others.
    archive = keras.export.ExportArchive()
    for name, (function, spec) in endpoints.items():
        archive.add_endpoint(name, function, [spec])
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    archive.write_out(str(folder), options, verbose=False)


def _answer(stack: Stack, probabilities: Tensor) -> Outputs:
    label = tf.gather(list(stack.class_names), tf.argmax(probabilities, -1))
    return {"probabilities": probabilities, "label": label}


def _on_pictures(stack: Stack, network: Network) -> dict[str, Endpoint]:
    """From files and from pixels. A loaded model's functions take arguments by these names."""
    view, run = stack.preprocessing.view, _on_views(stack, network)
    return {
        "serving_default": Endpoint(lambda image_bytes: run(viewer(view)(image_bytes)), _FILES),
        "pixels": Endpoint(lambda images: run(_resizer(view)(images)), _PIXELS),
    }


def _on_views(stack: Stack, network: Network) -> Network:
    return tf.function(
        lambda views: network(stack.preprocessing.normalize(views)),
        input_signature=[tf.TensorSpec((None, *stack.preprocessing.view.shape), tf.uint8)],
        autograph=False,
    )


@functools.cache
def _resizer(view: View) -> Callable[[Tensor], Tensor]:
    """Traced once for all of a run's exports."""
    return tf.function(view.of, input_signature=[_PIXELS], autograph=False)
