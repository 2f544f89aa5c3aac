"""From the flags of `trainers.cdbn` to its method."""

from trainers.methods.belief import Belief, RBMDesign
from trainers.methods.contrastive import Recipe
from trainers.per_layer import at_layer
from trainers.settings import BeliefSettings
from trainers.wiring.optimizers import optimization_of


def belief_method(settings: BeliefSettings) -> Belief:
    """Return the method that these flags describe."""
    designs = [_design(settings, index) for index in range(settings.depth)]
    optimization = optimization_of(settings)
    return Belief(designs, optimization, settings.visible, settings.whiten, settings.seed)


def _design(settings: BeliefSettings, index: int) -> RBMDesign:
    recipe = Recipe(
        sparsity=at_layer(settings.sparsity, index),
        sparsity_weight=settings.sparsity_weight,
        kernel_decay=at_layer(settings.kernel_decay, index),
        sigma=at_layer(settings.sigma, index),
        final_sigma=at_layer(settings.final_sigma or settings.sigma, index),
        cd_steps=settings.cd_steps,
        persistent=at_layer(settings.persistent, index),
    )
    return RBMDesign(
        recipe=recipe,
        width=at_layer(settings.widths, index),
        convolutional=at_layer(settings.kinds, index) == "conv",
        kernel_size=at_layer(settings.kernel_sizes, index),
        pool_size=at_layer(settings.pool_sizes, index),
        padding=at_layer(settings.padding, index),
        patch_size=at_layer(settings.patch_sizes or [None], index),
    )
