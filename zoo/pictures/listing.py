"""Finding the pictures under a folder, and accounting for everything else in it."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from zoo.errors import InputError
from zoo.pictures import files

_LITTER = ("__MACOSX", "@eaDir", "__pycache__", "Thumbs.db", "desktop.ini")
_NO_PICTURE = "not named as pictures"
_OWN_OUTPUT = "written by Layerwise"
_CIRCLE = "linking back to an enclosing folder"


class Walk:
    """Lists folders in a fixed order, and remembers what it left out.

    Hidden entries and the litter of operating systems are passed over in silence.

    Args:
        own_output: Whether to list the pictures that our own commands wrote.
    """

    def __init__(self, own_output: bool = False) -> None:
        self._own_output = own_output
        self._left_out: dict[str, set[str]] = collections.defaultdict(set)

    def contents(self, folder: str | Path) -> tuple[list[str], list[str]]:
        """The sorted paths of a folder's own sub-folders, and of its own pictures."""
        try:
            with os.scandir(folder) as listing:
                entries = [e for e in listing if e.name[0] != "." and e.name not in _LITTER]
        except OSError as error:
            raise InputError(
                f"The folder {folder} cannot be listed: {error.strerror}. Mend its permissions, "
                "or move it away."
            ) from None
        folders, pictures = [], []
        for entry in entries:
            # Unlike the entry's own method, this one takes a link to itself for a broken file.
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
            if is_folder and entry.is_symlink() and _leads_back(entry.path):
                self.leave_out(entry.path, _CIRCLE)
            elif is_folder:
                folders.append(entry.path)
            elif files.is_picture(entry.path):
                pictures.append(entry.path)
            else:
                self.leave_out(entry.path, _NO_PICTURE)
        return sorted(folders), sorted(pictures)

    def find(self, folder: str | Path) -> Iterator[str]:
        """Every picture under a folder, at any depth."""
        folders, pictures = self.contents(folder)
        yield from pictures
        for child in folders:
            yield from self.find(child)

    def leave_out(self, path: str, reason: str) -> None:
        """Count a file or folder among those that `notices` reports."""
        self._left_out[reason].add(path)

    def notices(self) -> list[str]:
        """A sentence for each reason why something was left out, with a count and an example."""
        return [
            f"Left out {len(paths):,} {'files' if len(paths) > 1 else 'file'} {reason}, such as "
            f"{min(paths)}."
            for reason, paths in self._left_out.items()
        ]


def listed(sources: Iterable[str | Path], say: Callable[[str], object] | None = None) -> list[str]:
    """These files, whatever their suffix, and every picture under these folders, each once.

    `say` is told what was left out.
    """
    paths: list[str] = []
    for source in sources:
        if not Path(source).exists():
            raise InputError(f"{source} does not exist. Check the path.")
        walk = Walk()
        found = list(walk.find(source)) if Path(source).is_dir() else [str(source)]
        if not found:
            raise InputError(" ".join([f"{source} has no pictures.", *walk.notices(), "Check it."]))
        for notice in walk.notices() if say else ():
            assert say
            say(notice)
        paths += found
    return list(dict.fromkeys(paths))


def _leads_back(link: str) -> bool:
    """Whether a link to a folder leads to one that holds the link itself."""
    target = Path(link).resolve()
    enclosing = Path(os.path.abspath(link)).parents  # noqa: PTH100
    return any(folder.resolve().is_relative_to(target) for folder in enclosing)
