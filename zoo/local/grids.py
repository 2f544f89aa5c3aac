"""The steps that default heads are built from, for vectors, sequences, maps and volumes alike."""

import math
from typing import Any, NamedTuple

import keras
from keras import layers, ops

from zoo.graphs import nodes
from zoo.graphs.nodes import Symbol
from zoo.graphs.placing import has_kernel
from zoo.local.cuts import Cut
from zoo.local.ranges import is_float
from zoo.local.resampling import Resampled, SequenceSummary

RANKS = 1, 2, 3
"""The numbers of axes that a convolution can have between the batch and the channels."""

_CONVOLUTIONS = {1: layers.Conv1D, 2: layers.Conv2D, 3: layers.Conv3D}
_TRANSPOSED = {1: layers.Conv1DTranspose, 2: layers.Conv2DTranspose, 3: layers.Conv3DTranspose}

Lengths = tuple[int, ...]


class Grid(NamedTuple):
    """A symbolic tensor with its channels last.

    Attributes:
        values: The tensor.
        lengths: Those between its batch and its channels, with a nominal one for any that is open.
        valid: For a masked sequence, (B, T, 1) of 1s and 0s.
    """

    values: Symbol
    lengths: Lengths
    valid: Symbol | None = None

    @property
    def places(self) -> int:
        """The product of the lengths."""
        return math.prod(self.lengths)

    @property
    def width(self) -> int:
        """The number of channels."""
        return self.values.shape[-1]


