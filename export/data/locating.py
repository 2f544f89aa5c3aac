"""From the paths in a manifest, which may have been written on another system, to files."""

import collections
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from export.data.splits import composed

_ABSOLUTE = re.compile(r"[a-zA-Z]:/|/")
_SAMPLED = 200


class Locator:
    """Finds files from the folder of a manifest.

    Backslashes separate folders. A name in another case, or with its accents composed otherwise, is
    taken if it is the only such name in its folder.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._listing = functools.cache(_listing)

    def files(self, cells: Sequence[str]) -> list[str | None]:
        """Return the file that each cell names, or None.

        If the absolute paths lead nowhere, they are taken to be those of a copy of the manifest's
        folder elsewhere. All then lose the same number of leading folders.
        """
        paths = [cell.replace("\\", "/") for cell in cells]
        absolute = [path for path in paths if _ABSOLUTE.match(path)]
        sample = absolute[:: len(absolute) // _SAMPLED + 1]
        depths = range(max((path.count("/") for path in sample), default=0) + 1)
        depth = max(depths, key=lambda n: len({self._file(path, n) for path in sample} - {None}))
        return [self._file(path, depth if _ABSOLUTE.match(path) else 0) for path in paths]

    def _file(self, path: str, dropped: int) -> str | None:
        parts = path.split("/")[dropped:]
        plain = os.path.normpath(os.path.join(self._folder, "/".join(parts)))  # noqa: PTH118
        if os.path.isfile(plain):  # noqa: PTH113
            return plain
        found = Path("/")
        for part in Path(plain).parts[1:]:
            names = self._listing(found).get(_spelling(part), [])
            if part not in names and len(names) != 1:
                return None
            found /= part if part in names else names[0]
        return str(found) if found.is_file() else None


def _spelling(name: str) -> str:
    return composed(name).casefold()


def _listing(folder: Path) -> dict[str, list[str]]:
    names = collections.defaultdict(list)
    try:
        for each in folder.iterdir():
            names[_spelling(each.name)].append(each.name)
    except OSError:
        return {}
    return names
