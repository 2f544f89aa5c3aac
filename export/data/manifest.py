"""Data sets that a CSV file lists: a row for each picture, with its path and what to learn."""

import collections
import dataclasses
import hashlib
from pathlib import Path

import numpy as np

from export.cli import console
from export.data import columns, roles, targets
from export.data.choices import ManifestSpec
from export.data.locating import Locator
from export.data.readers import Files
from export.data.splits import Data, Split, composed, too_many_skipped
from export.data.table import Column, Table, read_table
from export.data.targets import Targets
from zoo import InputError
from zoo.phrases import counted, some
from zoo.tasks import TASKS

_VALIDATES = {"true": "validation", "1": "validation", "false": "train", "0": "train"}


def read_manifest(
    path: Path, spec: ManifestSpec, needs_labels: bool = True, for_training: bool = True
) -> Data:
    """Read a manifest, and say how it was understood and which rows were left out.

    Args:
        path: The file. Its paths start from its own folder.
        spec: Which columns to use, where that is in doubt.
        needs_labels: Whether to read any targets that `spec` does not name.
        for_training: Whether it has to have a training split, with every class in it.
    """
    table = read_table(path)
    used = columns.chosen(table, spec, needs_labels)
    count = len(table.lines)
    found = Targets("classes", ["unlabelled"], np.zeros(count, int), np.ones(count, bool))
    if used.targets:
        found = targets.read_targets(table, used.targets, spec.task)
    files = Locator(path.parent).files(used.path.cells)
    sides = _sides(table, used.split) if used.split else np.full(count, "train")
    kept = _usable(table, used.path, files, {"no label": ~found.known, "no split": sides == ""})
    found, kept = _once_each(table, files, found, kept, spec)
    if used.targets:
        _describe(table, used, found, kept)
    found = _with_trained_names(table, found, kept, kept & (sides == "train"), for_training)
    whole = Split.whole(Files([file or "" for file in files]), _strata(found, kept))
    whole = dataclasses.replace(
        whole,
        targets=None if found.kind == "classes" else found.values,
        groups=np.array(list(map(_group_number, used.group.cells))) if used.group else None,
    )
    splits = {str(side): whole.take(kept & (sides == side)) for side in np.unique(sides[kept])}
    splits.setdefault("train", whole.take(kept & False))
    return dataclasses.replace(Data.of(found.names, splits), task=TASKS[found.kind]())


def _sides(table: Table, column: Column) -> np.ndarray:
    """Each row's split, or nothing."""
    flags = _VALIDATES if column.key == "isvalid" else {}
    sides = {cell: flags.get(cell.lower()) or roles.role_of(cell) for cell in set(column.cells)}
    for line, cell in zip(table.lines, column.cells, strict=True):
        if cell and not sides[cell]:
            raise InputError(
                f"{table.path}, line {line}: {column.title} is {cell!r}. Write train, validation "
                "or test there, or give --split_column=none."
            )
    return np.array([sides[cell] or "" for cell in column.cells])


def _usable(
    table: Table, paths: Column, files: list[str | None], lacks: dict[str, np.ndarray]
) -> np.ndarray:
    """Whether each row can be used. The others are counted aloud."""
    named, kept = np.array(list(map(bool, paths.cells))), np.array(list(map(bool, files)))
    missing = [paths.cells[row] for row in np.flatnonzero(named & ~kept)]
    if missing and too_many_skipped(len(missing), named.sum()):
        raise InputError(
            f"{len(missing):,} of the {named.sum():,} files in {table.path} are missing, such as "
            f"{missing[0]}. Write each path from the folder {table.path.parent}."
        )
    if missing:
        console.say(f"Skipping {counted(len(missing), 'missing file')}: {some(missing)}.")
    for lack, rows in ({"no path": ~named} | {n: kept & rows for n, rows in lacks.items()}).items():
        if lines := [str(table.lines[row]) for row in np.flatnonzero(rows)]:
            where = f"line{'s' * (len(lines) > 1)} {some(lines)}"
            console.say(f"Skipping {counted(len(lines), 'row')} with {lack}: {where}.")
        kept = kept & ~rows
    if not kept.any():
        raise InputError(f"No row of {table.path} has both a picture and a label. Check it.")
    return kept


