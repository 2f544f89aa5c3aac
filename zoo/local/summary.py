"""The table of a model's parts."""

from collections.abc import Sequence

import keras

from zoo.graphs import measuring
from zoo.graphs.cutting import Cutting, alone

_TITLES = (
    "Part",
    "Last layer",
    "Gives",
    "Weights",
    "MFLOPs",
    "Memory",
    "Head weights",
    "Head MFLOPs",
)


def table(name: str, cutting: Cutting, heads: Sequence[keras.Layer]) -> str:
    """Return a row for each part, with its arithmetic and training memory for one example."""
    sizes, rows = cutting.sizes, [list(_TITLES)]
    memory = sizes.memory([0, *cutting.places, len(cutting.calls)])
    ends = [keras.tree.flatten(each) for each in (*cutting.crossings, cutting.graph.outputs)]
    for index, (part, (start, stop)) in enumerate(zip(cutting.parts, cutting.spans, strict=True)):
        calls = cutting.calls[start:stop]
        named = [call for call in calls if isinstance(call.operation, keras.Layer)]
        last = (named or calls)[-1].operation
        needed = memory[index, index + 1] + (sizes.bytes(ends[index - 1]) if index else 0)
        row = [str(index + 1), last.name, " ".join(_shown(each.shape) for each in ends[index])]
        row += f"{part.count_params():,}", _megaflops(sum(sizes.multiply_adds[start:stop]))
        row.append(f"{needed / 1e6:,.2f} MB ({needed / memory[0, -1]:.0%})")
        for head in heads[index : index + 1]:
            given = [keras.KerasTensor(sizes.shape(each), each.dtype) for each in ends[index]]
            cost = measuring.cost_of(head, alone(given)).multiply_adds
            row += f"{head.count_params():,}", _megaflops(cost)
        rows.append(row + [""] * (len(_TITLES) - len(row)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    note = "For one example. Memory is an estimate for training, and a share of the whole model's."
    return "\n".join([name, *lines, note])


def _shown(shape: tuple[int | None, ...]) -> str:
    return "x".join(str(length or "?") for length in shape[1:]) or "1"


def _megaflops(multiply_adds: int) -> str:
    return f"{2 * multiply_adds / 1e6:,.2f}"
