"""What the target columns of a manifest hold: classes, labels or quantities."""

import collections
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from export.cli import console
from export.data import numerals
from export.data.choices import Kind
from export.data.splits import composed
from export.data.table import Column, Table
from zoo import InputError
from zoo.phrases import some

_EMPTY = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})
_YES, _NO = {"1", "1.0", "true", "yes", "y", "x", "✓"}, {"0", "0.0", "false", "no", "n"}
_WITH_COMMA = re.compile(r"[+-]?\d+,\d+")
_CLASS_TITLES = re.compile(r"(label|class|category)(id|index|idx|no)?")
MOST_CLASSES = 100_000


class Targets(NamedTuple):
    """What each row of a manifest says.

    Attributes:
        kind: How it is meant.
        names: Of the classes, the labels or the quantities.
        values: The index of each row's class (N,), or else float32 (N, len(names)).
        known: Whether each row says anything.
    """

    kind: Kind
    names: list[str]
    values: np.ndarray
    known: np.ndarray


def is_flag(column: Column) -> bool:
    """Return whether a column only says yes or no."""
    return {cell.casefold() for cell in column.cells} <= _YES | _NO | _EMPTY


def read_targets(table: Table, columns: Sequence[Column], kind: Kind | None) -> Targets:
    """Read the columns as this kind of target or, by default, as the only kind that they can be."""
    first, several = columns[0], len(columns) > 1
    if all(map(is_flag, columns)) and kind != "numbers" and (several or kind == "labels"):
        return _from_flags(table, columns, kind)
    kind = kind or _kind(table, columns)
    if kind == "numbers":
        values = np.stack([_numbers(table, each) for each in columns], 1)
        known = np.isfinite(values).all(1)
        return Targets(kind, [each.title for each in columns], values.astype("float32"), known)
    if kind == "classes" and several:
        raise InputError("A picture has one class, so --task=classes takes one --target column.")
    parts = [[[cell] for cell in first.cells]] if kind == "classes" else map(_lists, columns)
    rows = [[name for cell in row for name in cell] for row in zip(*parts, strict=True)]
    return _from_names(table, [[n for n in row if not _is_empty(n)] for row in rows], kind)


def _kind(table: Table, columns: Sequence[Column]) -> Kind:
    column, numeric = columns[0], list(map(_is_numeric, columns))
    cells = {cell for cell in column.cells if not _is_empty(cell)}
    if len(columns) > 1:
        if any(numeric) and not all(numeric):
            raise InputError(
                "The --target columns mix numbers and words. Learn one kind at a time."
            )
        return "numbers" if all(numeric) else "labels"
    if not numeric[0]:
        if _has_spaced_lists(cells):
            raise _doubt(table, column, "several words to a cell", "labels")
        parts = collections.Counter(
            name for each in _lists(Column("", list(cells))) for name in each
        )
        # A name such as "tench, Tinca tinca" has parts too, but no other cell has them.
        return "labels" if max(parts.values(), default=0) > 1 else "classes"
    if table.delimiter == "," and any(map(_WITH_COMMA.fullmatch, cells)):
        raise _doubt(table, column, "digits with commas", "numbers", "labels")
    values = np.unique([n for n in _numbers(table, column) if math.isfinite(n)])
    if (values != np.rint(values)).any():
        return "numbers"
    counted = values[0] in (0, 1) and np.ptp(values) == len(values) - 1
    if len(values) == 2 or (counted and _CLASS_TITLES.fullmatch(column.key)):
        return "classes"
    raise _doubt(table, column, "whole numbers", "numbers")


def _doubt(table: Table, column: Column, what: str, one: str, other: str = "classes") -> InputError:
    meanings = {
        "classes": "each is the name of a class",
        "labels": "each is a list of labels",
        "numbers": "they are a quantity to estimate",
    }
    return InputError(
        f"The column {column.title} of {table.path} has {what}. Give --task={one} if "
        f"{meanings[one]}, or --task={other} if {meanings[other]}."
    )


def _is_empty(cell: str) -> bool:
    return cell.casefold() in _EMPTY


def _is_numeric(column: Column) -> bool:
    """Whether most of its different cells are meant as numbers."""
    cells = {cell for cell in column.cells if not _is_empty(cell)}
    return 2 * sum(map(numerals.looks_like_one, cells)) > len(cells)


