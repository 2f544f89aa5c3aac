"""What `trainers.generate` does: from files, or from nothing, to a folder of pictures."""

from pathlib import Path

import numpy as np
import tensorflow as tf

import zoo
from trainers import console
from trainers.data.readers import Files
from trainers.drawing import tiles
from trainers.settings import GenerateSettings
from zoo import InputError
from zoo.pictures import files
from zoo.pictures.view import View

_BATCH, _ON_SHEET = 64, 12
_ENDING = ".completed.png"


def hidden_part(name: str, view: View) -> np.ndarray:
    """A mask (H, W): one half of the picture, or its central quarter."""
    down, across = np.meshgrid(*((np.arange(n) + 0.5) / n for n in view.shape[:2]), indexing="ij")
    centre = (abs(down - 0.5) < 0.25) & (abs(across - 0.5) < 0.25)
    halves = {"left": across < 0.5, "right": across > 0.5, "top": down < 0.5, "bottom": down > 0.5}
    return halves.get(name, centre)


def sheet(originals: np.ndarray, hidden: np.ndarray, *results: np.ndarray) -> np.ndarray:
    """Rows of the first few pictures: whole, with the hidden part grey, and each result."""
    masked = np.where(hidden[..., None], np.uint8(128), originals)
    return np.concatenate([row[:_ON_SHEET] for row in (originals, masked, *results)])


def complete_files(settings: GenerateSettings) -> None:
    stack, source, output = (
        zoo.load(settings.model),
        Path(settings.images or ""),
        Path(settings.output),
    )
    view = stack.preprocessing.view
    root = source if source.is_dir() else source.parent
    paths = list(files.find(source)) if source.is_dir() else [str(source)]
    paths = [path for path in paths if not path.endswith(_ENDING)]
    hidden = _mask(settings.mask, view) if settings.mask else hidden_part(settings.hide, view)
    seed = settings.seed if settings.inference == "gibbs" else None
    done = 0
    with console.Progress("Completing", len(paths)) as progress:
        for start in range(0, len(paths), _BATCH):
            batch = {path: _view(path, view) for path in paths[start : start + _BATCH]}
            readable = {path: picture for path, picture in batch.items() if picture is not None}
            progress.advance(len(batch))
            if not readable:
                continue
            originals = np.stack(list(readable.values()))
            results = zoo.complete(stack, originals, hidden, settings.sweeps, seed)
            for path, result in zip(readable, results, strict=True):
                tiles.write(result, output / f"{Path(path).relative_to(root)}{_ENDING}")
            if not done:
                columns = min(_ON_SHEET, len(results))
                tiles.save(sheet(originals, hidden, results), output / "sheet.png", columns)
            done += len(results)
    if not done:
        raise InputError(f"--images={source} has no picture that can be read. Check the path.")
    console.say(f"Completed {done:,} of {len(paths):,} pictures in {output}; see sheet.png there.")


def write_samples(settings: GenerateSettings) -> None:
    stack, output = zoo.load(settings.model), Path(settings.output)
    with console.Progress("Sampling", settings.samples) as progress:
        for start in range(0, settings.samples, _BATCH):
            count = min(_BATCH, settings.samples - start)
            seed = int(np.random.default_rng([settings.seed, start]).integers(2**31))
            pictures = zoo.sample(stack, count, settings.gibbs_steps, seed)
            for number, picture in enumerate(pictures, start + 1):
                tiles.write(picture, output / f"sample_{number}.png")
            if not start:
                tiles.save(pictures, output / "sheet.png")
            progress.advance(count)
    console.say(f"Drew {settings.samples:,} pictures in {output}; see sheet.png there.")


def _view(path: str, view: View) -> np.ndarray | None:
    reader = Files([path])
    try:
        return view.of(reader.picture(reader.fetch(np.zeros(1, int))[0])[None])[0].numpy()
    except tf.errors.InvalidArgumentError:
        console.say(f"Skipping {path}: it cannot be read as a picture.")
        return None


def _mask(path: str, view: View) -> np.ndarray:
    picture = _view(path, view)
    if picture is None:
        raise InputError(f"--mask={path} is no picture. Give one that is white where hidden.")
    return picture.mean(-1) > 127
