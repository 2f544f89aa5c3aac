"""Which column of a manifest has the paths, the splits, the groups and the targets."""

import re
from typing import NamedTuple

from export.cli import console
from export.data import targets
from export.data.choices import ManifestSpec
from export.data.table import Column, Table, is_picture
from zoo import InputError
from zoo.phrases import some

# Titles as `table.key_of` writes them.
_PATH = re.compile(r"(image|img|picture|photo|file|f|rel|relative)*(path|name)?")
_SPLIT = re.compile(r"(data|dataset)?(split|set|subset|partition|usage)|isvalid")
_GROUP = re.compile(r"(group|patient|subject|participant|video|clip|case|study|lesion)(id|no)?")
_TARGET = re.compile(r"(label|class|classes|category|categories|target|tag|choice|y)s?(name)?")


class Columns(NamedTuple):
    """The columns that are used. A manifest may lack those of the splits and the groups."""

    path: Column
    split: Column | None
    group: Column | None
    targets: list[Column]


def chosen(table: Table, spec: ManifestSpec, needs_labels: bool) -> Columns:
    """Return the columns that `spec` names, or that their titles and cells leave no doubt about."""
    named = [table.named(title, "target") for title in spec.target or ()]
    given = {
        role: table.named(title, f"{role}_column")
        for role in ("path", "split", "group")
        if (title := getattr(spec, f"{role}_column")) not in (None, "none")
    }
    free = [each for each in table.columns if each not in [*named, *given.values()]]
    pictures = [each for each in free if 2 * sum(map(is_picture, each.cells)) > _filled(each)]
    path = given.get("path") or _one(table, pictures[1:] and _titled(pictures, _PATH), "path")
    path = path or _one(table, pictures, "path")
    if path is None:
        raise InputError(f"{table.path} has no column of pictures' paths. Give --path_column.")
    free = [each for each in free if each not in pictures and not _is_counter(each)]
    split, group = (
        given.get(role)
        if getattr(spec, f"{role}_column")
        else _one(table, _titled(free, pattern), role)
        for role, pattern in (("split", _SPLIT), ("group", _GROUP))
    )
    free = [each for each in free if each not in (split, group)]
    wanted = named or (_targets(table, free) if needs_labels else [])
    if unused := [each.title for each in free if each not in wanted]:
        console.say(f"Not using the column{'s' * (len(unused) > 1)} {some(unused)}.")
    return Columns(path, split, group, wanted)


def _targets(table: Table, free: list[Column]) -> list[Column]:
    if len(free) == 1 or (free and all(map(targets.is_flag, free))):
        return free
    if len(usual := _titled(free, _TARGET)) == 1:
        return usual
    if not free:
        raise InputError(
            f"{table.path} has no column of labels. Add one, or name one with --target."
        )
    titles = [each.title for each in free]
    raise InputError(
        f"{table.path} has the columns {some(titles, 12)}, and any could be the one to learn. "
        f"Name it, or several, as in --target={titles[0]}."
    )


def _one(table: Table, candidates: list[Column], role: str) -> Column | None:
    if len(candidates) > 1:
        titles = [each.title for each in candidates]
        raise InputError(
            f"In {table.path}, {some(titles)} could each be the {role} column. Name it, as in "
            f"--{role}_column={titles[0]}."
        )
    return candidates[0] if candidates else None


def _titled(columns: list[Column], pattern: re.Pattern[str]) -> list[Column]:
    return [each for each in columns if pattern.fullmatch(each.key)]


def _filled(column: Column) -> int:
    return sum(map(bool, column.cells))


def _is_counter(column: Column) -> bool:
    """Whether a column only numbers the rows, as pandas's index does."""
    distinct = len(set(column.cells) - {""}) == _filled(column) > 2
    untitled = column.title == "1" and all(cell.isdecimal() for cell in column.cells if cell)
    return distinct and (untitled or column.key in ("id", "index", "unnamed0", "row"))
