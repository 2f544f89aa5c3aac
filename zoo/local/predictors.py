"""The networks inside the default heads.

With a weak head, a part throws away whatever that head cannot read. So a head is a small network
in its own right: convolutions shrink sequences and maps to a coarse grid, and a hidden layer reads
the whole grid. For an output with a value at every place, it climbs back as a U-Net does.
"""

import itertools
import math
from typing import Any, NamedTuple

import keras
from keras import layers, ops

from zoo.errors import InputError
from zoo.graphs import nodes
from zoo.graphs.cutting import alone
from zoo.graphs.nodes import Symbol
from zoo.graphs.placing import has_kernel
from zoo.local.cuts import Cut
from zoo.local.endings import is_float
from zoo.local.resampling import Resampled, SequenceSummary

# The share of the model's arithmetic that one head's convolutions aim at.
_SHARE = 0.03
# The most places on the first grid and on the last, by the number of axes that a grid has.
_FIRST_GRID, _LAST_GRID = {1: 64, 2: 400, 3: 512}, {1: 16, 2: 16, 3: 27}
_NARROWEST, _WIDEST, _HIDDEN = 16, 256, 512
_CONVOLUTIONS = {1: layers.Conv1D, 2: layers.Conv2D, 3: layers.Conv3D}
_TRANSPOSED = {1: layers.Conv1DTranspose, 2: layers.Conv2DTranspose, 3: layers.Conv3DTranspose}

Lengths = tuple[int, ...]


class _Grid(NamedTuple):
    """A tensor with its channels last, its nominal lengths, and any mask as 1s and 0s."""

    values: Symbol
    lengths: Lengths
    valid: Symbol | None = None


def predictor(cut: Cut, predicted: list[Symbol]) -> keras.Model:
    """Return a new network from what crosses a cut to a linear prediction of some tensors.

    Args:
        cut: Where the network goes.
        predicted: Tensors of the model's graph above the cut, such as its logits.
    """
    inputs = cut.new_inputs()
    designer = _Designer(cut, inputs)
    outputs = [designer.prediction(tensor) for tensor in predicted]
    return keras.Model(alone(inputs), alone(outputs), name=f"predictor_{cut.number}")


