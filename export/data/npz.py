"""Data sets in `.npz` files, in the layouts that people save."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from export.cli import console
from export.data import roles
from export.data.readers import Arrays
from export.data.splits import Data, Split, composed
from zoo import InputError
from zoo.phrases import some

_AXES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "data"), "x"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "y"),
}
_SHORT = {"train": "train", "validation": "val", "test": "test"}


def read_npz(path: Path, needs_labels: bool, for_training: bool = True) -> Data:
    """Read `x_train` and `y_train`, with the other splits and `class_names` if it has them.

    Unless it is read `for_training`, a file with one split is taken whatever that is called.
    """

    def keys_of(keys: list[str]) -> dict[str, str]:
        plain = {f"{_AXES[key.lower()]}_train": key for key in keys if key.lower() in _AXES}
        alone = {n: f"{n[0]}_test" for n in ("x_train", "y_train") if "x_train" not in keys}
        for stand_ins in () if for_training else (plain, alone):
            if len(stand_ins) == 2 and set(stand_ins.values()) == set(keys) - {"class_names"}:
                return {key: key for key in keys if key == "class_names"} | stand_ins
        return _usual_keys(keys, path)

    arrays = load(path, keys_of)
    arrays = arrays if needs_labels else with_blank_labels(arrays)
    found, splits = splits_of(arrays, path)
    names = _class_names(found, arrays.get("class_names"), path)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{path}: class_names has {twice!r} twice. Give each class its own name.")
    return Data.of(names, splits)


def load(path: Path, choose: Callable[[list[str]], dict[str, str]]) -> dict[str, np.ndarray]:
    """Some of a file's arrays. `choose` maps the names to give them to their keys in the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2:
            raise InputError(
                f"{path} would fill over half the memory. Use a folder, which streams."
            )
        with np.load(path, allow_pickle=False) as archive:
            return {name: archive[key] for name, key in choose(list(archive)).items()}
    except zipfile.BadZipFile, zlib.error, EOFError:
        raise InputError(f"{path} is no .npz, or is damaged. Save it with np.savez.") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(
            f"{path} holds Python objects, which are never unpickled. Save plain arrays, "
            "with text as dtype str."
        ) from None


def with_blank_labels(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays or, if they lack `y_train`, the training pictures alone, all of class 0.

    Runs of format 1 are read through this too, so its result must not change.
    """
    if "x_train" not in arrays or "y_train" in arrays:
        return arrays
    return {"x_train": arrays["x_train"], "y_train": np.zeros(arrays["x_train"].shape[:1])}


def splits_of(arrays: dict[str, np.ndarray], path: Path) -> tuple[np.ndarray, dict[str, Split]]:
    """The sorted training labels, and each split with its labels as indices of them."""
    names = {r: n for r, n in _SHORT.items() if r == "train" or {f"x_{n}", f"y_{n}"} & set(arrays)}
    for key in (f"{axis}_{name}" for name in names.values() for axis in "xy"):
        if key not in arrays:
            raise InputError(f"{path} has no {key}. Save the x and the y of each split.")
        if not arrays[key].ndim or not arrays[key].size:
            raise InputError(f"{path}: {key} is empty. Save one entry a picture.")
    labels = {n: _labels(arrays[f"y_{n}"], f"{path}: y_{n}") for n in names.values()}
    plain = [name for name in labels if not _is_table(arrays[f"y_{name}"])]
    if len(plain) < len(labels) and any(0 not in labels[name].tolist() for name in plain):
        raise InputError(f"{path}: only one split's labels are one-hot. Label all splits alike.")
    classes, splits = np.unique(labels["train"]), {}
    for role, name in names.items():
        pixels = _pictures(arrays[f"x_{name}"], f"{path}: x_{name}")
        if len(pixels) != len(labels[name]):
            raise InputError(
                f"{path}: x_{name} has {len(pixels)} pictures and y_{name} has "
                f"{len(labels[name])} labels. Save as many of each, along the first axis."
            )
        if strangers := sorted(set(labels[name].tolist()) - set(classes.tolist())):
            raise InputError(
                f"{path}: y_{name} has the label {strangers[0]!r}, which y_train lacks. "
                "Label all splits alike."
            )
        reader = Arrays(pixels, f"x_{name}")
        splits[role] = Split.whole(reader, np.searchsorted(classes, labels[name]))
    return classes, splits


def text(array: np.ndarray) -> np.ndarray:
    """An array of bytes, numbers or text as text."""
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "backslashreplace")
    return array.astype(str)


def _usual_keys(keys: Iterable[str], path: Path) -> dict[str, str]:
    """By the names x_train, y_val and so on, the keys that stand for them, such as val_labels."""
    chosen, ignored = {}, []
    for key in sorted(keys, key=lambda key: (key[:2].lower() not in ("x_", "y_"), len(key))):
        words, role = roles.words(key), roles.role_of(key)
        axes = [_AXES[word] for word in words if word in _AXES]
        name = f"{axes[0]}_{_SHORT[role]}" if role and axes and len(words) == 2 else key.lower()
        if name in chosen or not (name == "class_names" or (role and axes and len(words) == 2)):
            ignored.append(key)
        else:
            chosen[name] = key
    if "y_val" not in chosen and "x_val" in chosen:
        ignored.append(chosen.pop("x_val"))
    if ignored:
        console.say(f"Ignoring {some(ignored)} in {path}.")
    return chosen


def _pictures(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} holds {array.dtype}, not pixels. Save numbers.")
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[-1] not in (1, 3) and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[-1] not in (1, 3):
        raise InputError(f"{name} has shape {array.shape}. Save (N, H, W) or (N, H, W, 1 or 3).")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _is_table(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and 1 not in labels.shape


def _labels(array: np.ndarray, name: str) -> np.ndarray:
    numeric = array.dtype.kind in "buif"
    if _is_table(array):
        if numeric and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
            array = array.argmax(1)
    elif array.ndim == 2:
        array = array.ravel()
    if array.ndim == 1 and array.dtype.kind in "US":
        return text(array)
    whole = numeric and np.isfinite(array).all() and (array == np.rint(array)).all()
    if array.ndim != 1 or not whole:
        raise InputError(f"{name} is not one class a picture. Save integers, text or one-hot rows.")
    return array.astype(np.int64)


def _class_names(classes: np.ndarray, given: np.ndarray | None, path: Path) -> list[str]:
    """The name of each of the sorted labels. A label that is a word is its own name."""
    labels = [str(label) for label in classes]
    if given is None:
        return labels
    names = text(given).ravel().tolist()
    if classes.dtype.kind == "U":
        spelled = {composed(name).strip().casefold(): name for name in names}
        matches = [spelled.get(composed(label).strip().casefold()) for label in labels]
        if all(matches):
            return labels if set(labels) <= set(names) else list(map(str, matches))
        if not all(label.removeprefix("-").isdecimal() for label in labels):
            raise InputError(
                f"{path}: class_names lacks the label {labels[matches.index(None)]!r}, so it is "
                "unclear which name is whose. Drop class_names, or save labels that index it."
            )
    if len(names) != len(labels):
        raise InputError(
            f"{path}: class_names has {len(names)} names for {len(labels)} classes. "
            "Save one for each label, from the lowest up."
        )
    # As text, 10 sorts before 2.
    return [names[rank] for rank in np.argsort(np.argsort(list(map(int, labels))))]
