"""What the constrained optimizers cost, beside SGD with momentum and a full SVD.

python -m benchmarks.optimizer_speed
"""

import contextlib
import functools

import keras
import tensorflow as tf

import zoo
from benchmarks.common import best_in_turn, record
from benchmarks.trainer import noise, stepping
from trainers.settings import ConstrainedSettings
from trainers.wiring.constrained import constrained_method

PATHS = {"path_cg": {"optimizer": "path_cg", "step_rule": "classic"}}
# A network's flags, its pictures' shape, and the optimizers that are held against SGD on it.
NETWORKS = {
    "ResNet-32": (
        {"units": 5},
        (32, 32, 3),
        {name: {"constraint": name} for name in ("frobenius", "l1", "linf", "nuclear", "spectral")},
    ),
    "ResNet-32 without batch norm": ({"units": 5, "batch_norm": False}, (32, 32, 3), PATHS),
    "784-512-512-10": ({"network": "dense", "widths": "512,512"}, (28, 28, 1), PATHS),
    "784-4000-4000-10": ({"network": "dense", "widths": "4000,4000"}, (28, 28, 1), PATHS),
}


def whole_steps(network: str) -> None:
    flags, shape, optimizers = NETWORKS[network]
    preprocessing = zoo.layers.Preprocessing(shape[:2], [0.5] * shape[2], [0.3] * shape[2])
    empty = zoo.Stack(preprocessing, class_names=list("0123456789"))
    with contextlib.ExitStack() as running:
        runs = []
        for own in ({"optimizer": "sgd", "step_rule": "classic"}, *optimizers.values()):
            settings = ConstrainedSettings(**flags, **own)
            method = constrained_method(settings)
            parts = *method.extend(empty, range(method.depth)), noise(1024, *shape)
            runs.append(running.enter_context(stepping(settings, method, *parts)))
        sgd, *others = best_in_turn([functools.partial(run, 4) for run in runs])
    for name, seconds in zip(optimizers, others, strict=True):
        report(network, name, "SGD", seconds / 4, sgd / 4)


def nuclear_update() -> None:
    gradient = tf.random.normal((1024, 1024), seed=0)

    def update(optimizer):
        weight = keras.Variable(tf.random.normal(gradient.shape, seed=1))
        optimizer.build([weight])
        return functools.partial(tf.function(lambda g: optimizer.apply([g], [weight])), gradient)

    ours = zoo.optimizers.FrankWolfe(0.001, zoo.constraints.NuclearBall())
    addons = zoo.optimizers.ConditionalGradient(0.999, ord="nuclear")
    report("1024 x 1024", "nuclear", "a full SVD", *best_in_turn([update(ours), update(addons)]))


def report(network: str, optimizer: str, peer: str, ours: float, theirs: float) -> None:
    row = {"network": network, "optimizer": optimizer, "peer": peer}
    record("optimizer_speed", row | {"ours_ms": 1e3 * ours, "peer_ms": 1e3 * theirs}, list(row))


if __name__ == "__main__":
    nuclear_update()
    for name in NETWORKS:
        whole_steps(name)
