"""What is exported for each part of a `zoo.Layerwise`."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from export import destination, publish, signatures
from export.models_config import write_models_config
from export.portable.files import Job
from export.portable.graph import Arrays, Network
from export.session import served
from zoo import InputError, Layerwise
from zoo.graphs.cutting import alone
from zoo.types import Tensor

# Open lengths in the batch that an export is checked on. A model may have a least or a greatest.
_CHECKED_LENGTHS = 64, 4, 256
_MOST_EXAMPLES = 256

Signature = tuple[Callable[..., dict[str, Tensor]], list[tf.TensorSpec]]


def publish_parts(
    model: Layerwise, folder: Path, serving_root: str | None, overwrite: bool
) -> list[Path]:
    """Write a SavedModel for every part, and a `models.config`. Returns the current versions."""
    names = [f"layer_{number}" for number in range(1, len(model.parts) + 1)]
    replaced = destination.check(folder, names, serving_root, overwrite)
    versions = [_publish(model, depth, folder / name) for depth, name in enumerate(names, 1)]
    write_models_config(folder, names, serving_root, replaced)
    return versions


def part_job(local: Layerwise, depth: int, inputs: Arrays) -> Job:
    """Return the job for a file that gives both a part's predictions and its features."""
    function, specs = _signatures(local, depth)["everything"]
    free = [tf.TensorSpec((None, *each.shape[1:]), each.dtype, each.name) for each in specs]
    return Job(f"layer_{depth}", Network(function, free), inputs, description={"layer": depth})


def examples(local: Layerwise, given: Any) -> Arrays:
    """Return a sample of the arrays that `predict` would take, by name; or else random ones."""
    function, specs = _signatures(local, 1)["serving_default"]
    if given is None:
        batch, _ = _example_with_answer(function, specs, count=4)
        return batch
    if isinstance(given, dict) and given.keys() == {spec.name for spec in specs}:
        given = [given[spec.name] for spec in specs]
    arrays = [np.asarray(each) for each in keras.tree.flatten(given)]
    fitting = len(arrays) == len(specs) and all(
        each.ndim and spec.shape[1:].is_compatible_with(each.shape[1:])
        for each, spec in zip(arrays, specs, strict=True)
    )
    if not fitting or len({len(each) for each in arrays}) > 1:
        shapes = ", ".join(str(tuple(spec.shape)) for spec in specs)
        raise InputError(f"For a zoo.Layerwise, `images` are arrays of the shapes {shapes}.")
    chosen = np.random.default_rng(0).permutation(len(arrays[0]))[:_MOST_EXAMPLES]
    pairs = zip(specs, arrays, strict=True)
    return {spec.name: each[chosen].astype(spec.dtype.as_numpy_dtype) for spec, each in pairs}


def _publish(local: Layerwise, depth: int, model: Path) -> Path:
    found = _signatures(local, depth)
    del found["everything"]

    def write(draft: Path) -> None:
        signatures.write_saved_model(found, draft)

    function, specs = found["serving_default"]

    def verify(draft: Path) -> None:
        batch, live = _example_with_answer(function, specs)
        with served(draft) as call:
            exported = call("serving_default", batch)
        # In 16 bits, the operations that a server fuses round visibly differently.
        narrow = any("16" in each.compute_dtype for each in local._flatten_layers())
        publish.check_agreement(draft, exported, live, exported, 0.1 if narrow else 1e-3)

    # The graph stands for the structure, since a user's layer need not have a config.
    digest = hashlib.sha256()
    graph = tf.function(function, autograph=False).get_concrete_function(*specs).graph
    for node in graph.as_graph_def().node:
        node.name, node.input[:] = "", []
        digest.update(node.SerializeToString(deterministic=True))
    for layer in (*local.parts[:depth], *local.heads[depth - 1 : depth]):
        for weight in layer.weights:
            digest.update(np.asarray(weight).tobytes())
    return publish.add_version(model, digest.hexdigest(), write, verify)


