"""A small compiled `zoo.Layerwise`, for the tests of both schedules."""

import keras
import numpy as np
from keras import layers

import zoo
from tests.own_models import SPARSE, integers, normal, perceptron

X, Y = normal(5), integers(3)


def linear_head(cut):
    return layers.Dense(3, "softmax")


def compiled(model=None, optimizer="sgd", loss=SPARSE, metrics=None, eager=True, **options):
    keras.utils.set_random_seed(0)
    options = {"after": ["a", "b"], "head": linear_head} | options
    local = zoo.Layerwise(model or perceptron(), **options)
    local.compile(optimizer, loss, metrics=metrics, run_eagerly=eager)
    return local


def fit(model, *data, **options):
    return model.fit(*data or (X, Y), **{"verbose": 0, "shuffle": False} | options).history


def same(first, second, tolerance=0):
    pairs = zip(first, second, strict=True)
    return all(np.allclose(a, b, rtol=0, atol=tolerance) for a, b in pairs)


OPTIMIZERS = {
    "adamw": lambda model: keras.optimizers.AdamW(0.01, weight_decay=0.1, use_ema=True),
    "frank_wolfe": lambda model: zoo.optimizers.FrankWolfe(),
    "orthogonal": lambda model: zoo.optimizers.OrthogonalSGD(0.01),
    "path_cg": zoo.optimizers.PathCG,
}
