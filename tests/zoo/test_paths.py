import itertools

import keras
import numpy as np
import pytest
from keras import layers

import zoo
from tests import helpers
from zoo.layers import AuxiliaryHead, DenseBlock, GreedyBlock, ResidualUnit
from zoo.layers.block import DOWNSAMPLINGS
from zoo.optimizers import PathCG, PathSGD

RNG = np.random.default_rng(0)


def chain(*widths):
    dense = [layers.Dense(width, "relu") for width in widths[1:-1]]
    return helpers.scramble(
        keras.Sequential([keras.Input(widths[:1]), *dense, layers.Dense(widths[-1])])
    )


def residual():
    inputs = keras.Input((5, 4, 2))
    maps = layers.Conv2D(3, 3, padding="same", activation="relu")(inputs)
    maps = maps + layers.Conv2D(3, 2, padding="same")(layers.Dropout(0.0)(maps))
    pooled = [
        layers.MaxPooling2D(padding="same")(maps),
        layers.AveragePooling2D(2, padding="same")(maps),
    ]
    flat = layers.Flatten()(layers.ReLU()(layers.Concatenate()(pooled)))
    outputs = layers.Add()([layers.Dense(2)(flat), layers.GlobalAveragePooling2D()(inputs)])
    return helpers.scramble(keras.Model(inputs, outputs))


def fit(model, optimizer, steps=1, seed=0):
    rng = np.random.default_rng(seed)
    model.compile(optimizer, "mse")
    for _ in range(steps):
        batch = (
            rng.normal(size=(8, *shape[1:])) for shape in (model.input_shape, model.output_shape)
        )
        model.train_on_batch(*batch)
        yield model


def by_enumeration(weights):
    """P of a dense chain, one path at a time. A bias starts paths of its own."""
    kernels, total = weights[::2], 0.0
    for first in range(len(kernels)):
        starts = [weights[2 * first + 1], *(kernels[0] if first == 0 else ())]
        for start, path in itertools.product(
            starts, np.ndindex(*(k.shape[1] for k in kernels[first:]))
        ):
            edges = [k[a, b] for k, a, b in zip(kernels[first + 1 :], path, path[1:], strict=False)]
            total += (float(start[path[0]]) * np.prod(edges, dtype=float)) ** 2
    return total


def test_the_norm_sums_every_path_of_a_chain():
    model = chain(3, 4, 2, 3)
    assert zoo.path_norm(model) ** 2 == pytest.approx(by_enumeration(model.get_weights()), rel=1e-5)


def as_matrix(layer, shape):
    """A linear layer as an (inputs, outputs) matrix."""
    basis = np.eye(np.prod(shape), dtype="float32").reshape(-1, *shape)
    return np.reshape(layer(basis), (len(basis), -1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Conv2D(2, 3, strides=2, padding="same", use_bias=False),
        lambda: layers.Conv2D(2, 2, dilation_rate=2, use_bias=False),
        lambda: layers.DepthwiseConv2D(2, depth_multiplier=2, use_bias=False),
        lambda: layers.AveragePooling2D(3, 2, "same"),
        lambda: layers.GlobalAveragePooling2D(),
        lambda: layers.ZeroPadding2D(((1, 0), (0, 2))),
        lambda: layers.Rescaling(0.5),
    ],
)
def test_a_linear_layer_has_the_paths_of_its_matrix(make):
    first, second = layers.Dense(2, use_bias=False), make()
    model = helpers.scramble(keras.Sequential([keras.Input((5, 4, 3)), first, second]))
    paths = as_matrix(first, (5, 4, 3)) ** 2 @ as_matrix(second, (5, 4, 2)) ** 2
    assert zoo.path_norm(model) ** 2 == pytest.approx(paths.sum(), rel=1e-5)


def test_a_maximum_a_skip_and_a_frozen_norm_by_hand():
    inputs, conv = keras.Input((2, 2, 1)), layers.Conv2D(1, 1)
    norm = layers.BatchNormalization(epsilon=1.0, trainable=False)
    model = keras.Model(
        inputs, layers.Softmax()(layers.MaxPooling2D()(inputs + norm(conv(inputs))))
    )
    conv.set_weights([np.full((1, 1, 1, 1), 2.0), np.ones(1)])
    norm.set_weights(np.array([[6.0], [1], [1], [3]]))  # x -> 3 x - 2
    assert zoo.path_norm(model) ** 2 == pytest.approx(4 * (1 + 9 * (4 + 1) + 4))


