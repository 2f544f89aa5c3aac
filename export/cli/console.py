"""What a command tells its user: notices, progress and tables."""

import contextlib
import logging
import os
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, TextIO

from tqdm import tqdm

_SECONDS_TO_FIRST_LINE, _SECONDS_BETWEEN_LINES = 1, 30


class _Stream:
    """A standard stream that drops what is written to it, once a pipe's reader has left."""

    def __init__(self, stream: TextIO, title: str) -> None:
        self._stream, self._title, self.unread = stream, title, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            # Otherwise what is left in the buffer fails again, as Python exits.
            with open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
            self.unread = True
            if not isinstance(error, BrokenPipeError):
                raise OSError(error.errno, error.strerror, self._title) from error


@contextlib.contextmanager
def outliving_readers() -> Iterator[None]:
    """Let the work go on when its output is piped into a program that ends first, like `head`."""
    output: Any = _Stream(sys.stdout, "Standard output")
    errors: Any = _Stream(sys.stderr, "Standard error")
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            yield
        finally:
            output.flush()


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Drop what libraries write to standard error: notices, warnings and progress bars."""
    # A library that finds no handler would install one of its own, for good.
    handler, errors = logging.NullHandler(), os.dup(2)
    logging.root.addHandler(handler)
    try:
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stderr(nowhere):
            os.dup2(nowhere.fileno(), 2)
            with warnings.catch_warnings(action="ignore"):
                yield
    finally:
        os.dup2(errors, 2)
        os.close(errors)
        logging.root.removeHandler(handler)


def reader_has_left() -> bool:
    """Return whether standard output goes nowhere, so that results need not be printed."""
    return isinstance(sys.stdout, _Stream) and sys.stdout.unread


def say(message: str) -> None:
    """Print a line at once, above any progress bar."""
    tqdm.write(message.encode(errors="backslashreplace").decode())
    sys.stdout.flush()


def warn(message: str) -> None:
    """Print a warning to standard error, where it is seen even if the output goes to a file."""
    tqdm.write(f"Warning: {message}", sys.stderr)


def skip(error: Exception) -> None:
    say(f"Skipping {error}")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        say("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))


def percent(fraction: float) -> str:
    return f"{fraction:.2%}"


class Progress:
    """A bar with the rate and the time left on a terminal; elsewhere, a line now and then."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._bar = None
        if sys.stdout.isatty():
            self._bar = tqdm(
                desc=title,
                total=total,
                initial=done,
                unit=" pictures",
                unit_scale=True,
                leave=False,
                file=sys.stdout,
                # tqdm draws nothing on a terminal that reports a size of zero, as some do.
                ncols=shutil.get_terminal_size().columns - 1,
                nrows=2,
            )
        self._title, self._total, self._initial, self._done = title, total, done, done
        self._started = time.monotonic()
        self._next_line = self._started + _SECONDS_TO_FIRST_LINE

    def advance(self, pictures: int, note: str = "") -> None:
        self._done += pictures
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(pictures)
        elif now >= self._next_line:
            self._next_line = now + _SECONDS_BETWEEN_LINES
            rate = max(self._done - self._initial, 1) / (now - self._started)
            left = tqdm.format_interval((self._total - self._done) / rate)
            line = f"{self._done / self._total:.0%}, {rate:,.0f} pictures/s, {left} left, {note}"
            say(f"{self._title}: {line.removesuffix(', ')}")

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if self._bar is not None:
            self._bar.close()
