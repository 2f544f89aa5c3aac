"""Tells the files that our commands wrote from the user's own, so that only ours are replaced.

Each output folder has a hidden record with one JSON line for every file written there: its name,
size, time and digest. A file is ours for as long as its contents are those of one of its lines.
Lines are only ever appended, each by a single write, so processes can share a folder. A line that
is lost or damaged makes its file the user's, which is the safe way to be wrong.
"""

import collections
import contextlib
import functools
import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from zoo import storage
from zoo.errors import InputError

RECORD = ".layerwise-outputs"
_MOVE = "Write somewhere else."


class _Entry(NamedTuple):
    size: int
    modified: int
    digest: str


def written_in(folder: str | Path) -> set[str]:
    """Return the names of the files in a folder that are still as our commands wrote them.

    A file whose size and time are the recorded ones is not read.
    """
    names = set()
    for name, entries in _read_record(Path(folder)).items():
        path = Path(folder, name)
        with contextlib.suppress(OSError):
            found = path.stat()
            untouched = (found.st_size, found.st_mtime_ns) in [entry[:2] for entry in entries]
            if untouched or _matches(path, entries):
                names.add(name)
    return names


def check(paths: Iterable[str | Path], overwrite: bool, inputs: Iterable[str | Path] = ()) -> None:
    """Make sure, before any work is done, that these files may be written.

    Args:
        paths: The files that the command will write. A symbolic link stands for its target.
        overwrite: Whether files that are the user's, or are read-only, may be replaced.
        inputs: Files that the command reads. They are never replaced, under any of their names.

    Raises:
        InputError: For the first file that may not be written.
    """
    sources = {_identity(path) for path in inputs}
    record_of, check_once = functools.cache(_read_record), functools.cache(check_folder)
    for path in paths:
        target = _target(path)
        check_once(target.parent)
        if not os.path.lexists(target):
            continue
        if not target.is_file():
            kind = "a folder" if target.is_dir() else "no ordinary file"
            raise InputError(f"{path} is {kind}, so it cannot be written. Choose another name.")
        if _identity(target) in sources:
            raise InputError(f"{path} is an input, and its own result would replace it. {_MOVE}")
        if overwrite:
            continue
        if not _matches(target, record_of(target.parent).get(target.name, [])):
            raise refusal(path)
        if not target.stat().st_mode & stat.S_IWUSR:
            raise refusal(path, "is read-only")


def check_folder(folder: Path) -> None:
    """Raise an `InputError` unless a folder can be written in, or can be made."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is no folder, so nothing can be written in it. {_MOVE}")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"You may not write in the folder {nearest.absolute()}. {_MOVE}")


def refusal(
    path: str | Path, cause: str = "exists, and is not known to be Layerwise's own output"
) -> InputError:
    """Return the error for something that only `--overwrite` may replace."""
    return InputError(f"{path} {cause}. Write somewhere else, or give --overwrite to replace it.")


@contextlib.contextmanager
def writing(path: str | Path) -> Iterator[Path]:
    """Yield a draft which, if the block succeeds, replaces `path` and is recorded as ours.

    Call `check` first. A symbolic link is kept, and its target is replaced.
    """
    target = _target(path)
    with storage.replacing(target, unique=True) as draft:
        yield draft
        # Before the draft takes its place, so that a killed process leaves no unrecorded file.
        written = draft.stat()
        line = json.dumps([target.name, written.st_size, written.st_mtime_ns, _digest(draft)])
        # In a shared folder the record may be another user's.
        with (
            contextlib.suppress(PermissionError),
            (target.parent / RECORD).open("ab", buffering=0) as record,
        ):
            # The line break comes first, so that a line that was cut short spoils no other.
            record.write(f"\n{line}".encode())


def _target(path: str | Path) -> Path:
    return Path(os.path.realpath(path) if os.path.islink(path) else path)  # noqa: PTH114


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        found = Path(path).stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _read_record(folder: Path) -> dict[str, list[_Entry]]:
    try:
        lines = (folder / RECORD).read_bytes().splitlines()
    except OSError:
        return {}
    entries = collections.defaultdict(list)
    for line in lines:
        with contextlib.suppress(ValueError, TypeError):
            name, *fields = json.loads(line)
            entries[str(name)].append(_Entry(*fields))
    return entries


def _matches(path: Path, entries: list[_Entry]) -> bool:
    size = path.stat().st_size
    digests = [entry.digest for entry in entries if entry.size == size]
    return bool(digests) and _digest(path) in digests


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
