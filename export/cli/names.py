"""What the commands are called: `layerwise greedy` and `python -m trainers.greedy` are one."""

import re
import sys

SCRIPT = "layerwise"

MODULES = {
    "greedy": "trainers.greedy",
    "cdbn": "trainers.cdbn",
    "constrained": "trainers.constrained",
    "inpaint": "trainers.inpaint",
    "generate": "trainers.generate",
    "probe": "trainers.probe",
    "predict": "export.predict",
    "evaluate": "export.evaluate",
    "features": "export.features",
    "export": "export.__main__",
}
"""The module of each command of the console script."""

# A module's name in a sentence. One that is part of a path or of a flag's value does not match.
_MENTION = re.compile(r"(?<!\S)(?:trainers|export)\.\w+(?=[.,;:]?(?:\s|$))")


def typed() -> str:
    """Return the running command as the user typed it, without its flags."""
    if _through_script():
        return sys.argv[0]
    module = getattr(sys.modules["__main__"].__spec__, "name", None)
    return f"python -m {module.removesuffix('.__main__')}" if module else f"python {sys.argv[0]}"


def reworded(text: str) -> str:
    """Return a text with the commands that it mentions in the form that the user is using."""
    if not _through_script():
        return text
    commands = {module: f"{SCRIPT} {name}" for name, module in MODULES.items()}
    return _MENTION.sub(lambda found: commands.get(found[0], found[0]), text)


def _through_script() -> bool:
    return sys.argv[0].startswith(f"{SCRIPT} ")
