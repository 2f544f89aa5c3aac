"""Files that are either whole or absent, and stacks read from them."""

import contextlib
import errno
import json
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras

from zoo.errors import InputError
from zoo.pretrained import hub, keras_stack, loading
from zoo.pretrained.checkpoint import CONFIG, Checkpoint
from zoo.pretrained.keras_file import load_network
from zoo.stack import Stack

STACK_FILE = "stack.keras"
_PRESETS = Path(__file__).parent / "trained"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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

    A replaced file keeps its mode, and no one who could not read it can read the draft. The next
    attempt overwrites a draft that a killed process left. Where several processes may write at
    once, `unique` gives each its own.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft{os.getpid() if unique else ''}.{path.name}")
    try:
        draft.unlink(missing_ok=True)
        old = path.stat() if path.is_file() else None
        if old:
            draft.touch(0o600)
        yield draft
        flush(draft)
        if old:
            _copy_access(old, draft)
        draft.replace(path)
        flush(path.parent)
    except OSError as error:
        # A write to an open file fails without a name. Other errors name their own file.
        if str(error.filename) == str(draft) or (not error.filename and error.errno in _FULL):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _copy_access(old: os.stat_result, draft: Path) -> None:
    # Only root may give a file away, and some file systems have neither owners nor modes.
    for owner in (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(draft, owner, old.st_gid)
    with contextlib.suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file that is either whole or as it was."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def presets() -> list[str]:
    """The names of the trained stacks that ship in the package."""
    return sorted(path.stem for path in _PRESETS.glob("*.keras"))


def load(
    source: str | os.PathLike[str],
    *,
    parts: int | None = None,
    pixel_range: Sequence[float] | None = None,
) -> Stack:
    """Open a stack, or make one of a pretrained model.

    Args:
        source: A preset's name, a run directory or a stack's `.keras` file; or a pretrained model,
            as `hf://OWNER/NAME`, a folder with a copy of one, or a `.keras` file.
        parts: How many layers a pretrained model is cut into; by default 4.
        pixel_range: The values that a `.keras` model expects for black and white.

    Raises:
        InputError: If it cannot be opened. The message has the cause and the cure.
    """
    path = Path(source).expanduser()
    if is_keras_model(source):
        return keras_stack.stack_of(load_network(path, str(source)), parts, pixel_range)
    if pixel_range:
        raise InputError(f"{source} has its own preprocessing. Drop the pixel range.")
    if str(source).startswith(hub.SCHEME):
        return loading.stack_of(loading.fetched(str(source)), parts)
    if source not in presets() and (path / CONFIG).is_file() and not (path / STACK_FILE).exists():
        return loading.stack_of(Checkpoint(path, str(source)), parts)
    if parts:
        raise InputError(f"{source} is no pretrained model that could be cut. Drop the parts.")
    return _stored(source, path)


def is_keras_model(source: str | os.PathLike[str]) -> bool:
    """Return whether this names a `.keras` file that holds some other model than a stack."""
    try:
        with zipfile.ZipFile(Path(source).expanduser()) as archive:
            kind = json.loads(archive.read("config.json"))["class_name"]
    except OSError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError:
        return False
    return kind != Stack.__name__ and source not in presets()


def _stored(source: str | os.PathLike[str], path: Path) -> Stack:
    if source in presets():
        if (path / STACK_FILE).is_file():
            raise InputError(
                f"{source} is a preset, but there is a run of that name here too. Write ./{source} "
                f"for the run, or {_PRESETS / source}.keras for the preset."
            )
        path = _PRESETS / f"{source}.keras"
    elif path.is_dir():
        path /= STACK_FILE
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. Name a run directory with a finished layer, a .keras file, "
            f"{hub.SCHEME}OWNER/NAME or a preset: {', '.join(presets())}."
        )
    if path.suffix.lower() in (".tflite", ".onnx"):
        raise InputError(f"{path} is an exported file, which cannot be used here. Name its run.")
    try:
        stack = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        if unknown := re.search(r"Could not locate class '(\w+)'", str(error)):
            raise InputError(
                f"{path} has a layer of the class {unknown[1]}, which is not known here. Mark it "
                "with keras.saving.register_keras_serializable, and import it before loading."
            ) from error
        raise InputError(f"{path} is damaged or is no Layerwise stack. Restore it.") from error
    if not isinstance(stack, Stack):
        raise InputError(f"{path} holds a {type(stack).__name__}. Name a Layerwise stack.")
    return stack