def _signatures(local: Layerwise, depth: int) -> dict[str, Signature]:
    parts, is_last = local.parts[:depth], depth == len(local.parts)
    first, own = parts[0], parts[-1]

    def through(chosen: Sequence[keras.Model], tensors: Sequence[Tensor]) -> Any:
        pairs = zip(tensors, chosen[0].inputs, strict=True)
        passed = alone([tf.cast(tensor, spec.dtype) for tensor, spec in pairs])
        if isinstance(chosen[0].input, dict):
            passed = keras.tree.pack_sequence_as(chosen[0].input, keras.tree.flatten(passed))
        for part in chosen:
            passed = part(passed, training=False)
        return passed

    def answered(passed: Any) -> dict[str, Tensor]:
        answer = passed if is_last else local.heads[depth - 1](passed, training=False)
        flat = keras.tree.flatten(answer)
        if len(flat) == 1:
            return _named(["predictions"], flat)
        paths = ["/".join(map(str, path)) for path, _ in keras.tree.flatten_with_path(answer)]
        return _named(paths if isinstance(answer, dict) else local.output_names or paths, flat)

    def predictions(*inputs: Tensor) -> dict[str, Tensor]:
        return answered(through(parts, inputs))

    def everything(*inputs: Tensor) -> dict[str, Tensor]:
        passed = through(parts, inputs)
        return answered(passed) if is_last else _features(passed) | answered(passed)

    def features(*inputs: Tensor) -> dict[str, Tensor]:
        return _features(through(parts, inputs))

    def part(*inputs: Tensor) -> dict[str, Tensor]:
        return _features(through([own], inputs))

    inputs = _specs([each.name for each in first.inputs], first.inputs)
    taken = _specs(_feature_names(len(own.inputs)), own.inputs) if depth > 1 else inputs
    return {
        "serving_default": (predictions, inputs),
        "features": (features, inputs),
        "part": (part, taken),
        "everything": (everything, inputs),
    }


def _feature_names(count: int) -> list[str]:
    return ["features", *(f"features_{number}" for number in range(2, count + 1))]


def _features(passed: Any) -> dict[str, Tensor]:
    flat = keras.tree.flatten(passed)
    return _named(_feature_names(len(flat)), flat)


def _named(names: Sequence[str], tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {n: tf.cast(t, _served_type(t.dtype.name)) for n, t in zip(names, tensors, strict=True)}


def _specs(names: Sequence[str], inputs: Sequence[Any]) -> list[tf.TensorSpec]:
    pairs = zip(names, inputs, strict=True)
    return [tf.TensorSpec(each.shape, _served_type(each.dtype), name) for name, each in pairs]


def _served_type(dtype: str) -> str:
    """TF Serving's REST interface has no floats of 16 bits."""
    return "float32" if dtype.endswith("float16") else dtype


def _example_with_answer(
    function: Any, specs: list[tf.TensorSpec], count: int = 1
) -> tuple[Any, Any]:
    """A batch by the inputs' names, at the first length that the model takes, and its answer."""

    def at(length: int) -> tuple[Any, Any]:
        batch = {spec.name: _example(spec, length, count) for spec in specs}
        return batch, function(*map(tf.constant, batch.values()))

    for length in _CHECKED_LENGTHS[:-1]:
        with contextlib.suppress(tf.errors.OpError, ValueError):
            return at(length)
    return at(_CHECKED_LENGTHS[-1])


def _example(spec: tf.TensorSpec, open_length: int, count: int) -> np.ndarray:
    shape = [spec.shape[0] or count, *(length or open_length for length in spec.shape[1:])]
    if spec.dtype == tf.string:
        return np.full(shape, "text", object)
    values = np.random.default_rng(0).random(shape) if spec.dtype.is_floating else np.ones(shape)
    return values.astype(spec.dtype.as_numpy_dtype)
