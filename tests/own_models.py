"""Tiny models of every kind that a user might bring, each with a loss and a batch."""

import contextlib

import keras
import numpy as np
from keras import layers, ops

import zoo

COUNT = 8


def normal(*shape):
    return np.random.default_rng(0).normal(size=(COUNT, *shape)).astype("float32")


def integers(high, *shape):
    return np.random.default_rng(1).integers(0, high, (COUNT, *shape))


def padded(length=7):
    tokens = 1 + integers(9, length)
    tokens[::2, 4:] = 0
    return tokens


def chain(shape, *steps, dtype=None):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *steps])


def perceptron(*ending, **options):
    hidden = [layers.Dense(8, "tanh", name=name, **options) for name in "abc"]
    return chain((5,), *hidden, *(ending or [layers.Dense(3, "softmax")]))


def convolutional(side=12):
    steps = []
    for name in "abc":
        steps += layers.Conv2D(4, 3, padding="same"), layers.BatchNormalization()
        steps.append(layers.ReLU(name=name))
    return chain((side, side, 3), *steps, layers.GlobalAveragePooling2D(), layers.Dense(3))


def unet(side):
    pictures = keras.Input((side, side, 1))
    fine = layers.Conv2D(4, 3, padding="same", activation="relu")(pictures)
    coarse = layers.Conv2D(4, 3, 2, "same", activation="relu", name="a")(fine)
    rising = layers.Conv2DTranspose(4, 2, 2, name="b")(coarse)
    joined = layers.Concatenate()([rising, fine])
    return keras.Model(pictures, layers.Conv2D(3, 1, activation="softmax")(joined))


def signal_unet():
    signal = keras.Input((None, 1))
    fine = layers.Conv1D(4, 3, padding="same")(signal)
    coarse = layers.Conv1D(4, 3, 4, "same", name="a")(fine)
    rising = layers.UpSampling1D(4)(layers.Dense(4, name="b")(coarse))
    return keras.Model(signal, layers.Dense(1)(rising + fine))


def recurrent(*ending, length=None):
    steps = layers.Embedding(10, 4, mask_zero=True, name="a"), layers.Dense(4, "tanh", name="b")
    return chain((length,), *steps, *ending, dtype="int32")


def denoiser():
    noisy = keras.Input((None, None, 1))
    hidden = layers.Conv2D(4, 3, 2, "same", name="a")(noisy)
    hidden = layers.Conv2DTranspose(4, 2, 2, name="b")(hidden)
    return keras.Model(noisy, noisy - layers.Conv2D(1, 1)(hidden))


def autoencoder():
    encoder = layers.Flatten(), layers.Dense(6, name="a"), layers.Dense(18, name="b")
    decoder = layers.Reshape((3, 3, 2)), layers.Conv2DTranspose(1, 3, 3, activation="sigmoid")
    return chain((9, 9, 1), *encoder, *decoder)


def two_by_two():
    picture, table = keras.Input((6, 6, 1), name="picture"), keras.Input((2,), name="table")
    seen = layers.Flatten()(layers.Conv2D(2, 3, name="a")(picture))
    hidden = layers.Dense(6, "tanh", name="b")(ops.concatenate([seen, table], -1))
    price = layers.Dense(1, name="price")(hidden)
    kind = layers.Dense(3, "softmax", name="kind")(layers.Dense(4)(hidden))
    return keras.Model({"picture": picture, "table": table}, [price, kind])


def translator():
    source, target = keras.Input((None, 2), name="source"), keras.Input((None, 2), name="target")
    encoded, decoded = layers.Dense(4, name="b")(source), layers.Dense(4, name="a")(target)
    attended = layers.MultiHeadAttention(1, 4)(decoded, encoded)
    return keras.Model([source, target], layers.Dense(3, "softmax")(attended))


SPARSE = "sparse_categorical_crossentropy"
LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

# Each gives a model that can be cut after "a" and "b", its loss, its inputs and its targets.
CASES = {
    "classes": lambda: (perceptron(), SPARSE, normal(5), integers(3)),
    "maps": lambda: (convolutional(), LOGITS, normal(12, 12, 3), integers(3)),
    "open_maps": lambda: (convolutional(None), LOGITS, normal(9, 13, 3), integers(3)),
    "segmentation": lambda: (unet(14), SPARSE, normal(14, 14, 1), integers(3, 14, 14)),
    "open_segmentation": lambda: (unet(None), SPARSE, normal(10, 6, 1), integers(3, 10, 6)),
    "signals": lambda: (signal_unet(), "mse", normal(20, 1), normal(20, 1)),
    "denoising": lambda: (denoiser(), "mse", normal(6, 10, 1), normal(6, 10, 1)),
    "autoencoder": lambda: (autoencoder(), "mse", normal(9, 9, 1), np.zeros((COUNT, 9, 9, 1))),
    "text": lambda: (
        recurrent(layers.GRU(4), layers.Dense(2, "sigmoid")),
        "binary_crossentropy",
        padded(),
        integers(2, 2),
    ),
    "tagging": lambda: (recurrent(layers.Dense(3, "softmax")), SPARSE, padded(), integers(3, 7)),
    "translation": lambda: (translator(), SPARSE, [normal(5, 2), normal(7, 2)], integers(3, 7)),
    "volumes": lambda: (
        chain(
            (6, 6, 6, 1),
            *[layers.Conv3D(2, 2, name=name) for name in "ab"],
            layers.Flatten(),
            layers.Dense(1),
        ),
        "mse",
        normal(6, 6, 6, 1),
        normal(1),
    ),
    "two_by_two": lambda: (
        two_by_two(),
        {"price": "mse", "kind": SPARSE},
        {"picture": normal(6, 6, 1), "table": normal(2)},
        {"price": normal(1), "kind": integers(3)},
    ),
}


def trained_by_each_schedule(scope=contextlib.nullcontext):
    """The weights and logs that the schedules lead to, which no back end or strategy changes."""
    found = []
    for schedule in ("decoupled", "sequential", "progressive"):
        with scope():
            model, loss, x, y = CASES["two_by_two"]()
            model.get_layer("b").kernel.regularizer = keras.regularizers.L2(0.1)
            model.get_layer("a").activity_regularizer = keras.regularizers.L1(0.01)
            local = zoo.Layerwise(model, after="a", schedule=schedule)
            rng = np.random.default_rng(0)
            for weight in model.weights + local.heads[0].trainable_weights:
                weight.assign(rng.normal(0, 0.1, weight.shape))
            optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1, 0.5))
            local.compile(optimizer, loss, metrics={"price": "mae", "kind": "accuracy"})
        epochs = 4 if schedule == "progressive" else 1
        logs = local.fit(x, y, 4, epochs, shuffle=False, verbose=0).history
        found += [*model.get_weights(), *(logs[name] for name in sorted(logs))]
    return found
