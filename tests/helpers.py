"""Small data sets, stacks and runs for the tests."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import zoo
from export import publish
from export.session import served
from trainers.greedy import train
from trainers.settings import GreedySettings
from zoo.architecture import Architecture, LayerDesign

ROOT = Path(__file__).parents[1]

COMMANDS = [
    *(f"trainers.{n}" for n in ("greedy", "cdbn", "constrained", "inpaint", "generate", "probe")),
    *("export", "export.features", "export.predict", "export.evaluate"),
]

# 37 training pictures are left, so no batch size divides an epoch.
TINY = {
    "widths": "4,6",
    "downsample": "max_after",
    "k": 2,
    "epochs": 2,
    "batch_size": 8,
    "validation_fraction": 0.1,
    "flip": True,
    "precision": "float32",
}

# Runs the real command, which signals itself just before the nth call of a function.
SABOTAGE = """
import os, pkgutil, runpy, sys
owner, name, nth, signal = sys.argv[1:5]
del sys.argv[1:5]
owner, calls = pkgutil.resolve_name(owner), []
original = getattr(owner, name)
def sabotaged(*args, **kwargs):
    calls.append(None)
    if len(calls) == int(nth):
        os.kill(os.getpid(), int(signal))
    return original(*args, **kwargs)
setattr(owner, name, sabotaged)
runpy.run_module("trainers.greedy", run_name="__main__")
"""


def bars(count, side=9, channels=1, seed=0):
    """Noisy pictures whose class, of three, is the height of a bright bar."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = rng.integers(0, 120, (count, side, side, channels), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[label * side // 3 : (label + 1) * side // 3] += 130
    return images, labels


def write_npz(path, **changes):
    (x_train, y_train), (x_test, y_test) = bars(41), bars(13, seed=1)
    arrays = {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test} | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def encode(pixels, kind="PNG", mode=None, **options):
    image = Image.fromarray(pixels.squeeze(-1) if pixels.shape[-1] == 1 else pixels)
    file = io.BytesIO()
    (image.convert(mode) if mode else image).save(file, kind, **options)
    return file.getvalue()


def write_folder(root, count=18, names=("a", "b", "c"), side=12, suffix="png", seed=0):
    for number, (image, label) in enumerate(zip(*bars(count, side, 3, seed), strict=True)):
        path = root / names[label] / f"{number}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(image, Image.registered_extensions()[f".{suffix.lower()}"]))
    return root


def scramble(layer, seed=0):
    """Give every weight values of its own, so that a swapped or forgotten one shows."""
    rng = np.random.default_rng(seed)
    for weight in layer.weights:
        low = 0.5 if weight.name in ("variance", "sigma") else -0.5
        weight.assign(rng.uniform(low, low + 1, weight.shape))
    return layer


def random_stack(channels=3, size=(10, 10), crop_fraction=1.0):
    designs = [
        LayerDesign(4, "max_after"),
        LayerDesign(6, head="conv"),
        LayerDesign(5, "invertible", head="mlp"),
    ]
    preprocessing = zoo.layers.Preprocessing(
        size, [0.4] * channels, [0.3] * channels, crop_fraction
    )
    stack = zoo.Stack(preprocessing, class_names=["ant", "bée", "<cat>"])
    for index in range(3):
        stack = Architecture(designs, k=2, batch_norm_scale=True).extend(stack, index)
    return scramble(stack)


def without_exports():
    return mock.patch.object(publish, "_publish", lambda stack, model, kind: model / "1")


def train_tiny(dataset, run_dir, **changes):
    return train(GreedySettings(dataset=dataset, run_dir=run_dir, **TINY | changes))


def tiny_flags(dataset, run_dir, **changes):
    flags = TINY | {"dataset": dataset, "run_dir": run_dir} | changes
    return [f"--{name}={value}" for name, value in flags.items()]


def start(*arguments, cwd=ROOT, **environment):
    """Start `python ARGUMENTS`, with its output captured."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=240):
    """A process's exit status, output and errors."""
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return process.returncode, output, errors


def metrics(run_dir):
    return json.loads(Path(run_dir, "metrics.json").read_text())


def check_servable(version):
    """Replay a version's warm-up file, as a server would. Returns how many weights it stores."""
    graph = SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0]
    assert not [op.name for op in graph.meta_info_def.stripped_op_list.op if "PyFunc" in op.name]
    assert not any(f.attr["_XlaMustCompile"].b for f in graph.graph_def.library.function)
    functions = graph.graph_def.library.function
    walks = [n for f in functions for n in f.node_def if n.op == "StatelessWhile"]
    assert not any(node.attr["_lower_using_switch_merge"].b for node in walks)
    assert not any(node.attr["executor_type"].s for f in functions for node in f.node_def)
    assert all(path.stat().st_mode & 0o044 for path in [version, *version.rglob("*")])
    records = tf.data.TFRecordDataset(str(version / "assets.extra/tf_serving_warmup_requests"))
    requests = [PredictionLog.FromString(each.numpy()).predict_log.request for each in records]
    unwarmed = set(graph.signature_def) - {"__saved_model_init_op"}
    with served(version) as call:
        for request in requests:
            name, ((key, proto),) = request.model_spec.signature_name, request.inputs.items()
            assert list(graph.signature_def[name].inputs) == [key]
            batch = tf.make_ndarray(proto)
            assert {len(each) for each in call(name, batch).values()} == {len(batch)}
            unwarmed.remove(name)
    assert not unwarmed
    stored = tf.train.list_variables(str(version / "variables/variables"))
    return sum(np.prod(shape) for name, shape in stored if "OBJECT_GRAPH" not in name)


def assert_same_weights(one, other, tolerance=0.0):
    assert len(one.weights) == len(other.weights) > 0
    for ours, theirs in zip(one.weights, other.weights, strict=True):
        np.testing.assert_allclose(
            ours.numpy(), theirs.numpy(), rtol=tolerance, atol=tolerance, err_msg=ours.path
        )
