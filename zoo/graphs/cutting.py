"""Cutting a Keras model into parts that, chained, are the model."""

import difflib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras

from zoo.errors import InputError
from zoo.graphs import nodes, placing
from zoo.graphs.flat import FlatGraph, Masked, like
from zoo.graphs.nodes import Node, Symbol
from zoo.graphs.sizes import Sizes


def cut(
    model: keras.Model, parts: int | None = None, after: str | Sequence[str] | None = None
) -> list[keras.Model]:
    """Split a model into functional models that share its layers, and so its weights.

    The first part takes the model's inputs, each other part takes what the one before it gives, and
    the last gives the model's outputs. What crosses a cut is one tensor, or a list of them where
    skip connections, masks or other inputs and outputs cross it too. A layer that is called on both
    sides of a cut is in both parts.

    Args:
        model: A functional or sequential model. Those inside it can be cut as well.
        parts: How many parts to make. The cuts balance the memory that training each part needs,
            and lie where little crosses them. Every part has weights.
        after: Instead, the names of the layers or inner models to cut after. A part then holds only
            what is needed to compute its layer.

    Returns:
        The parts, from the inputs to the outputs.

    Raises:
        InputError: If the model is subclassed, or cannot be cut in that way.

    Example:
        >>> layers = [keras.layers.Dense(8, name=name) for name in "abc"]
        >>> model = keras.Sequential([keras.Input((4,)), *layers])
        >>> [len(part.weights) for part in cut(model, after="a")]
        [2, 4]
    """
    return Cutting(model, parts, after).parts


class Cutting:
    """A model's calls in one order, and the places between them where it is cut.

    Args:
        model: See `cut`.
        parts: See `cut`.
        after: See `cut`.
        places: The `places` of an earlier cutting with these arguments, to keep them as they were.
        place: Chooses the places for `parts`, as the functions of `zoo.graphs.placing` do.

    Attributes:
        graph: The model's graph, on inputs of its own.
        calls: The calls of that graph.
        places: For each cut, the index of the first call after it.
        crossings: For each cut, the tensors of the graph that cross it.
        parts: The models between the cuts.
    """

    def __init__(
        self,
        model: keras.Model,
        parts: int | None = None,
        after: str | Sequence[str] | None = None,
        places: Sequence[int] | None = None,
        place: Callable[..., list[int]] = placing.balanced,
    ) -> None:
        if (parts is None) == (after is None):
            raise InputError("Give either `parts` or `after`, to say where the model is cut.")
        self.graph = graph = FlatGraph(model)
        inputs, outputs = keras.tree.flatten(graph.inputs), keras.tree.flatten(graph.outputs)
        if after is None:
            self.calls = nodes.behind(outputs)
        else:
            self.calls, places = _at_names(graph, [after] if isinstance(after, str) else after)
        crossings = _crossings(inputs, self.calls, outputs)
        if places is None:
            places = place(self.sizes, self.calls, crossings, parts)
        self.places = list(places)
        self.crossings = [crossings[each] for each in places]
        ends = [graph.inputs, *self.crossings, graph.outputs]
        self.parts = [
            _part(self.calls[start:stop], ends, number, f"{model.name}_part_{number + 1}")
            for number, (start, stop) in enumerate(self.spans)
        ]

    @property
    def spans(self) -> list[tuple[int, int]]:
        """For each part, the index of its first call and of the one after its last."""
        return list(itertools.pairwise([0, *self.places, len(self.calls)]))

    @functools.cached_property
    def sizes(self) -> Sizes:
        """The graph's tensors and costs for one example."""
        return Sizes(keras.tree.flatten(self.graph.inputs), self.calls)


def _at_names(graph: FlatGraph, names: Sequence[str]) -> tuple[list[Node], list[int]]:
    """An order of the calls in which each named layer comes as early as it can, and the cuts."""
    for name in names:
        if name not in graph.named:
            close = ", ".join(difflib.get_close_matches(name, list(graph.named), 3, cutoff=0))
            raise InputError(f"There is no layer {name!r} to cut after. The nearest are {close}.")
    ordered = sorted(names, key=lambda name: len(nodes.behind(graph.named[name])))
    wanted = list(itertools.accumulate((graph.named[name] for name in ordered), lambda a, b: a + b))
    calls = nodes.behind([*(wanted[-1] if wanted else ()), *keras.tree.flatten(graph.outputs)])
    places = [len(nodes.behind(tensors)) for tensors in wanted]
    for name, place, following in zip(ordered, places, [*places[1:], len(calls)], strict=False):
        if place == following:
            raise InputError(f"A cut after {name!r} would leave an empty part. Take it out.")
    return calls, places


def _crossings(
    inputs: list[Symbol], calls: list[Node], outputs: list[Symbol]
) -> list[list[Symbol]]:
    """For the place before each call, the tensors made earlier and needed from there on.

    The newest come first, so the main path leads, and masks come last.
    """
    last_use = {id(tensor): n for n, call in enumerate(calls) for tensor in call.input_tensors}
    last_use |= {id(tensor): len(calls) for tensor in outputs}
    crossings, waiting = [], list(inputs)
    for place, call in enumerate(calls):
        waiting = [tensor for tensor in waiting if last_use.get(id(tensor), -1) >= place]
        masks = {id(mask): mask for mask in map(nodes.mask_of, waiting) if mask is not None}
        crossings.append([*(each for each in waiting if id(each) not in masks), *masks.values()])
        waiting = [*call.outputs, *waiting]
    return crossings


def _part(calls: list[Node], ends: list[Any], number: int, name: str) -> keras.Model:
    """The model of these calls, between `ends[number]` and the next."""
    taken, given = ends[number : number + 2]
    if number:
        inputs = [like(tensor, f"{name}_input_{n}") for n, tensor in enumerate(taken, 1)]
    else:
        inputs = keras.tree.map_structure(like, taken)
    values = dict(zip(map(id, keras.tree.flatten(taken)), keras.tree.flatten(inputs), strict=True))
    for tensor in keras.tree.flatten(taken):
        if id(nodes.mask_of(tensor)) in values:
            values[id(tensor)] = Masked()([values[id(tensor)], values[id(nodes.mask_of(tensor))]])
    nodes.replay(calls, values)
    outputs = keras.tree.map_structure(lambda tensor: values[id(tensor)], given)
    return keras.Model(alone(inputs) if number else inputs, alone(outputs), name=name)


def alone(tensors: Any) -> Any:
    """Return a list's only item, or else the argument. A cut is crossed in that form."""
    return tensors[0] if isinstance(tensors, list) and len(tensors) == 1 else tensors
