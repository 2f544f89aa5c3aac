"""A folder of versioned SavedModels, in which a version appears whole or not at all."""

import functools
import gc
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from export import destination, serving, signatures
from export.destination import MANIFEST
from export.locking import locked
from export.models_config import write_models_config
from export.session import served, untraced
from export.signatures import Endpoint
from zoo import Stack, storage
from zoo.inpainting import gan_of
from zoo.layers import convolution
from zoo.tasks import Choice

# Raise it when the same stack is exported differently, so that folders get the new version.
_REVISION = 4

Kind = Callable[[Stack], dict[str, Endpoint]]
Step = Callable[[Path], None]


def publish_stack(
    stack: Stack, folder: Path, serving_root: str | None = None, overwrite: bool = False
) -> list[Path]:
    """Export every layer, and whatever else the stack offers. Returns their current versions.

    Nothing is written if a model of the user's has one of their names, unless `overwrite` is set.
    """
    layers, heads = range(1, stack.depth + 1), stack.headed_layers
    models: dict[str, tuple[Stack, Kind]] = {
        f"layer_{n}": (stack.up_to(n, heads=[n]), signatures.layer_endpoints) for n in layers
    }
    if heads:
        models["ensemble"] = stack.with_exits({}), signatures.layer_endpoints
    if len(heads) > 1 and heads[-1] == stack.depth and isinstance(stack.task, Choice):
        models["early_exit"] = stack, signatures.early_exit_endpoints
    if gan_of(stack):
        models["generator"] = stack.up_to(1, heads=()), signatures.generator_endpoints
    replaced = destination.check(folder, list(models), serving_root, overwrite)
    versions = [_publish(part, folder / name, kind) for name, (part, kind) in models.items()]
    write_models_config(folder, list(models), serving_root, replaced)
    return versions


def publish_layer(stack: Stack, layer: int, folder: Path, overwrite: bool = False) -> Path:
    """Export the preprocessing, blocks 1 to `layer` and that layer's head."""
    model = folder / f"layer_{layer}"
    destination.check_model(model, overwrite)
    return _publish(stack.up_to(layer, heads=[layer]), model, signatures.layer_endpoints)


def _publish(stack: Stack, model: Path, kind: Kind) -> Path:
    write, verify = (functools.partial(step, stack, kind) for step in (_write, _verify))
    about = {key: value for key, value in stack.get_config().items() if key in ("task", "origin")}
    return add_version(model, fingerprint(stack), write, verify, stack.class_names, **about)


def add_version(
    model: Path, digest: str, write: Step, verify: Step, classes: Iterable[str] = (), **about: Any
) -> Path:
    """Add a version to a model's folder, unless its newest is up to date. Returns the current one.

    Args:
        model: The model's folder.
        digest: Changes whenever the model does.
        write: Writes the SavedModel into a folder.
        verify: Raises an error if the SavedModel in a folder is wrong.
        classes: The names that the manifest lists.
        about: Its other entries.
    """
    manifest = json.dumps(
        {"fingerprint": digest, "revision": _REVISION, "classes": list(classes)} | about
    )
    with locked(model):
        newest = destination.newest_version(model)
        if (newest / MANIFEST).is_file() and (newest / MANIFEST).read_text() == manifest:
            return newest
        # A server takes any folder with an integer name for a version, finished or not.
        draft, version = model / ".draft", model / str(int(newest.name) + 1)
        shutil.rmtree(draft, ignore_errors=True)
        try:
            with tf.device("CPU:0"), convolution.for_any_host():
                write(draft)
                storage.write_text(draft / MANIFEST, manifest)
                gc.collect()  # The traced graphs are cyclic, and would last through the check.
                verify(draft)
            for path in [*draft.rglob("*"), draft]:
                storage.flush(path)
            draft.rename(version)
            storage.flush(model)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return version


def fingerprint(stack: Stack) -> str:
    """A digest of a stack's structure and weights."""
    digest = hashlib.sha256(json.dumps(stack.get_config(), sort_keys=True).encode())
    for weight in stack.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()


def _write(stack: Stack, kind: Kind, draft: Path) -> None:
    endpoints = kind(stack.frozen())
    signatures.write_saved_model(endpoints, draft)
    serving.write_warmup(draft, draft.parent.name, endpoints, stack.preprocessing.view)


def _verify(stack: Stack, kind: Kind, version: Path) -> None:
    """Load a draft as a server would, and hold its answer against the live stack's."""
    endpoints, view = kind(stack), stack.preprocessing.view
    name = "pixels" if "pixels" in endpoints else "serving_default"
    batch = serving.example(endpoints[name].spec, view)
    with untraced():  # For one small batch, that takes far less time than tracing.
        live = endpoints[name].function(tf.constant(batch))
    with served(version) as call:
        exported = call(name, batch)
        # A stack's models share one decoder, which takes a second to start.
        if stack.depth == 1:
            call("serving_default", serving.example(endpoints["serving_default"].spec, view))
    keys = exported.keys() & {"features", stack.task.output, "images"}
    check_agreement(version, exported, live, keys)


def check_agreement(
    version: Path, exported: Any, live: Any, keys: Iterable[str], share: float = 1e-3
) -> None:
    """Raise a RuntimeError unless an export's outputs with these names are the live model's.

    They may differ by this `share` of the largest value.
    """
    for key in sorted(keys):
        ours, theirs = (np.asarray(each[key], float) for each in (exported, live))
        tolerance = 1 if key == "images" else share * np.abs(theirs).max()
        if not np.allclose(ours, theirs, atol=tolerance, equal_nan=True):
            raise RuntimeError(f"{version} does not give the {key} of the model it was made from.")
