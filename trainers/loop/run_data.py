"""The pictures of a run: decoded, divided, and with the view that suits them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from export.cli import console
from trainers.data import decoding, format_1, holdout, sources
from trainers.data.framing import view_for
from trainers.data.splits import Data
from trainers.data.survey import Survey
from trainers.loop import provenance
from trainers.settings import LayerwiseSettings
from zoo import Stack
from zoo.pictures.scale import FULL_16_BITS, Scale
from zoo.pictures.view import View


class RunData(NamedTuple):
    """`trained_on` has the fingerprints of the run's training pictures, and of its base's."""

    data: Data
    view: View
    trained_on: np.ndarray


def by_content(
    settings: LayerwiseSettings, base: Stack | None, folder: Path, check: Callable[[View], object]
) -> RunData:
    """Open a run's data, and cache it in `folder`. `check` sees the view before the long part."""
    source = sources.open_source(settings)
    view = view_for(settings, Survey(source.train), base.preprocessing.view if base else None)
    check(view)
    seen = holdout.NOTHING
    if base and settings.base:
        seen = provenance.trained_on(settings.base, base, settings, source)

    def decoded(data: Data) -> Data:
        return decoding.decoded(data, view, settings.random_crop, settings.cache_gb, folder)

    data = decoded(source)
    if data.coloured and base:
        console.say(f"The base sees in grey, so {data.coloured:,} pictures lose their colour.")
    elif data.coloured:  # The survey missed them.
        del data  # This frees its cache.
        view = dataclasses.replace(view, channels=3)
        data = decoded(source)
    if view.scale != Scale():
        console.say(f"Pixel values run from {view.scale}. The stack keeps this scale.")
    data = decoded(holdout.divided(data, settings, seen))
    return RunData(data, view, np.union1d(seen, data.train.contents))


def by_listing(settings: LayerwiseSettings, base: Stack | None, folder: Path) -> RunData:
    """The data of a run that began in format 1. Its settings leave no size open."""
    assert settings.image_size and settings.crop_fraction
    data, (height, width) = format_1.open_data(settings), settings.image_size
    channels = base.preprocessing.view.channels if base else Survey(data.train).channels
    view = View(height, width, channels, settings.crop_fraction)
    as_read = dataclasses.replace(view, scale=FULL_16_BITS)
    data = decoding.decoded(data, as_read, settings.random_crop, settings.cache_gb, folder)
    trained_on = np.union1d(provenance.of_base(settings, settings.dataset), data.train.contents)
    if data.test and (shared := np.isin(data.test.contents, trained_on).sum()):
        console.warn(
            f"This run keeps its first split, in which {shared:,} of the {len(data.test):,} test "
            "pictures are trained on. For a true score, start again in another --run_dir."
        )
    return RunData(data, view, trained_on)
