"""Each optimizer's update, and each way to call a stack, with ten times as much of one thing.

python -m benchmarks.call_scaling
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

import zoo
from benchmarks.common import best_in_turn, record
from benchmarks.trainer import noise
from export import publish
from export.session import served
from trainers.wiring.optimizers import SETS
from zoo import optimizers
from zoo.layers import AuxiliaryHead, GreedyBlock

OPTIMIZERS = {
    "SGD": lambda model: keras.optimizers.SGD(momentum=0.9),
    "OrthogonalSGD": lambda model: optimizers.OrthogonalSGD(),
    "ConditionalGradient": lambda model: optimizers.ConditionalGradient(0.999),
    "PathCG": optimizers.PathCG,
    "PathSGD": optimizers.PathSGD,
    **{
        f"FrankWolfe, {name}": lambda model, kind=kind: optimizers.FrankWolfe(constraint=kind())
        for name, kind in SETS.items()
    },
}
# Two convolutions of each width: the second has ten times the weights.
WIDTHS = 128, 405


def report(call: str, grown: str, works: list[Callable[[], object]]) -> None:
    usual, larger = best_in_turn(works, repeats=3)
    row = {"call": call, "ten_times": grown}
    record("call_scaling", row | {"usual_ms": 1e3 * usual, "ratio": larger / usual}, list(row))


def update(name: str, width: int) -> Callable[[], object]:
    blocks = [GreedyBlock(width, batch_norm=False) for _ in range(2)]
    model = keras.Sequential([keras.Input((8, 8, width)), *blocks, AuxiliaryHead(10)])
    optimizer, weights = OPTIMIZERS[name](model), model.trainable_weights
    optimizer.build(weights)
    gradients = [tf.random.normal(weight.shape, stddev=0.01, seed=0) for weight in weights]
    step = tf.function(lambda given: optimizer.apply(given, weights), autograph=False)
    return functools.partial(step, gradients)


def calls(scratch: Path) -> None:
    stack, belief = zoo.load("fashion_mnist_greedy"), zoo.load("mnist_cdbn")
    usual = noise(100, 100, 100, 3)
    larger = {"pictures": noise(1000, 100, 100, 3), "pixels": noise(100, 316, 316, 3)}
    hidden = noise(28, 28) > 127
    with served(publish.publish_layer(stack, stack.depth, scratch)) as call:
        functions = {
            "stack.features": stack.features,
            "stack.predict": stack.predict,
            "zoo.complete": functools.partial(zoo.complete, belief, hidden=hidden, sweeps=2),
            "SavedModel": functools.partial(call, "pixels"),
        }
        for name, function in functions.items():
            for grown, images in larger.items():
                report(name, grown, [functools.partial(function, x) for x in (usual, images)])


if __name__ == "__main__":
    for each in OPTIMIZERS:
        report(each, "weights", [update(each, width) for width in WIDTHS])
    with tempfile.TemporaryDirectory() as folder:
        calls(Path(folder))
