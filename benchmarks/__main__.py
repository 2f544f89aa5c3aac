"""Write every file behind the docs' speed figures. It takes about two hours on two quiet cores.

    python -m benchmarks DATA RUNS [PART ...]

DATA holds mnist.npz, fashion_mnist.npz, cifar10.npz and imagenette/. RUNS is a folder to train in.
Each part is a module that runs alone too.
"""

import sys

from benchmarks.common import run

if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    data, runs, *chosen = sys.argv[1:]
    photos = f"{data}/imagenette/train"
    parts = {
        "machine": [],
        "stages": [],
        "accuracy": [data, f"--keep={runs}"],
        "inference": [data],
        "command_scaling": [],
        "call_scaling": [],
        "early_exit": [data, runs],
        "memory": [],
        "local_memory": [],
        "loading": [photos],
        "rbm_speed": [],
        "optimizer_speed": [],
    }
    for name in chosen or parts:
        run("-m", f"benchmarks.{name}", *parts[name])
