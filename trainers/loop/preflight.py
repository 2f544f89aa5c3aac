"""Checks that come before any data is indexed, so that a long run fails at once or not at all."""

import shutil

from trainers.loop.method import Method
from trainers.loop.run_directory import RunDirectory
from zoo import InputError, Stack
from zoo.layers import Preprocessing

# Building more layers than this would take noticeable time, and shows little that is new.
_MOST_REHEARSED = 16
_GRAPH_BYTES = 10**6
# The stack and its draft, the ensemble and early exit each hold all the weights.
_WHOLE_COPIES = 4


def rehearse(
    method: Method, run: RunDirectory, base: Stack | None, channels: int, size: tuple[int, ...]
) -> None:
    """Build the untrained network, which shows any choice that a late layer cannot follow.

    Its size then tells whether the disk has room for the run.
    """
    if run.done >= method.depth or not run.writer:
        return
    blocks = list(base.blocks) if base else []
    preprocessing = Preprocessing(size, [0] * channels, [1] * channels)
    stack, built = Stack(preprocessing, blocks, [None] * len(blocks), ["a", "b"]), 0
    while built < min(method.depth, _MOST_REHEARSED):
        stop = method.next_stop(built)
        (stack, _), built = method.extend(stack, range(built, stop)), stop
    _check_room(stack, len(blocks) + run.done, run)


def _check_room(stack: Stack, finished: int, run: RunDirectory) -> None:
    blocks, heads = ([e.count_params() if e else 0 for e in p] for p in (stack.blocks, stack.heads))
    layers = [sum(blocks[: n + 1]) + heads[n] for n in range(finished, stack.depth)]
    needed = 4 * (sum(layers) + _WHOLE_COPIES * stack.count_params()) + _GRAPH_BYTES * len(layers)
    free = shutil.disk_usage(run.path).free
    if free < needed:
        raise InputError(
            f"The run needs about {needed / 1e6:,.0f} MB for its weights and exports, and "
            f"{run.path} has {free / 1e6:,.0f} MB free. Free some, or use another --run_dir."
        )
