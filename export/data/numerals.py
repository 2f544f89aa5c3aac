"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Collection

_LARGEST = 1e15
_MARKS = {".": ",", ",": "."}
# What a number may be dressed in: a currency, brackets, a sign behind it, or a short unit.
_ROUGHLY = re.compile(r"(?i)[(+-]?[$€£]?[., ']*\d[\d., ']*(e[+-]?\d+)?[)%-]? ?[^\W\d]{0,3}")
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{other}' ]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for mark, other in _MARKS.items()
}


def looks_like_one(cell: str) -> bool:
    """Return whether a cell is a number or is meant as one, such as 12, 1,5 and 3 kg."""
    return bool(_ROUGHLY.fullmatch(_plain(cell)))


def value_of(cell: str, mark: str) -> float | None:
    """Return a cell's value under a decimal mark, or None if it has none."""
    if not _PATTERNS[mark].fullmatch(plain := _plain(cell)):
        return None
    value = float(re.sub(f"[{_MARKS[mark]}' ]", "", plain).replace(mark, "."))
    return value if abs(value) < _LARGEST else None


def decimal_marks(cells: Collection[str], delimiter: str) -> list[str]:
    """Return the marks under which the most cells are numbers. 1,500 alone could have either.

    Only a file with semicolons is taken to come from where a point may separate thousands.
    """
    counts = {mark: sum(value_of(cell, mark) is not None for cell in cells) for mark in _MARKS}
    marks = [mark for mark, count in counts.items() if count == max(counts.values())]
    return marks if delimiter == ";" or any("," in cell for cell in cells) else ["."]


def _plain(cell: str) -> str:
    return " ".join(cell.split()).replace("\u2212", "-")
