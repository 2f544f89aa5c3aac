"""Data that is ready for a model: decoded, divided, and with the view that suits it."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from export.cli import console
from export.data import decoding
from export.data.splits import Data
from export.data.survey import Survey
from trainers.data import format_1, holdout
from trainers.data.options import DataSpec, Framing
from zoo.pictures.scale import FULL_16_BITS
from zoo.pictures.view import View


class Prepared(NamedTuple):
    """A decoded and divided data set.

    Attributes:
        data: The splits.
        view: How a model sees their pictures.
        trained_on: The fingerprints of the training pictures, and of those that were seen before.
    """

    data: Data
    view: View
    trained_on: np.ndarray


def by_content(
    source: Data,
    spec: DataSpec,
    view: View,
    seen: np.ndarray,
    folder: Path,
    *,
    random_crop: bool = False,
    trained_model: str | None = None,
) -> Prepared:
    """Decode a data set, and divide it by the contents of its pictures.

    Args:
        source: The result of `sources.open_source`.
        spec: What it was opened with.
        view: How the model will see the pictures.
        seen: The fingerprints of the pictures that must not be held out.
        folder: Where the cache is kept.
        random_crop: Whether the training pictures are needed whole.
        trained_model: What messages call the model that the view belongs to, if its channels
            are fixed. Otherwise a grey view gains colour when any picture turns out to have some.
    """

    def decoded(data: Data) -> Data:
        return decoding.decoded(data, view, random_crop, spec.cache_gb, folder)

    data = decoded(source)
    if data.coloured and trained_model:
        console.say(
            f"The {trained_model} sees in grey, so {data.coloured:,} pictures lose their colour."
        )
    elif data.coloured:  # The survey missed them.
        del data  # This frees its cache.
        view = dataclasses.replace(view, channels=3)
        data = decoded(source)
    data = decoded(holdout.divided(data, spec, seen))
    return Prepared(data, view, np.union1d(seen, data.train.contents))


def by_listing(
    spec: DataSpec,
    framing: Framing,
    base_view: View | None,
    seen: np.ndarray,
    folder: Path,
    *,
    random_crop: bool,
) -> Prepared:
    """Open the data of a run that began in format 1, whose `framing` leaves nothing open."""
    assert framing.image_size and framing.crop_fraction
    data, (height, width) = format_1.open_data(spec), framing.image_size
    channels = base_view.channels if base_view else Survey(data.train).channels
    view = View(height, width, channels, framing.crop_fraction)
    as_read = dataclasses.replace(view, scale=FULL_16_BITS)
    data = decoding.decoded(data, as_read, random_crop, spec.cache_gb, folder)
    trained_on = np.union1d(seen, data.train.contents)
    if data.test and (shared := np.isin(data.test.contents, trained_on).sum()):
        console.warn(
            f"This run keeps its first split, in which {shared:,} of the {len(data.test):,} test "
            "pictures are trained on. For a true score, start again in another --run_dir."
        )
    return Prepared(data, view, trained_on)
