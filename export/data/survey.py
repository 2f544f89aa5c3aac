"""What a sample of the training pictures shows: their shapes and the scale of their values."""

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from PIL import Image

from export.data.splits import Split
from zoo import InputError
from zoo.pictures import exif, files
from zoo.pictures.decode import decode, decode_deep
from zoo.pictures.header import is_deep
from zoo.pictures.measured_scale import FEW_LEVELS, measured_scale
from zoo.pictures.scale import Scale

_SURVEYED = 500
# The scale is measured on about this many pixels, from as many pictures as decode quickly.
_MEASURED_PIXELS, _DECODED_PIXELS, _FEWEST_DECODED = 2**21, 2**27, 32


class Survey:
    """Looks at a fixed sample of a split, from all of its classes.

    Attributes:
        shapes: The upright (H, W, 1 or 3) of each picture whose header is whole.
    """

    def __init__(self, split: Split, count: int = _SURVEYED) -> None:
        self._reader, self._rows = split.reader, split.rows[split.ranking(seed=0)[:count]]
        self._deep = []
        self.shapes = [] if self._reader.shape is None else [self._reader.shape]
        for row, data in self._files(self._rows) if self._reader.encoded else ():
            try:
                image = files.opened(data)
            except OSError, ValueError:
                continue
            size = image.size if exif.orientation(data) > 4 else image.size[::-1]
            self.shapes.append((*size, 1 if Image.getmodebase(image.mode) == "L" else 3))
            self._deep += [row] if data.startswith(b"\x89PNG") and is_deep(data) else []
        if not self.shapes:
            fault = self._reader.fault(split.rows[0], Scale())
            raise InputError(f"No picture can be read. For one, {fault}")

    @property
    def channels(self) -> int:
        """3 if any surveyed picture is in colour, and otherwise 1."""
        return max(shape[2] for shape in self.shapes)

    def scale(self, inherited: Scale | None = None) -> Scale:
        """The scale of the pictures' values; or that of a base, if it suits them as well."""
        pictures = self._values()
        own = measured_scale(pictures) if pictures else Scale()
        if inherited is None or "8-bit" in (own.kind, inherited.kind):
            return own
        low, high = min(inherited.low), max(inherited.high)
        margin = (high - low) / 4
        within = low - margin <= min(own.low) and max(own.high) <= high + margin
        fills = max(own.high) - min(own.low) >= margin
        # A standardised scale leads back to the 8-bit pictures, which is all that a base needs.
        alike = own.kind == inherited.kind != "standardised"
        return inherited if alike and within and fills else own

    def _values(self) -> list[np.ndarray]:
        """Some pixels of enough pictures to tell the scale, in their own types."""
        pixels = np.mean([shape[0] * shape[1] for shape in self.shapes])
        count = max(_FEWEST_DECODED, int(_DECODED_PIXELS / pixels))
        rows = np.array(self._deep or self._rows)[:count]
        step = math.ceil(math.sqrt(len(rows) * pixels / _MEASURED_PIXELS))
        if not self._reader.encoded:
            return [_thinned(self._reader.fetch(row), step) for row in rows]
        found = []
        for _, data in self._files(rows):
            try:
                picture = (decode_deep if self._deep else decode)(data).numpy()
            except tf.errors.InvalidArgumentError:
                continue
            if not self._deep and picture.max() > FEW_LEVELS:
                return []
            found.append(_thinned(picture, step))
        ordinary = [np.zeros((1, 1, 3), np.uint8)] * (0 < len(self._deep) < len(self.shapes))
        return found + ordinary

    def _files(self, rows: np.ndarray) -> Iterator[tuple[int, bytes]]:
        for chunk in np.array_split(rows, len(rows) // 16 + 1):
            yield from zip(chunk, self._reader.items(tf.constant(chunk)).numpy(), strict=True)


def _thinned(picture: np.ndarray, step: int) -> np.ndarray:
    """Every `step`-th pixel each way, as (N, C), with the extremes of each channel among them."""
    some = picture[::step, ::step].reshape(-1, picture.shape[-1])
    return np.vstack([some, picture.min((0, 1)), picture.max((0, 1))]) if step > 1 else some
