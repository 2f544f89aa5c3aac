"""The error of `zoo.Layerwise` with its defaults, beside plain `fit` for the same epochs.

    python -m benchmarks.local_accuracy DATA [TASK ...] [--parts 1 4] [--seeds 0 1] [--validation]

DATA holds cifar10.npz and fashion_mnist.npz. Both sides start from the same weights, and have the
same batches and optimizer. One part is backpropagation, with the same batch-norm kernel.
"""

import argparse
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import make_friedman1

import zoo
from benchmarks import own_models
from benchmarks.common import record

Split = tuple[np.ndarray, np.ndarray]
BATCH = 128


@dataclasses.dataclass
class Task:
    model: Callable[[], keras.Model]
    data: Callable[[Path], tuple[Split, Split]]
    epochs: int
    optimizer: Callable[..., keras.optimizers.Optimizer] = keras.optimizers.Adam
    rate: float = 0.003
    batch: int = BATCH
    policy: str = "float32"
    augment: Callable[[tf.Tensor], tf.Tensor] | None = None


def stored(folder: Path, name: str) -> tuple[Split, Split]:
    with np.load(folder / f"{name}.npz") as data:
        return tuple((data[f"x_{s}"], data[f"y_{s}"].ravel()) for s in ("train", "test"))


def rows(folder: Path) -> tuple[Split, Split]:
    (x, y), (x_test, y_test) = stored(folder, "fashion_mnist")
    scale = np.float32(255)
    return (x[:30000, ..., 0] / scale, y[:30000]), (x_test[..., 0] / scale, y_test)


def friedman(_: Path) -> tuple[Split, Split]:
    """Friedman's first problem, with no noise to hide a difference, and its targets as they are."""
    x, y = (each.astype("float32") for each in make_friedman1(30000, noise=0, random_state=0))
    return (x[:20000], y[:20000]), (x[20000:], y[20000:])


def overlaid(folder: Path) -> tuple[Split, Split]:
    """Two Fashion-MNIST items on 40 x 40 pixels. Each pixel has the class of the upper one."""
    rng = np.random.default_rng(0)

    def scenes(x: np.ndarray, y: np.ndarray, count: int) -> Split:
        pictures, classes = np.zeros((count, 40, 40, 1), "float32"), np.full((count, 40, 40), 10)
        for number in range(2 * count):
            top, left = rng.integers(0, 13, 2)
            place, shown = np.s_[number // 2, top : top + 28, left : left + 28], x[number] > 20
            pictures[place] = np.where(shown, x[number] / 255, pictures[place])
            classes[place] = np.where(shown[..., 0], y[number], classes[place])
        return pictures, classes

    train, test = stored(folder, "fashion_mnist")
    return scenes(*train, 6000), scenes(*test, 2000)


def shifted_and_flipped(pictures: tf.Tensor) -> tf.Tensor:
    flipped = tf.image.random_flip_left_right(pictures)
    padded = tf.pad(flipped, [[0, 0], [2, 2], [2, 2], [0, 0]], "REFLECT")
    return tf.map_fn(lambda each: tf.image.random_crop(each, (32, 32, 3)), padded)


def nesterov(rate: keras.optimizers.schedules.LearningRateSchedule) -> keras.optimizers.SGD:
    return keras.optimizers.SGD(rate, 0.9, nesterov=True, weight_decay=5e-3)


TASKS = {
    "resnet32": Task(
        own_models.resnet32,
        lambda folder: stored(folder, "cifar10"),
        epochs=8,
        optimizer=nesterov,
        rate=0.1,
        policy="mixed_bfloat16",
        augment=shifted_and_flipped,
    ),
    "convnet": Task(own_models.shallow_convnet, rows, epochs=3, policy="mixed_bfloat16"),
    "transformer": Task(own_models.row_transformer, rows, epochs=4),
    "lstm": Task(own_models.row_lstm, rows, epochs=4, rate=0.01),
    "regression": Task(own_models.perceptron, friedman, epochs=30),
    "segmentation": Task(
        lambda: own_models.unet(40, 11), overlaid, epochs=3, batch=32, policy="mixed_bfloat16"
    ),
}


def batches(split: Split, task: Task, seed: int | None = None) -> tf.data.Dataset:
    """Training batches if there is a seed."""
    found = tf.data.Dataset.from_tensor_slices(split)
    if seed is None:
        found = found.batch(250)
    else:
        found = found.shuffle(len(found), seed).batch(task.batch, drop_remainder=True)
        found = found.map(lambda x, y: (task.augment(x), y)) if task.augment else found
    options = tf.data.Options()
    options.autotune.enabled = False  # On one core, its thread can hold up the end of each epoch.
    return found.with_options(options)


def error(task: Task, train: Split, test: Split, parts: int, seed: int) -> tuple[float, float]:
    """The error in percent, or for a quantity its root mean square; and the seconds to train."""
    keras.config.set_dtype_policy(task.policy)
    keras.utils.set_random_seed(seed)
    model, data = task.model(), batches(train, task, seed)
    local, steps = zoo.Layerwise(model, parts), task.epochs * len(data)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 10, warmup_target=task.rate, warmup_steps=steps // 10
    )
    quantity = test[1].dtype.kind == "f"
    loss = "mse" if quantity else keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    local.compile(task.optimizer(rate), loss)
    started = time.process_time()
    local.fit(data, epochs=task.epochs, shuffle=False, verbose=2)
    seconds = time.process_time() - started
    answers = model.predict(batches(test, task), verbose=0)
    if quantity:
        return float(np.sqrt(np.mean(np.square(answers[:, 0] - test[1])))), seconds
    return float(100 * np.mean(answers.argmax(-1) != test[1])), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--parts", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument(
        "--validation",
        action="store_true",
        help="Score on a fifth of the training set; for tuning.",
    )
    given = parser.parse_args()
    for name in given.tasks:
        task = TASKS[name]
        train, test = task.data(given.data)
        if given.validation:
            train, test = zip(*(np.split(a, [len(a) * 4 // 5]) for a in train), strict=True)
        for seed in given.seeds:
            for parts in given.parts:
                row = {"task": name, "parts": parts, "seed": seed}
                found, seconds = error(task, train, test, parts, seed)
                results = {"epochs": task.epochs, "error": found, "cpu_seconds": seconds}
                if given.validation:
                    print(row | results, flush=True)
                else:
                    record("local_accuracy", row | results, key=list(row))


if __name__ == "__main__":
    main()
