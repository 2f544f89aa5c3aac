"""The optimizers' defaults against Adam's, on networks that they were not chosen on.

    python -m benchmarks.defaults DATA [PART ...]

DATA holds mnist.npz and cifar10.npz. The parts: networks, bounds, trainers.
"""

import contextlib
import io
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops

from benchmarks.common import record
from export.cli import command
from trainers import constrained, greedy
from trainers.settings import ConstrainedSettings, GreedySettings
from zoo import constraints
from zoo.optimizers import FrankWolfe

SEEDS = (0, 1, 2)
# Using only this many pictures keeps this to half an hour on one core.
TRAINED, TESTED = 8000, 4000


def convs(*widths: int, norm: bool = False, padding: str = "same") -> list[keras.Layer]:
    """A convolution and ReLU for each width, and then a pooling."""
    found = []
    for width in widths:
        found += [layers.Conv2D(width, 3, padding=padding)]
        found += [layers.BatchNormalization(momentum=0.9)] * norm + [layers.ReLU()]
    return [*found, layers.MaxPooling2D()]


def shallow(norm: bool) -> list[keras.Layer]:
    maps = [*convs(32, 32, norm=norm, padding="valid"), layers.Dropout(0.25)]
    maps += [*convs(64, 64, norm=norm, padding="valid"), layers.Dropout(0.25)]
    return [*maps, layers.Flatten(), layers.Dense(512, "relu"), layers.Dropout(0.5)]


def deep(norm: bool) -> list[keras.Layer]:
    groups = [8, 8], [16] * 4, [32] * 4
    return [*(layer for widths in groups for layer in convs(*widths, norm=norm)), layers.Flatten()]


def dense(depth: int) -> list[keras.Layer]:
    return [layers.Flatten(), *(layers.Dense(64, "relu") for _ in range(depth))]


NETWORKS = {
    "4 convolutions, plain": ("cifar10", lambda: shallow(False)),
    "4 convolutions, batch norm": ("cifar10", lambda: shallow(True)),
    "10 convolutions, plain": ("cifar10", lambda: deep(False)),
    "10 convolutions, batch norm": ("cifar10", lambda: deep(True)),
    "12 dense layers, plain": ("mnist", lambda: dense(12)),
}
TRAINERS = {
    "greedy": (greedy, GreedySettings, "--widths=24,48"),
    "ResNet-8": (constrained, ConstrainedSettings, "--widths=12,24,48"),
    "ResNet-32": (constrained, ConstrainedSettings, "--units=5 --widths=8,12,24"),
}


def accuracy(dataset: str, hidden: Callable, optimizer: Callable, seed: int, project=None) -> float:
    """After 3 epochs at a batch of 32. `project` acts on each kernel after each step."""
    keras.utils.set_random_seed(seed)
    with np.load(DATA / f"{dataset}.npz") as arrays:
        (x, y), (test_x, test_y) = (
            (arrays[f"x_{split}"][:count] / np.float32(255), arrays[f"y_{split}"][:count].ravel())
            for split, count in (("train", TRAINED), ("test", TESTED))
        )
    model = keras.Sequential([keras.Input(x.shape[1:]), *hidden(), layers.Dense(10)])
    for weight in model.weights:
        if weight.name == "kernel":
            weight.constraint = project
    model.compile(optimizer(), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x, y, batch_size=32, epochs=3, verbose=0)
    return float(np.mean(model.predict(test_x, 200, verbose=0).argmax(1) == test_y))


def report(case: str, optimizer: str, scores: Sequence[float]) -> None:
    row = {"case": case, "optimizer": optimizer}
    by_seed = " ".join(f"{score:.4f}" for score in scores)
    record("defaults", row | {"accuracy": float(np.mean(scores)), "by_seed": by_seed}, list(row))


def networks() -> None:
    for case, network in NETWORKS.items():
        for optimizer in (keras.optimizers.Adam, FrankWolfe):
            report(case, optimizer.__name__, [accuracy(*network, optimizer, n) for n in SEEDS])


def _lowered(sizes, total: float):
    """The nearest numbers to these that sum to at most `total`, by sorting."""
    excess = ops.cumsum(ops.flip(ops.sort(sizes), 0)) - total
    return ops.relu(sizes - ops.relu(ops.max(excess / ops.arange(1.0, sizes.shape[0] + 1))))


def _with_values(change: Callable) -> Callable:
    def project(kernel):
        left, values, right = ops.svd(kernel, full_matrices=False)
        return ops.matmul(left * change(values), right)

    return project


def _within_l1(kernel):
    return ops.sign(kernel) * ops.reshape(_lowered(ops.abs(ops.ravel(kernel)), 150), kernel.shape)


def _within_group(kernel):
    lengths = ops.norm(kernel, axis=0)
    return kernel * _lowered(lengths, 25) / (lengths + 1e-12)


def bounds() -> None:
    """Each ball is tight for this network. Adam is projected onto it by code of its own."""
    balls = {
        constraints.FrobeniusBall(4): keras.constraints.MaxNorm(4, axis=None),
        constraints.LInfBall(0.08): lambda kernel: ops.clip(kernel, -0.08, 0.08),
        constraints.L1Ball(150): _within_l1,
        constraints.GroupBall(25): _within_group,
        constraints.SpectralBall(1.5): _with_values(lambda values: ops.minimum(values, 1.5)),
        constraints.NuclearBall(20): _with_values(lambda values: _lowered(values, 20)),
    }
    network = "mnist", lambda: dense(2)
    for ball, project in balls.items():
        case = f"{type(ball).__name__}({ball.radius:g})"
        report(case, "Adam", [accuracy(*network, keras.optimizers.Adam, n, project) for n in SEEDS])
        bounded = lambda ball=ball: FrankWolfe(constraint=ball)  # noqa: E731
        report(case, "FrankWolfe", [accuracy(*network, bounded, n) for n in SEEDS])


def trainers() -> None:
    """With seed 0 only, and the default number of epochs."""
    for case, (trainer, kind, flags) in TRAINERS.items():
        for optimizer in kind.flags()["optimizer"].choices:
            with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(io.StringIO()):
                given = [*flags.split(), "--nobatch_norm", f"--optimizer={optimizer}"]
                given += [f"--dataset={DATA}/cifar10.npz", f"--max_examples={TRAINED}"]
                trainer.train(command.parse(kind, [*given, f"--run_dir={run}"]))
                score = json.loads(Path(run, "metrics.json").read_text())["layers"][-1]["accuracy"]
            report(f"{case} --nobatch_norm", optimizer, [score])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    DATA = Path(sys.argv[1])
    PARTS = {part.__name__: part for part in (networks, bounds, trainers)}
    for part in sys.argv[2:] or PARTS:
        PARTS[part]()
