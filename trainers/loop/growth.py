"""A run from start to end: train some layers, freeze them, record them, and go on."""

import dataclasses
import gc
from collections.abc import Sequence

import numpy as np

from trainers.loop.checkpoint import Position
from trainers.loop.fit import Fit
from trainers.loop.listener import Listener, Row, RunState
from trainers.loop.method import Method
from trainers.loop.setup import Setup
from zoo import InputError, Stack, costs


def grow(setup: Setup, method: Method, listeners: Sequence[Listener] = ()) -> Stack:
    """Bring a run to the method's depth from wherever it stands, and return its stack."""
    state = RunState(setup, method, setup.run.finished_stack() or setup.base_stack)
    unfinished = _unfinished(state)
    for listener in listeners:
        listener.run_started(state)
    while state.done < method.depth and not any(each.should_stop(state) for each in listeners):
        position = unfinished or Position(state.done, method.next_stop(state.done))
        _add_layers(state, position, listeners)
        unfinished = position if state.done < position.stop else None
        if unfinished:
            setup.machine.poll(0)  # All go on from the checkpoint, which the first worker writes.
        gc.collect()  # Traced graphs are cyclic, and hold on to the working copy.
    if state.stack.trained_on is None:  # Format 1 kept no such record.
        state.stack.trained_on = setup.trained_on
        state.save_stack(state.stack)
    return finish(state, listeners)


def finish(state: RunState, listeners: Sequence[Listener]) -> Stack:
    """Tell the listeners that no more layers will be added, and return the final stack."""
    setup = state.setup
    if origin := state.stack.origin:
        state.metrics["pretrained"] = dataclasses.asdict(origin)
    for listener in listeners:
        listener.growth_ended(state)
    setup.run.write_metrics()
    for listener in listeners:
        listener.run_finished(state)
    setup.machine.poll(0)  # A worker that left now would look lost to one that is still busy.
    return state.stack


def _unfinished(state: RunState) -> Position | None:
    """Return where the checkpoint is, once it is known that the run can go on from there."""
    run, depth = state.setup.run, state.method.depth
    position = run.position(state.done)
    if position and position.stop > max(depth, state.done + 1):
        raise InputError(
            f"--max_layers={depth} would cut layers that are training together. "
            f"Give at least {position.stop}."
        )
    place = state.done * 2**40 + (position.step if position else 0)
    if np.ptp(state.setup.machine.poll(place)):
        raise InputError(f"The workers see different runs in {run.path}. Share it.")
    return position


def _add_layers(state: RunState, position: Position, listeners: Sequence[Listener]) -> None:
    """Train the next layers, save them and record them."""
    method, recorded = state.method, state.metrics["layers"]
    stack, sizes = method.extend(state.stack, range(state.done, position.stop))
    fit = Fit(state, stack, sizes, position, listeners)
    results, going_on = fit.run(), position.stop - fit.finishing.stop
    stack = method.finished(stack, results[stack.depth])
    stack = stack.up_to(stack.depth - going_on) if going_on else stack
    stack.trained_on = state.setup.trained_on
    state.save_stack(stack)
    new = range(len(recorded) + 1, stack.depth + 1)
    earlier = recorded[state.setup.base_stack.depth + position.start :]
    seconds = (position.seconds - sum(row["seconds"] for row in earlier)) / len(fit.finishing)
    rows = [row_of(state, n, position, seconds) | results.get(n, {}) for n in new]
    record(state, rows, listeners, keep_checkpoint=going_on > 0)


def record(
    state: RunState, rows: list[Row], listeners: Sequence[Listener], keep_checkpoint: bool = False
) -> None:
    """Have the listeners complete the rows of the saved stack's new layers, and record those."""
    run = state.setup.run
    for listener in listeners:
        listener.layers_saved(state, rows)
    state.metrics["layers"] += rows
    run.write_metrics()
    if not keep_checkpoint:
        run.drop_checkpoint()
    for listener in listeners:
        listener.layers_recorded(state, rows)


def row_of(
    state: RunState, layer: int, position: Position | None = None, seconds: float = 0
) -> Row:
    """Return what can be said of any layer, whatever its objective. A base's has no `position`."""
    own = position if layer > state.setup.base_stack.depth else None
    alone = state.stack.up_to(layer, heads=[layer])
    return {
        "layer": layer,
        "base": not own,
        "seconds": seconds if own else 0,
        "epochs": state.setup.options.most_epochs(own) if own else 0,
        "parameters": alone.count_params(),
        "flops": 2 * int(np.sum(costs.by_layer(alone))),
        "map_shape": list(state.stack.map_shape(layer)[1:]),
        "curve": [],
    }
