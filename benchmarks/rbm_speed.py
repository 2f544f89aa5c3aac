"""Training an RBM, in pictures a second, beside learnergy's ConvRBM and scikit-learn's dense one.

    python -m benchmarks.rbm_speed

Ours is the trainer's own step and input pipeline at the default precision. It pools by 2 and
learnergy does not pool. Both of those run CD-1, and both dense ones persistent CD-1.
"""

import functools
import logging

import numpy as np
import torch
from learnergy.models.bernoulli import ConvRBM
from sklearn.neural_network import BernoulliRBM

import zoo
from benchmarks.common import best_seconds, record
from trainers.data.batches import TrainingBatches
from trainers.data.readers import Arrays
from trainers.data.splits import Split
from trainers.loop.machine import Machine
from trainers.loop.stage import Plan
from trainers.loop.working_copy import WorkingCopy
from trainers.methods.belief import Belief
from trainers.settings import BeliefSettings

# Channels, side, filters and their side.
CONVOLUTIONAL = [
    (1, 29, 40, 12),
    (1, 69, 24, 10),
    (24, 49, 40, 10),
    (3, 32, 64, 7),
    (48, 14, 64, 5),
]
# Side, hidden units and batch.
DENSE = [(28, 500, 64), (28, 500, 256), (48, 1000, 128)]


def noise(count: int, side: int, channels: int) -> np.ndarray:
    return np.random.default_rng(0).integers(
        256, size=(count, side, side, channels), dtype=np.uint8
    )


def our_seconds(images: np.ndarray, **flags) -> float:
    settings = BeliefSettings(visible="binary", sigma=1, patch_sizes=images.shape[1], **flags)
    machine, method, channels = Machine.create(settings), Belief(settings), images.shape[-1]
    preprocessing = zoo.layers.Preprocessing(images.shape[1:3], [0] * channels, [1] * channels)
    stack, sizes = method.extend(zoo.Stack(preprocessing), range(1))
    split = Split.whole(Arrays(images), np.zeros(len(images)))
    batches = TrainingBatches(split, preprocessing.view, settings, settings.batch_size, seed=0)
    plan = Plan(10 * batches.per_epoch, batches.per_epoch, settings.batch_size, False)
    dataset = machine.distribute(
        functools.partial(batches.dataset, range(plan.steps)), plan.batch_size
    )
    stepper = WorkingCopy(machine, method, stack, sizes, plan).stepper(dataset)

    def epoch() -> None:
        for _ in range(batches.per_epoch):
            stepper.step()
        stepper.collect()

    seconds = best_seconds(epoch, 3)
    stepper.close()
    return seconds


def report(shape: str, peer: str, count: int, ours: float, theirs: float) -> None:
    rates = {"ours": count / ours, "theirs": count / theirs, "ratio": theirs / ours}
    record("rbm_speed", {"shape": shape, "peer": peer} | rates, key=["shape"])


def convolutional(channels: int, side: int, filters: int, size: int) -> None:
    images = noise(32 * (4 if channels * side > 1000 else 16), side, channels)
    pictures = torch.tensor(images / 255, dtype=torch.float32).permute(0, 3, 1, 2).contiguous()
    dataset = torch.utils.data.TensorDataset(pictures, torch.zeros(len(images)))
    peer = ConvRBM((side, side), (size, size), filters, channels, learning_rate=1e-6, momentum=0.9)
    theirs = best_seconds(lambda: peer.fit(dataset, batch_size=32, epochs=1), 2)
    ours = our_seconds(images, widths=filters, kernel_sizes=size, batch_size=32)
    report(f"{channels} x {side}, {filters} of {size}", "learnergy", len(images), ours, theirs)


def dense(side: int, units: int, batch: int) -> None:
    images = noise(50 * batch, side, 1)
    rows = (images / 255).astype("float32").reshape(len(images), -1)
    theirs = best_seconds(lambda: BernoulliRBM(units, batch_size=batch, n_iter=1).fit(rows), 3)
    ours = our_seconds(images, widths=units, kinds="dense", batch_size=batch, persistent=True)
    report(f"{side**2} x {units}, batch {batch}", "scikit-learn", len(images), ours, theirs)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    for shape in CONVOLUTIONAL:
        convolutional(*shape)
    for shape in DENSE:
        dense(*shape)
