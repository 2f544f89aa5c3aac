"""The trainer's own step and input pipeline, on noise, for timing."""

import contextlib
import functools

import numpy as np

from export.data.readers import Arrays
from export.data.splits import Split
from trainers.data.batches import TrainingBatches
from trainers.loop.plan import Plan
from trainers.loop.working_copy import WorkingCopy
from trainers.wiring.run import machine_of

_STEPS = 100_000


def noise(count: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)


@contextlib.contextmanager
def stepping(settings, method, stack, sizes, images: np.ndarray):
    """Yields `run(steps)`, for the top `sizes` layers of the stack."""
    machine, size = machine_of(settings), settings.batch_size
    split = Split.whole(Arrays(images), np.arange(len(images)) % max(len(stack.class_names), 1))
    batches = TrainingBatches(
        split, stack.preprocessing.view, settings.augmentation(), size, seed=0
    )
    plan = Plan(_STEPS, batches.per_epoch, size, False, stack.depth - sum(sizes))
    dataset = machine.distribute(functools.partial(batches.dataset, range(_STEPS)), size)
    stepper = WorkingCopy(machine, method, stack, sizes, plan).stepper(dataset)

    def run(steps: int = 1) -> None:
        for _ in range(steps):
            stepper.step()
        stepper.collect()

    with contextlib.closing(stepper):
        yield run
