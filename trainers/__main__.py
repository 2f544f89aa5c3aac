"""The `layerwise` console script, which runs any of the commands."""

import difflib
import importlib
import runpy
import sys

from export.cli import console
from export.cli.command import HELP_FLAGS
from export.cli.names import MODULES, SCRIPT


def main() -> None:
    """Run the command that the first argument names, or list the commands."""
    name, *flags = sys.argv[1:] or ["--help"]
    if name == "help" and flags:
        name, flags = flags[0], ["--help"]
    if name in (*HELP_FLAGS, "help"):
        with console.outliving_readers():
            print(usage())
    elif name in MODULES:
        sys.argv = [f"{SCRIPT} {name}", *flags]
        runpy.run_module(MODULES[name], run_name="__main__")
    else:
        print(f"Error: {_unknown(name)}", file=sys.stderr)
        sys.exit(2)


def usage() -> str:
    """Return the list of commands, each with the first line of its module's docstring."""
    width = max(map(len, MODULES))
    lines = [f"Usage: {SCRIPT} COMMAND [--flag=value ...]", ""]
    for name, module in MODULES.items():
        description = (importlib.import_module(module).__doc__ or "").partition("\n")[0]
        lines.append(f"  {name:{width}}  {description}")
    return "\n".join([*lines, "", f"{SCRIPT} COMMAND --help lists a command's flags."])


def _unknown(name: str) -> str:
    if name.startswith("-"):
        return f"{name!r} is a flag, and a command comes first. {SCRIPT} --help lists them."
    (nearest,) = difflib.get_close_matches(name.lower(), MODULES, 1, cutoff=0)
    return (
        f"{SCRIPT} has no command {name!r}. The nearest is {SCRIPT} {nearest}; "
        f"{SCRIPT} --help lists them all."
    )


if __name__ == "__main__":
    main()
