"""What every command does around its work: flags, help, a quiet start and one-line errors."""

import contextlib
import gc
import importlib
import logging
import os
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from absl import flags

from export.cli import console, flagfile, names, processor
from export.cli.settings import FlagError, Settings, spell

HELP_FLAGS = frozenset({"-h", "--help", "-help", "--helpfull", "--helpshort"})


def run[S: Settings](work: Callable[[S], object], kind: type[S], description: str | None) -> None:
    """Call `work` with the settings that the command line gives."""
    with console.outliving_readers():
        _run(work, kind, description)


def _run[S: Settings](work: Callable[[S], object], kind: type[S], description: str | None) -> None:
    if HELP_FLAGS & set(sys.argv[1:]):
        print(names.reworded(usage(kind, description or "")))
        return
    try:
        settings = parse(kind, sys.argv[1:])
        _import_tensorflow()
        with _explained():
            work(settings)
    except FlagError as error:
        _fail(str(error), 2)
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        _fail(f"{subject}{error.strerror or error}. Mend that, then run the same command again.")
    except KeyboardInterrupt as interrupt:
        _fail(str(interrupt) or "Interrupted.", getattr(interrupt, "status", 130), prefix="")


def parse[S: Settings](kind: type[S], arguments: Sequence[str]) -> S:
    """Settings from arguments. A flag on the command line overrides every flagfile."""
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for name, each in kind.flags().items():
        plain = each.kind is bool and not (each.many or each.optional)
        define = flags.DEFINE_bool if plain else flags.DEFINE_string
        define(name, None, each.about.help, flag_values=values)
    files, direct = _take_flagfiles(arguments)
    valued = [name for name, each in kind.flags().items() if each.kind is not bool]
    expanded = [argument for file in files for argument in flagfile.read(file, valued)]
    # A list of booleans, or one that may be auto, still works as a plain switch.
    lists = [n for n, e in kind.flags().items() if e.kind is bool and (e.many or e.optional)]
    switches = {f"--{no}{n}": f"--{n}={not no}" for n in lists for no in ("", "no")}
    try:
        _, *stray = values(["", *(switches.get(each, each) for each in [*expanded, *direct])])
    except flags.Error as error:
        cause = str(error).rstrip(".").replace(" ?", "?")
        cause += "" if cause.endswith("?") else "."
        raise FlagError(f"{cause} {names.typed()} --help lists the flags.") from None
    if stray:
        raise FlagError(f"{stray[0]!r} belongs to no flag. Write flags as --name=value.")
    given = {name: values[name].value for name in kind.flags() if values[name].present}
    if files and "experiment" in kind.flags():
        given.setdefault("experiment", Path(files[0]).stem)
    return kind(**given)


def usage(kind: type[Settings], description: str) -> str:
    """The flags, under the first line of the class that declares them."""
    lines = [f"Usage: {names.typed()} [--flag=value ...]", "", description.strip(), ""]
    lines += ["  --flagfile=FILE", "      Read flags from a file."]
    for group in kind.__mro__[: kind.__mro__.index(Settings)]:
        inherited = {name for base in group.__bases__ for name in base.flags()}  # type: ignore[attr-defined]
        own = [n for n in group.flags() if n in kind.flags() and n not in inherited]  # type: ignore[attr-defined]
        lines += ["", (group.__doc__ or "").splitlines()[0]] if own else []
        for each in (kind.flags()[name] for name in own):
            choices = f" One of: {', '.join(each.choices)}." if each.choices else ""
            lines.append(f"  --{each.name}={spell(each.default)}")
            lines.append(textwrap.indent(textwrap.fill(each.about.help + choices, 90), " " * 6))
    return "\n".join(lines)


def _take_flagfiles(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    files, others, remaining = [], [], iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name in ("--flagfile", "-flagfile"):
            files.append(value if equals else next(remaining, ""))
        else:
            others.append(argument)
    return files, others


def _import_tensorflow() -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    processor.prefer_onednn()
    # Some start-up notices ignore that level, and go straight to the file descriptor.
    stderr = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "0":
            os.dup2(nowhere.fileno(), 2)
    # Its million objects last as long as the process, so no collection need walk them.
    gc.disable()
    try:
        importlib.import_module("tensorflow")
    finally:
        gc.freeze()
        gc.enable()
        os.dup2(stderr, 2)
        os.close(stderr)
    for library in ("tensorflow", "absl"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    # A keras.json in the user's home folder may have other defaults, which our layers would follow.
    config = importlib.import_module("keras").config
    config.set_image_data_format("channels_last")
    config.set_floatx("float32")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    import tensorflow as tf

    from zoo import InputError

    try:
        yield
    except InputError as error:
        _fail(str(error))
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        if "No space left" in str(error):
            _fail("No space left on the disk. Free some, then run the same command again.")
        _fail("Out of memory. Use a smaller --batch_size, --image_size or network.")
    except tf.errors.InvalidArgumentError as error:
        if "IteratorGetNext" not in str(error):
            raise
        _fail("A picture that could be read at the start no longer can. Restore the --dataset.")


def _fail(message: str, status: int = 1, prefix: str = "Error: ") -> NoReturn:
    print(prefix + names.reworded(" ".join(message.splitlines())), file=sys.stderr)
    sys.exit(status)
