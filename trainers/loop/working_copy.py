"""A stack as it trains: on the machine's devices, in its precision, with a folded prefix.

The run's own stack stays float32 and undistributed, so one worker can save and export it alone.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from trainers.loop.machine import Machine
from trainers.loop.method import Method
from trainers.loop.plan import Plan
from trainers.loop.stage import Stage
from trainers.loop.steppers import Pipeline, SharedBatch, Stepper
from zoo import Stack, costs
from zoo.layers import clone, refinements
from zoo.types import Tensor


class WorkingCopy:
    """The top `sum(sizes)` layers as stages, on the blocks beneath and none of their heads."""

    def __init__(
        self, machine: Machine, method: Method, stack: Stack, sizes: Sequence[int], plan: Plan
    ) -> None:
        self._machine, self._original = machine, stack
        self._frozen = stack.depth - sum(sizes)
        self.top_layers = list(itertools.accumulate(sizes, initial=self._frozen))[1:]
        self._devices = self._place() if machine.layer_devices else [""] * len(sizes)
        policy = machine.policy
        frozen = [refinements.frozen(block) for block in stack.blocks[: self._frozen]]
        with machine.scope(self._devices[0]):
            preprocessing = clone(stack.preprocessing, policy)
            blocks = [clone(block, policy) for block in frozen]
        heads: list[Any] = [None] * stack.depth
        self.stages: list[Stage] = []
        for top, device in zip(self.top_layers, self._devices, strict=True):
            with machine.scope(device):
                own = [clone(block, policy) for block in stack.blocks[len(blocks) : top]]
                span = slice(len(blocks), top)
                heads[span] = [None if h is None else clone(h, policy) for h in stack.heads[span]]
                own_plan = plan.above(len(blocks) - self._frozen)
                self.stages.append(method.stage_with(own, heads[span], own_plan))
            blocks += own
        self.stack = Stack(preprocessing, blocks, heads, task=stack.task)

    def _place(self) -> list[str]:
        devices, loads = self._machine.layer_devices, np.add(*costs.by_layer(self._original))
        by_stage = np.diff(loads.cumsum()[[self._frozen, *self.top_layers]])
        return [devices[part] for part in balanced(by_stage.tolist(), len(devices))]

    def stepper(self, batches: Iterable[Any]) -> Stepper:
        """Return what steps all the stages on these batches."""

        def prefix(images: Tensor) -> Tensor:
            return self.stack.propagate(self.stack.preprocessing.normalize(images), self._frozen)[0]

        if self._machine.layer_devices:
            return Pipeline(self._machine, prefix, self.stages, self._devices, batches)
        return SharedBatch(self._machine, prefix, self.stages, batches)

    def variables(self) -> dict[str, Any]:
        """Return all that a checkpoint must hold, each variable under a name of its own."""
        found: dict[str, Any] = {}
        for stage in self.stages:
            for name, variable in stage.named_variables():
                # Keras lets two weights have the same path.
                found[f"{name}#{len(found)}" if name in found else name] = variable
        return found

    def write_back(self) -> None:
        """Give the original stack what has been learned."""
        for kind in ("blocks", "heads"):
            pairs = zip(getattr(self.stack, kind), getattr(self._original, kind), strict=True)
            for trained, original in list(pairs)[self._frozen :]:
                if trained is not None:
                    original.set_weights(trained.get_weights())


def balanced(loads: Sequence[float], parts: int) -> list[int]:
    """Divide loads into at most `parts` groups of neighbours, minimising the largest group's cost.

    Returns the index of each load's group.
    """

    def filled(limit: float) -> list[int]:
        runs, run, load = [], 0, 0.0
        for cost in loads:
            run, load = (run + 1, cost) if load + cost > limit else (run, load + cost)
            runs.append(run)
        return runs

    totals = np.cumsum([0, *loads])
    limits = np.unique(totals[:, None] - totals)
    return next(runs for x in limits[limits >= max(loads)] if (runs := filled(x))[-1] < parts)
