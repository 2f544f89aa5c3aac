"""The networks inside the default heads, each a sketch of the layers above its cut.

With a head that is weaker than those layers, a part throws away what they could have used. With one
that can do what they cannot, it leaves that work undone. So a head mixes places only as far as they
do: convolutions down to a coarse grid where they shrink theirs or are many, and otherwise a mean.
"""

import itertools
import math

import keras
from keras import layers, ops

from zoo.errors import InputError
from zoo.graphs import nodes
from zoo.graphs.cutting import alone
from zoo.graphs.nodes import Symbol
from zoo.graphs.placing import has_kernel
from zoo.local.cuts import Cut
from zoo.local.grids import RANKS, Builder, Grid, Lengths

# The share of the model's arithmetic that one head aims at.
_SHARE = 0.03
# The most places on a pyramid's first grid and on its last, by the number of axes.
_FIRST_GRID, _LAST_GRID = {1: 64, 2: 400, 3: 512}, {1: 16, 2: 16, 3: 27}
# Widths are multiples of the step, up to the widest. A hidden layer may be twice that.
_STEP, _WIDEST = 16, 256
# Grids whose places differ by less than this factor count as one resolution.
_ALIKE = 1.5
# Beneath this many layers with kernels, a head for maps has to be deep too.
_DEEP = 8
# Such a head may have this many multiply-adds, if the model has eight times as many.
_DEEP_BUDGET = 8e6


def predictor(cut: Cut, predicted: list[Symbol]) -> keras.Model:
    """Return a new network from what crosses a cut to a linear prediction of some tensors.

    Args:
        cut: Where the network goes.
        predicted: Tensors of the model's graph above the cut, such as its logits.
    """
    designer = _Designer(cut, build := Builder(cut))
    outputs = [designer.prediction(tensor) for tensor in predicted]
    return keras.Model(alone(build.inputs), alone(outputs), name=f"predictor_{cut.number}")


