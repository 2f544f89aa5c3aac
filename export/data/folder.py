"""Data sets with a folder of pictures per class."""

import collections
import os
import re
from pathlib import Path

import numpy as np

from export.cli import console
from export.data import roles
from export.data.readers import Files
from export.data.splits import Data, Split, composed
from zoo import InputError
from zoo.phrases import some
from zoo.pictures.listing import Walk

Classes = dict[str, list[str]]
"""The paths of each class's pictures, by its name."""

_MOST_SPLITS = 3
_NUMBERED_PART = re.compile(r"(fold|split|part|batch|shard)[ _-]?\d+", re.IGNORECASE)


def read_folder(root: Path, needs_labels: bool, classes_named: bool, for_training: bool) -> Data:
    """Read ROOT/CLASS/..., ROOT/SPLIT/CLASS/... or ROOT/CLASS/SPLIT/....

    Where labels are not needed, pictures outside class folders make the whole set unlabelled.
    A layout whose classes are in doubt is refused, unless the user has named them. Only
    `for_training` do all the classes have to be in the training split.
    """
    walk = Walk()
    folders = _split_folders(walk, root, for_training)
    if not needs_labels and walk.contents(folders["train"])[1]:
        found = {"train": {"unlabelled": list(walk.find(folders["train"]))}}
    elif folders == {"train": root}:
        found = _splits_within_classes(walk, root) or {"train": _classes(walk, root)}
    else:
        found = {split: _classes(walk, folder) for split, folder in folders.items()}
    if walk.followed_links:
        found = {split: _once_each(walk, root, classes) for split, classes in found.items()}
    for notice in walk.notices():
        console.say(notice)
    if not found["train"]:
        raise InputError(
            f"{folders['train']} has no sub-folders with pictures. Put each class's pictures "
            "in a folder named after it."
        )
    undivided = folders == {"train": root} and len(found) == 1 and not classes_named
    if needs_labels and (undivided or len(found["train"]) == 1):
        _refuse_other_layouts(walk, folders["train"])
    return Data.of(*numbered(found, root, for_training))


def numbered(
    found: dict[str, Classes], root: Path, for_training: bool = True
) -> tuple[list[str], dict[str, Split]]:
    """The sorted class names, and each split with its labels as indices of them."""
    names = set(found["train"]).union(*(() if for_training else found.values()))
    index = {name: number for number, name in enumerate(sorted(names))}
    splits = {}
    for split, classes in found.items():
        if strangers := sorted(set(classes) - set(index)):
            raise InputError(
                f"The {split} split of {root} has the class {strangers[0]!r}, which has no "
                "training pictures. Rename or remove it."
            )
        if classes:
            paths = [path for pictures in classes.values() for path in pictures]
            labels = np.repeat([index[name] for name in classes], list(map(len, classes.values())))
            splits[split] = Split.whole(Files(paths), labels)
    return list(index), splits


def class_name(folder: str | Path) -> str:
    """A folder's name as text that can be stored and shown."""
    return composed(os.fsencode(Path(folder).name).decode(errors="backslashreplace"))


def _children(walk: Walk, folder: Path) -> dict[str, Path]:
    """The sub-folders that hold a picture at some depth, by name."""
    folders = map(Path, walk.contents(folder)[0])
    return {child.name: child for child in folders if next(walk.find(child), None)}


def _holds_classes(walk: Walk, folder: Path) -> bool:
    return len(_children(walk, folder)) > len(walk.contents(folder)[1])


def _split_folders(walk: Walk, root: Path, for_training: bool) -> dict[str, Path]:
    """The folder of each split, or the root alone for the training split."""
    children = _children(walk, root)
    named = {name: role for name in children if (role := roles.role_of(name))}
    # "train" and "test_tube" also name classes. An unusual name counts only as one of a pair,
    # and a split's folder holds folders unless all of its peers are splits.
    if len(set(named.values())) < 2 or "train" not in named.values():
        named = {name: role for name, role in named.items() if roles.is_plain(name)}
    nested = any(_holds_classes(walk, children[name]) for name in named)
    if not (nested or (named and len(named) == len(children))):
        return {"train": root}
    chosen = roles.by_role(named, root)
    if chosen and "train" not in chosen and not for_training:
        chosen = {"train": chosen.get("test") or chosen["validation"]}
    if "train" not in chosen:
        raise InputError(
            f"{root} has {min(named)}/ but no train/. Move the training pictures' class folders "
            "into train/."
        )
    folders = {role: _unwrapped(walk, children[name]) for role, name in chosen.items()}
    classes = _children(walk, folders["train"]).keys()
    for role, name in list(chosen.items()):
        # A folder such as test1/unknown/ has no labels.
        strange = classes and not classes & _children(walk, folders[role]).keys()
        if strange and not roles.is_plain(name):
            del chosen[role], folders[role]
    for name in sorted(children.keys() - chosen.values()):
        console.say(f"Ignoring {children[name]}: the splits are {', '.join(chosen.values())}.")
    return folders


