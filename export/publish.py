"""A folder of versioned SavedModels, in which a version appears whole or not at all."""

import gc
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import text_encoding

from export.session import served
from export.signatures import write_saved_model
from zoo import Stack, storage

MANIFEST = "assets.extra/layerwise.json"


def publish_stack(stack: Stack, folder: Path) -> list[Path]:
    """Export every layer and, given a head, the ensemble. Returns their current versions."""
    versions = [publish_layer(stack, layer, folder) for layer in range(1, stack.depth + 1)]
    if stack.headed_layers:
        versions.append(_publish(stack, folder / "ensemble"))
    write_models_config(folder, [version.parent.name for version in versions])
    return versions


def publish_layer(stack: Stack, layer: int, folder: Path) -> Path:
    """Export the preprocessing, blocks 1 to `layer` and that layer's head."""
    return _publish(stack.up_to(layer, heads=[layer]), folder / f"layer_{layer}")


def write_models_config(folder: Path, names: list[str]) -> None:
    """Write the file for TF Serving's --model_config_file."""
    lines = ["model_config_list {"]
    for name in names:
        path = text_encoding.CEscape(bytes(folder.resolve() / name), as_utf8=False)
        lines.append(
            f'  config {{ name: "{name}" base_path: "{path}" model_platform: "tensorflow" }}'
        )
    storage.write_text(folder / "models.config", "\n".join([*lines, "}\n"]))


def _publish(stack: Stack, model: Path) -> Path:
    """Add a version to a model's folder, unless its newest already holds this stack."""
    model.mkdir(parents=True, exist_ok=True)
    manifest = json.dumps({"fingerprint": fingerprint(stack), "classes": list(stack.class_names)})
    numbers = [int(path.name) for path in model.iterdir() if path.name.isdecimal()]
    newest = model / str(max(numbers, default=0))
    if (newest / MANIFEST).is_file() and (newest / MANIFEST).read_text() == manifest:
        return newest
    # A server takes any folder with an integer name for a version, finished or not.
    draft, version = model / ".draft", model / str(int(newest.name) + 1)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with tf.device("CPU:0"):
            write_saved_model(stack, draft)
            storage.write_text(draft / MANIFEST, manifest)
            gc.collect()  # The traced graphs are cyclic, and would last through the check.
            _verify(stack, draft)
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


def _verify(stack: Stack, version: Path) -> None:
    """Load a draft as a server would, and hold its answer against the live stack's."""
    picture = np.random.default_rng(0).integers(0, 256, (1, *stack.preprocessing.view.shape), "u1")
    with served(version) as call:
        exported = call("pixels", picture)["features"]
    live = stack.features(picture)
    if not np.allclose(exported, live, atol=1e-3 * np.abs(live).max(), equal_nan=True):
        raise RuntimeError(f"{version} does not give the features of the stack it was made from.")
