"""New pictures from either kind of generative stack."""

import numpy as np

from zoo.belief.generation import sampled
from zoo.inpainting import gan_of, generated
from zoo.stack import Stack


def sample(stack: Stack, count: int, steps: int = 500, seed: int = 0) -> np.ndarray:
    """New uint8 pictures: a belief network's after `steps` of Gibbs sampling, a GAN's at once."""
    return generated(stack, count, seed) if gan_of(stack) else sampled(stack, count, steps, seed)