class _Designer:
    """Adds layers to one cut's inputs. Its outputs share whatever they can."""

    def __init__(self, cut: Cut, inputs: list[Symbol]) -> None:
        cutting = cut.cutting
        self._sizes = cutting.sizes
        self._budget = _SHARE * sum(self._sizes.multiply_adds)
        operations = [call.operation for call in cutting.calls]
        last_kernel = next((c for c in cut.above if has_kernel(c)), cutting.calls[0]).operation
        policy = getattr(last_kernel, "dtype_policy", keras.config.dtype_policy())
        self._dtype = policy.name if "mixed" in policy.name else policy.variable_dtype
        # Without it in the model, the batches may be too small for batch normalisation.
        self._by_batch = any(isinstance(op, layers.BatchNormalization) for op in operations)
        self._channels_first = any(
            getattr(op, "data_format", None) == "channels_first" for op in operations
        )
        self._inputs = dict(zip(map(id, cut.crossing), inputs, strict=True))
        self._references = [self._grid(tensor) for tensor in cut.crossing]
        self._grids = [
            self._readable(tensor, grid)
            for tensor, grid in zip(cut.crossing, self._references, strict=True)
            if is_float(tensor) and 2 <= tensor.ndim <= 5 and grid.values.shape[-1]
        ]
        if not self._grids:
            raise InputError(
                f"No head can read what crosses the cut after part {cut.number}. Cut elsewhere "
                "with `after`, or give a `head`."
            )
        self._pyramids: dict[int, list[_Grid]] = {}
        self._hidden: Symbol | None = None

    def prediction(self, tensor: Symbol) -> Symbol:
        """Return a linear prediction with the shape and type of a tensor of the model's."""
        own, nominal = self._channels_last(tensor.shape), self._sizes.shape(tensor)
        lengths = self._channels_last(nominal)[1:-1]
        if None not in own[1:] and (math.prod(lengths) == 1 or len(lengths) not in _CONVOLUTIONS):
            values = layers.Dense(math.prod(own[1:]), dtype=self._dtype)(self._vector())
            values = ops.reshape(values, (-1, *own[1:])) if len(own) != 2 else values
        elif own[-1] is None or len(lengths) not in _CONVOLUTIONS:
            raise InputError(f"No head can predict the shape {tensor.shape}. Give a `head`.")
        else:
            grid = self._at_every_place(lengths)
            values = layers.Dense(own[-1], dtype=self._dtype)(grid.values)
            values = self._resampled(_Grid(values, grid.lengths), lengths, own[1:-1])
        if self._channels_first and tensor.ndim > 3:
            values = ops.moveaxis(values, -1, 1)
        return ops.cast(values, tensor.dtype)

    def _channels_last(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        moved = self._channels_first and len(shape) > 3
        return (shape[0], *shape[2:], shape[1]) if moved else tuple(shape)

    def _grid(self, tensor: Symbol) -> _Grid:
        values, shape = self._inputs[id(tensor)], self._channels_last(self._sizes.shape(tensor))
        if not is_float(tensor):  # Indices and masks have no channels.
            return _Grid(values, shape[1:])
        moved = self._channels_first and tensor.ndim > 3
        return _Grid(ops.moveaxis(values, 1, -1) if moved else values, shape[1:-1])

    def _readable(self, tensor: Symbol, grid: _Grid) -> _Grid:
        """The grid in the head's precision, with any padding of a sequence set to 0."""
        dtype = keras.DTypePolicy(self._dtype).compute_dtype
        values, mask = ops.cast(grid.values, dtype), nodes.mask_of(tensor)
        if mask is None or (tensor.ndim, mask.ndim) != (3, 2):
            return _Grid(values, grid.lengths)
        valid = ops.cast(self._inputs[id(mask)], dtype)[..., None]
        return _Grid(values * valid, grid.lengths, valid)

    def _vector(self) -> Symbol:
        """A hidden layer that reads everything."""
        if self._hidden is None:
            ranks = sorted({len(grid.lengths) for grid in self._grids} - {0})
            read = [_flattened(self._pyramid(rank)[-1], self._dtype) for rank in ranks]
            read += [self._dense(grid.values, _WIDEST) for grid in self._grids if not grid.lengths]
            joined = ops.concatenate(read, -1) if len(read) > 1 else read[0]
            self._hidden = self._dense(joined, _HIDDEN if ranks else _WIDEST)
        return self._hidden

    def _dense(self, values: Symbol, units: int) -> Symbol:
        return layers.Dense(units, "relu", dtype=self._dtype)(values)

    def _pyramid(self, rank: int) -> list[_Grid]:
        """Ever coarser grids, which each tensor of this rank joins at its own resolution."""
        if rank in self._pyramids:
            return self._pyramids[rank]
        waiting = [grid for grid in self._grids if len(grid.lengths) == rank]
        finest = max((grid.lengths for grid in waiting), key=math.prod)
        levels = [_halved(finest) if math.prod(finest) > _LAST_GRID[rank] * 2**rank else finest]
        while math.prod(levels[0]) > _FIRST_GRID[rank]:
            levels = [_halved(levels[0])]
        while len(levels) < 2 or math.prod(levels[-1]) > _LAST_GRID[rank]:
            small = math.prod(levels[-1]) <= _LAST_GRID[rank]
            levels.append(levels[-1] if small else _halved(levels[-1]))
        widths = self._widths(waiting, levels)
        found: list[_Grid] = []
        for number, (lengths, width) in enumerate(zip(levels, widths, strict=True), 1):
            fits = [math.prod(g.lengths) * 1.5**rank >= math.prod(lengths) for g in waiting]
            joining = [
                g for g, fit in zip(waiting, fits, strict=True) if fit or number == len(levels)
            ]
            waiting = [grid for grid, fit in zip(waiting, fits, strict=True) if not fit]
            terms = [self._shrunk(grid, lengths, width, 3) for grid in found[-1:]]
            terms += [self._shrunk(grid, lengths, width, 1) for grid in joining]
            found.append(self._activated(terms))
        return self._pyramids.setdefault(rank, found)

    def _widths(self, grids: list[_Grid], levels: list[Lengths]) -> list[int]:
        """The widest channels that the budget pays for. They double as a map's sides halve."""
        rank, reading = (
            len(levels[0]),
            sum(math.prod(g.lengths) * g.values.shape[-1] for g in grids),
        )
        growth = [(math.prod(levels[0]) / math.prod(each)) ** 0.5 for each in levels]

        def widths(first: int) -> list[int]:
            return [min(_WIDEST, _NARROWEST * round(first * g / _NARROWEST)) for g in growth]

        def cost(first: int) -> int:
            pairs = zip(levels[1:], itertools.pairwise(widths(first)), strict=True)
            return reading * first + sum(3**rank * math.prod(n) * a * b for n, (a, b) in pairs)

        choices = range((2 if rank > 1 else 4) * _NARROWEST, _WIDEST + 1, _NARROWEST)
        return widths(max((w for w in choices if cost(w) <= self._budget), default=choices[0]))

    def _shrunk(self, grid: _Grid, lengths: Lengths, width: int, size: int) -> _Grid:
        """A convolution that strides to about these lengths, and skips no place."""
        strides = tuple(max(1, round(a / b)) for a, b in zip(grid.lengths, lengths, strict=True))
        sizes = [max(size, stride) for stride in strides]
        values = self._convolved(grid.values, width, sizes, strides, "same")
        valid = grid.valid
        if valid is not None and strides != (1,):
            options = {"padding": "same", "data_format": "channels_last", "dtype": self._dtype}
            valid = layers.MaxPooling1D(strides[0], **options)(valid)
        reached = tuple(-(-a // s) for a, s in zip(grid.lengths, strides, strict=True))
        return _Grid(values, reached, valid)

    def _convolved(self, values: Symbol, *arguments: Any, kinds: Any = None, **more: Any) -> Symbol:
        kind = (kinds or _CONVOLUTIONS)[values.ndim - 2]
        options = {"data_format": "channels_last", "use_bias": not self._by_batch} | more
        return kind(*arguments, **options, dtype=self._dtype)(values)

    def _activated(self, terms: list[_Grid], normalized: bool = True) -> _Grid:
        """The terms' sum on the first one's grid, normalised and rectified."""
        first, *others = terms
        values = first.values
        for term in others:
            values += self._resampled(term, first.lengths, values.shape[1:-1], first)
        if normalized and self._by_batch and values.ndim > 3:
            values = layers.BatchNormalization(momentum=0.9, dtype=self._dtype)(values)
        elif normalized:
            values = layers.LayerNormalization(dtype=self._dtype)(values)
        values = ops.relu(values)
        return first._replace(values=values if first.valid is None else values * first.valid)

    def _resampled(
        self, grid: _Grid, lengths: Lengths, known: tuple[Any, ...], reference: _Grid | None = None
    ) -> Symbol:
        """The grid at these nominal lengths. Any that is not `known` follows a reference's."""
        if None not in known and grid.values.shape[1:-1] == tuple(known):
            return grid.values
        alike = [each for each in self._references if len(each.lengths) == len(lengths)]
        reference = reference or max(
            alike or [grid], key=lambda each: (each.lengths == lengths, math.prod(each.lengths))
        )
        rules = []
        for new, old in zip(lengths, reference.lengths, strict=True):
            factor = round(new / old) if new >= old else 1 / round(old / new)
            rules.append((factor, new - math.ceil(old * factor)))
        return Resampled(known, rules)([grid.values, reference.values])

    def _at_every_place(self, lengths: Lengths) -> _Grid:
        """Features on a grid that is at least about as fine as these lengths."""
        rank = len(lengths)
        own = [grid for grid in self._grids if len(grid.lengths) == rank]
        if rank == 1 and (aligned := [grid for grid in own if grid.lengths == lengths]):
            return self._causal(aligned)
        if own:
            *skips, grid = self._pyramid(rank)
        else:
            start = tuple(min(length, 4) for length in lengths)
            values = self._dense(self._vector(), math.prod(start) * 64)
            skips, grid = [], _Grid(ops.reshape(values, (-1, *start, 64)), start)
        if own and len(own) < len(self._grids):
            context = layers.Dense(grid.values.shape[-1], dtype=self._dtype)(self._vector())
            grid = grid._replace(values=grid.values + context[(slice(None), *[None] * rank)])
        while any(old * 1.25 < new for old, new in zip(grid.lengths, lengths, strict=True)):
            grid = self._finer(grid, lengths, skips.pop() if skips else None, own)
        return grid

    def _finer(self, grid: _Grid, goal: Lengths, skip: _Grid | None, own: list[_Grid]) -> _Grid:
        """One step up, joined by the way down's grid, or above that by the part's own tensors."""
        pairs = zip(grid.lengths, skip.lengths if skip else goal, strict=True)
        strides = tuple(2 if old * 1.25 < new else 1 for old, new in pairs)
        lengths = tuple(old * stride for old, stride in zip(grid.lengths, strides, strict=True))
        width = skip.values.shape[-1] if skip else max(_NARROWEST, grid.values.shape[-1] // 2)
        values = self._convolved(grid.values, width, strides, strides, kinds=_TRANSPOSED)
        near = [g for g in own if 0.6 < math.prod(g.lengths) / math.prod(lengths) < 1.6]
        beside = [skip] if skip else [self._shrunk(each, lengths, width, 1) for each in near]
        return self._activated([*beside, _Grid(values, lengths)], normalized=skip is not None)

    def _causal(self, grids: list[_Grid]) -> _Grid:
        """No place sees a later one, which may hold its target, as in a language model."""
        places = grids[0].lengths[0]
        width = _NARROWEST * round((self._budget / places / 10) ** 0.5 / _NARROWEST)
        width = min(max(width, 4 * _NARROWEST), _WIDEST)
        grid = self._activated([self._shrunk(each, each.lengths, width, 1) for each in grids])
        for dilation in (1, 2, 4):
            wider = self._convolved(grid.values, width, 3, padding="causal", dilation_rate=dilation)
            grid = self._activated([grid, grid._replace(values=wider)])
        return grid


def _halved(lengths: Lengths) -> Lengths:
    return tuple(-(-length // 2) for length in lengths)


def _flattened(grid: _Grid, dtype: str) -> Symbol:
    """A coarse grid as a vector, which keeps where things are if the grid's size is fixed."""
    values, shape = grid.values, grid.values.shape[1:]
    if grid.valid is None and None not in shape:
        return ops.reshape(values, (-1, math.prod(shape)))
    if len(shape) > 2:
        return ops.mean(values, list(range(1, len(shape))))
    valid = ops.ones_like(values[..., :1]) if grid.valid is None else grid.valid
    return SequenceSummary(dtype=dtype)([values, valid])
