"""From the flags of `trainers.inpaint` to its method."""

from trainers.methods.adversarial import Adversarial
from trainers.settings import InpaintSettings
from trainers.wiring.optimizers import optimization_of


def adversarial_method(settings: InpaintSettings) -> Adversarial:
    """Return the method that these flags describe."""
    adam = settings.on_schedule("adam", learning_rate=settings.generator_rate, momentum=0.5)
    return Adversarial(
        width=settings.widths[0],
        latent_size=settings.latent_size,
        discriminator_optimization=optimization_of(settings),
        generator_optimization=optimization_of(adam),
        hide=settings.hide,
        scored_pictures=settings.scored_pictures,
        seed=settings.seed,
    )