class Builder:
    """Adds layers to a cut's inputs, in the model's precision and with its kind of normalisation.

    Attributes:
        inputs: A `keras.Input` for each tensor that crosses the cut.
        grids: Those of them that a head can read, with any padding set to 0.
    """

    def __init__(self, cut: Cut) -> None:
        self._sizes = cut.cutting.sizes
        operations = [call.operation for call in cut.cutting.calls]
        following = next((call.operation for call in cut.above if has_kernel(call)), None)
        policy = getattr(following, "dtype_policy", keras.config.dtype_policy())
        self._policy = keras.DTypePolicy(policy.name.rpartition("_from_")[2])  # Never quantised.
        # Without it in the model, the batches may be too small for batch normalisation.
        self._by_batch = any(isinstance(op, layers.BatchNormalization) for op in operations)
        self._channels_first = any(
            getattr(op, "data_format", None) == "channels_first" for op in operations
        )
        self.inputs = cut.new_inputs()
        self._given = dict(zip(map(id, cut.crossing), self.inputs, strict=True))
        self._references = [self._grid(tensor) for tensor in cut.crossing]
        self.grids = [
            self._readable(grid, nodes.mask_of(tensor))
            for tensor, grid in zip(cut.crossing, self._references, strict=True)
            if is_float(tensor) and tensor.ndim - 2 in (0, *RANKS) and grid.width
        ]

    def lengths(self, tensor: Symbol) -> Lengths:
        """The nominal lengths of a tensor of the model's graph."""
        return self.channels_last(self._sizes.shape(tensor))[1:-1]

    def channels_last(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """One of the model's shapes as a grid has it."""
        moved = self._channels_first and len(shape) > 3
        return (shape[0], *shape[2:], shape[1]) if moved else tuple(shape)

    def like(self, values: Symbol, tensor: Symbol) -> Symbol:
        """A grid's values in the layout and type of a tensor of the model's."""
        moved = self._channels_first and tensor.ndim > 3
        return ops.cast(ops.moveaxis(values, -1, 1) if moved else values, tensor.dtype)

    def _grid(self, tensor: Symbol) -> Grid:
        values = self._given[id(tensor)]
        if not is_float(tensor):  # Indices and masks have no channels.
            return Grid(values, self._sizes.shape(tensor)[1:])
        moved = self._channels_first and tensor.ndim > 3
        return Grid(ops.moveaxis(values, 1, -1) if moved else values, self.lengths(tensor))

    def _readable(self, grid: Grid, mask: Symbol | None) -> Grid:
        values = ops.cast(grid.values, self._policy.compute_dtype)
        if mask is None or (values.ndim, mask.ndim) != (3, 2):
            return Grid(values, grid.lengths)
        valid = ops.cast(self._given[id(mask)], values.dtype)[..., None]
        return Grid(values * valid, grid.lengths, valid)

    def dense(self, values: Symbol, units: int, activation: str | None = None) -> Symbol:
        """A dense layer on the last axis."""
        return layers.Dense(units, activation, dtype=self._policy)(values)

    def normalized(self, values: Symbol) -> Symbol:
        """Batch normalisation of maps if the model has any, and otherwise layer normalisation."""
        if self._by_batch and values.ndim > 3:
            return layers.BatchNormalization(momentum=0.9, dtype=self._policy)(values)
        return layers.LayerNormalization(dtype=self._policy)(values)

    def convolved(self, grid: Grid, width: int, size: Any, **options: Any) -> Grid:
        """A convolution. The result has the grid's own lengths, which a stride leaves to amend."""
        options = {"padding": "same", "data_format": "channels_last"} | options
        layer = _CONVOLUTIONS[len(grid.lengths)](width, size, **options, dtype=self._policy)
        return grid._replace(values=layer(grid.values))

    def shrunk(self, grid: Grid, lengths: Lengths, width: int, size: int = 1) -> Grid:
        """A convolution that strides to about these lengths, and skips no place."""
        strides = tuple(max(1, round(a / b)) for a, b in zip(grid.lengths, lengths, strict=True))
        sizes, valid = [max(size, stride) for stride in strides], grid.valid
        values = self.convolved(grid, width, sizes, strides=strides, use_bias=False).values
        if valid is not None and strides != (1,):
            options = {"padding": "same", "data_format": "channels_last", "dtype": self._policy}
            valid = layers.MaxPooling1D(strides[0], **options)(valid)
        reached = tuple(-(-a // s) for a, s in zip(grid.lengths, strides, strict=True))
        return Grid(values, reached, valid)

    def enlarged(self, grid: Grid, strides: Lengths, width: int) -> Grid:
        """A transposed convolution that multiplies the lengths by these strides."""
        kind = _TRANSPOSED[len(strides)]
        layer = kind(width, strides, strides, data_format="channels_last", dtype=self._policy)
        lengths = tuple(a * s for a, s in zip(grid.lengths, strides, strict=True))
        return Grid(layer(grid.values), lengths)

    def activated(self, terms: list[Grid], normalized: bool = True) -> Grid:
        """The terms' sum on the first one's grid, normalised and rectified."""
        first, *others = terms
        values = first.values
        for term in others:
            values += self.resampled(term, first.lengths, values.shape[1:-1], first)
        values = ops.relu(self.normalized(values) if normalized else values)
        return first._replace(values=values if first.valid is None else values * first.valid)

    def resampled(
        self, grid: Grid, lengths: Lengths, known: tuple[Any, ...], reference: Grid | None = None
    ) -> Symbol:
        """The values at these nominal lengths. Any that is not `known` follows a reference's.

        The default reference is a tensor that crosses the cut, if possible one of those lengths.
        """
        if None not in known and grid.values.shape[1:-1] == tuple(known):
            return grid.values
        alike = [each for each in self._references if len(each.lengths) == len(lengths)]
        reference = reference or max(
            alike or [grid], key=lambda g: (g.lengths == lengths, g.places)
        )
        rules = []
        for new, old in zip(lengths, reference.lengths, strict=True):
            factor = round(new / old) if new >= old else 1 / round(old / new)
            rules.append((factor, new - math.ceil(old * factor)))
        return Resampled(known, rules)([grid.values, reference.values])

    def averaged(self, grid: Grid) -> Symbol:
        """The mean over a grid's valid places."""
        axes = list(range(1, 1 + len(grid.lengths)))
        if grid.valid is None:
            return ops.mean(grid.values, axes)
        count = ops.maximum(ops.sum(grid.valid, axes), 1)
        return ops.sum(grid.values * (grid.valid / count[:, None]), axes)

    def summarized(self, grid: Grid) -> Symbol:
        """A sequence's mean, maximum, first and last valid state."""
        valid = ops.ones_like(grid.values[..., :1]) if grid.valid is None else grid.valid
        return SequenceSummary(dtype=self._policy.name)([grid.values, valid])
