"""Peak memory of whole runs against depth, less that of an idle process with TensorFlow loaded.

    python -m benchmarks.memory

Each layer has 64 filters and a linear head, on batches of 128 pictures of 64 x 64.
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import record, run

_NETWORK = "--widths=64 --downsample=none --k=1 --batch_size=128 --epochs=3 --validation_fraction=0"
# Name: (module, flags, depths). The second has as many steps in all as 32 layers have.
CASES = {
    "sequential": ("trainers.greedy", "", (4, 32)),
    "sequential_longer": ("trainers.greedy", "--epochs=24", (4,)),
    "decoupled": ("trainers.greedy", "--schedule=decoupled", (4, 32)),
    "end_to_end": ("trainers.greedy", "--schedule=end_to_end", (4, 32)),
    "gradient_checkpointing": ("benchmarks.memory", "--schedule=end_to_end", (4, 32)),
}


def train_with_gradient_checkpoints() -> None:
    """End-to-end training that keeps one map in sqrt(depth), and recomputes the others."""
    import keras
    import tensorflow as tf

    from export.cli import command
    from trainers.methods.greedy import Greedy
    from trainers.settings import GreedySettings
    from trainers.wiring import run as wiring
    from trainers.wiring.greedy import greedy_method

    class Segment(keras.Layer):
        def __init__(self, blocks) -> None:
            super().__init__()
            self.blocks, self.built = blocks, True

        def call(self, maps, training=False):
            def through(maps):
                for block in self.blocks:
                    maps = block(maps, training=training)
                return maps

            return tf.recompute_grad(through)(maps)

    class Checkpointed(Greedy):
        def stage(self, blocks, head, plan):
            size = math.isqrt(len(blocks))
            segments = [Segment(blocks[i : i + size]) for i in range(0, len(blocks), size)]
            return super().stage(segments, head, plan)

    settings = command.parse(GreedySettings, sys.argv[1:])
    wiring.train(settings, lambda each: Checkpointed(**vars(greedy_method(each))))


def measure(folder: Path) -> None:
    pictures = np.random.default_rng(0).integers(256, size=(256, 64, 64, 3), dtype=np.uint8)
    labels = np.arange(128) % 10
    splits = {"x_train": pictures[:128], "x_test": pictures[128:]}
    np.savez(folder / "noise.npz", **splits, y_train=labels, y_test=labels)
    _, idle = run("-c", "import tensorflow, keras")
    for name, (module, flags, depths) in CASES.items():
        for layers in depths:
            where = f"--dataset={folder}/noise.npz", f"--run_dir={folder}/{name}{layers}"
            given = f"{_NETWORK} {flags} --max_layers={layers}".split()
            _, peak = run("-m", module, *given, *where)
            row = {"schedule": name, "layers": layers, "megabytes": round(peak - idle)}
            record("memory", row, key=["schedule", "layers"])


if __name__ == "__main__":
    if sys.argv[1:]:
        train_with_gradient_checkpoints()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch))
