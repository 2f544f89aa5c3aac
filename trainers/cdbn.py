"""Train a deep belief network layer by layer, without labels, and export each layer."""

from typing import TYPE_CHECKING

from export.cli import command
from trainers.settings import BeliefSettings

if TYPE_CHECKING:
    from zoo import Stack


def train(settings: BeliefSettings) -> Stack:
    """Start, resume or grow the run that `settings` describes, and return its stack."""
    # Imported here, so that --help and flag errors do not wait for TensorFlow.
    from trainers.wiring import run
    from trainers.wiring.belief import belief_method

    return run.train(settings, belief_method)


if __name__ == "__main__":
    command.run(train, BeliefSettings, __doc__)
