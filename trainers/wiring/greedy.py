"""From the flags of `trainers.greedy` to its method."""

from trainers.methods.greedy import Greedy
from trainers.methods.pruning import Pruning
from trainers.settings import GreedySettings
from trainers.wiring.networks import architecture_of
from trainers.wiring.optimizers import optimization_of


def greedy_method(settings: GreedySettings) -> Greedy:
    """Return the method that these flags describe."""
    assert settings.schedule
    for_heads = settings.head_optimizer and settings.on_schedule(settings.head_optimizer)
    return Greedy(
        architecture_of(settings),
        settings.depth,
        settings.label_smoothing,
        optimization_of(settings),
        optimization_of(for_heads) if for_heads else None,
        settings.schedule,
        Pruning(settings.prune, settings.prune_at),
    )
