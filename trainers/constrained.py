"""Train a ResNet or a dense network end to end, under hard constraints on its weights."""

from typing import TYPE_CHECKING

from export.cli import command
from trainers.settings import ConstrainedSettings

if TYPE_CHECKING:
    from zoo import Stack


def train(settings: ConstrainedSettings) -> Stack:
    """Start or resume the run that `settings` describes, and return its stack."""
    # Imported here, so that --help and flag errors do not wait for TensorFlow.
    from trainers.wiring import run
    from trainers.wiring.constrained import constrained_method

    return run.train(settings, constrained_method)


if __name__ == "__main__":
    command.run(train, ConstrainedSettings, __doc__)
