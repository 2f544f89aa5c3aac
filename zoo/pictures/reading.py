"""Files as NumPy pixels, exactly as training and serving see them."""

import collections
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from zoo.errors import InputError
from zoo.pictures import files, reduced, refusals
from zoo.pictures.binary import require
from zoo.pictures.decode import decode, decode_deep
from zoo.pictures.header import is_deep
from zoo.pictures.scale import Scale
from zoo.pictures.serving_limit import servable
from zoo.pictures.view import View
from zoo.types import Tensor

_THREADS = min(os.cpu_count() or 1, 16)
# Small files share a call into the graph, and large ones do not share memory.
_FILES_A_TASK, _BYTES_A_CALL = 32, 2**22

Outcome = tuple[str, np.ndarray | InputError]


def read_picture(path: str | Path, deep: bool = False) -> np.ndarray:
    """A file's whole picture as uint8 (H, W, 3): upright, with transparency on white.

    For example, `stack.features([read_picture("cat.jpg"), read_picture("dog.png")])`.

    Args:
        path: The file.
        deep: Whether a file with more than 8 bits a sample gives its own values, as uint16.
            Otherwise it gives their upper 8 of 16 bits, and is refused if those are all but black.

    Raises:
        InputError: The file cannot be read. The message names it, the cause and the cure.
    """
    data = files.read(path)
    try:
        with tf.device("CPU"):
            if not is_deep(data):
                return decode(data).numpy()
            picture = decode_deep(data).numpy()
    except tf.errors.InvalidArgumentError as error:
        raise _refusal(path, error) from None
    if not (deep or Scale().accepts(picture[None])[0]):
        raise InputError(f"{path}: 8 bits would leave it almost black. Read it with deep=True.")
    return picture if deep else np.asarray(Scale().levels(picture[None])[0])


def with_values(data: Tensor, function: Callable[[Tensor], Any]) -> Any:
    """In a graph, `function` of a file's own values (H, W, 3), which are uint8 or uint16."""
    return tf.cond(
        is_deep(data), lambda: function(decode_deep(data)), lambda: function(decode(data))
    )


def levels_of(data: Tensor, scale: Scale) -> Tensor:
    """In a graph, a file's whole picture as uint8 levels (H, W, 3)."""
    return with_values(data, lambda values: checked_levels(values[None], scale)[0])


def checked_levels(images: Tensor, scale: Scale) -> Tensor:
    """In a graph, the levels of pictures (B, H, W, C). It fails if the scale does not take them."""
    if not scale.keeps(images.dtype.name):
        images = require(tf.reduce_all(scale.accepts(images)), scale.refusal, images)
    return scale.levels(images)


def stream_views(
    paths: Iterable[str],
    view: View,
    batch_size: int,
    skip: Callable[[InputError], object],
    exact: bool = True,
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Batches of paths and their uint8 views, in order. All but the last are full.

    A file that cannot be read is left out, and `skip` gets the error that names it, in the
    caller's thread. Other threads decode about one batch ahead. Views are cropped already, so
    they go to `preprocessing.normalize`, and not to `stack.features`. Unless they are `exact`,
    large JPEGs are decoded at a reduced size.
    """

    def readable() -> Iterator[tuple[str, np.ndarray]]:
        for path, outcome in _outcomes(iter(paths), viewer(view, exact=exact), batch_size):
            if isinstance(outcome, InputError):
                skip(outcome)
            else:
                yield path, outcome

    pictures = readable()
    while batch := list(itertools.islice(pictures, batch_size)):
        yield [path for path, _ in batch], np.stack([pixels for _, pixels in batch])


@functools.cache
def viewer(view: View, serving: bool = False, exact: bool = True) -> Any:
    """A `tf.function` from files' bytes (B,), of any mix of sizes, to views (B, *view.shape).

    For `serving`, it refuses the files that would take too much of a server's memory.
    """

    def view_file(data: Tensor) -> Tensor:
        def exactly() -> Tensor:
            return view.framed(levels_of(servable(data) if serving else data, view.scale)[None])[0]

        return exactly() if exact else reduced.view_of(data, view, exactly)

    def view_files(image_bytes: Tensor) -> Tensor:
        views = tf.TensorSpec(view.shape, tf.uint8)
        # Two at a time, or a request would need the memory of ten of its files.
        at_once = 2 if serving else None
        return tf.map_fn(
            view_file, image_bytes, fn_output_signature=views, parallel_iterations=at_once
        )

    return tf.function(
        view_files, input_signature=[tf.TensorSpec((None,), tf.string)], autograph=False
    )


def _outcomes(
    paths: Iterator[str], view_files: Callable[[Tensor], Tensor], ahead: int
) -> Iterator[Outcome]:
    pool = ThreadPoolExecutor(_THREADS)
    pending: collections.deque[Future[list[Outcome]]] = collections.deque()
    try:
        while chunk := list(itertools.islice(paths, _FILES_A_TASK)):
            pending.append(pool.submit(_task, chunk, view_files))
            if len(pending) > _THREADS + ahead // _FILES_A_TASK:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _task(paths: list[str], view_files: Callable[[Tensor], Tensor]) -> list[Outcome]:
    outcomes: dict[str, np.ndarray | InputError] = {}
    held: dict[str, bytes] = {}
    for path in paths:
        try:
            held[path] = files.read(path)
        except InputError as error:
            outcomes[path] = InputError(str(error))  # Its traceback would hold the file's bytes.
        if sum(map(len, held.values())) > _BYTES_A_CALL:
            outcomes |= _viewed(held, view_files)
            held = {}
    outcomes |= _viewed(held, view_files)
    return [(path, outcomes[path]) for path in paths]


def _viewed(
    held: dict[str, bytes], view_files: Callable[[Tensor], Tensor]
) -> dict[str, np.ndarray | InputError]:
    if not held:
        return {}
    try:
        with tf.device("CPU"):
            return dict(
                zip(held, view_files(tf.constant(list(held.values()))).numpy(), strict=True)
            )
    except tf.errors.InvalidArgumentError as error:
        if len(held) == 1:
            return {path: _refusal(path, error) for path in held}
    return {path: _viewed({path: data}, view_files)[path] for path, data in held.items()}


def _refusal(path: str | Path, error: tf.errors.InvalidArgumentError) -> InputError:
    """Our own checks give their reason. What a decoder turns down after them is damaged."""
    reason = re.search(r"assertion failed: \[(.*)\]", error.message)
    cause = reason[1].replace("\\'", "'") if reason else refusals.DAMAGED
    return InputError(f"{path}: {cause}")
