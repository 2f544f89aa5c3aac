"""A run's SavedModels."""

import dataclasses

from export import destination, publish
from export.models_config import write_models_config
from trainers.loop.listener import Listener, Row, RunState
from trainers.loop.run_directory import RunDirectory


@dataclasses.dataclass(frozen=True)
class Exporting(Listener):
    """Exports each layer as it finishes, and the stack's other models at the end.

    Attributes:
        serving_root: Where TF Serving will find the exported folder; by default its own path.
        overwrite: Whether a model of the user's may give way to one of the same name.
    """

    serving_root: str | None = None
    overwrite: bool = False

    def check(self, run: RunDirectory, depth: int) -> None:
        """Make sure that nothing of the user's lies where a stack of this depth is exported."""
        names = [*_layer_names(depth), "ensemble", "early_exit", "generator"]
        if run.writer:
            destination.check(run.export, names, self.serving_root, self.overwrite)

    def layers_saved(self, state: RunState, rows: list[Row]) -> None:
        """Export the new layers, and list them in `models.config`."""
        run = state.setup.run
        if run.writer:
            for row in rows:
                publish.publish_layer(state.stack, row["layer"], run.export, self.overwrite)
            write_models_config(run.export, _layer_names(state.stack.depth), self.serving_root)

    def run_finished(self, state: RunState) -> None:
        """Export whatever is missing."""
        run = state.setup.run
        if run.writer:
            publish.publish_stack(state.stack, run.export, self.serving_root, self.overwrite)


def _layer_names(depth: int) -> list[str]:
    return [f"layer_{layer}" for layer in range(1, depth + 1)]
