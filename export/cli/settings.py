"""Frozen dataclasses whose fields are flags. A field's annotation is its flag's type."""

import dataclasses
import functools
import math
import os
import re
import types
import typing
from typing import Any, Literal

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_EXPECTED = {int: "a whole number", float: "a number", bool: "true or false"}

# Two numbers of a list that are more likely one number: 0,05 or 1,000; 0,5; 2,0; and 1,5e-3.
_SEPARATED_DIGITS = re.compile(r"(?<![^,\s])\d+,0\d+(?![^,\s])")
_DECIMAL_COMMA = re.compile(
    r"(?<![^,\s])(0,[1-9]\d*|[1-9]\d*,0|[1-9]\d*,\d+e[+-]?\d+)(?![^,\s])", re.IGNORECASE
)
# `pathlib` leaves one slash of the two.
_SCHEME = re.compile(r"[a-z][a-z\d+.-]+:/", re.IGNORECASE)
_HUB = re.compile(r"hf:/+|https:/+huggingface\.co/")


class FlagError(ValueError):
    """A flag or flagfile that cannot be right. The message names it, the cause and the cure."""


@dataclasses.dataclass(frozen=True)
class About:
    """What an annotation cannot say about a flag.

    Attributes:
        help: One or two sentences for `--help`.
        minimum: The smallest value allowed.
        maximum: The largest.
        path: Whether it names a local file, so that ~ is the home folder and a URL is refused.
        hub: Whether it may name a model as hf://OWNER/NAME instead.
        per_layer: Whether it holds one value for each layer.
        affects_weights: Whether it changes what is learned. If not, a run may resume with another.
    """

    help: str
    minimum: float = -math.inf
    maximum: float = math.inf
    path: bool = False
    hub: bool = False
    per_layer: bool = False
    affects_weights: bool = True


def local_path(name: str, text: str) -> str:
    """Return a flag's path with a leading ~ expanded, or refuse it if it is a URL."""
    if _SCHEME.match(text):
        raise FlagError(
            f"--{name}={text} is a URL, and only local files can be used. Give a local path: mount "
            "the storage as a folder, or copy the files."
        )
    return os.path.expanduser(text)  # noqa: PTH111


def flag(default: Any, help: str, **about: Any) -> Any:
    return dataclasses.field(default=default, metadata={"about": About(help, **about)})


@dataclasses.dataclass(frozen=True)
class Flag:
    """One field of a `Settings` class. None is spelled `auto`, and a tuple has commas."""

    name: str
    default: Any
    about: About
    kind: Any
    optional: bool
    many: bool

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    def value(self, given: Any) -> Any:
        """The checked value for a flag's text, or for a Python caller's argument."""
        if self.optional and (given is None or given in ("auto", "")):
            return None
        if not self.many:
            return self._one(given)
        if isinstance(given, str):
            self._check_commas(given)
            given = [item.strip() for item in given.removesuffix(",").split(",")]
        items = given if isinstance(given, list | tuple) and given else [given]
        return tuple(self._one(item) for item in items)

    def _check_commas(self, text: str) -> None:
        if self.kind is int and (found := _SEPARATED_DIGITS.search(text)):
            raise self._error(text, f"{found[0].replace(',', '')}, since commas separate values")
        found = _SEPARATED_DIGITS.search(text) or _DECIMAL_COMMA.search(text)
        if self.kind is float and found:
            whole, rest = found[0].split(",")
            pair = f"{float(whole)},{float(rest)}"
            raise self._error(text, f"{whole}.{rest} for one number, or {pair} for two")

    def _one(self, given: Any) -> Any:
        text = os.fspath(given) if isinstance(given, os.PathLike) else str(given)
        if self.choices:
            if text not in self.choices:
                raise self._error(text, "one of " + ", ".join(self.choices))
            return text
        if self.kind is str:
            if text.splitlines() not in ([], [text]):
                raise self._error(text, "a single line")
            if self.about.hub and (scheme := _HUB.match(text)):
                return f"hf://{text[scheme.end() :]}"
            return local_path(self.name, text) if self.about.path else text
        try:
            value = _BOOLEANS[text.lower()] if self.kind is bool else self.kind(text)
        except KeyError, ValueError:
            hint = ": one only, with a point for decimals" * (self.kind is float and "," in text)
            raise self._error(text, _EXPECTED[self.kind] + hint) from None
        low, high = self.about.minimum, self.about.maximum
        if not (math.isfinite(value) and low <= value <= high):
            bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:.10g}"
            raise self._error(text, f"{_EXPECTED[self.kind]} {bounds}")
        return value

    def _error(self, text: str, expected: str) -> FlagError:
        return FlagError(f"--{self.name} cannot be {text!r}. Give {expected}.")


def spell(value: Any) -> str:
    """A value as it is written after a flag's equals sign."""
    if isinstance(value, tuple):
        text = ",".join(map(spell, value))
        ambiguous = _DECIMAL_COMMA.search(text) and all(isinstance(x, float) for x in value)
        return ",".join(map(repr, value)) if ambiguous else text
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "auto" if value is None else str(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Converts and checks its fields, whether they come from flags or from Python."""

    def __post_init__(self) -> None:
        for name, each in self.flags().items():
            object.__setattr__(self, name, each.value(getattr(self, name)))

    @classmethod
    def with_default(cls, name: str, default: Any) -> Any:
        """One of this class's flags, for a subclass to declare again with another default."""
        return dataclasses.field(default=default, metadata={"about": cls.flags()[name].about})

    @classmethod
    def withheld(cls, name: str) -> Any:
        """One of this class's flags, for a subclass that keeps it at its default."""
        return dataclasses.field(default=cls.flags()[name].default, init=False)

    @classmethod
    @functools.cache
    def flags(cls) -> dict[str, Flag]:
        flags = {}
        for field in filter(lambda field: field.init, dataclasses.fields(cls)):
            kind: Any = field.type
            optional = typing.get_origin(kind) in (types.UnionType, typing.Union)
            kind = typing.get_args(kind)[0] if optional else kind
            many = typing.get_origin(kind) is tuple
            kind = typing.get_args(kind)[0] if many else kind
            about = field.metadata["about"]
            flags[field.name] = Flag(field.name, field.default, about, kind, optional, many)
        return flags
