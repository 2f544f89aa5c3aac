"""One look at every picture of a split: can it be used, and what tells it from the others?"""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from export.cli import console
from export.data import copies, crops
from export.data.cache import Cache
from export.data.readers import Arrays
from export.data.splits import Split
from export.data.views import BATCHES_AT_ONCE, PICTURES_AT_ONCE, bounded
from zoo.pictures.reading import checked_levels, with_values
from zoo.pictures.view import View
from zoo.types import Tensor

_VALUES_AT_ONCE = 2**22

Facts = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class Examiner:
    """Gives a record for each usable picture, in a structured array.

    A record has the picture's `position` in its split, its `fingerprint`, whether it is `coloured`
    though the view is grey, its `description` for random crops, and its `sketch`.

    Attributes:
        view: Its scale says which pictures can be used.
        whole: Whether pictures are wanted whole, for random crops, and not as views.
        sketched: Whether to make the sketches by which inexact copies are found.
    """

    view: View
    whole: bool
    sketched: bool

    def leveled(self, split: Split) -> tuple[Split, np.ndarray]:
        """Pictures in memory as uint8 levels, and their records."""
        reader, scale = split.reader, self.view.scale
        assert isinstance(reader, Arrays)
        kept = scale.keeps(reader.pixels.dtype.name)
        pixels = reader.pixels if kept else np.empty(reader.pixels.shape, np.uint8)
        found, at_once = [], math.ceil(_VALUES_AT_ONCE / math.prod(pixels.shape[1:]))
        for positions in np.array_split(np.arange(len(split)), math.ceil(len(split) / at_once)):
            values = tf.constant(reader.fetch(split.rows[positions]))
            usable, levels = np.asarray(scale.accepts(values)), scale.levels(values)
            if not kept:
                pixels[split.rows[positions]] = levels
            facts = self._facts(values, levels) | {"position": positions}
            found.append(self._records(facts)[usable])
        return dataclasses.replace(split, reader=Arrays(pixels, reader.key)), np.concatenate(found)

    def read(self, split: Split, name: str, cache: Cache | None) -> np.ndarray:
        """Decode every picture, add it to the cache if there is one, and give the records."""
        reader, view = split.reader, self.view

        def examine(values: Tensor) -> tuple[Facts, Tensor]:
            levels = checked_levels(values[None], view.scale) if reader.encoded else values[None]
            facts = self._facts(values[None], levels)
            return {key: fact[0] for key, fact in facts.items()}, levels[0]

        def examine_item(position: Tensor, item: Tensor) -> tuple[Facts, Tensor]:
            facts, picture = with_values(item, examine) if reader.encoded else examine(item)
            if self.whole:
                picture = crops.reduced(picture, view)
                plain = reader.encoded and cache is None and view.scale.keeps("uint8")
                facts["description"] = crops.describe(picture, item if plain else None)
            elif cache is not None:
                picture = view.framed(picture[None])[0]
            # A picture that is not kept has to pass its checks all the same.
            with tf.control_dependencies([picture]):
                facts["position"] = tf.identity(position)
            return facts, () if cache is None else picture

        dataset = (
            tf.data.Dataset.from_tensor_slices((np.arange(len(split)), split.rows))
            .batch(8)
            .map(lambda positions, rows: (positions, reader.items(rows)), BATCHES_AT_ONCE)
            .unbatch()
            .map(tf.autograph.experimental.do_not_convert(examine_item), PICTURES_AT_ONCE)
            .ignore_errors()
            # Views are often tiny, and then Python's time per element would be most of the pass.
            .batch(1 if self.whole and cache is not None else 64)
        )
        found = [self._records({"position": np.empty(0)})]
        with console.Progress(f"Reading the {name} pictures", len(split)) as progress:
            for facts, pictures in bounded(dataset).as_numpy_iterator():
                found.append(self._records(facts))
                if cache is not None:
                    cache.extend(pictures)
                progress.advance(len(found[-1]))
        return np.concatenate(found)

    def _facts(self, values: Tensor, levels: Tensor) -> Facts:
        """Of pictures (B, H, W, C), from their own values and from their levels."""
        # A picture is the same one as a file, as floats from 0 to 1, and standardised.
        original = self.view.scale.original(values)
        in_colour = tf.concat([original] * 3, -1) if original.shape[-1] == 1 else original
        facts = {"fingerprint": copies.fingerprints(in_colour)}
        if self.view.channels < values.shape[-1]:
            facts["coloured"] = tf.reduce_any(levels != levels[..., :1], (1, 2, 3))
        return facts | ({"sketch": copies.sketches(levels)} if self.sketched else {})

    def _records(self, facts: Facts) -> np.ndarray:
        fields = [
            ("position", "int64"),
            ("fingerprint", "int64"),
            ("coloured", "bool"),
            ("description", "int32", 3),
            ("sketch", "uint8", copies.SKETCH_SIDE**2 * self.sketched),
        ]
        records = np.zeros(len(facts["position"]), fields)
        for key, fact in facts.items():
            records[key] = fact
        return records
