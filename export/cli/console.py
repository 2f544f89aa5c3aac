"""What a command tells its user: notices, progress and tables."""

import shutil
import sys
import time
from collections.abc import Sequence
from types import TracebackType

from tqdm import tqdm

_SECONDS_TO_FIRST_LINE, _SECONDS_BETWEEN_LINES = 1, 30


def say(message: str) -> None:
    tqdm.write(message.encode(errors="backslashreplace").decode())
    sys.stdout.flush()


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

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if self._bar is not None:
            self._bar.close()
