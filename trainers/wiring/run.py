"""A whole run, from its settings."""

import dataclasses
import math
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from export.cli import flagfile
from export.cli.settings import spell
from export.data.paths import is_path
from trainers.data import preparing
from trainers.data.options import Framing
from trainers.data.preparing import Prepared
from trainers.listeners.exporting import Exporting
from trainers.listeners.standard import standard_listeners
from trainers.listeners.validation import Patience
from trainers.loop.growth import grow
from trainers.loop.machine import Machine
from trainers.loop.method import Method
from trainers.loop.run_directory import RunDirectory
from trainers.loop.setup import LoopOptions, digests_of, prepare_data, set_up
from trainers.report.page import Heading
from trainers.settings import LayerwiseSettings
from trainers.transfer.choosing import Trial, looking
from trainers.transfer.features import FeatureCache
from trainers.wiring import bases, optimizers, provenance, stored
from trainers.wiring.extension import Extension
from zoo import InputError, Stack


def train[S: LayerwiseSettings](
    settings: S,
    make_method: Callable[[S], Method],
    exit_tolerance: float = 0.0,
    extension: Extension[S] | None = None,
) -> Stack:
    """Start, resume or grow the run that `settings` describes, and return its stack.

    Everything that can be checked is checked, the quickest first, before the directory is marked
    as a run's.

    Args:
        settings: The trainer's flags.
        make_method: Turns them into the method to train with.
        exit_tolerance: The accuracy that answering early may lose, if there are several heads.
        extension: What the command adds to these steps.
    """
    extension = extension or Extension()
    machine = machine_of(settings)
    run = RunDirectory(stored.path_for(settings), writer=machine.is_chief)
    with machine.watching_workers(), run.opened(settings.overwrite):
        settings = stored.with_stored_choices(extension.settled(settings, run), run)
        stored.check_unchanged(run, settings)
        if message := next(settings.unobeyed(run.begun), None):
            raise InputError(message)
        named = bases.base_of(settings, run)
        if base := named and named.stack:
            bases.check_size(base, settings.image_size)
        exporting = Exporting(settings.serving_root, settings.overwrite)
        exporting.check(run, (base.depth if base else 0) + settings.depth)
        if run.split_by_listing:
            settings = stored.with_stored_defaults(settings, run)
        method = make_method(settings)

        prepared = _data(settings, extension.framing(settings), method, run, base)
        if base and named and not named.scaled:
            with tempfile.TemporaryDirectory(dir=run.path) as folder:
                trial = Trial(prepared.data, FeatureCache(Path(folder)), "float32")
                base = looking(base, prepared.view)
                settings, base = bases.with_best_pixel_range(settings, base, trial)
        settings = resolved(settings, run, prepared, named)
        digests = digests_of(prepared.data, base)
        stored.check_unchanged(run, settings, digests)
        origin = (
            digests | extension.record(prepared) | ({"base_depth": named.depth} if named else {})
        )
        listeners = standard_listeners(exporting, heading(settings), exit_tolerance)
        listeners += extension.listeners()
        if settings.patience:
            if not prepared.data.validation:
                raise InputError(
                    "--patience has no validation picture that is new to the model. Drop it."
                )
            listeners.append(Patience(settings.patience))

        assert settings.feature_grid is not None
        options = loop_options(settings)
        setup = set_up(method, machine, run, base, prepared, options, settings.feature_grid)
        flags = flagfile.render(dataclasses.replace(settings, overwrite=False))
        run.begin(settings.trainer, origin, flags)
        return grow(setup, method, listeners)


def machine_of(settings: LayerwiseSettings) -> Machine:
    """Set up the devices that these flags ask for."""
    by_layers = settings.placement == "layers"
    return Machine.create(settings.batch_size, settings.replicas, settings.precision, by_layers)


def _data(
    settings: LayerwiseSettings,
    framing: Framing,
    method: Method,
    run: RunDirectory,
    base: Stack | None,
) -> Prepared:
    spec, random_crop = settings.data_spec(), settings.random_crop
    if run.split_by_listing:
        view = base.preprocessing.view if base else None
        seen = provenance.of_base(settings.base, settings.dataset)
        return preparing.by_listing(spec, framing, view, seen, run.path, random_crop=random_crop)
    return prepare_data(
        method,
        run,
        base,
        spec,
        framing,
        random_crop,
        lambda stack, source: provenance.trained_on(settings.base or "", stack, spec, source),
    )


def resolved[S: LayerwiseSettings](
    settings: S, run: RunDirectory, prepared: Prepared, base: bases.Base | None
) -> S:
    """Return the settings as `flags.cfg` has them: no default left open, and no relative path."""
    pictures, fewest, most = settings.length_without_epochs()
    epochs, view = math.ceil(pictures / len(prepared.data.train)), prepared.view
    located = [name for name in ("data_dir", "manual_dir") if getattr(settings, name)]
    located += ["dataset"] if is_path(settings.dataset) else []
    changes: dict[str, Any] = {n: str(Path(getattr(settings, n)).absolute()) for n in located}
    changes |= {"base": base.name, "base_layers": base.stack.depth} if base else {}
    return dataclasses.replace(
        optimizers.with_defaults(settings),
        run_dir=str(run.path),
        epochs=settings.epochs or (min(max(epochs, fewest), most),),
        image_size=view.shape[:2],
        fit="stretch" if view.stretch else "crop",
        crop_fraction=view.crop_fraction,
        feature_grid=settings.feature_grid
        or (base.stack.feature_grid if base else settings.default_grid),
        **changes,
    )


def loop_options(settings: LayerwiseSettings) -> LoopOptions:
    """Return how resolved flags feed and save the layers."""
    assert settings.epochs is not None
    return LoopOptions(
        settings.epochs,
        settings.batch_size,
        settings.augmentation(),
        settings.seed,
        settings.checkpoint_seconds,
        settings.first_epoch(),
    )


def heading(settings: LayerwiseSettings) -> Heading:
    """Return the report's heading, whose command has the flags that are not at their defaults."""
    flags = [
        f"--{name}={shlex.quote(spell(getattr(settings, name)))}"
        for name, each in settings.flags().items()
        if getattr(settings, name) != each.default and name not in ("run_dir", "overwrite")
    ]
    title = f"{settings.experiment} on {Path(settings.dataset).name}"
    command = " ".join([f"python -m {settings.trainer}", *flags])
    return Heading(title, settings.needs_labels, command)
