"""From flags to a Keras optimizer."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import keras

from trainers.settings import OptimizerSettings, at_layer
from zoo import constraints, optimizers
from zoo.layers import AuxiliaryHead, ResidualUnit

S = TypeVar("S", bound=OptimizerSettings)

SETS: dict[str, type[constraints.ConstraintSet]] = {
    "frobenius": constraints.FrobeniusBall,
    "nuclear": constraints.NuclearBall,
    "l1": constraints.L1Ball,
    "linf": constraints.LInfBall,
    "group": constraints.GroupBall,
    "k_sparse": constraints.KSparseBall,
    "spectral": constraints.SpectralBall,
    "grid_tv": constraints.GridTVBall,
    "network_tv": constraints.NetworkTVBall,
}


def with_defaults(settings: S) -> S:
    """Fill in the learning rate and the momentum, and turn on adaptive steps where needed."""
    momentum = 0.6 if settings.optimizer == "orthogonal" else 0.9
    return dataclasses.replace(
        settings,
        step_rule="adaptive" if settings.adaptive else settings.step_rule,
        learning_rate=settings.learning_rate or (settings.default_rate(),),
        momentum=momentum if settings.momentum is None else settings.momentum,
    )


def schedule(settings: OptimizerSettings, peak: float, steps: int, steps_per_epoch: int) -> Any:
    """The learning rate at each step. After `steps` it is 0, while other layers train on."""
    if not settings.rate_drops:
        return optimizers.Triangle(peak, steps, settings.warmup)
    drops = [step for epoch in settings.rate_drops if (step := epoch * steps_per_epoch) < steps]
    return keras.optimizers.schedules.PiecewiseConstantDecay(
        [step - 1 for step in (*drops, steps)],
        [*(peak * settings.rate_drop_factor**count for count in range(len(drops) + 1)), 0.0],
    )


def make_optimizer(
    settings: OptimizerSettings, rate: Any, layers: Sequence[keras.Layer], first: int
) -> keras.optimizers.Optimizer:
    """For blocks and then any head. `first` indexes per-layer flags for the first block."""
    settings = with_defaults(settings)
    momentum, adaptive = settings.momentum, settings.adaptive
    assert momentum is not None
    match settings.optimizer:
        case "orthogonal":
            precision = "bfloat16" if layers[0].compute_dtype == "bfloat16" else "float32"
            own_norm = adaptive and any(isinstance(layer, ResidualUnit) for layer in layers)
            return optimizers.OrthogonalSGD(rate, momentum, precision=precision, own_norm=own_norm)
        case "sgd":
            return keras.optimizers.SGD(rate, momentum)
        case "adam":
            return keras.optimizers.Adam(rate, momentum)
        case "frank_wolfe":
            sets = _sets(settings, layers, first)
            return optimizers.FrankWolfe(rate, sets, momentum, settings.constrain_vectors, adaptive)
        case "path_cg":
            radius = at_layer(settings.radius or [None], first)
            return optimizers.PathCG(layers, rate, radius, settings.expansion, momentum, adaptive)
        case "path_sgd":
            return optimizers.PathSGD(layers, rate, momentum, adaptive)


def _sets(
    settings: OptimizerSettings, layers: Sequence[keras.Layer], first: int
) -> dict[str, constraints.ConstraintSet | None]:
    @functools.cache  # Layers with the same flags share a set, which network_tv then spans.
    def named(name: str, radius: float | None) -> constraints.ConstraintSet | None:
        sized = settings.atom_size and name in ("group", "k_sparse")
        options: dict[str, Any] = {"k": settings.atom_size} if sized else {}
        return (
            None if name == "none" else SETS[name](radius, expansion=settings.expansion, **options)
        )

    sets = {}
    for index, layer in enumerate(layers, first):
        head = isinstance(layer, AuxiliaryHead)
        name = at_layer(settings.constraint or ["frobenius"], index - head)
        radius = at_layer(settings.radius or [None], index - head)
        sets[layer.name] = named(name, radius)
    return sets


def clear_momentum(optimizer: keras.optimizers.Optimizer) -> None:
    for momentum in getattr(optimizer, "momentums", ()):
        if momentum is not None:
            momentum.assign(keras.ops.zeros(momentum.shape))
