"""From flags to a Keras optimizer."""

import dataclasses
from typing import TypeVar

import keras

import zoo
from trainers.settings import OptimizerSettings, at_layer

S = TypeVar("S", bound=OptimizerSettings)


def with_defaults(settings: S) -> S:
    rate = settings.default_rates[settings.optimizer]
    momentum = 0.6 if settings.optimizer == "orthogonal" else 0.9
    return dataclasses.replace(
        settings,
        learning_rate=settings.learning_rate or (rate,),
        momentum=momentum if settings.momentum is None else settings.momentum,
    )


def make_optimizer(
    settings: OptimizerSettings, layer: int, steps: int, steps_per_epoch: int
) -> keras.optimizers.Optimizer:
    settings = with_defaults(settings)
    peak, momentum = at_layer(settings.learning_rate or (), layer), settings.momentum
    assert momentum is not None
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
