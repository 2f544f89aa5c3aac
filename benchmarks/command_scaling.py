"""Each command's time and peak memory on a small input, and with ten times as much of one thing.

python -m benchmarks.command_scaling
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import record, run

USUAL = {"pictures": 1000, "classes": 10, "pixels": 24 * 24, "layers": 2}
_TRAINING = "--dataset={folder} --image_size={side} --run_dir={own} --epochs=1"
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
        "--model=fashion_mnist_greedy --dataset={folder} --output={own}",
        ["pictures", "classes"],
    ),
    "trainers.generate": (
        "--model=mnist_cdbn --images={folder} --output={own}",
        ["pictures"],
    ),
    "export": ("--model={scratch}/trainers.greedy --output={own}", ["layers"]),
    "export.features": (f"{_USING} --output={{own}}.npz", ["pictures", "pixels"]),
    "export.predict": (f"{_USING} --output={{own}}.csv", ["pictures"]),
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


def measure(grown: str, scratch: Path) -> None:
    sizes = {name: size * (10 if name == grown else 1) for name, size in USUAL.items()}
    side, folder = round(sizes["pixels"] ** 0.5), scratch / "pictures"
    write_folder(folder, sizes["pictures"], sizes["classes"], side)
    for command, (flags, growing) in COMMANDS.items():
        if grown in ("nothing", *growing):
            places = {"folder": folder, "scratch": scratch, "own": scratch / command}
            seconds, peak = run("-m", command, *flags.format(side=side, **places, **sizes).split())
            row = {"command": command, "ten_times": grown}
            record("command_scaling", row | {"seconds": seconds, "MB": round(peak)}, list(row))


if __name__ == "__main__":
    for each in ("nothing", *USUAL):
        with tempfile.TemporaryDirectory() as name:
            measure(each, Path(name))
