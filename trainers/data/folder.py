"""Data sets with a folder of pictures per class."""

import os
import unicodedata
from pathlib import Path

import numpy as np

from export.cli import console
from trainers.data.readers import Files
from trainers.data.splits import Data, Split, digest
from zoo import InputError
from zoo.pictures.listing import Walk

_SPLITS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


def read_folder(root: Path, needs_labels: bool) -> Data:
    """Read ROOT/CLASS/..., or ROOT/train/CLASS/... beside `val/`, `test/` or both.

    Where labels are not needed, pictures outside class folders make the whole set unlabelled.
    """
    folders = _split_folders(root)
    if not needs_labels and Walk().contents(folders["train"])[1]:
        found = {"train": {"unlabelled": list(Walk().find(folders["train"]))}}
    else:
        found = {split: _classes(folder) for split, folder in folders.items()}
    if not found["train"]:
        raise InputError(
            f"{folders['train']} has no sub-folders with pictures. Put each class's pictures "
            "in a folder named after it."
        )
    class_names = sorted(found["train"])
    if needs_labels and len(class_names) == 1:
        _refuse_wrapper(folders["train"])
    index = {name: number for number, name in enumerate(class_names)}
    splits, contents = {}, []
    for split, classes in found.items():
        if strangers := sorted(set(classes) - set(index)):
            raise InputError(
                f"{folders[split]} has the class {strangers[0]!r}, which has no pictures in "
                f"{folders['train']}. Rename or remove it."
            )
        if not classes:
            console.say(f"Ignoring {folders[split]}: it has no folder of pictures per class.")
            continue
        paths = [path for pictures in classes.values() for path in pictures]
        labels = np.repeat([index[name] for name in classes], list(map(len, classes.values())))
        splits[split] = Split.whole(Files(paths), labels)
        prefix = len(str(root))
        contents.append(digest([p[prefix:] for p in paths], np.array(list(map(_size, paths)))))
    return Data.of(class_names, digest(*contents), splits)


def _refuse_wrapper(folder: Path) -> None:
    """An unpacked archive often has the data set one folder further down."""
    for child in Walk().contents(folder)[0]:
        if _mostly_folders(Path(child)):
            raise InputError(f"{folder} has a single class. If {child} holds the classes, name it.")


def _size(path: str) -> int:
    return os.path.getsize(path) if os.access(path, os.R_OK) else 0  # noqa: PTH202


def _split_folders(root: Path) -> dict[str, Path]:
    children = [Path(child) for child in Walk().contents(root)[0]]
    named = {s: c for s, names in _SPLITS.items() for c in children if c.name.lower() in names}
    others = [child for child in children if child not in named.values()]
    # "train" and "test" also name classes. A split's folder holds folders, or has no other peers.
    nested = [split for split, folder in named.items() if _mostly_folders(folder)]
    if not named or (others and not nested):
        return {"train": root}
    if "train" not in named:
        raise InputError(
            f"{root} has {next(iter(named.values())).name}/ but no train/. Move the training "
            "pictures' class folders into train/."
        )
    for other in others:
        console.say(f"Ignoring {other}: beside train/, one val/ and one test/ are read.")
    return named


def _mostly_folders(folder: Path) -> bool:
    folders, pictures = Walk().contents(folder)
    return len(folders) > len(pictures)


def _classes(folder: Path) -> dict[str, list[str]]:
    children, loose = Walk().contents(folder)
    classes: dict[str, list[str]] = {}
    for child in children:
        if pictures := list(Walk().find(child)):
            # macOS and Linux spell the same accented name with different code points.
            name = os.fsencode(Path(child).name).decode(errors="backslashreplace")
            classes.setdefault(unicodedata.normalize("NFC", name), []).extend(pictures)
        else:
            console.say(f"Ignoring {child}: it has no pictures.")
    if loose and classes:
        console.say(f"Ignoring {len(loose):,} pictures in {folder} that are in no class's folder.")
    return classes
