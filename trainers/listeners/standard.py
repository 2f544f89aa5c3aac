"""The listeners that every trainer has, in their order."""

from trainers.listeners.answers import Answers
from trainers.listeners.bounds import Bounds
from trainers.listeners.calibrating import Calibrating
from trainers.listeners.early_exit import EarlyExit
from trainers.listeners.exporting import Exporting
from trainers.listeners.reporting import Reporting, Summary
from trainers.listeners.scoring import Scoring
from trainers.listeners.tensorboard import TensorBoard
from trainers.listeners.validation import Validation
from trainers.loop.listener import Listener
from trainers.report.page import Heading


def standard_listeners(
    exporting: Exporting,
    heading: Heading,
    exit_tolerance: float = 0.005,
    answers: Answers | None = None,
) -> list[Listener]:
    """Return the listeners that score, log, export and report a run.

    Args:
        exporting: Writes the SavedModels.
        heading: What the summary and the report say about the run as a whole.
        exit_tolerance: The accuracy that answering early may lose.
        answers: Those of the heads' answers that are known already.
    """
    answers = answers or Answers()
    scoring, tensorboard = Scoring(answers), TensorBoard()
    return [
        Bounds(tensorboard),
        Validation(),
        Calibrating(answers),
        scoring,
        EarlyExit(scoring, exit_tolerance),
        tensorboard,
        Summary(heading.uses_labels),
        exporting,
        Reporting(answers, heading),
    ]
