"""`photos.cfg` beside `transformers` with scikit-learn: whole commands, on the same splits.

    python -m benchmarks.photos DATA [SET ...] [--base NAME] [--ours WAY ...] [--peers WAY ...]

DATA holds imagenette/, caltech101/, and the .npz files of Fashion-MNIST, CIFAR-10 and MNIST. Of
those three, the first 100 training and the first 200 test pictures of each class are used. It needs
the `benchmark` and `hub` extras. The base is downloaded before anything is timed. Our way `again`
follows `default` in the same run directory, after 1% more pictures have been added to a folder.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import zoo
from benchmarks.common import processor_kind, record, train
from trainers.data import sources
from trainers.data.options import DataSpec

SETS = "imagenette", "caltech101", "fashion_mnist", "cifar10", "mnist"
A_CLASS = {"train": 100, "test": 200}
WAYS = {"default": [], "again": [], "float32": ["--precision=float32"], "tuned": ["--tune=always"]}


def prepared(data: Path, name: str, folder: Path) -> tuple[Path, Path]:
    """A set as we take it, and its splits as the peer takes them."""
    arrays, splits = {}, folder / "splits.npz"
    if (data / name).is_dir():
        found = sources.open_data(DataSpec(str(data / name), validation_fraction=0))
        for side, split in found.splits().items():
            arrays[f"x_{side}"] = [split.reader.name(row) for row in split.rows]
            arrays[f"y_{side}"] = split.labels
    else:
        whole = np.load(data / f"{name}.npz")
        for side, count in A_CLASS.items():
            labels = whole[f"y_{side}"].ravel()
            rows = np.concatenate([np.flatnonzero(labels == each)[:count] for each in range(10)])
            arrays |= {f"x_{side}": whole[f"x_{side}"][rows], f"y_{side}": labels[rows]}
    np.savez(splits, **arrays)
    is_folder = (data / name).is_dir()
    return shutil.copytree(data / name, folder / name) if is_folder else splits, splits


def add_pictures(splits: Path, data: Path, copy: Path) -> None:
    """Add every hundredth training picture to a copy of a folder again, as its left half."""
    for path in map(Path, np.load(splits)["x_train"][::100]):
        with Image.open(path) as picture:
            half = picture.crop((0, 0, picture.width // 2, picture.height))
            half.save((copy / path.relative_to(data)).with_name(f"half_{path.stem}.png"))


def peer(base: str, splits: Path, precision: str) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.photos_peer", base, splits]
    started = time.perf_counter()
    said = subprocess.check_output(command + ["--bfloat16"] * (precision == "bfloat16"))
    return {"accuracy": float(said.split()[-1]), "seconds": time.perf_counter() - started}


def ours(base: str, dataset: Path, folder: Path, *flags: str) -> dict[str, float]:
    found = train("greedy", "photos", dataset, folder, f"--base=hf://{base}", *flags)
    last = found["layers"][-1]
    return {
        "accuracy": last["accuracy"],
        "seconds": found["command_seconds"],
        "side": zoo.load(folder).preprocessing.view.height,
        "calibration_error": last["calibration_error"],
        "tuned": found.get("tuning", {}).get("kept", ""),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--base", default="facebook/dinov2-small")
    parser.add_argument("--ours", nargs="*", choices=WAYS, default=["default"])
    parser.add_argument("--peers", nargs="*", default=["float32", "bfloat16"])
    parser.add_argument("--keep", type=Path, help="A folder in which the runs are left.")
    given = parser.parse_args()
    zoo.load(f"hf://{given.base}")
    blank = dict.fromkeys(("accuracy", "seconds", "side", "calibration_error", "tuned"), "")
    for name in given.sets:
        with tempfile.TemporaryDirectory() as folder:
            dataset, splits = prepared(given.data, name, Path(folder))
            found = {f"peer {each}": peer(given.base, splits, each) for each in given.peers}
            for way in given.ours:
                if way == "again":
                    add_pictures(splits, given.data / name, dataset)
                run = Path(folder, "default" if way == "again" else way)
                found[way] = ours(given.base, dataset, run, *WAYS[way])
                if given.keep and way != "again":
                    shutil.copytree(run, given.keep / f"{name}-{Path(given.base).name}-{way}")
        for way, figures in found.items():
            row = {"set": name, "base": given.base, "way": way, "processor": processor_kind()}
            record("photos", row | blank | figures, key=list(row))


if __name__ == "__main__":
    main()
