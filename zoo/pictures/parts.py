"""Walking the segments of a JPEG, or the chunks of a PNG or WebP, in the graph."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.pictures.binary import unpack, walk
from zoo.types import Tensor

START_OF_SCAN, END_OF_PNG = 0xFFDA, int.from_bytes(b"IEND")

_END = np.int64(2**62)
_FILL, _FIRST_WITH_LENGTH = 0xFFFF, 0xFFC0
# No whole file has this many parts, and a damaged one must not be walked for minutes.
_MOST_PARTS = 50_000


class Part(NamedTuple):
    """A segment or chunk: its marker or name, its contents' place, and the next part's offset."""

    name: Tensor
    start: Tensor
    length: Tensor
    following: Tensor


class Layout(NamedTuple):
    """The offset of a format's first part, and how to read the part at an offset."""

    first: int
    read: Callable[[Tensor, Tensor], Part]


def fold(
    data: Tensor,
    layout: Layout,
    step: Callable[..., Sequence[Tensor]],
    state: Sequence[Tensor],
    until: Callable[..., Tensor] | None = None,
) -> tuple[Tensor, ...]:
    """Replace `state` by `step(part, *state)` for each part, or until `until(*state)` holds."""
    end = tf.cast(tf.strings.length(data), tf.int64)

    def more(count: Tensor, at: Tensor, *state: Tensor) -> Tensor:
        inside = (at < end) & (count < _MOST_PARTS)
        return inside & ~until(*state) if until else inside

    def advance(count: Tensor, at: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        part = layout.read(data, at)
        return count + 1, part.following, *step(part, *state)

    return tuple(walk(more, advance, (0, np.int64(layout.first), *state))[2:])


def _jpeg_segment(data: Tensor, at: Tensor) -> Part:
    """Decoders pass over stray bytes between segments. The header ends with the first scan's."""
    marker, length = unpack("HH", data, at)
    stray = (marker < _FIRST_WITH_LENGTH) | (marker == _FILL)
    following = tf.where(stray, at + 1, at + 2 + length)
    following = tf.where(marker == START_OF_SCAN, _END, following)
    return Part(marker, at + 4, tf.maximum(length - 2, 0), following)


def _png_chunk(data: Tensor, at: Tensor) -> Part:
    length, name = unpack("II", data, at)
    following = tf.where(name == END_OF_PNG, _END, at + 12 + length)
    return Part(name, at + 8, length, following)


def _webp_chunk(data: Tensor, at: Tensor) -> Part:
    name, length = unpack("II", data, at, little=True)
    return Part(name, at + 8, length, at + 8 + length + length % 2)


JPEG, PNG, WEBP = Layout(2, _jpeg_segment), Layout(8, _png_chunk), Layout(12, _webp_chunk)
