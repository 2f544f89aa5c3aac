"""Train a convolutional network greedily, and export each layer as a SavedModel."""

from typing import TYPE_CHECKING

from export.cli import command
from trainers.settings import GreedySettings

if TYPE_CHECKING:
    from zoo import Stack


def train(settings: GreedySettings) -> Stack:
    """Start, resume or grow the run that `settings` describes, and return its stack."""
    # Imported here, so that --help and flag errors do not wait for TensorFlow.
    from trainers.wiring import run, transfer
    from trainers.wiring.greedy import greedy_method
    from trainers.wiring.own_network import NetworkRun

    if not settings.depth:
        return transfer.train(settings)
    if settings.network:
        own = NetworkRun()
        return run.train(settings, own.method, settings.exit_tolerance, own)
    return run.train(settings, greedy_method, settings.exit_tolerance)


if __name__ == "__main__":
    command.run(train, GreedySettings, __doc__)
