"""A Python user's own blocks, heads, objectives, optimizers and listeners, in our loop."""

import signal

import keras
import numpy as np
import pytest
from keras import layers, ops

import zoo
from tests import helpers
from trainers.custom import train
from trainers.data.options import DataSpec
from trainers.loop.listener import Listener
from trainers.loop.method import Column, Method
from trainers.loop.plan import Plan
from trainers.loop.stage import LossStage
from trainers.loop.weight_group import WeightGroup
from trainers.methods.supervised import Supervised

pytestmark = pytest.mark.usefixtures("unexported")

OPTIONS = {"epochs": 2, "batch_size": 8, "precision": "float32"}


def seeded():
    return keras.initializers.GlorotUniform(seed=1)


def supervised(depth=2):
    """Its layers have no names, and its blocks draw random numbers."""

    def block(index):
        convolution = layers.Conv2D(4, 3, activation="gelu", kernel_initializer=seeded())
        return keras.Sequential([convolution, layers.Dropout(0.1, seed=index)])

    def head(classes):
        dense = layers.Dense(classes, kernel_initializer=seeded())
        return keras.Sequential([layers.Flatten(), dense])

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return Supervised(depth, block, head, lambda _: keras.optimizers.RMSprop(0.01), loss)


class Interrupting(Listener):
    def epoch_ended(self, state, training, step, points):
        if 2 in points:
            signal.raise_signal(signal.SIGINT)


def test_keras_layers_learn_and_resume_exactly(tiny_npz, tmp_path):
    data, broken = DataSpec(tiny_npz), tmp_path / "broken"
    unbroken = train(supervised(), tmp_path / "unbroken", data, **OPTIONS)
    assert helpers.metrics(tmp_path / "unbroken")["ensemble"]["accuracy"] > 0.9
    with pytest.raises(KeyboardInterrupt):
        train(supervised(), broken, data, listeners=[Interrupting()], **OPTIONS)
    with pytest.raises(zoo.InputError, match=r"batch_size=8 \(now 4\)"):
        train(supervised(), broken, data, **OPTIONS | {"batch_size": 4})
    with pytest.raises(zoo.InputError, match="another base"):
        train(supervised(), broken, data, base=unbroken, **OPTIONS)
    with pytest.raises(zoo.InputError, match=r"is a run of trainers\.custom"):
        helpers.train_tiny(tiny_npz, broken)
    helpers.assert_same_weights(train(supervised(), broken, data, **OPTIONS), unbroken)


class Reconstruction(LossStage):
    """The block and a decoder that is not in the stack, each with its own optimizer."""

    def __init__(self, block, plan):
        self.block, self.decoder = block, layers.Dense(1, kernel_initializer=seeded())
        self.decoder.build((None, block.units))
        pairs = (block, keras.optimizers.Adam(0.05)), (self.decoder, keras.optimizers.SGD(0.05))
        super().__init__([WeightGroup([layer], each, plan) for layer, each in pairs], plan)

    def objective(self, inputs, labels):
        maps = self.block(inputs)
        errors = ops.mean(ops.square(self.decoder(maps) - inputs), (1, 2, 3))
        return maps, {"loss": ops.sum(errors), "peak_activity": ops.sum(ops.max(maps, (1, 2, 3)))}

    def findings(self):
        return {"decoder_norm": float(np.linalg.norm(self.decoder.kernel))}


class Autoencoders(Method):
    depth = 5
    columns = (Column("decoder_norm", "decoder's norm"),)

    def extend(self, stack, new_layers):
        return stack.extended(layers.Dense(3, "tanh", kernel_initializer=seeded()), None), [1]

    def stage(self, blocks, head, plan):
        return Reconstruction(blocks[0], plan)


class OneLayer(Listener):
    def should_stop(self, state):
        return state.done == 1

    def layers_saved(self, state, rows):
        rows[0]["note"] = "mine"


def test_an_objective_without_labels_names_its_own_metrics(tmp_path, capsys):
    np.savez(tmp_path / "unlabelled.npz", x_train=helpers.bars(40)[0])
    data, run = DataSpec(tmp_path / "unlabelled.npz", needs_labels=False), tmp_path / "run"
    train(Autoencoders(), run, data, listeners=[OneLayer()], replicas=2, **OPTIONS)
    (row,) = helpers.metrics(run)["layers"]
    first, last = row["curve"]
    assert set(last) == {"epoch", "loss", "peak_activity"} and last["loss"] < first["loss"] / 2
    assert row["note"] == "mine" and "Layer 1: decoder's norm" in capsys.readouterr().out
    assert "Peak activity" in (run / "report.html").read_text()


def test_a_blocks_regularizer_is_part_of_the_loss():
    block = layers.Dense(3, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(2))
    block.build((None, 1))
    stage = Reconstruction(block, Plan(1, 1, 4, False))
    (kernel, _), _ = stage.gradients(np.zeros((4, 2, 2, 1), "float32"), None)[2]
    np.testing.assert_allclose(kernel, 4 * np.ones((1, 3)))
