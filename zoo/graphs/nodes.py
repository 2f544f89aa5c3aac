"""The private record that Keras keeps of every call on symbolic tensors."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from zoo import keras_hooks

type Symbol = Any
"""A `keras.KerasTensor`."""

type Node = Any
"""One call: its `operation`, `input_tensors`, `outputs` and `arguments`."""

_USER = "Reading a model's graph"


def mask_of(tensor: Symbol) -> Symbol | None:
    """The mask that travels with a tensor, if it has one."""
    return getattr(tensor, "_keras_mask", None)


def maker_of(tensor: Symbol) -> Any:
    """The layer or operation that gave a tensor."""
    return tensor._keras_history.operation


def behind(tensors: Iterable[Symbol]) -> list[Node]:
    """The calls that lead to these tensors and to their masks, each after those that it needs.

    One branch is finished before the next is begun, so that few tensors are waiting at any time.
    """
    order: list[Node] = []
    begun: set[int] = set()
    path: list[tuple[Node | None, Iterator[Symbol]]] = [(None, iter(tensors))]
    while path:
        node, needed = path[-1]
        if (tensor := next(needed, None)) is None:
            path.pop()
            if node is not None:
                order.append(node)
                path.append((None, (m for m in map(mask_of, node.outputs) if m is not None)))
        elif (call := source(tensor)) is not None and id(call) not in begun:
            begun.add(id(call))
            path.append((call, iter(call.input_tensors)))
    return order


def replay(
    nodes: Iterable[Node], values: dict[int, Any], stand_in: Callable[[Any], Any] = lambda op: op
) -> None:
    """Make these calls again. `values` has what stands for each tensor, by id, and gains theirs."""
    for node in nodes:
        args, kwargs = node.arguments.fill_in(values)
        results = keras.tree.flatten(stand_in(node.operation)(*args, **kwargs))
        values.update(zip(map(id, node.outputs), results, strict=True))


def source(tensor: Symbol) -> Node | None:
    """The call that made a tensor, or None for an input."""
    operation, index, _ = getattr(tensor, "_keras_history", (None, 0, 0))
    if operation is None or isinstance(operation, keras.layers.InputLayer):
        return None
    keras_hooks.require(operation, "_inbound_nodes", user=_USER)
    return operation._inbound_nodes[index]
