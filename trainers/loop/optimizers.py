"""From flags to a Keras optimizer."""

import dataclasses
from typing import TypeVar

import keras

import zoo
from trainers.settings import OptimizerSettings

S = TypeVar("S", bound=OptimizerSettings)

# The default learning rate and momentum.
_DEFAULTS = {"orthogonal": (0.1, 0.6), "sgd": (0.1, 0.9), "adam": (0.002, 0.9)}


def with_defaults(settings: S) -> S:
    rate, momentum = _DEFAULTS[settings.optimizer]
    return dataclasses.replace(
        settings,
        learning_rate=rate if settings.learning_rate is None else settings.learning_rate,
        momentum=momentum if settings.momentum is None else settings.momentum,
    )


def make_optimizer(
    settings: OptimizerSettings, steps: int, steps_per_epoch: int
) -> keras.optimizers.Optimizer:
    settings = with_defaults(settings)
    peak, momentum = settings.learning_rate, settings.momentum
    assert peak is not None and momentum is not None
    if drops := settings.rate_drops:
        rate = keras.optimizers.schedules.PiecewiseConstantDecay(
            [epoch * steps_per_epoch - 1 for epoch in drops],
            [peak * settings.rate_drop_factor**count for count in range(len(drops) + 1)],
        )
    else:
        rate = zoo.optimizers.Triangle(peak, steps, settings.warmup)
    match settings.optimizer:
        case "orthogonal":
            return zoo.optimizers.OrthogonalSGD(rate, momentum)
        case "sgd":
            return keras.optimizers.SGD(rate, momentum)
        case "adam":
            return keras.optimizers.Adam(rate, momentum)


def clear_momentum(optimizer: keras.optimizers.Optimizer) -> None:
    for momentum in getattr(optimizer, "momentums", ()):
        if momentum is not None:
            momentum.assign(keras.ops.zeros(momentum.shape))
