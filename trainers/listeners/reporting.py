"""What a run tells its user: lines on the console, and `report.html`."""

from export.cli import console
from trainers.listeners.answers import Answers
from trainers.loop.listener import Listener, Row, RunState
from trainers.report import summary
from trainers.report.page import Heading, write_report
from zoo.pictures.scale import Scale


class Summary(Listener):
    """Prints the data at the start, a line for each finished layer, and a table at the end."""

    def __init__(self, uses_labels: bool) -> None:
        self.uses_labels = uses_labels

    def run_started(self, state: RunState) -> None:
        """Say what the run trains on, and where."""
        setup, view = state.setup, state.setup.base_stack.preprocessing.view
        if view.scale != Scale():
            console.say(f"Pixel values run from {view.scale}. The stack keeps this scale.")
        counts = ", ".join(f"{count:,} {name}" for name, count in state.metrics["examples"].items())
        shape = " x ".join(map(str, view.shape))
        labels = (
            setup.data.task.describe(setup.data.class_names)
            if self.uses_labels
            else "no labels used"
        )
        console.say(f"{counts} pictures; {shape}; {labels}; {setup.machine.summary}")

    def layers_recorded(self, state: RunState, rows: list[Row]) -> None:
        """Print each new layer's first score."""
        for row in rows:
            summary.announce(row, state.method.columns)

    def run_finished(self, state: RunState) -> None:
        """Print the closing table."""
        summary.show(state.metrics, state.method.columns, len(state.stack.class_names))
        for note in summary.notes(state.stack):
            console.say(note)


class Reporting(Listener):
    """Writes the method's pictures and `report.html`.

    Args:
        answers: Has the last head's answers to the test split.
        heading: What the report says about the run as a whole.
    """

    def __init__(self, answers: Answers, heading: Heading) -> None:
        self._answers, self.heading = answers, heading

    def run_finished(self, state: RunState) -> None:
        """Write the report, and say where the results are."""
        run = state.setup.run
        if run.writer:
            pictures = state.method.illustrate(state.stack, state.setup.data, run.path)
            write_report(state, self.heading, self._answers.test.get(state.stack.depth), pictures)
        console.say(f"Report: {run.path / 'report.html'}\nSavedModels: {run.export}")
