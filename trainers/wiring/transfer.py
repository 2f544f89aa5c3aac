"""From `--max_layers=0` to a run that gives a base heads, and can be run again as data is added."""

import dataclasses

import numpy as np

from export.cli import flagfile
from export.data.splits import Data
from export.data.survey import Survey
from trainers.data import preparing, sources
from trainers.data.framing import view_for
from trainers.data.preparing import Prepared
from trainers.listeners.answers import Answers
from trainers.listeners.exporting import Exporting
from trainers.listeners.standard import standard_listeners
from trainers.loop.run_directory import RunDirectory
from trainers.loop.setup import digests_of, set_up
from trainers.settings import GreedySettings
from trainers.transfer.choosing import Trial, looking
from trainers.transfer.features import FeatureCache
from trainers.transfer.transferring import Transfer
from trainers.transfer.tuning import Tuning
from trainers.wiring import bases, provenance, run, stored
from trainers.wiring.optimizers import tuning_of
from zoo import InputError, Stack

_MOST_ANSWERS = 200_000_000


def train(settings: GreedySettings) -> Stack:
    """Fit, or fit again, the heads of the run that `settings` describes, and return its stack."""
    machine = run.machine_of(settings)
    if machine.workers > 1:
        raise InputError("--max_layers=0 runs on one machine. Unset TF_CONFIG.")
    directory = RunDirectory(stored.path_for(settings), writer=True)
    with directory.opened(settings.overwrite):
        settings = stored.with_stored_choices(settings, directory)
        stored.check_unchanged(directory, settings)
        if message := next(settings.unobeyed(0), None):
            raise InputError(message)
        base = bases.base_of(settings, directory)
        assert base is not None
        exporting = Exporting(settings.serving_root, settings.overwrite)
        exporting.check(directory, base.stack.depth)
        earlier = directory.finished_stack()
        prepared = _data(settings, directory, base.stack, earlier)
        digests = digests_of(prepared.data, base.stack)
        if earlier:
            _check_same_problem(directory, earlier, prepared.data)
        if base.is_own_copy:  # It may have been tuned since.
            digests["base"] = directory.origin["base"]

        # Half precision would overflow in some bases, and bfloat16 never does.
        policy = machine.policy if machine.precision == "bfloat16" else "float32"
        cache = FeatureCache(directory.feature_cache)
        trial = Trial(prepared.data, cache, policy)
        settings, stack, prepared = _with_best_look(settings, base, prepared, trial)
        settings = run.resolved(settings, directory, prepared, base)
        settings = dataclasses.replace(settings, momentum=None)  # Tuning has no use for it.
        stored.check_unchanged(directory, settings, {"base": digests["base"]})
        if directory.origin.get("dataset") != digests["dataset"]:
            directory.drop_checkpoint()
        tuning = Tuning(settings.tune, settings.tune_layers, tuning_of(settings))
        assert settings.feature_grid is not None
        options = run.loop_options(settings)
        setup = set_up(tuning, machine, directory, stack, prepared, options, settings.feature_grid)
        flags = flagfile.render(dataclasses.replace(settings, overwrite=False))
        directory.begin(settings.trainer, digests | {"base_depth": base.depth}, flags)
        answers, heading = Answers(), run.heading(settings)
        listeners = standard_listeners(exporting, heading, settings.exit_tolerance, answers)
        transfer = Transfer(setup, tuning, cache, policy, settings.cache_gb)
        return transfer.run(listeners, answers, earlier)


def _data(
    settings: GreedySettings, directory: RunDirectory, base: Stack, earlier: Stack | None
) -> Prepared:
    spec, name = settings.data_spec(), settings.base or ""
    bases.check_size(base, settings.image_size)
    source = sources.open_source(spec)
    if (spec.max_examples or len(source.train)) * len(source.class_names) > _MOST_ANSWERS:
        raise InputError(
            f"--max_layers=0 takes at most {_MOST_ANSWERS:,} training pictures times classes, "
            "since it holds every answer in memory. Give --max_examples, or train new layers."
        )
    survey = Survey(source.train)
    view = view_for(settings.framing(), survey, base.preprocessing.view, random_crop=False)
    seen = provenance.trained_on(name, base, spec, source)
    is_tuned = directory.metrics.get("tuning", {}).get("kept")
    if is_tuned and earlier and earlier.trained_on is not None:
        seen = np.union1d(seen, earlier.trained_on)
    if np.mean([shape[0] * shape[1] for shape in survey.shapes]) <= view.height * view.width:
        spec = dataclasses.replace(spec, cache_gb=0)  # They are read sooner than their views.
    return preparing.by_content(source, spec, view, seen, directory.path, trained_model="base")


def _with_best_look(
    settings: GreedySettings, base: bases.Base, prepared: Prepared, trial: Trial
) -> tuple[GreedySettings, Stack, Prepared]:
    """Choose the base's pixel range and its size, where the flags leave them open."""
    stack = looking(base.stack, prepared.view)
    if not base.scaled:
        settings, stack = bases.with_best_pixel_range(settings, stack, trial)
    stack = stack if settings.image_size else trial.smallest_side(stack)
    if (view := stack.preprocessing.view) != prepared.view:
        splits = {name: split.stored() for name, split in prepared.data.splits().items()}
        prepared = prepared._replace(data=prepared.data.with_splits(splits), view=view)
    return settings, stack, prepared


def _check_same_problem(directory: RunDirectory, earlier: Stack, data: Data) -> None:
    """Refuse to replace a model by one of mostly other pictures, or of other classes."""
    present = np.concatenate([split.contents for split in data.splits().values()])
    pictures = np.isin(() if earlier.trained_on is None else earlier.trained_on, present)
    names = np.isin(list(earlier.class_names), data.class_names)
    if earlier.task.kind != data.task.kind or min(pictures.mean(), names.mean()) <= 0.5:
        raise InputError(
            f"{directory.path} has a model of other pictures or other labels, which this one would "
            "replace. Use another --run_dir."
        )
