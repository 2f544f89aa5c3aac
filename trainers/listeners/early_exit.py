"""Giving a finished stack the thresholds at which its lower heads may answer."""

import numpy as np

from trainers.listeners.scoring import Scoring
from trainers.loop.listener import Listener, Row, RunState
from zoo import early_exit
from zoo.tasks import Choice


class EarlyExit(Listener):
    """Fits the thresholds on the validation split, and adds "early_exit" to the run's metrics.

    Args:
        scoring: An earlier listener, which has the heads' answers.
        tolerance: The accuracy that answering early may lose.
    """

    def __init__(self, scoring: Scoring, tolerance: float) -> None:
        self._scoring, self.tolerance = scoring, tolerance

    def layers_saved(self, state: RunState, rows: list[Row]) -> None:
        """Drop the figures of a shallower stack."""
        state.metrics.pop("early_exit", None)

    def growth_ended(self, state: RunState) -> None:
        """Fit and score the thresholds, if the stack has several heads and ends in one."""
        heads, answers = state.stack.headed_layers, self._scoring.answers
        state.metrics.pop("early_exit", None)
        if len(heads) < 2 or heads[-1] < state.stack.depth:
            return
        unseen = isinstance(state.stack.task, Choice) and answers.to_validation(state, heads)
        if not unseen:
            return
        thresholds = early_exit.fit_thresholds(state.stack, *unseen, self.tolerance)
        if thresholds != state.stack.exit_thresholds:
            stack = state.stack.with_exits(thresholds)
            # A stack from before heads were calibrated keeps its answers.
            state.save_stack(early_exit.calibrated(stack, *unseen) if stack.calibrations else stack)
        predictions = (answers.to_test(state, heads) or unseen).outputs
        outputs, exits, arithmetic = early_exit.outcome(state.stack, predictions)
        state.metrics["early_exit"] = self._scoring.scores(outputs) | {
            "arithmetic": arithmetic,
            "exits": [
                {"layer": n, "threshold": thresholds.get(n), "share": float(np.mean(exits == n))}
                for n in (*thresholds, state.stack.depth)
            ],
        }
