"""Data sets in `.npz` files, in the layouts that people save."""

import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from trainers.data.readers import Arrays
from trainers.data.splits import Data, Split, digest
from zoo import InputError


def read_npz(path: Path, needs_labels: bool) -> Data:
    """Read `x_train` and `y_train`, with `x_test`, `y_test` and `class_names` if it has them."""
    arrays = _load(path)
    if not needs_labels and "x_train" in arrays and "y_train" not in arrays:
        arrays = {"x_train": arrays["x_train"], "y_train": np.zeros(arrays["x_train"].shape[:1])}
    names = ["train", "test"] if {"x_test", "y_test"} & set(arrays) else ["train"]
    for key in (f"{axis}_{name}" for name in names for axis in "xy"):
        if key not in arrays:
            raise InputError(f"{path} has no {key}. Save x_train, y_train, x_test and y_test.")
        if not arrays[key].ndim or not arrays[key].size:
            raise InputError(f"{path}: {key} is empty. Save one entry a picture.")
    scale = _scale(arrays["x_train"], f"{path}: x_train")
    pixels = {n: _pixels(arrays.pop(f"x_{n}"), scale, f"{path}: x_{n}") for n in names}
    labels = {n: _labels(arrays[f"y_{n}"], f"{path}: y_{n}") for n in names}
    one_hot = {name: _is_table(arrays[f"y_{name}"]) for name in names}
    if any(one_hot.values()) and any(0 not in labels[n].tolist() for n in names if not one_hot[n]):
        raise InputError(f"{path}: only one split's labels are one-hot. Label both splits alike.")
    classes = np.unique(labels["train"])
    splits = {}
    for name in names:
        if len(pixels[name]) != len(labels[name]):
            raise InputError(
                f"{path}: x_{name} has {len(pixels[name])} pictures and y_{name} has "
                f"{len(labels[name])} labels. Save as many of each, along the first axis."
            )
        if strangers := sorted(set(labels[name].tolist()) - set(classes.tolist())):
            raise InputError(
                f"{path}: y_{name} has the label {strangers[0]!r}, which y_train lacks. "
                "Label both splits alike."
            )
        splits[name] = Split.whole(Arrays(pixels[name]), np.searchsorted(classes, labels[name]))
    class_names = _class_names(classes, arrays.get("class_names"), path)
    identity = digest(class_names, *pixels.values(), *(s.labels for s in splits.values()))
    return Data.of(class_names, identity, splits)


def _load(path: Path) -> dict[str, np.ndarray]:
    wanted = ("x_train", "y_train", "x_test", "y_test", "class_names")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2:
            with np.load(path, allow_pickle=False) as archive:
                return {key.lower(): archive[key] for key in archive if key.lower() in wanted}
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InputError(f"{path} is no .npz, or is damaged. Save it with np.savez.") from None
    except ValueError:
        raise InputError(
            f"{path} holds Python objects, which are never unpickled. Save plain arrays, "
            "with text as dtype str."
        ) from None
    raise InputError(f"{path} would fill over half the memory. Use a folder, which streams.")


def _scale(pixels: np.ndarray, name: str) -> int:
    """What turns the training pictures' values into 0 to 255."""
    if pixels.dtype.kind not in "buif":
        raise InputError(f"{name} holds {pixels.dtype}, not pixels. Save uint8 pictures.")
    return 255 if pixels.max() <= 1.001 else 1


def _pixels(array: np.ndarray, scale: int, name: str) -> np.ndarray:
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[-1] not in (1, 3) and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[-1] not in (1, 3):
        raise InputError(f"{name} has shape {array.shape}. Save (N, H, W) or (N, H, W, 1 or 3).")
    low, high = float(array.min()), float(array.max())
    # Floats that overshoot 1, as after a bicubic resize, would be rounded to black.
    overshoots = scale == 1 and 1.001 < high < 2
    if overshoots or not (low * scale > -0.5 and high * scale < 255.5):
        raise InputError(
            f"{name} runs from {low:g} to {high:g}. Save both splits' pixels from 0 to 255, "
            "or as floats from 0 to 1; training standardises them itself."
        )
    if high and _scale(array, name) > scale:
        raise InputError(f"{name} runs from 0 to 1, and x_train to 255. Save both alike.")
    if array.dtype.kind in "bf" or scale > 1:
        array = np.rint(array * np.float32(scale))
    return np.ascontiguousarray(array, np.uint8)


def _is_table(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and 1 not in labels.shape


def _text(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "backslashreplace")
    return array.astype(str)


def _labels(array: np.ndarray, name: str) -> np.ndarray:
    numeric = array.dtype.kind in "buif"
    if _is_table(array):
        if numeric and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
            array = array.argmax(1)
    elif array.ndim == 2:
        array = array.ravel()
    if array.ndim == 1 and array.dtype.kind in "US":
        return _text(array)
    whole = numeric and np.isfinite(array).all() and (array == np.rint(array)).all()
    if array.ndim != 1 or not whole:
        raise InputError(f"{name} is not one class a picture. Save integers, text or one-hot rows.")
    return array.astype(np.int64)


def _class_names(classes: np.ndarray, given: np.ndarray | None, path: Path) -> list[str]:
    if given is None:
        return [str(label) for label in classes]
    if given.shape != classes.shape:
        raise InputError(
            f"{path}: class_names has {given.size} names for {len(classes)} classes. "
            "Save one for each label, in the labels' order."
        )
    return _text(given).tolist()