@pytest.mark.parametrize("downsample", DOWNSAMPLINGS)
def test_our_layers_have_the_paths_of_their_keras_twins(downsample):
    blocks = [GreedyBlock(2, downsample, False), ResidualUnit(3, True, False), DenseBlock(2)]
    head = AuxiliaryHead(
        2, [GreedyBlock(2, batch_norm=False)], grid=1, hidden=[3], hidden_norm=False
    )
    stack = zoo.Stack(zoo.layers.Preprocessing((4, 4), [0], [1]), blocks, [None, None, head])
    helpers.scramble(stack)
    blocks[1].second.set_weights([0 * each for each in blocks[1].second.get_weights()])
    pool = {"max": layers.MaxPooling2D, "average": layers.AveragePooling2D}.get(downsample)
    conv = layers.Conv2D(2, 3, 2 if downsample == "stride" else 1, "same")
    before = [pool(2)] if pool else [layers.Reshape((2, 2, 4))] * (downsample == "invertible")
    after = [layers.MaxPooling2D()] * (downsample == "max_after")
    above = [layers.Dense(3, use_bias=False), layers.AveragePooling2D(2), layers.Flatten()]
    above += [layers.Dense(2), layers.Dense(2), layers.Dense(3), layers.Dense(2)]
    twin = keras.Sequential([keras.Input((4, 4, 1)), *before, conv, *after, *above])
    kernel, *others = head.blocks[0].get_weights() + [
        w for d in head.dense for w in d.get_weights()
    ]
    own = [*blocks[0].get_weights(), np.eye(2, 3), *blocks[2].get_weights(), kernel[1, 1], *others]
    twin.set_weights(own)
    assert zoo.path_norm(stack) == pytest.approx(zoo.path_norm(twin), rel=1e-5)


def test_a_step_is_the_exact_oracle_of_each_layer_in_turn():
    model, rate, radius = chain(3, 4, 2), 0.3, 5.0
    weights = [each.astype(float) for each in model.get_weights()]
    gradients = [RNG.normal(size=each.shape) for each in weights]
    PathCG(model, rate, radius).apply(gradients, model.trainable_weights)
    for own in ([0, 1], [2, 3]):
        blank = [0 * w if n in own else w for n, w in enumerate(weights)]
        around, gammas = by_enumeration(blank), {n: np.zeros(weights[n].shape) for n in own}
        for n in own:
            for index in np.ndindex(weights[n].shape):
                blank[n][index] = 1
                gammas[n][index] = by_enumeration(blank) - around
                blank[n][index] = 0
        size = np.sqrt(sum((gradients[n] ** 2 / gammas[n]).sum() for n in own))
        for n in own:
            atom = -np.sqrt(radius**2 - around) * gradients[n] / gammas[n] / size
            weights[n] += rate * (atom - weights[n])
    for ours, theirs in zip(model.get_weights(), weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(("make", "radius"), [(lambda: chain(3, 5, 4, 2), 0.3), (residual, 0.6)])
@pytest.mark.parametrize("frozen", [False, True])
def test_the_bound_holds_after_every_step_from_a_start_outside(make, radius, frozen):
    model = make()
    last = [layer for layer in model.layers if layer.weights][-1]
    last.trainable = not frozen
    last.bias.assign(last.bias / 10)
    assert zoo.path_norm(model) > radius
    optimizer = PathCG(model, 0.6, radius)
    norms = [zoo.path_norm(each) for each in fit(model, optimizer, 6)]
    assert 0.2 * radius < max(norms) <= radius * (1 + 1e-5)
    (found,) = optimizer.diagnostics().values()
    assert found.usage == pytest.approx(norms[-1] / radius, rel=1e-4) and found.gap > 0


@pytest.mark.parametrize("kind", [PathCG, PathSGD])
def test_rescaling_units_changes_nothing_that_is_learned(kind):
    def network():
        hidden = [layers.Conv2D(4, 2, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
        return helpers.scramble(
            keras.Sequential([keras.Input((3, 3, 1)), *hidden, layers.Dense(2)])
        )

    balanced, skewed, factors = network(), network(), np.array([1e-3, 1, 30, 1e3])
    kernel, bias, outgoing, last = balanced.get_weights()
    skewed.set_weights([kernel * factors, bias * factors, outgoing / factors[:, None], last])
    pictures = RNG.normal(size=(5, 3, 3, 1))
    start = balanced(pictures)
    ours, theirs = ([*fit(each, kind(each, 0.05), 5)][-1](pictures) for each in (balanced, skewed))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert np.abs(ours - start).max() > 0.01


@pytest.mark.parametrize("steps", [0, 2])
def test_training_goes_on_from_a_keras_file_with_its_frozen_weights(steps, tmp_path):
    model = residual()
    model.layers[1].trainable = False
    list(fit(model, PathCG(model, 0.1), steps))
    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, copy):
        each.train_on_batch(np.ones((2, 5, 4, 2)), np.ones((2, 2)))
    helpers.assert_same_weights(model, copy, 1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda name: layers.BatchNormalization(name=name),
        lambda name: layers.LayerNormalization(name=name),
        lambda name: layers.Dense(2, "tanh", name=name),
        lambda name: layers.Dense(2, "softmax", name=name),
        lambda name: layers.ReLU(6, name=name),
        lambda name: layers.SimpleRNN(2, name=name),
        lambda name: type("Dense", (layers.Dense,), {"__module__": "mine"})(2, name=name),
    ],
)
def test_a_layer_that_cannot_be_bounded_is_refused_by_name(make):
    model = keras.Sequential([keras.Input((3, 2)), make("culprit"), layers.Dense(1)])
    with pytest.raises(ValueError, match="cannot bound culprit"):
        PathCG(model)


def test_a_layer_that_is_used_twice_is_refused():
    inputs, twice = keras.Input((2,)), layers.Dense(2, name="twice")
    with pytest.raises(ValueError, match="twice/kernel"):
        zoo.path_norm(keras.Model(inputs, twice(twice(inputs))))
