"""A config's untrained stacks, for timing. It needs no TensorFlow."""

import numpy as np

import zoo
from export.cli import command
from trainers.settings import GreedySettings
from trainers.wiring.networks import architecture_of


def settings_of(config: str, *flags: str) -> GreedySettings:
    return command.parse(GreedySettings, [f"--flagfile=configs/{config}.cfg", *flags])


def stacks(settings: GreedySettings):
    """The stack at each depth, with a random batch."""
    size, classes = (settings.image_size, 1000) if settings.image_size else ((32, 32), 10)
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((settings.batch_size, *size, 3), np.float32)
    labels = rng.integers(classes, size=settings.batch_size)
    preprocessing = zoo.layers.Preprocessing(size, [0.5] * 3, [0.3] * 3)
    stack = zoo.Stack(preprocessing, class_names=list(map(str, range(classes))))
    for index in range(settings.depth):
        stack = architecture_of(settings).extend(stack, index)
        yield stack, inputs, labels
