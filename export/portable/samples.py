"""The pictures on which a stack's files are calibrated and checked."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from export.cli import flagfile
from export.cli.settings import flag
from export.cli.shared import ManifestSettings
from export.data import decoding, paths, views
from export.data.choices import SourceSpec
from export.data.splits import Data
from export.data.survey import Survey
from export.portable.int8 import FEWEST_PICTURES
from zoo import InputError, Stack, batching
from zoo.pictures.listing import listed
from zoo.pictures.reading import stream_views
from zoo.pictures.view import View
from zoo.storage import STACK_FILE

# A large picture shows more of a network's ranges, and costs more.
_PIXELS, _FEWEST, _MOST = 2**22, 64, 512


@dataclasses.dataclass(frozen=True, kw_only=True)
class _RunData(ManifestSettings):
    """The flags of a run that say where its pictures are."""

    dataset: str = flag("", "")
    data_dir: str | None = flag(None, "")
    classes: tuple[str, ...] | None = flag(None, "")


def given(images: str | Path | Data | batching.Pictures, stack: Stack) -> np.ndarray:
    """Return views of some pictures in a folder, a manifest, an `.npz`, an array or a list."""
    view = stack.preprocessing.view
    if isinstance(images, Data):
        return _of_data(images, stack)
    if not isinstance(images, str | Path):
        some = [images[row] for row in _chosen(len(images), view)]
        return np.array([batching.views_of(view, np.asarray(each)[None])[0] for each in some])
    name = str(Path(images).expanduser())
    if name == "sample" or paths.is_manifest(name) or name.lower().endswith(".npz"):
        data = paths.read_local(name, SourceSpec(), needs_labels=False, for_training=False)
        if data:
            return _of_data(data, stack)
    return of_files(listed([name]), view)


def of_files(files: Sequence[str], view: View) -> np.ndarray:
    """Return the views of a seeded sample of these files, without those that cannot be read."""
    some = [files[row] for row in _chosen(len(files), view)]
    found = [batch for _, batch in stream_views(some, view, _MOST, lambda error: None)]
    return found[0] if found else np.zeros((0, *view.shape), np.uint8)


def of_run(model: str, stack: Stack) -> Data:
    """Return the data set that a run has trained on. Nothing is downloaded."""
    run, cure = Path(model), "Give --images, with a few hundred pictures like those to come."
    flags = (run.parent if run.name == STACK_FILE else run) / "flags.cfg"
    if not flags.is_file():
        raise InputError(f"int8 is calibrated on pictures, and {model} is no run with data. {cure}")
    stored: dict[str, Any] = dict(each[2:].partition("=")[::2] for each in flagfile.read(flags))
    known = _RunData(**{name: stored[name] for name in _RunData.flags() if name in stored})
    spec = SourceSpec(**dataclasses.asdict(known), needs_labels=bool(stack.headed_layers))
    try:
        return paths.read_any(spec, prepare=False)
    except InputError as error:
        raise InputError(
            f"The run's data, {spec.dataset}, can no longer be read. {cure}"
        ) from error


def noise(view: View) -> np.ndarray:
    """Return a few random pictures, on which a float32 file can be held against its stack."""
    rng = np.random.default_rng(0)
    contrast = rng.uniform(0.2, 1, (8, 1, 1, view.channels))
    return (rng.uniform(0, 255, (8, *view.shape)) * contrast).astype("uint8")


def _chosen(count: int, view: View, times: int = 1) -> np.ndarray:
    wanted = np.clip(_PIXELS // (view.height * view.width), _FEWEST, _MOST)
    return np.random.default_rng(0).permutation(count)[: times * wanted]


def _of_data(data: Data, stack: Stack) -> np.ndarray:
    """Views from the training split: of pictures that the stack trained on, if it has enough."""
    view = stack.preprocessing.view
    split = next(each for each in data.splits().values() if each)
    some = split.take(np.sort(_chosen(len(split), view, times=2)))
    view = dataclasses.replace(view, scale=Survey(some).scale(view.scale))
    few = data.with_splits({"train": some})
    some = decoding.decoded(few, view, False, 1, Path(tempfile.gettempdir()), "calibration").train
    if stack.trained_on is not None:
        trained = some.take(np.isin(some.contents, stack.trained_on))
        some = trained if len(trained) >= FEWEST_PICTURES else some
    return views.views_of(some, view, _chosen(len(some), view))
