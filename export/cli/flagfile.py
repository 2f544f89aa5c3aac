"""Flagfiles as people write them. absl's own reader would silently misread several of these."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path

from export.cli.settings import FlagError, Settings, local_path, spell

# `configs/` lies beside this package, in a checkout and once installed.
_INSTALLED = Path(__file__).resolve().parents[2]
_MAX_BYTES = 2**20
_LINE = re.compile(r"--?(?P<name>\w+)(?:(?:\s*=\s*|\s+(?=[^#\s]))(?P<value>.*)|\s+#.*)?")
_NUMBERS = re.compile(r"--\w+=[\d.,e+-]+")
# In a value without quotes.
_AMBIGUOUS = {
    r"\s(#|//|;)": "start a comment with # and a space, or quote the value",
    r"\s(--\w|-\w+=|\\$)": "put each flag on a line of its own, or quote the value",
    r'["\u201c\u201d\u201e]|^\u2018': "put plain quotes around the whole value, or none",
}


def read(
    name: str | Path, valued: Collection[str] = (), _including: tuple[Path, ...] = ()
) -> list[str]:
    """The arguments in a flagfile, with those of the files that it includes in their place.

    `valued` names the flags that need a value, which absl would take from the next line.
    """
    path = _locate(Path(local_path("flagfile", str(name))), _including)
    if path.resolve() in _including:
        raise FlagError(f"{path} includes itself. Remove that --flagfile line.")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise FlagError(f"{path} is over 1 MB, too large for a flagfile. Check its name.")
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise FlagError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if path.name == "flags.cfg" and path.with_name("run.json").exists():
        # A run wrote these lists, so their commas separate numbers. A space says so.
        lines = [line.replace(",", ", ") if _NUMBERS.fullmatch(line) else line for line in lines]
    arguments = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(("#", "//")):
            continue
        try:
            argument = _argument(line, valued)
        except ValueError as error:
            raise FlagError(f"{path}, line {number}: {line!r}: {error}.") from None
        if argument.startswith("--flagfile="):
            arguments += read(argument.partition("=")[2], valued, (*_including, path.resolve()))
        else:
            arguments.append(argument)
    if not arguments:
        raise FlagError(f"{path} has no flags in it. Check that it was saved.")
    return arguments


def render(settings: Settings) -> str:
    """A flagfile that gives these settings."""
    values = {name: spell(getattr(settings, name)) for name in settings.flags()}
    return "".join(f"--{name}={shlex.quote(value)}\n" for name, value in values.items())


def _locate(path: Path, including: tuple[Path, ...]) -> Path:
    """Look beside the including file, then in the working directory, then in the package."""
    places = [*(parent.parent / path for parent in including[-1:]), path]
    if path.parent.name == "configs":
        places.append(_INSTALLED / path)
    for place in places:
        if place.is_file():
            return place
    bundled = ", ".join(sorted(file.name for file in _INSTALLED.glob("configs/*.cfg")))
    raise FlagError(f"--flagfile: there is no file {path}. In configs/ are {bundled}.")


def _argument(line: str, valued: Collection[str]) -> str:
    match = _LINE.fullmatch(line)
    if not match:
        raise ValueError("write one flag a line, as --name=value")
    name, value = match["name"], match["value"]
    if value is None:
        if name in valued or name == "flagfile":
            raise ValueError(f"give it a value, as --{name}=value")
        return f"--{name}"
    if value.startswith(("'", '"')):
        value, *rest = shlex.split(value, comments=True)
        if rest:
            raise ValueError("only a # comment may follow a quoted value")
        return f"--{name}={value}"
    value = re.split(r"(?:^|\s+)#(?:\s|$)", value)[0]
    for pattern, cure in _AMBIGUOUS.items():
        if re.search(pattern, value):
            raise ValueError(cure)
    return f"--{name}={value}"