def _once_each(
    table: Table, files: list[str | None], found: Targets, kept: np.ndarray, spec: ManifestSpec
) -> tuple[Targets, np.ndarray]:
    """Merge the rows that give one file several labels. Those that give it two values are refused.

    A row that is merely repeated stays, and is treated as a copy of its picture.
    """
    rows_of = collections.defaultdict(list)
    for row in np.flatnonzero(kept):
        rows_of[files[row]].append(row)
    values, kept = found.values.copy(), kept.copy()
    for first, *others in (rows for rows in rows_of.values() if rows[1:]):
        if (values[others] == values[first]).all():
            continue
        if found.kind == "labels":
            values[first], kept[others] = values[[first, *others]].max(0), False
        elif found.kind == "numbers" or not spec.task:
            cure = "Keep one" if found.kind == "numbers" else "Keep one, or give --task=labels"
            raise InputError(
                f"{table.path}, lines {table.lines[first]} and {table.lines[others[-1]]}: they "
                f"give one picture different {found.kind}. {cure}."
            )
    return found._replace(values=values), kept


def _describe(table: Table, used: columns.Columns, found: Targets, kept: np.ndarray) -> None:
    titles = some([each.title for each in used.targets])
    meaning = {
        "classes": "one class for each picture",
        "labels": "labels, of which a picture may have several",
        "numbers": "a quantity" if len(found.names) == 1 else "quantities",
    }
    told = [f"{table.path.name}: reading {titles} as {meaning[found.kind]}; --task changes that."]
    told += [f"{used.split.title} gives the splits."] if used.split else []
    if used.group:
        groups = len({used.group.cells[row].casefold() for row in np.flatnonzero(kept)} - {""})
        told.append(f"The pictures of each {used.group.title} ({groups:,}) stay on one side.")
    console.say(" ".join(told))


def _with_trained_names(
    table: Table, found: Targets, kept: np.ndarray, trained: np.ndarray, for_training: bool
) -> Targets:
    """Drop the classes that only skipped rows have, and refuse any that cannot be learned."""
    if for_training and not trained.any():
        raise InputError(f"{table.path} has no training pictures. Put some in the train split.")
    if found.kind == "numbers":
        if for_training and len(constant := np.flatnonzero(np.ptp(found.values[trained], 0) == 0)):
            raise InputError(
                f"{found.names[constant[0]]} is the same for every training picture of "
                f"{table.path}. Name another --target."
            )
        return found
    if found.kind == "classes":
        present, learned = (np.unique(found.values[rows]) for rows in (kept, trained))
        values = np.searchsorted(present, found.values)
    else:
        present, learned = (np.flatnonzero(found.values[rows].any(0)) for rows in (kept, trained))
        present = present if for_training else np.arange(len(found.names))
        values = found.values[:, present]
    if for_training and len(strangers := np.setdiff1d(present, learned)):
        raise InputError(
            f"{table.path} has {found.names[strangers[0]]!r} outside its train split only, so it "
            "cannot be learned. Move some of those rows to train, or remove them."
        )
    if not len(present):
        raise InputError(f"No picture of {table.path} has a label. Name another --target.")
    return found._replace(names=[found.names[n] for n in present], values=values)


def _strata(found: Targets, kept: np.ndarray) -> np.ndarray:
    """What the splits keep in proportion: each picture's class, or its rarest label."""
    if found.kind != "labels":
        return found.values if found.kind == "classes" else np.zeros(len(kept))
    counts = found.values[kept].sum(0)
    rarest = np.where(found.values > 0, counts, np.inf).argmin(1)
    return np.where(found.values.any(1), rarest, counts.argmax())


def _group_number(cell: str) -> int:
    """A hash of a group's name, which decides its side as a fingerprint does. 0 is no group."""
    name = composed(cell).casefold().encode()
    return int.from_bytes(hashlib.sha256(name).digest()[:8], signed=True) if name else 0