def _numbers(table: Table, column: Column) -> np.ndarray:
    """A column's values, with NaN for none."""
    marks = numerals.decimal_marks(set(column.cells), table.delimiter)
    values = np.full(len(column.cells), np.nan)
    for row, cell in enumerate(column.cells):
        value, *others = {numerals.value_of(cell, mark) for mark in marks}
        if value is not None and not others:
            values[row] = value
        elif not _is_empty(cell):
            raise InputError(
                f"{table.path}, line {table.lines[row]}: {column.title} is {cell!r}, which is not "
                "plainly one number. Write it as 1234.5, without units or separators; or give "
                "--task=classes if these are names."
            )
    return values


def _has_spaced_lists(cells: Iterable[str]) -> bool:
    """Whether words come in more combinations than there are words, unlike classes' names."""
    cells = set(cells)
    plain = not any(re.search(r"[;|,\[]", cell) for cell in cells)
    return plain and len(cells) > len({word for cell in cells for word in cell.split()})


def _lists(column: Column) -> list[list[str]]:
    """Each cell's labels, from a list in JSON or Python, or from between separators."""
    separator = next((mark for mark in ";|\n," if any(mark in c for c in column.cells)), "")
    separator = separator or (" " if _has_spaced_lists(set(column.cells) - {""}) else "\n")
    lists = {cell: _listed(cell, separator) for cell in set(column.cells)}
    return [lists[cell] for cell in column.cells]


def _listed(cell: str, separator: str) -> list[str]:
    try:
        found = json.loads(cell) if cell[:1] in ("[", "{") else None
    except ValueError, RecursionError:
        found = [each.strip("'\" ") for each in cell[1:-1].split(",")] if cell[-1] == "]" else None
    found = found.get("choices") if isinstance(found, dict) else found  # As Label Studio has it.
    names = found if isinstance(found, list) else cell.split(separator)
    return list(dict.fromkeys(filter(None, (str(name).strip() for name in names))))


def _from_flags(table: Table, columns: Sequence[Column], kind: Kind | None) -> Targets:
    """A column for each label. A blank means no, unless some cell spells that out."""
    cells = np.array([[cell.casefold() for cell in each.cells] for each in columns]).T
    yes, no = np.isin(cells, list(_YES)), np.isin(cells, list(_NO))
    known = np.asarray((yes | (no if no.any() else cells == "")).all(1))
    names, single = [each.title for each in columns], yes.sum(1) == 1
    if kind == "classes" and not single[known].all():
        line = table.lines[np.flatnonzero(known & ~single)[0]]
        raise InputError(f"{table.path}, line {line}: it has no single class. Give --task=labels.")
    if kind == "classes" or (kind is None and single[known].all()):
        return Targets("classes", names, yes.argmax(1), known)
    return Targets("labels", names, yes.astype("float32"), known)


def _from_names(table: Table, rows: list[list[str]], kind: Kind) -> Targets:
    spelled = _spellings(name for row in rows for name in row)
    names = sorted(set(spelled.values()))
    if len(names) > MOST_CLASSES or (kind == "labels" and len(names) * len(rows) > 2**30):
        raise InputError(
            f"{table.path} has {len(names):,} different {kind}, which is too many. Name another "
            "--target column, or give --task=numbers."
        )
    index, known = {name: n for n, name in enumerate(names)}, np.array(list(map(bool, rows)))
    if kind == "classes":
        labels = [index[spelled[row[0]]] if row else 0 for row in rows]
        return Targets(kind, names, np.array(labels), known)
    values = np.zeros((len(rows), len(names)), "float32")
    for number, row in enumerate(rows):
        values[number, [index[spelled[name]] for name in row]] = 1
    return Targets(kind, names, values, known)


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """For each spelling of a name, the commonest. Case tells only very short ones apart."""
    kinds = collections.defaultdict(list)
    for name, _ in collections.Counter(names).most_common():
        plain = re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(composed(name).split()))
        loose = unicodedata.normalize("NFKC", plain).rstrip(".\0").casefold()
        kinds[loose if len(loose) > 2 else plain].append((name, plain))
    if merged := [each[0][1] for each in kinds.values() if len({p for _, p in each}) > 1]:
        console.say(f"Names that differ only in case or a full stop count as one: {some(merged)}.")
    return {name: each[0][1] for each in kinds.values() for name, _ in each}
