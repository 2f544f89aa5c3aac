"""Pieces of the sentences that users read."""

from collections.abc import Sequence


def some(names: Sequence[str], most: int = 5) -> str:
    """Names as a list in prose, such as "a, b and 7 more"."""
    shown = (
        list(names) if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"]
    )
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as "1 picture" or "1,200 pictures"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
