"""Which pictures a stack has trained on, so that no later score is taken on them."""

import contextlib
import dataclasses
import io
from pathlib import Path

import numpy as np

import zoo
from export.cli import console
from export.data import decoding
from export.data.splits import Data
from trainers import settings as flags
from trainers.data import format_1, holdout
from trainers.data.options import DataSpec
from trainers.loop.run_directory import RunDirectory
from trainers.settings import LayerwiseSettings
from trainers.wiring.stored import settings_of
from zoo import InputError, Stack
from zoo.pictures.scale import FULL_16_BITS
from zoo.storage import STACK_FILE

_TRAINERS = (
    flags.GreedySettings,
    flags.BeliefSettings,
    flags.ConstrainedSettings,
    flags.InpaintSettings,
)


def stored_settings(model: str) -> LayerwiseSettings | None:
    """Return the flags of the run that `--model` or `--base` names, if it is one and has any."""
    run = _run_of(model)
    kinds = {kind.trainer: kind for kind in _TRAINERS}
    kind = kinds.get(run.origin["trainer"]) if run else None
    return settings_of(run, kind) if run and kind else None


def trained_on(model: str, stack: Stack, spec: DataSpec, source: Data) -> np.ndarray:
    """Return the fingerprints of the pictures that a stack has trained on.

    A stack of format 1 has no record of them, so they are found again from its run's data.

    Args:
        model: What the stack was loaded from.
        stack: The stack.
        spec: The data set that it is about to be scored on.
        source: That data set, undivided.
    """
    if stack.trained_on is not None:
        return stack.trained_on
    if stack.origin:  # No one knows, and the summary says so.
        return holdout.NOTHING
    if (found := _recovered(model, spec.dataset)) is not None:
        return found
    stored = stored_settings(model) if Path(model).expanduser().is_dir() else None
    same_place = stored and Path(stored.dataset).resolve() == Path(spec.dataset).resolve()
    if same_place or (stored and set(stack.class_names) & set(source.class_names)):
        raise InputError(
            f"{model} has no record of its training pictures, and its data has changed or gone, "
            f"so a test split of {spec.dataset} could hold some of them. Restore that data; "
            f"or, if you know that it has not seen these, name {model}/{STACK_FILE} instead."
        )
    console.warn(
        f"{model} has no record of its training pictures. If any of them are in "
        f"{spec.dataset}, the scores may be too high."
    )
    if len(source.splits()) > 1:
        return holdout.NOTHING
    # If this is the very data that it trained on, format 1 would divide it the same way.
    whole = dataclasses.replace(spec, classes=None, max_examples=None, validation_fraction=0)
    with contextlib.suppress(InputError):
        return _fingerprints(format_1.open_data(whole))
    return holdout.NOTHING


def _run_of(model: str) -> RunDirectory | None:
    path = Path(model).expanduser()
    path = path.parent if path.name == STACK_FILE else path
    if model in zoo.presets() or not (path / "run.json").is_file():
        return None
    run = RunDirectory(path, writer=False)
    run.read()
    return run


def _recovered(model: str, moved_to: str) -> np.ndarray | None:
    """The training pictures of a run of format 1 and of its bases, if its data can be found."""
    run, stored = _run_of(model), stored_settings(model)
    if not (run and stored):
        return None
    last_begun = (run.path / "run.json").stat().st_mtime
    for dataset, before in (
        (stored.dataset, np.inf),
        (stored.dataset, last_begun),
        (moved_to, np.inf),
    ):
        with contextlib.suppress(InputError, OSError):
            if not Path(stored.dataset).is_absolute() and stored.dataset != "sample":
                dataset = _if_prepared(stored.data_spec())
            data = format_1.open_data(
                dataclasses.replace(stored.data_spec(), dataset=dataset), before
            )
            if data.identity == run.origin["dataset"]:
                return np.union1d(_fingerprints(data), of_base(stored.base, moved_to))
    return None


def of_base(base: str | None, moved_to: str) -> np.ndarray:
    """Return what the base of a run of format 1 has trained on, as far as that can be known."""
    found = None
    with contextlib.suppress(InputError):
        found = zoo.load(base).trained_on if base else None
    if found is None and base:
        found = _recovered(base, moved_to)
    return holdout.NOTHING if found is None else found


def _if_prepared(spec: DataSpec) -> str:
    """The name of a TFDS data set, unless opening it would start a download."""
    from export.data.tfds import is_prepared

    if not is_prepared(spec):
        raise InputError(f"{spec.dataset} is no longer prepared.")
    return spec.dataset


def _fingerprints(data: Data) -> np.ndarray:
    # Its unreadable files were named when it trained.
    with contextlib.redirect_stdout(io.StringIO()):
        alone = data.with_splits({"train": data.train})
        return np.unique(decoding.fingerprinted(alone, FULL_16_BITS).train.contents)
