"""From flags to Keras optimizers and their learning rates."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras

from trainers.methods.optimization import Optimization, Rates
from trainers.per_layer import at_layer
from trainers.settings import OptimizerSettings
from zoo import constraints, optimizers

# What adaptive steps clip to, for the optimizers whose steps grow with the gradient.
_LONGEST_GRADIENT = 1.0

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


def with_defaults[S: OptimizerSettings](settings: S) -> S:
    """Fill in the learning rate and the momentum, and turn on adaptive steps where needed."""
    momentum = 0.6 if settings.optimizer == "orthogonal" else 0.9
    return dataclasses.replace(
        settings,
        step_rule="adaptive" if settings.adaptive else settings.step_rule,
        learning_rate=settings.learning_rate or (settings.default_rate(),),
        momentum=momentum if settings.momentum is None else settings.momentum,
    )


def optimization_of(settings: OptimizerSettings, residual: bool = False) -> Optimization:
    """Return the optimizer and the rates that these flags describe.

    Args:
        settings: The flags.
        residual: Whether the network has shortcuts, so that the small kernels of its branches
            must keep their own norm under adaptive orthogonal steps.
    """
    settings = with_defaults(settings)
    assert settings.learning_rate is not None
    drops = settings.rate_drops or ()
    clips = settings.adaptive and settings.optimizer in ("sgd", "orthogonal")
    described = max(len(settings.constraint or ()), len(settings.radius or ()), 1)
    return Optimization(
        functools.partial(_optimizer, settings, residual),
        Rates(settings.learning_rate, settings.warmup, drops, settings.rate_drop_factor),
        settings.weight_decay,
        _LONGEST_GRADIENT if clips else None,
        tuple(_bound(settings, index) for index in range(described)),
    )


def tuning_of(settings: OptimizerSettings) -> Optimization:
    """Return LAMB at these flags' rates.

    Its steps are in proportion to each kernel, whatever scales have been folded into that.
    """
    return dataclasses.replace(
        optimization_of(settings), make=lambda rate, *_: keras.optimizers.Lamb(rate)
    )


def _optimizer(
    settings: OptimizerSettings,
    residual: bool,
    rate: Any,
    blocks: Sequence[keras.Layer],
    head: keras.Layer | None,
    first: int,
) -> keras.optimizers.Optimizer:
    layers = list(blocks) if head is None else [*blocks, head]
    momentum, adaptive = settings.momentum, settings.adaptive
    assert momentum is not None
    match settings.optimizer:
        case "orthogonal":
            precision = "bfloat16" if layers[0].compute_dtype == "bfloat16" else "float32"
            own_norm = adaptive and residual
            return optimizers.OrthogonalSGD(rate, momentum, precision=precision, own_norm=own_norm)
        case "sgd":
            return keras.optimizers.SGD(rate, momentum)
        case "adam":
            return keras.optimizers.Adam(rate, momentum)
        case "frank_wolfe":
            sets = _sets(settings, layers, first, last=first + len(blocks) - 1)
            return optimizers.FrankWolfe(rate, sets, momentum, settings.constrain_vectors, adaptive)
        case "path_cg":
            radius = at_layer(settings.radius or [None], first)
            return optimizers.PathCG(layers, rate, radius, settings.expansion, momentum, adaptive)
        case "path_sgd":
            return optimizers.PathSGD(layers, rate, momentum, adaptive)


def _sets(
    settings: OptimizerSettings, layers: Sequence[keras.Layer], first: int, last: int
) -> dict[str, constraints.ConstraintSet | None]:
    @functools.cache  # Layers with the same flags share a set, which network_tv then spans.
    def named(name: str, radius: float | None) -> constraints.ConstraintSet | None:
        sized = settings.atom_size and name in ("group", "k_sparse")
        options: dict[str, Any] = {"k": settings.atom_size} if sized else {}
        return (
            None if name == "none" else SETS[name](radius, expansion=settings.expansion, **options)
        )

    # A head is bounded as the block beneath it is.
    return {
        layer.name: named(*_bound(settings, min(index, last)))
        for index, layer in enumerate(layers, first)
    }


def _bound(settings: OptimizerSettings, index: int) -> tuple[str, float | None]:
    name = at_layer(settings.constraint or ["frobenius"], index)
    return name, at_layer(settings.radius or [None], index)
