"""One model for each layer or part, in any of the formats."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import keras

from export import parts, publish
from export.portable import files, formats, graph, samples, stacks, telling
from export.portable.files import Job
from export.portable.int8 import FEWEST_PICTURES
from zoo import InputError, Layerwise, Stack, outputs


def save_layers(
    model: Layerwise | Stack,
    folder: str | Path,
    serving_root: str | None = None,
    overwrite: bool = False,
    *,
    format: Literal["savedmodel", "litert", "onnx"] = "savedmodel",
    precision: Literal["float32", "int8"] = "float32",
    images: Any = None,
    layer: int | None = None,
    verbose: bool = True,
) -> list[Path]:
    """Export every part or layer. Each is checked against the live model before it appears.

    SavedModels go to `folder/layer_N/VERSION`, with a `models.config`, and a version is kept while
    it is up to date. The other formats go to `folder/layer_N.tflite` or `folder/layer_N.onnx`.

    Args:
        model: A `zoo.Layerwise` or a stack. A stack's SavedModels include its ensemble and early
            exit.
        folder: Where the models go.
        serving_root: Where TF Serving sees that folder, if not at its own path.
        overwrite: Whether to replace, or add versions to, models that we did not export.
        format: `litert` and `onnx` need the extras of those names.
        precision: With `int8`, products stay in float32 where they would cost accuracy.
        images: What calibrates int8, and checks the files. For a stack, a folder, a manifest, an
            `.npz` or pictures; for a `zoo.Layerwise`, inputs as its `predict` takes arrays.
        layer: The one layer to write as a file; by default all.
        verbose: Whether to print each file's size, rate and agreement.

    Returns:
        Each file, or the folder of each SavedModel's current version.

    Raises:
        InputError: If something else is in the way, the format cannot express the model, or the
            back end is not TensorFlow.
    """
    folder = Path(folder).expanduser()
    _check(model, format, precision)
    if format == "savedmodel":
        if precision != "float32" or images is not None or layer is not None:
            raise InputError("A precision, images and a layer need the format litert or onnx.")
        write = publish.publish_stack if isinstance(model, Stack) else parts.publish_parts
        return write(model, folder, serving_root, overwrite)
    if serving_root:
        raise InputError(f"TF Serving does not take {format} files. Drop the serving root.")
    if precision == "int8" and images is None:
        raise InputError("int8 is calibrated on examples. Give a few hundred as `images`.")
    depth = model.depth if isinstance(model, Stack) else len(model.parts)
    if layer is not None and not 1 <= layer <= depth:
        raise InputError(f"There is no layer {layer}. Choose one from 1 to {depth}.")
    layers = [layer] if layer else range(1, depth + 1)
    formats.named(format)
    outputs.check(files.paths_for((f"layer_{n}" for n in layers), folder, format), overwrite)
    written = files.write_all(_jobs(model, layers, images, precision), folder, format, precision)
    if verbose:
        telling.show(written, precision, "random inputs" if images is None else "examples")
    for each in written if precision == "int8" else ():
        if each.checked.products and not each.checked.narrow:
            warnings.warn(f"{each.path} is in float32: int8 does not suit it.", stacklevel=2)
    return [each.path for each in written]


def _check(model: object, format: str, precision: str) -> None:
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            "Models are exported on the TensorFlow back end. Save the model as a .keras file, "
            "and load it under KERAS_BACKEND=tensorflow."
        )
    if not isinstance(model, Stack | Layerwise):
        raise InputError(f"`save_layers` takes a zoo.Layerwise or a zoo.Stack; got {model!r}.")
    if format not in ("savedmodel", *formats.SUFFIXES):
        raise InputError(f"The format cannot be {format!r}. Give savedmodel, litert or onnx.")
    if precision not in ("float32", "int8"):
        raise InputError(f"The precision cannot be {precision!r}. Give float32 or int8.")


def _jobs(
    model: Layerwise | Stack, layers: Sequence[int], images: Any, precision: str
) -> Iterator[Job]:
    """They are made one by one, since each has a copy of its weights."""
    if isinstance(model, Stack):
        view = model.preprocessing.view
        views = samples.noise(view) if images is None else samples.given(images, model)
        _check_count(len(views), precision)
        return (stacks.layer_job(model, layer, views) for layer in layers)
    inputs = parts.examples(model, images)
    _check_count(graph.count(inputs), precision)
    return (parts.part_job(model, layer, inputs) for layer in layers)


def _check_count(count: int, precision: str) -> None:
    if count < (fewest := FEWEST_PICTURES if precision == "int8" else 1):
        raise InputError(
            f"{precision} is checked on at least {fewest} examples, and {count} could be read. "
            "Give more, and if you can a few hundred."
        )
