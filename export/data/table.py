"""The table in a CSV file, found among whatever a spreadsheet has put around it."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from zoo import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
_DELIMITERS = ",;\t"
_SAMPLED_ROWS = 200


@dataclasses.dataclass(frozen=True)
class Column:
    """A column's title, and its cells without the spaces around them."""

    title: str
    cells: list[str]

    @property
    def key(self) -> str:
        """Its title as `key_of` writes it."""
        return key_of(self.title)


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of a file that has a column of pictures' paths.

    Attributes:
        path: The file.
        columns: Those that have any cell. One without a title is called by its number.
        lines: For each row, the line of the file on which it ends.
        delimiter: What separates the cells.
    """

    path: Path
    columns: list[Column]
    lines: list[int]
    delimiter: str

    def named(self, title: str, flag: str) -> Column:
        """Return the column that a flag names, in any case and spacing."""
        found = [each for each in self.columns if each.title == title]
        found = found or [each for each in self.columns if each.key == key_of(title)]
        if len(found) > 1:
            raise InputError(f"{self.path} has two columns called {title!r}. Rename one.")
        if not found:
            raise InputError(
                f"--{flag}: {self.path} has no column {title!r} with anything in it. It has "
                f"{', '.join(each.title for each in self.columns)}."
            )
        return found[0]


def key_of(title: str) -> str:
    """Return a title in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", title).casefold()


def is_picture(cell: str) -> bool:
    """Return whether a cell ends as the name of a picture does."""
    return f".{cell.rpartition('.')[2].lower()}" in Image.registered_extensions() and "." in cell


def read_table(path: Path) -> Table:
    """Read a file with commas, semicolons or tabs. Titles above the table and empty rows are left.

    The table starts at the first row with a picture's path, and the row above that is its header.
    """
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    try:
        delimiter = max(_DELIMITERS, key=lambda each: _fitness(_rows(text, each)))
        rows = list(_rows(text, delimiter, strict=True))
    except csv.Error as error:
        raise InputError(
            f"{path} is no table: {error}. Look for a quotation mark that is not closed."
        ) from None
    first = next((n for n, (_, cells) in enumerate(rows) if any(map(is_picture, cells))), None)
    if first is None:
        raise InputError(
            f"{path} has no column of pictures. Give each row a path such as cats/1.jpg, from the "
            "file's own folder."
        )
    # Rows whose path is empty or mistyped may lie between the header and that row.
    above = [n for n in range(first) if sum(map(bool, rows[n][1])) > 1 or len(rows[first][1]) < 2]
    column = next(n for n, cell in enumerate(rows[first][1]) if is_picture(cell))
    titled = [n for n in above if any(rows[n][1][column:][:1])]
    top = max(titled or above, key=lambda n: (_is_header(rows[n][1], column), n), default=None)
    header, body = ([], rows[first:]) if top is None else (rows[top][1], rows[top + 1 :])
    body = [(line, cells) for line, cells in body if cells != header]
    width = len(header) or len(rows[first][1])
    for line, cells in body:
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {line}: it has more cells than the first row of the table. Put "
                f"quotation marks around a cell that has {delimiter!r} in it."
            )
    columns = [
        Column("".join(header[n : n + 1]) or str(n + 1), ["".join(c[n : n + 1]) for _, c in body])
        for n in range(width)
    ]
    lines = [line for line, _ in body]
    return Table(path, [each for each in columns if any(each.cells)], lines, delimiter)


def _rows(text: str, delimiter: str, strict: bool = False) -> Iterable[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its line."""
    file = io.StringIO(text, newline=None)
    # Spaces after a closing quotation mark are harmless, but a strict reader refuses them.
    lines = (re.sub(rf'" +(?={delimiter}|$)', '"', line) for line in file)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _fitness(rows: Iterable[tuple[int, list[str]]]) -> tuple[int, int, int]:
    """How well a delimiter sets the paths apart, and gives the rows one length."""
    sample = [cells for (_, cells), _ in zip(rows, range(_SAMPLED_ROWS), strict=False)]
    body = [cells for cells in sample if len(cells) > 1 and any(map(is_picture, cells))]
    shortest = min((len(cell) for cells in body for cell in cells if is_picture(cell)), default=0)
    alike = sum(len(cells) == len(body[0]) for cells in sample) if body else 0
    return len(body), alike, -shortest


def _is_header(cells: list[str], column: int) -> bool:
    """Whether a row's cell in the column of the paths is a usual title for those."""
    return bool(re.search("path|file|image|picture|photo|img", "".join(cells[column:][:1]).lower()))
