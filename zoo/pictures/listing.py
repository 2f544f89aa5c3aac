"""Finding the pictures under a folder, and accounting for everything else in it."""

import collections
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from zoo import outputs
from zoo.errors import InputError
from zoo.pictures import files
from zoo.pictures.formats import is_unreadable

_LITTER = ("__MACOSX", "@eaDir", "__pycache__", "Thumbs.db", "desktop.ini")
_NO_PICTURE = "of a kind that is no picture"
_OWN_OUTPUT = "written by Layerwise"
_TWIN = "with a readable picture of the same name"
_CIRCLE = "linking back to an enclosing folder"

RUN_FILES = re.compile(
    r"run\.json|flags\.cfg|metrics\.json|stack\.keras|report\.html"
    r"|bases_\d+\.png|inpainted\.png|samples\.png"
)
"""The names of the files that a run writes at the top of its directory."""
_RUN_FOLDERS = ("export", "checkpoints", "tensorboard", "feature_cache")


class Walk:
    """Lists folders in a fixed order, and remembers what it left out.

    Hidden entries and the litter of operating systems are passed over in silence.

    Args:
        with_output: Whether to list the pictures that our own commands wrote.

    Attributes:
        followed_links: Whether it has listed anything through a symbolic link.
    """

    def __init__(self, with_output: bool = False) -> None:
        self.followed_links = False
        self._with_output = with_output
        self._listed: dict[str, tuple[list[str], list[str]]] = {}
        self._left_out: dict[str, set[str]] = collections.defaultdict(set)

    def contents(self, folder: str | Path) -> tuple[list[str], list[str]]:
        """The sorted paths of a folder's own sub-folders, and of its own pictures."""
        if str(folder) not in self._listed:
            self._listed[str(folder)] = self._scan(folder)
        return self._listed[str(folder)]

    def _scan(self, folder: str | Path) -> tuple[list[str], list[str]]:
        try:
            with os.scandir(folder) as listing:
                entries = [e for e in listing if e.name[0] != "." and e.name not in _LITTER]
        except OSError as error:
            raise InputError(
                f"The folder {folder} cannot be listed: {error.strerror}. Mend its permissions, "
                "or move it away."
            ) from None
        folders, pictures = [], []
        ours = () if self._with_output else own_output(folder, [entry.name for entry in entries])
        for entry in entries:
            self.followed_links |= entry.is_symlink()
            # Unlike the entry's own method, this one takes a link to itself for a broken file.
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
            if entry.name in ours:
                self.leave_out(entry.path, _OWN_OUTPUT)
            elif is_folder and entry.is_symlink() and _leads_back(entry.path):
                self.leave_out(entry.path, _CIRCLE)
            elif is_folder:
                folders.append(entry.path)
            elif files.is_picture(entry.path):
                pictures.append(entry.path)
            else:
                self.leave_out(entry.path, _NO_PICTURE)
        return sorted(folders), sorted(self._without_twins(pictures))

    def _without_twins(self, pictures: list[str]) -> list[str]:
        """Cameras and converters leave a file that we cannot read beside one that we can."""
        parts = [os.path.splitext(path) for path in pictures]  # noqa: PTH122
        unreadable = {end for end in {end for _, end in parts} if is_unreadable(end.lower())}
        readable = {stem for stem, end in parts if end not in unreadable} if unreadable else ()
        twins = {stem + end for stem, end in parts if end in unreadable and stem in readable}
        for path in twins:
            self.leave_out(path, _TWIN)
        return [path for path in pictures if path not in twins]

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


def listed(sources: Iterable[str | Path], say: Callable[[str], object] = str) -> list[str]:
    """These files, whatever their suffix, and every picture under these folders, each once.

    `say` is told what was left out.
    """
    paths: list[str] = []
    for source in sources:
        if not Path(source).exists():
            raise InputError(f"{source} does not exist. Check the path.")
        walk = Walk()
        found = list(walk.find(source)) if Path(source).is_dir() else [str(source)]
        if not found:  # Whoever names a folder of nothing but our own pictures means those.
            found = list((walk := Walk(with_output=True)).find(source))
        if not found:
            raise InputError(" ".join([f"{source} has no pictures.", *walk.notices(), "Check it."]))
        for notice in walk.notices():
            say(notice)
        paths += found
    return list(dict.fromkeys(paths))


def own_output(folder: str | Path, names: Collection[str]) -> set[str]:
    """Which of these entries of a folder our own commands wrote."""
    ours = outputs.written_in(folder)
    if "run.json" in names and "flags.cfg" in names:
        ours |= {name for name in names if RUN_FILES.fullmatch(name) or name in _RUN_FOLDERS}
    # These are ours by their names alone, wherever the record has been left behind.
    if "probe.csv" in names:
        ours |= {"probe.csv", "probe.png"}
    return ours | {name for name in names if name.endswith(".completed.png")}


def _leads_back(link: str) -> bool:
    """Whether a link to a folder leads to one that holds the link itself."""
    target = Path(link).resolve()
    enclosing = Path(os.path.abspath(link)).parents  # noqa: PTH100
    return any(folder.resolve().is_relative_to(target) for folder in enclosing)
