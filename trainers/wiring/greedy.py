"""From the flags of `trainers.greedy` to its method."""

from trainers.methods.greedy import Greedy
from trainers.methods.progressive import Progressive
from trainers.methods.pruning import Pruning
from trainers.settings import GreedySettings
from trainers.wiring.networks import architecture_of
from trainers.wiring.optimizers import optimization_of


def greedy_method(settings: GreedySettings) -> Greedy:
    """Return the method that these flags describe."""
    assert settings.schedule
    for_heads = settings.head_optimizer and settings.on_schedule(settings.head_optimizer)
    is_progressive = settings.schedule == "progressive"
    return (Progressive if is_progressive else Greedy)(
        architecture_of(settings),
        settings.depth,
        settings.label_smoothing,
        optimization_of(settings),
        optimization_of(for_heads) if for_heads else None,
        "end_to_end" if settings.schedule == "progressive" else settings.schedule,
        Pruning(settings.prune, settings.prune_at),
    )
