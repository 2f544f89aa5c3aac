"""The constrained optimizers and `zoo.Layerwise` on a GPU, as Keras-on-JAX.

    KERAS_BACKEND=jax XLA_PYTHON_CLIENT_PREALLOCATE=false python -m benchmarks.gpu_training WAY ...

A way of `TRAININGS` trains a small network on the GPU and on the processor, from the same weights.
One of `STEPS` measures a step of ResNet50. With no arguments, it runs them all.
"""

import sys
from pathlib import Path

import jax
import keras
import numpy as np
from keras import layers

import zoo
from benchmarks import own_models
from benchmarks.common import best_seconds, record
from zoo import constraints, optimizers

HARDWARE = jax.devices()[0].device_kind
SAMPLE = Path(__file__).parents[1] / "export/data/sample/fashion_mnist.npz"
# The bounds are close to the starting weights, so that training presses against them.
EXPANSION = 1.5
SETS = [name for name in constraints.__all__ if name.endswith("Ball") and name != "Ball"]
TRAININGS = [*SETS, "PathCG", "PathSGD", "ConditionalGradient", "Layerwise"]
STEPS = "fit", "checkpointing", "layerwise"
SIDE, BATCH, PARTS = 224, 256, 4


def trained(way: str, rate: float | None) -> tuple[float, float]:
    """The test accuracy, and the largest share of a bound that the weights take up."""
    keras.utils.set_random_seed(0)
    convolutions = [layers.Conv2D(width, 3, 2, activation="relu") for width in (32, 64)]
    top = layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(10)
    model = keras.Sequential([keras.Input((28, 28, 1)), *convolutions, *top])
    if way in SETS:
        bound = getattr(constraints, way)(expansion=EXPANSION)
        optimizer = optimizers.FrankWolfe(rate, bound)
    elif way == "Layerwise":
        model, optimizer = zoo.Layerwise(model, parts=3), keras.optimizers.Adam()
    elif way == "ConditionalGradient":
        optimizer = optimizers.ConditionalGradient(0.999, 100)
    else:
        optimizer = getattr(optimizers, way)(model, rate)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    data = np.load(SAMPLE)
    model.fit(data["x_train"] / np.float32(255), data["y_train"], 100, verbose=0, shuffle=False)
    answers = model.predict(data["x_test"] / np.float32(255), 500, verbose=0).argmax(1)
    # The norms are measured without the GPU's reduced precision.
    with jax.default_matmul_precision("highest"):
        bounds = getattr(optimizer, "diagnostics", dict)().values()
    return float(np.mean(answers == data["y_test"])), max((b.usage for b in bounds), default=0.0)


def compare(way: str) -> None:
    for step, rate in ({"adaptive": None} | ({"classic": 0.01} if way in SETS else {})).items():
        row = {"way": way, "step": step if way in SETS else "default"}
        for name, device in (("gpu", jax.devices()[0]), ("cpu", jax.devices("cpu")[0])):
            with jax.default_device(device):
                row[f"{name}_accuracy"], usage = trained(way, rate)
            row[f"{name}_usage"] = f"{usage:.6f}"
        record("gpu_training", row | {"hardware": HARDWARE}, key=["way", "step"])


class Checkpointed(keras.Model):
    """Recomputes every part but the last in the backward pass, at the cuts of `zoo.cut`."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.parts = zoo.cut(model, PARTS)
        self.built = True

    def call(self, passed: jax.Array, training: bool = False) -> jax.Array:
        for part in self.parts[:-1]:
            groups = part.trainable_variables, part.non_trainable_variables
            again = jax.checkpoint(
                lambda *given, p=part: p.stateless_call(*given, training=training)
            )
            passed, state = again(*([each.value for each in group] for group in groups), passed)
            for variable, value in zip(groups[1], state, strict=True):
                variable.assign(value)
        return self.parts[-1](passed, training=training)


def measure(way: str) -> None:
    """Record the temporary memory that XLA plans for a step, and the step's time."""
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = own_models.application("ResNet50", SIDE)
    if way != "fit":
        model = Checkpointed(model) if way == "checkpointing" else zoo.Layerwise(model, PARTS)
    model.compile(keras.optimizers.SGD(1e-3), "sparse_categorical_crossentropy")
    rng = np.random.default_rng(0)
    batch = rng.random((BATCH, SIDE, SIDE, 3), "float32"), rng.integers(0, 10, BATCH)
    batch = jax.device_put(batch)
    model._symbolic_build(data_batch=batch)
    state = model._get_jax_state(True, True, True, True)
    step = jax.jit(model.train_step).lower(state, batch).compile()
    row = {
        "way": way,
        "megabytes": step.memory_analysis().temp_size_in_bytes // 2**20,
        "milliseconds": 1e3 * best_seconds(lambda: jax.block_until_ready(step(state, batch)), 10),
    }
    record("gpu_layerwise", row | {"hardware": HARDWARE}, key=["way"])
    keras.config.set_dtype_policy("float32")


if __name__ == "__main__":
    for way in sys.argv[1:] or [*TRAININGS, *STEPS]:
        measure(way) if way in STEPS else compare(way)
