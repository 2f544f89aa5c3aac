"""Which split a folder, an array or a TFDS split stands for, going by its name."""

import re
from collections.abc import Iterable

from zoo import InputError

_WORDS = {
    "train": ("train", "training", "trainval"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing", "tests", "eval", "evaluation", "holdout"),
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words}
_ENDING = re.compile(r"(set|data|images|imgs|split)$")


def words(name: str) -> list[str]:
    """The lower-case words of a name such as `seg_train`, `TestSet` or `val2017`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def role_of(name: str) -> str | None:
    """The split that a name speaks of, if it is exactly one: train, validation or test."""
    roles = {_ROLES.get(_ENDING.sub("", word)) for word in words(name)} - {None}
    return roles.pop() if len(roles) == 1 else None


def is_plain(name: str) -> bool:
    """Whether a name is one of a split's usual ones, and nothing besides."""
    return name.lower() in (*_WORDS["train"][:2], *_WORDS["validation"][:3], *_WORDS["test"][:2])


def by_role(names: Iterable[str], place: object) -> dict[str, str]:
    """The name that stands for each split. Of several, it is the plain one, or else none.

    Raises:
        InputError: If several names in `place` have an equal claim to be the training split.
    """
    names = list(names)
    found: dict[str, str] = {}
    for role in _WORDS:
        claims = [name for name in names if role_of(name) == role]
        best = [name for name in claims if is_plain(name)] or claims
        if len(best) > 1 and role == "train":
            raise InputError(
                f"{place} has both {best[0]} and {best[1]}, and either could be the {role} split. "
                f"Call one of them {role}, and the other something else."
            )
        found |= {role: best[0]} if len(best) == 1 or (best and is_plain(best[0])) else {}
    return found
