import platform
from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops
from scipy.signal import correlate
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import zoo
from export import publish
from export.session import served
from tests import helpers
from zoo.layers import GreedyBlock, convolution

RNG = np.random.default_rng(0)


def normal(*shape):
    return ops.array(RNG.normal(size=shape), "float32")


def error(ours, exact):
    return np.linalg.norm(np.asarray(ours, float) - exact) / np.linalg.norm(exact)


@settings(max_examples=12)
@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.integers(1, 3))
def test_tiles_give_the_convolution_and_its_gradients(batch, height, width, channels):
    maps, kernel = normal(batch, height, width, channels), normal(3, 3, channels, 2)
    padded = np.pad(np.asarray(maps, float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    filters = [correlate(padded, np.asarray(kernel)[None, ..., n], "valid") for n in range(2)]
    exact = np.concatenate(filters, -1)
    np.testing.assert_allclose(convolution.winograd(maps, kernel), exact, atol=1e-4)
    slopes = normal(*exact.shape)
    ours, theirs = (
        ops.grad(lambda *both, conv=conv: conv(*both) * slopes, (0, 1))(maps, kernel)
        for conv in (convolution.winograd, lambda *both: ops.conv(*both, padding="same"))
    )
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-4)


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 4e-6), ("bfloat16", 0.025)])
def test_the_rounding_error_is_as_documented(dtype, limit):
    maps, kernel = ops.relu(normal(2, 8, 8, 256)), normal(3, 3, 256, 32)
    exact = ops.conv(ops.cast(maps, "float64"), ops.cast(kernel, "float64"), padding="same")
    assert error(convolution.winograd(ops.cast(maps, dtype), kernel), exact.numpy()) < limit


@pytest.mark.parametrize(
    ("shape", "filters", "options", "tiled"),
    [
        ((64, 8, 8, 128), 256, {}, True),
        ((2, 8, 8, 128), 256, {}, False),
        ((64, 2, 2, 512), 512, {}, False),
        ((64, 32, 32, 32), 64, {}, False),
        ((64, 8, 8, 128), 256, {"padding": "valid"}, False),
        ((64, 8, 8, 128), 256, {"downsample": "stride"}, False),
        ((64, 8, 8, 128), 256, {"dtype": "mixed_float16"}, False),
    ],
)
def test_only_wide_blocks_with_enough_work_take_tiles(shape, filters, options, tiled):
    block = GreedyBlock(filters, **options)
    block.build(shape)
    graph = tf.function(block, autograph=False).get_concrete_function(tf.TensorSpec(shape)).graph
    assert ("Conv2D" not in {op.type for op in graph.get_operations()}) == tiled


def test_an_export_takes_either_method_by_its_batch_and_can_be_fine_tuned(tmp_path):
    preprocessing = zoo.layers.Preprocessing((8, 7), [0.5], [0.3])
    stack = zoo.Stack(preprocessing, [GreedyBlock(160), GreedyBlock(192)], [None, None])
    images = RNG.integers(256, size=(64, 8, 7, 1), dtype=np.uint8)
    assert 1 < convolution._least_batch((8, 7, 160), 192) < len(images)
    exact = stack.features(images, batch_size=1)
    version = publish.publish_layer(stack, 2, tmp_path)
    helpers.check_servable(version)
    with served(version) as call:
        alone, together = (call("features", images[:n])["features"] for n in (1, 64))
    assert error(alone, exact[:1]) < 1e-6 and 0 < error(together, exact) < 1e-5

    base = keras.layers.TFSMLayer(version, call_endpoint="features")

    def gradient(batch):
        with tf.GradientTape() as tape:
            total = ops.sum(base(batch)["features"])
        return np.concatenate([np.ravel(g) for g in tape.gradient(total, base.trainable_weights)])

    assert error(gradient(images), sum(map(gradient, np.split(images, 32)))) < 1e-3


@pytest.mark.parametrize("filters", [2, 80], ids=["in three dimensions", "as a product"])
@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [(3, 1, "same"), (3, 2, "same"), (4, 2, "same"), (1, 2, "same"), (4, 3, "valid")],
)
def test_one_picture_gets_the_same_answer_and_gradients(size, strides, padding, filters):
    maps, kernel = normal(1, 8, 7, 3), normal(size, size, 3, filters)

    def results(conv):
        gradients = ops.grad(lambda *both: conv(*both, strides, padding) ** 2, (0, 1))
        return conv(maps, kernel, strides, padding), *gradients(maps, kernel)

    for ours, exact in zip(results(convolution.convolve_directly), results(ops.conv), strict=True):
        assert ours.shape == exact.shape and error(ours, exact.numpy()) < 1e-5


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The slow path is that of AVX2.")
def test_one_picture_never_takes_onednns_reference_code():
    program = """
import numpy as np, tensorflow as tf, zoo
from zoo.layers import DCGAN, ConvRBM, GreedyBlock, Preprocessing, ResidualUnit
picture, hidden = np.zeros((1, 8, 8, 1), np.uint8), np.eye(8, dtype=bool)
stacks = [
    zoo.Stack(Preprocessing((8, 8), [0.5], [0.5]), blocks, [None] * len(blocks))
    for blocks in ([GreedyBlock(4), ResidualUnit(4)], [ConvRBM(4, 3), ConvRBM(4, 2)], [DCGAN(4)])
]
zoo.complete(stacks[1], picture, hidden, sweeps=1)
zoo.inpaint(stacks[2], picture, hidden, steps=1)
for stack in stacks:
    stack.features(picture)
    any_batch = tf.TensorSpec((None, 8, 8, 1), tf.uint8)
    tf.function(stack, input_signature=[any_batch], autograph=False)(picture)
"""
    avx2 = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    status, log, errors = helpers.finish(helpers.start("-c", program, **avx2))
    assert status == 0, errors
    assert ",convolution," in log and ",convolution,ref" not in log


def test_an_export_is_the_same_on_a_host_with_gpus(tmp_path, monkeypatch):
    preprocessing = zoo.layers.Preprocessing((8, 7), [0.5], [0.3])
    stack = zoo.Stack(preprocessing, [GreedyBlock(160), GreedyBlock(192)], [None, None])

    def operations(host):
        file = publish.publish_layer(stack, 2, tmp_path / host) / "saved_model.pb"
        graph = SavedModel.FromString(file.read_bytes()).meta_graphs[0].graph_def
        return Counter(node.op for each in graph.library.function for node in each.node_def)

    without = operations("cpu")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: ["a GPU"])
    assert operations("gpu") == without and without["DeviceIndex"]
