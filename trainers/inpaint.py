"""Train a DC-GAN with a constrained discriminator, and score it by inpainting.

trainers.generate then inpaints your own files with it.
"""

from typing import TYPE_CHECKING

from export.cli import command
from trainers.settings import InpaintSettings

if TYPE_CHECKING:
    from zoo import Stack


def train(settings: InpaintSettings) -> Stack:
    """Start or resume the run that `settings` describes, and return its stack."""
    # Imported here, so that --help and flag errors do not wait for TensorFlow.
    from trainers.wiring import run
    from trainers.wiring.adversarial import adversarial_method

    return run.train(settings, adversarial_method)


if __name__ == "__main__":
    command.run(train, InpaintSettings, __doc__)
