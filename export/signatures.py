"""The signatures of each kind of exported model."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from zoo import Stack
from zoo.layers import refinements
from zoo.pictures.reading import checked_levels, viewer
from zoo.pictures.scale import to_pixels
from zoo.pictures.view import View
from zoo.tasks import Classes, Labels
from zoo.types import Tensor

Outputs = dict[str, Tensor]
Network = Callable[[Tensor], Outputs]

_FILES = tf.TensorSpec((None,), tf.string, "image_bytes")


class Endpoint(NamedTuple):
    function: Network
    spec: tf.TensorSpec


def layer_endpoints(stack: Stack) -> dict[str, Endpoint]:
    """The last block's features, and the vote of whichever heads the stack has."""

    def whole(inputs: Tensor) -> Outputs:
        maps, votes = stack.propagate(inputs, stack.depth, stack.headed_layers)
        answer = _answer(stack, stack.vote(votes, stack.headed_layers)) if votes else {}
        return {"features": stack.pool(maps), **answer}

    # A graph of its own, since a server does not always drop a head whose answer is not asked for.
    def headless(inputs: Tensor) -> Outputs:
        maps, _ = stack.propagate(inputs, stack.depth)
        return {"features": stack.pool(maps), "feature_map": refinements.leading(maps)}

    view, blocks = stack.preprocessing.view, _on_views(stack, headless)

    def alone(name: str) -> Endpoint:
        return Endpoint(lambda images: {name: blocks(_resizer(view)(images))[name]}, _pixels(view))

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

    spec = tf.TensorSpec((None, gan.latent_size), name="latents")
    return {"serving_default": Endpoint(lambda latents: _even_if_empty(draw, latents), spec)}


def write_saved_model(endpoints: Mapping[str, tuple[Any, Any]], folder: Path) -> None:
    """Write a signature for each function, which comes with its input's spec or a list of them."""
    # The archive tracks the variables that the endpoints read, and so no others.
    archive = keras.export.ExportArchive()
    for name, (function, spec) in endpoints.items():
        archive.add_endpoint(name, function, tf.nest.flatten(spec))
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    archive.write_out(str(folder), options, verbose=False)


def _answer(stack: Stack, outputs: Tensor) -> Outputs:
    answer, names = {stack.task.output: outputs}, list(stack.class_names)
    if stack.task == Classes():
        answer["label"] = tf.gather(names, tf.argmax(outputs, -1))
    elif stack.task == Labels():
        given = tf.where(outputs > 0.5, [f"{name};" for name in names], "")
        answer["labels"] = tf.strings.regex_replace(tf.strings.reduce_join(given, -1), ";$", "")
    return answer


def _on_pictures(stack: Stack, network: Network) -> dict[str, Endpoint]:
    """From files and from pixels. A loaded model's functions take arguments by these names."""
    view, run = stack.preprocessing.view, _on_views(stack, network)
    look = _decoder(view)
    return {
        "serving_default": Endpoint(lambda image_bytes: run(look(image_bytes)), _FILES),
        "pixels": Endpoint(lambda images: run(_resizer(view)(images)), _pixels(view)),
    }


def _on_views(stack: Stack, network: Network) -> Network:
    def run(views: Tensor) -> Outputs:
        return network(stack.preprocessing.normalize(views))

    spec = tf.TensorSpec((None, *stack.preprocessing.view.shape), tf.uint8)
    return _traced_once(functools.partial(_even_if_empty, run), spec)


def _traced_once(function: Callable[[Tensor], Any], spec: tf.TensorSpec) -> Callable[[Tensor], Any]:
    """`function`, whose graph is made once. A `tf.function` is traced again while it is saved."""

    @functools.cache
    def graph() -> Callable[[Tensor], Any]:
        return tf.function(lambda batch: function(batch), autograph=False).get_concrete_function(
            spec
        )

    return lambda batch: function(batch) if tf.executing_eagerly() else graph()(batch)


@functools.cache
def _decoder(view: View) -> Callable[[Tensor], Tensor]:
    """Traced once for all of a run's exports."""
    return _traced_once(viewer(view, serving=True).python_function, _FILES)


def _even_if_empty(network: Network, batch: Tensor) -> Outputs:
    """Several kernels fail on an empty batch, so it gets one blank row, whose answer is dropped."""
    count = tf.shape(batch)[0]
    margins = [[0, tf.cast(count == 0, tf.int32)], *[[0, 0]] * (batch.shape.rank - 1)]
    padded = tf.ensure_shape(tf.pad(batch, margins), batch.shape)
    return {name: answer[:count] for name, answer in network(padded).items()}


def _pixels(view: View) -> tf.TensorSpec:
    return tf.TensorSpec((None, None, None, None), view.scale.dtype, "images")


@functools.cache
def _resizer(view: View) -> Callable[[Tensor], Tensor]:
    """Traced once for all of a run's exports."""

    def resize(images: Tensor) -> Tensor:
        return tf.cond(
            tf.shape(images)[0] > 0,
            lambda: view.framed(checked_levels(images, view.scale)),
            lambda: tf.zeros((0, *view.shape), tf.uint8),
        )

    return _traced_once(resize, _pixels(view))
