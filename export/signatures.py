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

_FILES = tf.TensorSpec((None,), tf.string, "image_bytes")
_PIXELS = tf.TensorSpec((None, None, None, None), tf.uint8, "images")


class Endpoint(NamedTuple):
    function: Callable[[Tensor], Outputs]
    spec: tf.TensorSpec


def layer_endpoints(stack: Stack) -> dict[str, Endpoint]:
    """The last block's features, and the vote of whichever heads the stack has."""

    def network(inputs: Tensor) -> Outputs:
        maps, votes = stack.propagate(inputs, stack.depth, stack.headed_layers)
        answer = _answer(stack, Ensemble(dtype="float32")(votes)) if votes else {}
        return {"feature_map": maps, "features": stack.pool(maps), **answer}

    usual = ["features", *["probabilities", "label"] * bool(stack.headed_layers)]
    return _on_pictures(stack, network, usual, alone=["features", "feature_map"])


def early_exit_endpoints(stack: Stack) -> dict[str, Endpoint]:
    def network(inputs: Tensor) -> Outputs:
        probabilities, layers = stack.exit_early(inputs)
        return {**_answer(stack, probabilities), "layer": layers}

    return _on_pictures(stack, network, ["probabilities", "label", "layer"], alone=[])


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


def _on_pictures(
    stack: Stack, network: Callable[[Tensor], Outputs], usual: list[str], alone: list[str]
) -> dict[str, Endpoint]:
    """The `usual` outputs from files and from pixels, and a signature for each output `alone`."""
    view = stack.preprocessing.view

    @tf.function(input_signature=[tf.TensorSpec((None, *view.shape), tf.uint8)], autograph=False)
    def on_views(views: Tensor) -> Outputs:
        return network(stack.preprocessing.normalize(views))

    def endpoint(names: list[str], spec: tf.TensorSpec) -> Endpoint:
        def run(batch: Tensor) -> Outputs:
            outputs = on_views((viewer if spec is _FILES else _resizer)(view)(batch))
            return {name: outputs[name] for name in names}

        # A loaded model's functions take their argument by its Python name.
        by_name = {"image_bytes": lambda image_bytes: run(image_bytes)}
        return Endpoint(by_name.get(spec.name, lambda images: run(images)), spec)

    both = {"serving_default": endpoint(usual, _FILES), "pixels": endpoint(usual, _PIXELS)}
    return both | {name: endpoint([name], _PIXELS) for name in alone}


@functools.cache
def _resizer(view: View) -> Callable[[Tensor], Tensor]:
    """Traced once for all of a run's exports."""
    return tf.function(view.of, input_signature=[_PIXELS], autograph=False)
