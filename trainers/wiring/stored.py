"""The flags that a run has stored, and what they allow when it resumes."""

import dataclasses
from pathlib import Path

from export.cli import command, flagfile
from export.cli.settings import FlagError, spell
from trainers.data import sources
from trainers.loop.run_directory import FLAGS_FILE, Choice, RunDirectory
from trainers.settings import DataSettings, LayerwiseSettings
from zoo import InputError


def path_for(settings: LayerwiseSettings) -> Path:
    """Return `--run_dir` or its default, which is beside the usual one if another seed has that."""
    if settings.run_dir:
        return Path(settings.run_dir).absolute()
    usual = sources.default_folder(settings.experiment, settings.dataset).absolute()
    beside, flags = usual.with_name(f"{usual.name}-seed{settings.seed}"), usual / FLAGS_FILE
    taken = flags.is_file() and f"--seed={settings.seed}" not in flagfile.read(flags)
    return beside if taken or beside.is_dir() else usual


def settings_of[S: LayerwiseSettings](run: RunDirectory, kind: type[S]) -> S:
    """Return the settings that a run last ran with."""
    run.check_trainer(kind.trainer)
    try:
        stored = command.parse(kind, [f"--flagfile={run.path / FLAGS_FILE}"])
    except FlagError as error:
        raise InputError(f"The flags that {run.path} stored cannot be used: {error}") from None
    return dataclasses.replace(stored, fit=stored.fit or "crop", balance=bool(stored.balance))


def check_unchanged(
    run: RunDirectory, settings: LayerwiseSettings, digests: dict[str, str] | None = None
) -> None:
    """Refuse flags that would change the layers that are finished or under way.

    Until the `digests` of the data and the base are known, the flags whose defaults may depend on
    those are not compared.
    """
    if not (begun := _begun(run)):
        return
    if bool(settings.depth) != bool(settings_of(run, type(settings)).depth):
        raise InputError(
            f"{run.path} was {'' if settings.depth else 'not '}run with --max_layers=0. Use "
            "another --run_dir, with this one as its --base."
        )
    names = [
        name
        for name in settings.flags()
        if digests or name in DataSettings.flags() or getattr(settings, name) is not None
    ]
    was, now = (
        {name: _choice(each, name, begun) for name in names}
        for each in (settings_of(run, type(settings)), settings)
    )
    run.check_unchanged(was, now, digests or {}, prefix="--")


def with_stored_choices[S: LayerwiseSettings](settings: S, run: RunDirectory) -> S:
    """Fill in what a run has chosen for itself before, and for a new one whether to balance."""
    if not _begun(run):
        balance = settings.needs_labels if settings.balance is None else settings.balance
        return dataclasses.replace(settings, balance=balance)
    stored, names = settings_of(run, type(settings)), ["balance"]
    names += ["pixel_range"] if settings.base and "pixel_range" in settings.flags() else []
    names += [] if settings.depth else ["image_size", "fit", "epochs"]
    unset = [name for name in names if getattr(settings, name) is None]
    return dataclasses.replace(settings, **{name: getattr(stored, name) for name in unset})


def with_stored_defaults[S: LayerwiseSettings](settings: S, run: RunDirectory) -> S:
    """Fill in the flags whose defaults have changed since a run of format 1 began."""
    stored = settings_of(run, type(settings))
    names = "image_size", "crop_fraction", "fit", "epochs", "learning_rate"
    return dataclasses.replace(
        settings, **{name: getattr(settings, name) or getattr(stored, name) for name in names}
    )


def _begun(run: RunDirectory) -> int:
    """How many layers have begun. The heads on a base count as one."""
    return run.begun or min(len(run.metrics["layers"]), 1)


def _choice(settings: LayerwiseSettings, name: str, layers: int) -> Choice:
    affects = settings.flags()[name].about.affects_weights
    effect = settings.value_for_layers(name, layers) if affects else None
    return Choice(spell(getattr(settings, name)), effect)
