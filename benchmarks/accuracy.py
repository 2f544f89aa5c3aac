"""Train the documented experiments from nothing, and score their exported SavedModels.

    python -m benchmarks.accuracy DATA [NAME ...] [--seeds 0 1 2] [--keep RUNS]

DATA holds mnist.npz, fashion_mnist.npz, cifar10.npz and imagenette/.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import record, run
from export.session import served
from trainers.data.sources import open_data
from trainers.settings import DataSettings

_SMALL_NET = (
    "--head=conv --widths=32,64,96,128 --downsample=max_after,max_after --max_layers=4 --epochs=2"
)
_SMALL_VGG = (
    "--image_size=64 --widths=16,32,64,64,128,128,128,128 "
    "--batch_size=32 --epochs=20 --rate_drops=12,17 --learning_rate=0.02"
)

# Name: (config, data set, further flags). The schedules' epochs make their training times equal.
EXPERIMENTS = {
    "quickstart": ("quickstart", "sample", ""),
    "quickstart_mnist": ("quickstart", "mnist.npz", "--epochs=1"),
    "fashion_mnist": ("fashion_mnist", "fashion_mnist.npz", ""),
    "cifar10_fast": ("cifar10_fast", "cifar10.npz", ""),
    "cifar10_best": ("cifar10_best", "cifar10.npz", ""),
    "cifar10_sequential": ("cifar10_fast", "cifar10.npz", "--epochs=3,3,6"),
    "cifar10_end_to_end": ("cifar10_fast", "cifar10.npz", "--schedule=end_to_end --epochs=7.5"),
    "cifar10_decoupled": ("cifar10_fast", "cifar10.npz", "--schedule=decoupled --epochs=4.3"),
    **{f"small_k{k}": ("cifar10_fast", "cifar10.npz", f"{_SMALL_NET} --k={k}") for k in (1, 2, 3)},
    "small_vgg11": ("vgg11", "imagenette", _SMALL_VGG),
}


def served_accuracy(version: Path, dataset: str) -> float:
    """The share of the test split's files or pixels that a SavedModel labels rightly."""
    data = open_data(DataSettings(dataset=dataset))
    test = data.test
    signature = "serving_default" if test.reader.encoded else "pixels"
    with served(version) as call:
        batches = np.array_split(test.rows, max(1, len(test) // 100))
        labels = np.concatenate([call(signature, test.reader.fetch(b))["label"] for b in batches])
    return float(np.mean(labels == np.strings.encode(data.class_names)[test.labels]))


def measure(name: str, data: Path, seed: int, keep: Path | None) -> None:
    config, dataset, flags = EXPERIMENTS[name]
    dataset = dataset if dataset == "sample" else str(data / dataset)
    flagfile = [f"--flagfile=configs/{config}.cfg"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(keep or scratch, f"{name}-{seed}")
        folder.mkdir(parents=True)  # It fails on an old run, which would resume and seem quick.
        where = [f"--dataset={dataset}", f"--run_dir={folder}", f"--seed={seed}"]
        seconds, _ = run("-m", "trainers.greedy", *flagfile, *flags.split(), *where)
        metrics = json.loads(Path(folder, "metrics.json").read_text())
        layers = metrics["layers"]
        exported = served_accuracy(Path(folder, f"export/layer_{len(layers)}/1"), dataset)
    row = {
        "experiment": name,
        "seed": seed,
        "by_layer": " ".join(f"{x['accuracy']:.4f}" for x in layers if x["accuracy"] is not None),
        "accuracy": layers[-1]["accuracy"],
        "saved_model": exported,
        "ensemble": metrics["ensemble"]["accuracy"],
        "training_seconds": sum(layer["seconds"] for layer in layers),
        "command_seconds": seconds,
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
