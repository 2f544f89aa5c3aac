"""What `trainers.generate` does: from files, or from nothing, to a folder of pictures."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

import zoo
from export.cli import console
from trainers.drawing import tiles
from trainers.drawing.masks import ON_SHEET, hidden_part, sheet
from trainers.settings import GenerateSettings
from zoo import InputError, Stack, outputs
from zoo.inpainting import gan_of
from zoo.pictures.listing import listed
from zoo.pictures.reading import read_picture, stream_views
from zoo.pictures.scale import MASKS
from zoo.pictures.view import View

_BATCH = 64
_ENDING, _SHEET = ".completed.png", "sheet.png"


def complete_files(settings: GenerateSettings) -> None:
    """Fill in the hidden part of each of `--images`, and write the results under `--output`."""
    stack, source = zoo.load(settings.model), Path(settings.images or "")
    view, output = stack.preprocessing.view, Path(settings.output)
    root = source if source.is_dir() else source.parent
    paths = listed([source], console.say)
    targets = {path: output / f"{Path(path).relative_to(root)}{_ENDING}" for path in paths}
    inputs = [*paths, settings.mask] if settings.mask else paths
    outputs.check([output / _SHEET, *targets.values()], settings.overwrite, inputs)
    hidden = _mask(settings.mask, view) if settings.mask else hidden_part(settings.hide, view)
    fill, done = _filler(stack.for_views(), settings), 0
    with console.Progress("Completing", len(paths)) as progress:
        for batch, originals in stream_views(paths, view, _BATCH, console.skip):
            results = fill(originals, hidden)
            for path, result in zip(batch, results, strict=True):
                tiles.write(result, targets[path])
            if not done:
                columns = min(ON_SHEET, len(results))
                tiles.save(sheet(originals, hidden, results), output / _SHEET, columns)
            done += len(results)
            progress.advance(len(results))
    if not done:
        raise InputError(f"--images={source} has no picture that can be read. Check the path.")
    console.say(f"Completed {done:,} of {len(paths):,} pictures in {output}; see sheet.png there.")


def _filler(stack: Stack, settings: GenerateSettings) -> Callable[..., np.ndarray]:
    if gan_of(stack):
        return functools.partial(zoo.inpaint, stack, steps=settings.search_steps)
    seed = settings.seed if settings.inference == "gibbs" else None
    return functools.partial(zoo.complete, stack, sweeps=settings.sweeps, seed=seed)


def write_samples(settings: GenerateSettings) -> None:
    """Draw new pictures from a model, and write them under `--output`."""
    stack, output = zoo.load(settings.model), Path(settings.output)
    targets = [output / f"sample_{number}.png" for number in range(1, settings.samples + 1)]
    outputs.check([output / _SHEET, *targets], settings.overwrite)
    with console.Progress("Sampling", settings.samples) as progress:
        for start in range(0, settings.samples, _BATCH):
            count = min(_BATCH, settings.samples - start)
            seed = int(np.random.default_rng([settings.seed, start]).integers(2**31))
            pictures = zoo.sample(stack, count, settings.gibbs_steps, seed)
            for number, picture in enumerate(pictures, start):
                tiles.write(picture, targets[number])
            if not start:
                tiles.save(pictures, output / _SHEET)
            progress.advance(count)
    console.say(f"Drew {settings.samples:,} pictures in {output}; see sheet.png there.")


def _mask(path: str, view: View) -> np.ndarray:
    """True where a picture is white, or 1 in a picture of 0 and 1."""
    levels = MASKS.levels(read_picture(path)[None])
    return np.mean(view.framed(levels)[0], axis=-1) > 127