class _Designer:
    """Chooses one head's layers. Its outputs share whatever they can."""

    def __init__(self, cut: Cut, build: Builder) -> None:
        if not build.grids:
            raise InputError(
                f"No head can read what crosses the cut after part {cut.number}. Cut elsewhere "
                "with `after`, or give a `head`."
            )
        self._build, self._above = build, cut.above
        self._made = [call.outputs[0] for call in cut.above if has_kernel(call)]
        self._total = sum(cut.cutting.sizes.multiply_adds)
        self._budget = _SHARE * self._total
        self._pyramids: dict[tuple[int, bool], list[Grid]] = {}
        self._hidden: Symbol | None = None

    def prediction(self, tensor: Symbol) -> Symbol:
        """Return a linear prediction with the shape and type of a tensor of the model's."""
        build = self._build
        shape, lengths = build.channels_last(tensor.shape)[1:], build.lengths(tensor)
        if None not in shape and (math.prod(lengths) == 1 or len(lengths) not in RANKS):
            values = build.dense(self._vector(), math.prod(shape))
            values = values if len(shape) == 1 else ops.reshape(values, (-1, *shape))
        elif shape[-1] is None or len(lengths) not in RANKS:
            raise InputError(f"No head can predict the shape {tensor.shape}. Give a `head`.")
        else:
            grid = self._with_context(self._at_every_place(lengths))
            grid = Grid(build.dense(grid.values, shape[-1]), grid.lengths)
            values = build.resampled(grid, lengths, shape[:-1])
        return build.like(values, tensor)

    def _of_rank(self, rank: int) -> list[Grid]:
        return [grid for grid in self._build.grids if len(grid.lengths) == rank]

    def _has_above(self, *kinds: type) -> bool:
        return any(isinstance(call.operation, kinds) for call in self._above)

    def _coarsest(self, rank: int) -> int:
        """The fewest places of a grid that the model works on, from the cut up."""
        places = [math.prod(self._build.lengths(t)) for t in self._made if t.ndim == rank + 2]
        return min([grid.places for grid in self._of_rank(rank)] + [n for n in places if n > 1])

    def _vector(self) -> Symbol:
        """A vector that has read everything, and is ready for a linear layer."""
        if self._hidden is not None:
            return self._hidden
        build = self._build
        read: list[Symbol] = []
        # The hidden layers are as many and as wide as the model's own, within limits.
        widths = [each.shape[-1] for each in self._made if each.ndim == 2][:-1]
        width, hidden = min(max([2 * _STEP, *widths]), 2 * _WIDEST), bool(widths)
        for rank in filter(self._of_rank, RANKS):
            if self._is_deep(rank):
                read.append(build.averaged(self._pyramid(rank, residual=True)[-1]))
            elif self._only_pools(rank):
                read += map(self._pooled, self._of_rank(rank))
            elif (whole := self._whole_grid(rank)) is not None:
                read, width, hidden = [*read, whole], 2 * _WIDEST, True
            else:
                read.append(self._convolved_mean(rank))
        for grid in self._of_rank(0):
            read.append(build.dense(grid.values, width, "relu") if widths[1:] else grid.values)
            hidden = True
        joined = ops.concatenate(read, -1) if len(read) > 1 else read[0]
        self._hidden = build.dense(joined, width, "relu") if hidden else joined
        return self._hidden

    def _is_deep(self, rank: int) -> bool:
        """Whether maps go through many convolutions, and are then pooled."""
        kinds = layers.Conv2D, layers.Conv3D, layers.DepthwiseConv2D, layers.SeparableConv2D
        convolves = rank > 1 and self._has_above(*kinds) and len(self._made) >= _DEEP
        return convolves and not self._has_above(layers.Flatten)

    def _only_pools(self, rank: int) -> bool:
        """Whether the model keeps its grid until it pools it, as a transformer does."""
        finest = max(grid.places for grid in self._of_rank(rank))
        mixes = self._has_above(layers.Flatten, layers.RNN, layers.Bidirectional)
        return not mixes and self._coarsest(rank) * _ALIKE > finest

    def _pooled(self, grid: Grid) -> Symbol:
        """The mean of a hidden layer that sees each place alone."""
        affordable = self._budget / grid.places / grid.width
        width = _rounded(min(2 * grid.width, max(affordable, 96), 2 * _WIDEST))
        hidden = self._build.dense(self._build.normalized(grid.values), width, "relu")
        return self._build.averaged(grid._replace(values=hidden))

    def _whole_grid(self, rank: int) -> Symbol | None:
        """The coarsest grid as a vector that tells where things are, if the model could tell."""
        grid = self._pyramid(rank)[-1]
        shape = grid.values.shape[1:]
        if None not in shape and self._has_above(layers.Flatten):
            return ops.reshape(grid.values, (-1, math.prod(shape)))
        return self._build.summarized(grid) if rank == 1 else None

    def _convolved_mean(self, rank: int) -> Symbol:
        """The mean of the model's own coarsest grid, after up to two more convolutions on it."""
        build, grids = self._build, self._down_to_coarsest(rank) or self._pyramid(rank)[:1]
        grid, left = grids[-1], sum(each.ndim == rank + 2 for each in self._made) - len(grids) + 1
        affordable = (self._budget / grid.places / 3**rank / 4) ** 0.5
        for _ in range(min(2, left)):
            width = _rounded(min(max(affordable, 4 * _STEP), _WIDEST))
            grid = build.activated([build.shrunk(grid, grid.lengths, width, 3)])
        return build.averaged(grid)

    def _down_to_coarsest(self, rank: int) -> list[Grid]:
        """The grids of the pyramid that are no coarser than the model's own."""
        return [
            each for each in self._pyramid(rank) if each.places * _ALIKE >= self._coarsest(rank)
        ]

    def _pyramid(self, rank: int, residual: bool = False) -> list[Grid]:
        """Ever coarser grids, which each tensor of this rank joins at its own resolution.

        A `residual` one is deeper: its last two grids have a further convolution each.
        """
        if (rank, residual) in self._pyramids:
            return self._pyramids[rank, residual]
        build, waiting = self._build, self._of_rank(rank)
        levels = _levels(max(waiting, key=lambda grid: grid.places).lengths)
        found: list[Grid] = []
        for lengths, width in zip(levels, self._widths(waiting, levels, residual), strict=True):
            least = math.prod(lengths) / _ALIKE if len(found) + 1 < len(levels) else 0
            terms = [build.shrunk(grid, lengths, width, 3) for grid in found[-1:]]
            terms += [
                build.shrunk(grid, lengths, width, 3 if residual and not found else 1)
                for grid in waiting
                if grid.places >= least
            ]
            waiting = [grid for grid in waiting if grid.places < least]
            grid = build.activated(terms)
            if residual and len(found) >= len(levels) - 2:
                branch = build.normalized(build.shrunk(grid, lengths, width, 3).values)
                grid = grid._replace(values=ops.relu(grid.values + branch))
            found.append(grid)
        return self._pyramids.setdefault((rank, residual), found)

    def _widths(self, grids: list[Grid], levels: list[Lengths], residual: bool) -> list[int]:
        """The widest channels that the budget pays for. They double as a map's sides halve."""
        growth = [(math.prod(levels[0]) / math.prod(each)) ** 0.5 for each in levels]

        def widths(first: int) -> list[int]:
            return [min(_WIDEST, _rounded(first * factor)) for factor in growth]

        def cost(first: int) -> int:
            pairs = zip(levels[1:], itertools.pairwise(widths(first)), strict=True)
            reading = first * sum(grid.places * grid.width for grid in grids)
            steps = [(n, a * b) for n, (a, b) in pairs]
            if residual:
                steps += [(n, w * w) for n, w in zip(levels, widths(first), strict=True)][-2:]
            return reading + sum(3 ** len(n) * math.prod(n) * filters for n, filters in steps)

        budget = max(self._budget, min(_DEEP_BUDGET, self._total / 8) * residual)
        choices = range(2 * _STEP, _WIDEST + 1, _STEP)
        return widths(max((w for w in choices if cost(w) <= budget), default=choices[0]))

    def _at_every_place(self, lengths: Lengths) -> Grid:
        """Features on a grid that is about as fine as these lengths, reached as in a U-Net."""
        build, rank = self._build, len(lengths)
        own = self._of_rank(rank)
        aligned = [grid for grid in own if grid.lengths == lengths]
        # A model that enlarges a sequence again is a U-Net, and looks both ways.
        if (
            rank == 1
            and aligned
            and not self._has_above(layers.UpSampling1D, layers.Conv1DTranspose)
        ):
            return self._causal(aligned)
        if not own:
            start = tuple(min(length, 4) for length in lengths)
            values = build.dense(self._vector(), math.prod(start) * 4 * _STEP, "relu")
            grids = [Grid(ops.reshape(values, (-1, *start, 4 * _STEP)), start)]
        else:
            grids = self._down_to_coarsest(rank)
            if not grids:
                coarse = [grid for grid in own if grid.places < self._coarsest(rank) * _ALIKE]
                terms = [build.shrunk(each, each.lengths, 2 * _STEP) for each in coarse or own]
                grids = [build.activated(terms)]
        *skips, grid = grids
        while max(_strides(grid.lengths, lengths)) > 1:
            grid = self._finer(grid, lengths, skips.pop() if skips else None)
        return grid

    def _with_context(self, grid: Grid) -> Grid:
        """The grid, told the mean of each tensor that it has not read, such as an encoder's."""
        build = self._build
        read = {id(tensor) for call in nodes.behind([grid.values]) for tensor in call.input_tensors}
        unread = [each for each in build.grids if id(each.values) not in read]
        if not unread:
            return grid
        means = [build.averaged(each) if each.lengths else each.values for each in unread]
        context = build.dense(ops.concatenate(means, -1), grid.width)
        spread = context[(slice(None), *[None] * len(grid.lengths))]
        return grid._replace(values=ops.relu(build.dense(grid.values, grid.width) + spread))

    def _finer(self, grid: Grid, goal: Lengths, skip: Grid | None) -> Grid:
        """One step up, joined by the way down's grid, or above that by the part's own tensors."""
        build = self._build
        if skip:
            rising = build.enlarged(grid, _strides(grid.lengths, skip.lengths), skip.width)
            return build.activated([skip, rising])
        rising = build.enlarged(grid, _strides(grid.lengths, goal), _rounded(grid.width / 2))
        own = self._of_rank(len(goal))
        near = [each for each in own if 1 / _ALIKE < each.places / rising.places < _ALIKE]
        beside = [build.shrunk(each, each.lengths, rising.width) for each in near]
        return build.activated([*beside, rising], normalized=False)

    def _causal(self, grids: list[Grid]) -> Grid:
        """No place sees a later one, which may hold its target, as in a language model."""
        build = self._build
        width = _rounded(min(max((self._budget / grids[0].places / 10) ** 0.5, 64), _WIDEST))
        grid = build.activated([build.shrunk(each, each.lengths, width) for each in grids])
        for dilation in (1, 2, 4):
            wider = build.convolved(grid, width, 3, padding="causal", dilation_rate=dilation)
            grid = build.activated([grid, wider])
        return grid


def _levels(finest: Lengths) -> list[Lengths]:
    """The lengths of a pyramid's grids, of which there are at least two."""

    def halved(lengths: Lengths, most: int) -> Lengths:
        return tuple(-(-each // 2) for each in lengths) if math.prod(lengths) > most else lengths

    first, last = _FIRST_GRID[len(finest)], _LAST_GRID[len(finest)]
    levels = [halved(finest, last * 2 ** len(finest))]
    while math.prod(levels[0]) > first:
        levels = [halved(levels[0], first)]
    while len(levels) < 2 or math.prod(levels[-1]) > last:
        levels.append(halved(levels[-1], last))
    return levels


def _strides(lengths: Lengths, goal: Lengths) -> Lengths:
    return tuple(2 if old * 1.25 < new else 1 for old, new in zip(lengths, goal, strict=True))


def _rounded(width: float) -> int:
    return _STEP * max(1, round(width / _STEP))