def _unwrapped(walk: Walk, folder: Path) -> Path:
    """Unpacking an archive of a split often gives train/train/CLASS."""
    children = _children(walk, folder)
    if len(children) == 1 and roles.role_of(min(children)) == roles.role_of(folder.name):
        (inner,) = children.values()
        return inner if _holds_classes(walk, inner) else folder
    return folder


def _splits_within_classes(walk: Walk, root: Path) -> dict[str, Classes]:
    """The pictures of a root in which every class is divided into folders of splits, if it is."""
    found: dict[str, Classes] = collections.defaultdict(dict)
    folders = _children(walk, root).values()
    for folder in folders:
        children = _children(walk, folder)
        chosen = roles.by_role(children, folder) if all(map(roles.role_of, children)) else {}
        if len(chosen) < max(len(children), 1):
            return {}
        for role, name in chosen.items():
            found[role][class_name(folder)] = list(walk.find(children[name]))
    loose = [path for folder in folders for path in walk.contents(folder)[1]]
    if "train" not in found or len(found) < 2:
        return {}
    for path in loose:
        walk.leave_out(path, "in no split's folder")
    return dict(found)


def _classes(walk: Walk, folder: Path) -> Classes:
    children, loose = walk.contents(folder)
    classes: Classes = {}
    for child in children:
        if pictures := list(walk.find(child)):
            classes.setdefault(class_name(child), []).extend(pictures)
        else:
            console.say(f"Ignoring {child}: it has no pictures.")
    for path in loose:
        walk.leave_out(path, "in no class's folder")
    return classes


def _once_each(walk: Walk, root: Path, classes: Classes) -> Classes:
    """Without the links that lead to a picture a second time. Its own folder gives its class."""
    claims = collections.defaultdict(list)
    for name, paths in classes.items():
        for path in paths:
            claims[os.path.realpath(path)].append((name, path))
    kept, prefix, real_root = set(), len(str(root)), os.path.realpath(root)

    def is_direct(path: str | Path) -> bool:
        return os.path.realpath(path) == real_root + str(path)[prefix:]

    for claimants in claims.values():
        best = claimants
        if len(claimants) > 1:
            # The file itself has the first claim, and then a link that lies in a real folder.
            best = [claim for claim in claimants if is_direct(claim[1])]
            best = best or [c for c in claimants if is_direct(Path(c[1]).parent)] or claimants
        if len({name for name, _ in best}) == 1:
            kept.add(best[0][1])
        for _, path in claimants:
            if path not in kept:
                walk.leave_out(path, "reached a second time through a link")
    pruned = {name: [path for path in paths if path in kept] for name, paths in classes.items()}
    return {name: paths for name, paths in pruned.items() if paths}


def _refuse_other_layouts(walk: Walk, folder: Path) -> None:
    """Stop where the folders that were taken for classes seem to hold the classes instead."""
    children = _children(walk, folder)
    nested = {name: child for name, child in children.items() if _holds_classes(walk, child)}
    if not nested:
        return
    if len(children) == 1:
        raise InputError(
            f"{folder} has a single class. If {folder / min(nested)} holds the classes, name it."
        )
    few = len(nested) <= _MOST_SPLITS and len(children) <= len(nested) + 1
    if not (few or all(_NUMBERED_PART.fullmatch(name) for name in nested)):
        return
    common = sorted(set.intersection(*(_inner_names(walk, child) for child in nested.values())))
    if len(common) > 1 and (len(nested) > 1 or roles.role_of(min(nested)) == "train"):
        raise InputError(
            f"In {folder}, {some(common)} lie inside {some(list(nested))}, so it is unclear which "
            "are the classes. If the outer folders are splits, call them train and test. If they "
            f"are the classes, give --classes={','.join(children)}."
        )


def _inner_names(walk: Walk, folder: Path) -> set[str]:
    """The names of a folder's sub-folders, or of those of its only one."""
    children = _children(walk, folder)
    return _inner_names(walk, *children.values()) if len(children) == 1 else set(children)
