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
from benchmarks.common import best_in_turn, record
from benchmarks.trainer import noise, stepping
from trainers.settings import BeliefSettings
from trainers.wiring.belief import belief_method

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


def side_by_side(images: np.ndarray, peer, **flags) -> list[float]:
    """The seconds of an epoch of ours, and of the peer's."""
    settings = BeliefSettings(visible="binary", sigma=1, patch_sizes=images.shape[1], **flags)
    method, channels = belief_method(settings), images.shape[-1]
    preprocessing = zoo.layers.Preprocessing(images.shape[1:3], [0] * channels, [1] * channels)
    stack, sizes = method.extend(zoo.Stack(preprocessing), range(1))
    with stepping(settings, method, stack, sizes, images) as run:
        return best_in_turn(
            [functools.partial(run, len(images) // settings.batch_size), peer], 3, 0.3
        )


def report(shape: str, peer: str, count: int, ours: float, theirs: float) -> None:
    rates = {"ours": count / ours, "theirs": count / theirs, "ratio": theirs / ours}
    record("rbm_speed", {"shape": shape, "peer": peer} | rates, key=["shape"])


def convolutional(channels: int, side: int, filters: int, size: int) -> None:
    images = noise(32 * (4 if channels * side > 1000 else 16), side, side, channels)
    pictures = torch.tensor(images / 255, dtype=torch.float32).permute(0, 3, 1, 2).contiguous()
    dataset = torch.utils.data.TensorDataset(pictures, torch.zeros(len(images)))
    peer = ConvRBM((side, side), (size, size), filters, channels, learning_rate=1e-6, momentum=0.9)
    fit = functools.partial(peer.fit, dataset, batch_size=32, epochs=1)
    seconds = side_by_side(images, fit, widths=filters, kernel_sizes=size, batch_size=32)
    report(f"{channels} x {side}, {filters} of {size}", "learnergy", len(images), *seconds)


def dense(side: int, units: int, batch: int) -> None:
    images = noise(50 * batch, side, side, 1)
    rows = (images / 255).astype("float32").reshape(len(images), -1)
    fit = functools.partial(BernoulliRBM(units, batch_size=batch, n_iter=1).fit, rows)
    flags = {"widths": units, "kinds": "dense", "batch_size": batch, "persistent": True}
    seconds = side_by_side(images, fit, **flags)
    report(f"{side**2} x {units}, batch {batch}", "scikit-learn", len(images), *seconds)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    for shape in CONVOLUTIONAL:
        convolutional(*shape)
    for shape in DENSE:
        dense(*shape)
