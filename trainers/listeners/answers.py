"""The finished heads' answers to held-out pictures, which several listeners need."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from export.data.splits import Split
from trainers.listeners.predictor import Predictor
from trainers.loop.listener import RunState
from zoo.layers import clone

ByLayer = dict[int, np.ndarray]


class Answered(NamedTuple):
    """Some heads' answers (N, K) by their layers, and what those should have been."""

    outputs: ByLayer
    truth: np.ndarray


class Answers:
    """Runs each head once over each split, and keeps what it said.

    Attributes:
        test: The answers to the test split so far.
        validation: Those to the pictures on which choices are made.
        validation_truth: The truth about those, if they are not the run's validation split.
    """

    def __init__(self) -> None:
        self.test: ByLayer = {}
        self.validation: ByLayer = {}
        self.validation_truth: np.ndarray | None = None

    def to_test(self, state: RunState, heads: Sequence[int]) -> Answered | None:
        """Return these heads' answers to the test split, if the run has one."""
        return _completed(state, heads, state.setup.data.test, self.test)

    def to_validation(self, state: RunState, heads: Sequence[int]) -> Answered | None:
        """Return their answers to pictures that they have not trained on, and that do not test."""
        if self.validation_truth is not None:
            return Answered({n: self.validation[n] for n in heads}, self.validation_truth)
        return _completed(state, heads, state.setup.data.validation, self.validation)


def _completed(
    state: RunState, heads: Sequence[int], split: Split | None, known: ByLayer
) -> Answered | None:
    if not split:
        return None
    if missing := [layer for layer in heads if layer not in known]:
        known |= _answers(state, missing, split)
    return Answered({layer: known[layer] for layer in heads}, split.truth)


def _answers(state: RunState, heads: list[int], split: Split) -> ByLayer:
    """Run some finished heads over a split, in float32 and folded, exactly as they export."""
    machine, stack = state.setup.machine, state.stack.up_to(max(heads), heads).frozen()
    if machine.replicas > 1:
        with machine.scope():
            stack = clone(stack)
    # Half a batch in float32 needs no more memory than training in half precision did.
    size = max(state.setup.options.batch_size // 2, 1)
    return Predictor(machine, stack, heads, split, size).answers()
