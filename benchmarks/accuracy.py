"""Train the documented experiments from nothing, and score their exported SavedModels.

    python -m benchmarks.accuracy DATA [NAME ...] [--seeds 0 1 2] [--keep RUNS]

DATA holds mnist.npz, fashion_mnist.npz, cifar10.npz and imagenette/.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.util.event_pb2 import Event

from benchmarks.common import record, train
from export.session import served
from trainers.data.options import DataSpec
from trainers.data.sources import open_data

_SMALL_NET = (
    "--head=conv --widths=32,64,96,128 --downsample=max_after,max_after --max_layers=4 --epochs=2"
)
_SMALL_VGG = (
    "--image_size=64 --widths=16,32,64,64,128,128,128,128 "
    "--batch_size=32 --epochs=20 --rate_drops=12,17 --learning_rate=0.02"
)
_THREE_PARTS = "--head=vgg_conv,vgg_conv,next --epochs=6.3"
_PAPERS_RECIPE = (
    "--head=conv --optimizer=sgd --weight_decay=0.0005 --initialization=uniform "
    "--batch_norm_scale --label_smoothing=0"
)

# Name: (config, data set, further flags). The schedules' epochs make their training times equal.
EXPERIMENTS = {
    "quickstart": ("quickstart", "sample", ""),
    "quickstart_mnist": ("quickstart", "mnist.npz", "--epochs=1"),
    "fashion_mnist": ("fashion_mnist", "fashion_mnist.npz", ""),
    "cifar10_fast": ("cifar10_fast", "cifar10.npz", ""),
    "cifar10_medium": ("cifar10_medium", "cifar10.npz", ""),
    "cifar10_best": ("cifar10_best", "cifar10.npz", ""),
    "cifar10_sequential": ("cifar10_fast", "cifar10.npz", "--epochs=2.5,2.5,6"),
    "cifar10_end_to_end": ("cifar10_fast", "cifar10.npz", "--schedule=end_to_end --epochs=7.5"),
    "cifar10_decoupled": ("cifar10_decoupled", "cifar10.npz", ""),
    "cifar10_decoupled_3": ("cifar10_decoupled", "cifar10.npz", _THREE_PARTS),
    **{f"small_k{k}": ("cifar10_fast", "cifar10.npz", f"{_SMALL_NET} --k={k}") for k in (1, 2, 3)},
    "small_vgg11": ("vgg11", "imagenette", _SMALL_VGG),
    "sample_defaults": ("", "sample", ""),
    "sample_papers_recipe": ("", "sample", _PAPERS_RECIPE),
    "imagenette_defaults": ("", "imagenette", "--flip"),
    "imagenette_papers_recipe": ("", "imagenette", f"--flip {_PAPERS_RECIPE}"),
}
# Sequential runs without validation, and with several epochs a layer.
_OVERHEAD_MEASURED = ("fashion_mnist", "cifar10_fast", "cifar10_medium", "cifar10_best")


def served_accuracy(version: Path, dataset: str) -> float:
    """The share of the test split's files or pixels that a SavedModel labels rightly."""
    data = open_data(DataSpec(str(dataset)))
    test = data.test
    signature = "serving_default" if test.reader.encoded else "pixels"
    with served(version) as call:
        batches = np.array_split(test.rows, max(1, len(test) // 100))
        labels = np.concatenate([call(signature, test.reader.fetch(b))["label"] for b in batches])
    return float(np.mean(labels == np.strings.encode(data.class_names)[test.labels]))


def step_seconds(folder: Path, layers: list[dict]) -> float:
    """The time in training steps alone: each layer's epochs at their median pace.

    A layer's first epoch, which traces, has no part in that pace.
    """
    (log,) = (folder / "tensorboard").iterdir()
    events = [Event.FromString(each.numpy()) for each in tf.data.TFRecordDataset(str(log))]
    total = 0.0
    for layer in layers:
        tag = f"layer_{layer['layer']}/loss"
        ends = [e.wall_time for e in events if any(v.tag == tag for v in e.summary.value)]
        paces = np.diff(ends) / np.diff([point["epoch"] for point in layer["curve"]])
        total += np.median(paces) * layer["epochs"]
    return total


def measure(name: str, data: Path, seed: int, keep: Path | None) -> None:
    config, dataset, flags = EXPERIMENTS[name]
    dataset = dataset if dataset == "sample" else str(data / dataset)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(keep or scratch, f"{name}-{seed}")
        folder.mkdir(parents=True)  # It fails on an old run, which would resume and seem quick.
        metrics = train("greedy", config, dataset, folder, *flags.split(), f"--seed={seed}")
        layers = metrics["layers"]
        exported = served_accuracy(Path(folder, f"export/layer_{len(layers)}/1"), dataset)
        in_steps = step_seconds(folder, layers) if name in _OVERHEAD_MEASURED else ""
    row = {
        "experiment": name,
        "seed": seed,
        "by_layer": " ".join(f"{x['accuracy']:.4f}" for x in layers if x["accuracy"] is not None),
        "accuracy": layers[-1]["accuracy"],
        "saved_model": exported,
        "ensemble": metrics["ensemble"]["accuracy"],
        "step_seconds": in_steps,
        "training_seconds": sum(layer["seconds"] for layer in layers),
        "command_seconds": metrics["command_seconds"],
    }
    record("accuracy", row, key=["experiment", "seed"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.names:
            measure(name, arguments.data, seed, arguments.keep)
