"""A folder of versioned SavedModels, in which a version appears whole or not at all."""

import contextlib
import fcntl
import gc
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from export import serving, signatures
from export.session import served
from export.signatures import Endpoint
from zoo import Stack, storage
from zoo.inpainting import gan_of

MANIFEST = "assets.extra/layerwise.json"
# Raise it when the same stack is exported differently, so that folders get the new version.
_REVISION = 3

Kind = Callable[[Stack], dict[str, Endpoint]]


def publish_stack(stack: Stack, folder: Path, serving_root: str | None = None) -> list[Path]:
    """Export every layer, and whatever else the stack offers. Returns their current versions."""
    versions = [publish_layer(stack, layer, folder) for layer in range(1, stack.depth + 1)]
    heads = stack.headed_layers
    if heads:
        versions.append(_publish(stack.with_exits({}), folder / "ensemble"))
    if len(heads) > 1 and heads[-1] == stack.depth:
        versions.append(_publish(stack, folder / "early_exit", signatures.early_exit_endpoints))
    if gan_of(stack):
        own = stack.up_to(1, heads=())
        versions.append(_publish(own, folder / "generator", signatures.generator_endpoints))
    serving.write_models_config(folder, [version.parent.name for version in versions], serving_root)
    return versions


def publish_layer(stack: Stack, layer: int, folder: Path) -> Path:
    """Export the preprocessing, blocks 1 to `layer` and that layer's head."""
    return _publish(stack.up_to(layer, heads=[layer]), folder / f"layer_{layer}")


def _publish(stack: Stack, model: Path, kind: Kind = signatures.layer_endpoints) -> Path:
    """Add a version to a model's folder, unless its newest already holds this stack."""
    about = {"fingerprint": fingerprint(stack), "revision": _REVISION}
    manifest = json.dumps(about | {"classes": list(stack.class_names)})
    with _held(model):
        numbers = [int(path.name) for path in model.iterdir() if path.name.isdecimal()]
        newest = model / str(max(numbers, default=0))
        if (newest / MANIFEST).is_file() and (newest / MANIFEST).read_text() == manifest:
            return newest
        # A server takes any folder with an integer name for a version, finished or not.
        draft, version = model / ".draft", model / str(int(newest.name) + 1)
        shutil.rmtree(draft, ignore_errors=True)
        try:
            with tf.device("CPU:0"):
                _write(stack, kind, draft)
                storage.write_text(draft / MANIFEST, manifest)
                gc.collect()  # The traced graphs are cyclic, and would last through the check.
                _verify(stack, kind, draft)
            for path in [*draft.rglob("*"), draft]:
                storage.flush(path)
            draft.rename(version)
            storage.flush(model)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return version


@contextlib.contextmanager
def _held(folder: Path) -> Iterator[None]:
    """Make a folder, and wait for any other process that is exporting into it."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Network file systems lock no folders.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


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
    live = endpoints[name].function(tf.constant(batch))
    with served(version) as call:
        exported = call(name, batch)
        # A stack's models share one decoder, which takes a second to start.
        if stack.depth == 1:
            call("serving_default", serving.example(endpoints["serving_default"].spec, view))
    for key in sorted(exported.keys() & {"features", "probabilities", "images"}):
        ours, theirs = (np.asarray(each[key], float) for each in (exported, live))
        tolerance = 1 if key == "images" else 1e-3 * np.abs(theirs).max()
        if not np.allclose(ours, theirs, atol=tolerance, equal_nan=True):
            raise RuntimeError(f"{version} does not give the {key} of the stack it was made from.")
