"""What a data set's name stands for: a folder, a manifest, an `.npz`, the sample, or TFDS's."""

import dataclasses
import difflib
import re
from collections.abc import Sequence
from pathlib import Path

from export.data import table
from export.data.choices import ManifestSpec, SourceSpec
from export.data.folder import read_folder
from export.data.manifest import read_manifest
from export.data.npz import read_npz
from export.data.splits import Data
from zoo import InputError
from zoo.pictures.listing import Walk

SAMPLE = Path(__file__).parent / "sample" / "fashion_mnist.npz"


def is_path(dataset: str) -> bool:
    """Whether a value of `--dataset` is a file or folder, and not the name of a data set."""
    return dataset not in ("sample", "") and Path(dataset).exists()


def is_manifest(dataset: str) -> bool:
    """Whether a value of `--dataset` names a table of pictures."""
    return Path(dataset).suffix.lower() in table.SUFFIXES and Path(dataset).is_file()


def titled(manifest: str, names: Sequence[str]) -> tuple[str, ...] | None:
    """Return those of these names that are titles of a manifest's columns, if any are."""
    keys = {column.key for column in table.read_table(Path(manifest)).columns}
    return tuple(name for name in names if table.key_of(name) in keys) or None


def read_any(spec: SourceSpec, prepare: bool = True) -> Data:
    """Read a data set's chosen classes. `prepare` lets TFDS download and convert one."""
    name, path = spec.dataset, Path(spec.dataset)
    if found := read_local(
        name, spec, needs_labels=spec.needs_labels, classes_named=bool(spec.classes)
    ):
        return found.only(spec.classes)
    # A TFDS name may have a slash and a version, as in emnist/letters:3.1.0.
    if not re.fullmatch(r"\w+(/[\w.=-]+)?(:[\d.*]+)?", name) or Path(path.parts[0]).exists():
        raise InputError(f"--dataset={name} does not exist. {suggestion(path)}")
    # TFDS takes a second to import.
    from export.data import tfds

    if not (prepare or tfds.is_prepared(spec)):
        raise InputError(f"{name} is no longer prepared.")
    return tfds.read_tfds(spec, suggestion(path)).only(spec.classes)


def read_local(
    dataset: str,
    spec: ManifestSpec,
    *,
    needs_labels: bool = True,
    classes_named: bool = False,
    for_training: bool = True,
) -> Data | None:
    """Read the sample or a path. The result is None if `dataset` is neither.

    Args:
        dataset: The value of `--dataset`.
        spec: How to read a manifest.
        needs_labels: Whether pictures without classes are refused.
        classes_named: Whether the user has said which folders are the classes.
        for_training: Whether there has to be a training split, with every class in it.
    """
    path = Path(dataset).absolute()
    if is_manifest(dataset):
        return read_manifest(path, spec, needs_labels, for_training)
    if dataset == "sample" and path.is_dir() and next(Walk().find(path), None):
        raise InputError(
            "--dataset=sample is the bundled data set, but there is a folder of that name "
            f"here too. Give --dataset=./sample for the folder, or --dataset={SAMPLE}."
        )
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers") and path.is_file():
        raise InputError(f'{dataset} is a workbook. Save its sheet as "CSV UTF-8", and name that.')
    given = [each.name for each in dataclasses.fields(ManifestSpec) if getattr(spec, each.name)]
    if given and not path.suffix.lower().endswith(table.SUFFIXES):
        raise InputError(f"--{given[0]} is for a CSV manifest, and {dataset} is none. Drop it.")
    if dataset == "sample":
        return read_npz(SAMPLE, needs_labels)
    if path.is_dir() and dataset:
        return read_folder(path, needs_labels, classes_named, for_training)
    return read_npz(path, needs_labels, for_training) if is_path(dataset) else None


def suggestion(path: Path) -> str:
    """A sentence that names the neighbour of a missing path that was most likely meant."""
    neighbours = [each.name for each in path.parent.glob("*")]
    close = difflib.get_close_matches(path.name, neighbours, 1, cutoff=0.75)
    return f"Did you mean {path.parent / close[0]}?" if close else "Check the path."
