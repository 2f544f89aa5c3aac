"""What `--dataset` names."""

import re
from pathlib import Path

from trainers.data.folder import read_folder
from trainers.data.npz import read_npz
from trainers.data.splits import Data, divided
from trainers.settings import DataSettings
from zoo import InputError

_SAMPLE = Path(__file__).parent / "sample" / "fashion_mnist.npz"


def is_path(dataset: str) -> bool:
    return dataset not in ("sample", "") and Path(dataset).exists()


def default_folder(purpose: str, dataset: str) -> Path:
    """Where results go unless a flag says otherwise."""
    name = Path(dataset).resolve().stem if is_path(dataset) else dataset
    return Path("runs", re.sub(r"[^\w.-]+", "_", f"{purpose}-{name}"))


def open_data(settings: DataSettings) -> Data:
    """The data set, divided into its splits. No picture has been decoded yet."""
    return divided(_source(settings), settings)


def _source(settings: DataSettings) -> Data:
    name, path = settings.dataset, Path(settings.dataset)
    if name == "sample":
        return read_npz(_SAMPLE, settings.needs_labels)
    if is_path(name):
        read = read_folder if path.is_dir() else read_npz
        return read(path.absolute(), settings.needs_labels)
    if not name or name.startswith((".", "/")) or path.suffix.lower() == ".npz":
        raise InputError(f"--dataset={name} does not exist. Check the path.")
    # TFDS takes a second to import.
    from trainers.data.tfds import read_tfds

    return read_tfds(settings)
