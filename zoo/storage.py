"""Files that are either whole or absent, and stacks read from them."""

import contextlib
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

import keras

from zoo.errors import InputError
from zoo.stack import Stack

STACK_FILE = "stack.keras"
_PRESETS = Path(__file__).parent / "trained"


def flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path, *, unique: bool = False) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only if the block succeeds.

    The next attempt overwrites a draft that a killed process left. Where several processes may
    write at once, `unique` gives each its own.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft{os.getpid() if unique else ''}.{path.name}")
    try:
        yield draft
        flush(draft)
        draft.replace(path)
        flush(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def presets() -> list[str]:
    """The names of the trained stacks that ship in the package."""
    return sorted(path.stem for path in _PRESETS.glob("*.keras"))


def load(source: str | os.PathLike[str]) -> Stack:
    """Open a preset by its name, the stack of a run directory, or a `.keras` file."""
    path = Path(source).expanduser()
    if source in presets():
        path = _PRESETS / f"{source}.keras"
    elif path.is_dir():
        path /= STACK_FILE
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. Name a run directory with a finished layer, a .keras file, "
            f"or a preset: {', '.join(presets())}."
        )
    try:
        stack = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged or is no Layerwise stack. Restore it.") from error
    if not isinstance(stack, Stack):
        raise InputError(f"{path} holds a {type(stack).__name__}. Name a Layerwise stack.")
    return stack
