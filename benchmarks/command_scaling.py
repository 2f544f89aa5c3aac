"""Each command's time and peak memory on a small input, and with ten times as much of one thing.

python -m benchmarks.scaling [NAME ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import record, run

USUAL = {"pictures": 1000, "classes": 10, "pixels": 24 * 24, "layers": 2}
_TRAINING = "--dataset={folder} --image_size={side} --run_dir={scratch}/run --epochs=1"
_USING = "--model=fashion_mnist_greedy --images={folder}"
# A command, and what grows.
COMMANDS = {
    "trainers.greedy": (
        f"{_TRAINING} --widths=16 --max_layers={{layers}}",
        ["pictures", "classes", "pixels", "layers"],
    ),
    "trainers.cdbn": (f"{_TRAINING} --widths=16", ["pictures", "pixels"]),
    "trainers.constrained": (f"{_TRAINING} --widths=16 --units={{layers}}", ["pictures", "layers"]),
    "trainers.inpaint": (f"{_TRAINING} --widths=8", ["pictures", "pixels"]),
    "trainers.probe": (
        "--model=fashion_mnist_greedy --dataset={folder} --output={scratch}/probe",
        ["pictures", "classes"],
    ),
    "trainers.generate": (
        "--model=mnist_cdbn --images={folder} --output={scratch}/out",
        ["pictures"],
    ),
    "export.features": (f"{_USING} --output={{scratch}}/features.npz", ["pictures", "pixels"]),
    "export.predict": (f"{_USING} --output={{scratch}}/predictions.csv", ["pictures"]),
}


def write_folder(folder: Path, pictures: int, classes: int, side: int) -> None:
    """Each class is a pattern of its own, under noise."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(128, size=(classes, side, side, 3), dtype=np.uint8)
    for number in range(pictures):
        path = folder / str(number % classes) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = rng.integers(128, size=patterns.shape[1:], dtype=np.uint8)
        Image.fromarray(patterns[number % classes] + noise).save(path)


def measure(command: str, grown: str) -> None:
    sizes = {name: size * (10 if name == grown else 1) for name, size in USUAL.items()}
    side = round(sizes["pixels"] ** 0.5)
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(folder := Path(scratch, "pictures"), sizes["pictures"], sizes["classes"], side)
        flags = COMMANDS[command][0].format(folder=folder, scratch=scratch, side=side, **sizes)
        seconds, megabytes = run("-m", command, *flags.split())
    row = {"command": command, "ten_times": grown}
    record("scaling", row | {"seconds": seconds, "megabytes": round(megabytes)}, key=list(row))


if __name__ == "__main__":
    for name in sys.argv[1:] or COMMANDS:
        for each in ("nothing", *COMMANDS[name][1]):
            measure(name, each)
