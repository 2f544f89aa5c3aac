"""Fields of a binary file, read in the graph. Past its end, a file reads as zeros."""

import struct
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from zoo.types import Tensor


def seldom(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A graph function of a file's bytes that costs nothing until some file needs it.

    Inlined, each of its nodes would take time from the files that never reach it. Marked as
    tf.data's, it is optimised when it is first called, and not whenever a session starts.
    """
    return tf.function(
        function,
        input_signature=[tf.TensorSpec((), tf.string)],
        autograph=False,
        experimental_attributes={"_noinline": True, "_tf_data_function": True},
    )


def piece(data: Tensor, at: Tensor, count: Tensor) -> Tensor:
    """Up to `count` bytes from an int64 offset, or from each of several."""
    at = tf.minimum(tf.cast(tf.strings.length(data), tf.int64), at)
    return tf.strings.substr(data, at, tf.zeros_like(at) + count)


def contains(data: Tensor, sought: bytes | str, times: int = 1) -> Tensor:
    """Whether some bytes occur in a file at least this often."""
    pieces = tf.raw_ops.StringSplitV2(input=tf.reshape(data, [1]), sep=sought, maxsplit=times)
    return tf.size(pieces.values) > times


def unpack(layout: str, data: Tensor, at: Tensor = None, little: Tensor = False) -> list[Tensor]:
    """As `struct.unpack_from` with the codes B, H, I and x: an int64 for each field.

    `little`, the byte order, may be a tensor.
    """
    size = struct.calcsize(f"={layout}")
    # What each byte adds to each field is the field's value when that byte alone is 1.
    units = [unit.tobytes() for unit in np.eye(size, dtype=np.uint8)]
    big, small = (np.array([struct.unpack(o + layout, unit) for unit in units]).T for o in "><")
    weights = tf.where(little, small, big) if tf.is_tensor(little) else small if little else big
    raw = tf.strings.substr(data, 0, size) if at is None else piece(data, at, size)
    octets = tf.cast(tf.io.decode_raw(raw, tf.uint8, fixed_length=size), tf.int64)
    return tf.unstack(tf.reduce_sum(tf.expand_dims(octets, -2) * weights, -1), len(big), -1)


def walk(
    more: Callable[..., Tensor], step: Callable[..., Tensor], start: Sequence[Tensor]
) -> Tensor:
    """`tf.while_loop`, kept as one operation.

    Usually it is taken apart into switches and merges. Inside a branch, a session's graph
    optimizer then breaks it for some orders of the nodes. Tracing for this executor prevents that.
    """
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        return tf.while_loop(more, step, start)


def require(condition: Tensor, refusal: str, data: Tensor) -> Tensor:
    """`data`, which nothing can use until `condition` is found to hold."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[refusal])]):
        return tf.identity(data)
