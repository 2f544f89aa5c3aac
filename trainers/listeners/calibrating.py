"""Calibrating each head as it finishes, before it is scored or exported."""

import numpy as np

from trainers.listeners.answers import Answers
from trainers.loop.listener import Listener, Row, RunState
from zoo import calibration
from zoo.tasks import Choice


class Calibrating(Listener):
    """Calibrates each new head, and the ensemble up to it, on validation pictures."""

    def __init__(self, answers: Answers) -> None:
        self._answers = answers

    def layers_saved(self, state: RunState, rows: list[Row]) -> None:
        """Calibrate the new heads, and save the stack again."""
        stack, heads = state.stack, state.stack.headed_layers
        new = [layer for layer in heads if layer >= rows[0]["layer"]]
        calibrated = new and isinstance(stack.task, Choice)
        if not (found := calibrated and self._answers.to_validation(state, heads)):
            return
        outputs, task, fitted = self._answers.validation, stack.task, dict(stack.calibrations)
        for layer in new:
            logits = np.asarray(task.logits(outputs[layer]))
            fitted[calibration.key_of([layer])] = own = calibration.fit(logits, found.truth)
            for known in [each for each in (outputs, self._answers.test) if layer in each]:
                known[layer] = np.asarray(task.outputs(own(task.logits(known[layer]))))
            if voters := [each for each in heads if each < layer]:
                voters.append(layer)
                vote = task.logits(stack.vote([outputs[each] for each in voters], voters))
                fitted[calibration.key_of(voters)] = calibration.fit(np.asarray(vote), found.truth)
        state.save_stack(stack.replaced(calibrations=fitted))
