"""Giving the user's own model back, with its trained weights."""

from export.cli import console
from trainers.loop.listener import Listener, RunState
from trainers.methods.own_network import OwnNetwork
from zoo import storage
from zoo.pictures.scale import Scale

TRAINED_FILE = "trained.keras"


class TrainedModel(Listener):
    """Writes a method's network into the run's directory, as a file that Keras alone can load."""

    def __init__(self, method: OwnNetwork) -> None:
        self._method = method

    def run_finished(self, state: RunState) -> None:
        """Write the model, and say what it takes."""
        run, view = state.setup.run, state.stack.preprocessing.view
        if run.writer:
            with storage.replacing(run.path / TRAINED_FILE) as draft:
                self._method.division(view).trained(state.stack).save(draft)
        shape = " x ".join(map(str, view.shape))
        mapped = "" if view.scale == Scale() else f", which stand for the data's {view.scale}"
        console.say(
            f"Your model: {run.path / TRAINED_FILE}, for pictures of {shape} with values from 0 "
            f"to 255{mapped}"
        )
