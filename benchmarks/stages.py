"""A step of every stage of the paper's networks, through the trainer and in PyTorch.

    python -m benchmarks.stages [CONFIG ...]

All three compute the frozen prefix at every step. They take turns, so that none gets a quieter
machine. VGG-11 has a batch of 8 and the k = 1 net one of 64, which keeps this to minutes.
"""

import functools
import sys

from benchmarks.common import best_in_turn, record
from benchmarks.networks import settings_of, stacks
from benchmarks.torch_peer import TorchStage
from benchmarks.trainer import noise, stepping
from trainers.wiring.greedy import greedy_method

BATCHES = {"cifar10_k3": 128, "cifar10_k1": 64, "vgg11": 8}


def time_stages(config: str) -> None:
    settings = settings_of(config, f"--batch_size={BATCHES[config]}", "--norandom_crop")
    for stack, inputs, labels in stacks(settings):
        peers = [TorchStage(stack, tuned, "cpu") for tuned in (False, True)]
        steps = [functools.partial(peer.step, *peer.batch(inputs, labels)) for peer in peers]
        images = noise(4 * len(inputs), *inputs.shape[1:])
        with stepping(settings, greedy_method(settings), stack, [1], images) as step:
            ours, plain, tuned = best_in_turn([step, *steps], repeats=2)
        row = {"config": config, "layer": stack.depth, "batch": len(inputs)}
        times = {"ours_ms": 1e3 * ours, "plain_ms": 1e3 * plain, "tuned_ms": 1e3 * tuned}
        record("stages", row | times, key=["config", "layer"])


if __name__ == "__main__":
    for name in sys.argv[1:] or BATCHES:
        time_stages(name)
