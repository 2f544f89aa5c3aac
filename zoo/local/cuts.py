"""What a head or an objective may know of the place where it is put."""

import dataclasses
from typing import Any

import keras

from zoo.graphs.cutting import Cutting
from zoo.graphs.flat import like
from zoo.graphs.nodes import Node, Symbol
from zoo.types import Shape


@dataclasses.dataclass(frozen=True)
class Cut:
    """The place after one part of a model.

    Attributes:
        cutting: The model's graph, with all of its cuts.
        number: The part before the cut, counted from 1.
    """

    cutting: Cutting
    number: int

    @property
    def part(self) -> keras.Model:
        """The part before the cut. Its `output` has the shapes that a head takes."""
        return self.cutting.parts[self.number - 1]

    @property
    def outputs(self) -> Any:
        """The model's symbolic outputs, which have the shapes that a head gives."""
        return self.cutting.graph.outputs

    @property
    def crossing(self) -> list[Symbol]:
        """The tensors of the model's graph that cross the cut, in the order of the part's."""
        return self.cutting.crossings[self.number - 1]

    @property
    def above(self) -> list[Node]:
        """The calls of the model's graph that come after the cut."""
        return self.cutting.calls[self.cutting.places[self.number - 1] :]

    def sized(self, tensors: list[Symbol]) -> list[tuple[Symbol, Shape]]:
        """Return each of these tensors of the model's graph with its shape for one example."""
        return [(each, self.cutting.sizes.shape(each)) for each in tensors]

    def new_inputs(self) -> list[Symbol]:
        """Return a `keras.Input` for each tensor that crosses the cut."""
        return [like(each, f"head_{self.number}_input_{n}") for n, each in enumerate(self.crossing)]


def cuts_of(cutting: Cutting) -> list[Cut]:
    """Return the cut after every part but the last."""
    return [Cut(cutting, number) for number in range(1, len(cutting.parts))]
