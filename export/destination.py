"""Whether models may be exported into a folder, or would be mixed up with somebody else's."""

import os
import stat
from pathlib import Path

from export import models_config
from zoo import InputError, outputs

MANIFEST = "assets.extra/layerwise.json"


def newest_version(model: Path) -> Path:
    """Return the version that a server would load from a model's folder, or version 0."""
    numbers = [int(path.name) for path in model.iterdir() if path.name.isdecimal()]
    return model / str(max(numbers, default=0))


def check_model(model: Path, overwrite: bool) -> None:
    """Refuse a model's folder that holds anything, unless we exported its newest version."""
    outputs.check_folder(model)
    taken = model.is_dir() and any(path.name[0] != "." for path in model.iterdir())
    if taken and not _is_ours(model) and not overwrite:
        raise InputError(
            f"{model} holds files that Layerwise did not export, and a new version would be served "
            "in their place. Export somewhere else, or give --overwrite to add one all the same."
        )


def check(folder: Path, names: list[str], root: str | None, overwrite: bool) -> list[str]:
    """Make sure, before anything is exported, that these models may be put in a folder.

    Args:
        folder: Where the models' folders and `models.config` go.
        names: The models.
        root: Where the server sees the folder, if not at its own path.
        overwrite: Whether a model of the user's may give way to ours of the same name.

    Returns:
        The names under which `models.config` lists some other model.

    Raises:
        InputError: If something of the user's is in the way, or `models.config` is malformed.
    """
    config = folder / models_config.NAME
    outputs.check([config], overwrite=True)
    for name in names:
        check_model(folder / name, overwrite)
    listed = models_config.listed(folder)
    changed = [n for n in names if listed.get(n) != models_config.base_path(folder, n, root)]
    foreign = [n for n in changed if n in listed and not _leads_to(listed[n], folder / n)]
    if foreign and not overwrite:
        raise outputs.refusal(config, f"lists another {foreign[0]}, at {listed[foreign[0]]}")
    if changed and not overwrite and config.exists() and not config.stat().st_mode & stat.S_IWUSR:
        raise outputs.refusal(config, "is read-only")
    return foreign


def _is_ours(model: Path) -> bool:
    return model.is_dir() and (newest_version(model) / MANIFEST).is_file()


def _leads_to(base_path: str, model: Path) -> bool:
    """Whether an entry is our own for this model, from before a move or under another root."""
    there = Path(base_path)
    if there.name != model.name or not _is_ours(model):
        return False
    return not os.access(there, os.R_OK) or _is_ours(there)
