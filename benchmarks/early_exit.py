"""The early-exit SavedModel beside the last layer's, on CIFAR-10's test pictures.

    python -m benchmarks.early_exit DATA RUNS

The stack is trained in RUNS, or found there.
"""

import functools
import sys
from pathlib import Path

import numpy as np

from benchmarks.common import best_in_turn, record, train
from export.session import served


def measure(dataset: Path, folder: Path) -> None:
    metrics = train("greedy", "cifar10_early_exit", dataset, folder)
    images = np.load(dataset)["x_test"]
    last, early = metrics["layers"][-1], metrics["early_exit"]

    def answer(call, batches) -> None:
        for batch in batches:
            call("pixels", batch)

    def newest(name: str) -> Path:
        return max((folder / "export" / name).iterdir(), key=lambda version: int(version.name))

    with served(newest("early_exit")) as exiting, served(newest(f"layer_{last['layer']}")) as whole:
        for size, count in ((1, 1000), (64, 9984)):
            batches = np.split(images[:count], count // size)
            works = [functools.partial(answer, call, batches) for call in (exiting, whole)]
            quick, slow = best_in_turn(works, repeats=2)
            row = {
                "batch": size,
                "accuracy": early["accuracy"],
                "whole_accuracy": last["accuracy"],
                "arithmetic": early["arithmetic"],
                "per_second": count / quick,
                "whole_per_second": count / slow,
            }
            record("early_exit", row, key=["batch"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    measure(Path(sys.argv[1], "cifar10.npz"), Path(sys.argv[2], "cifar10_early_exit"))
