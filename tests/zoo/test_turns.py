"""The sequential and the progressive schedule of `zoo.Layerwise`."""

import keras
import pytest
from keras import callbacks, layers

import zoo
from tests import own_models
from tests.fitting import OPTIMIZERS, X, Y, compiled, fit, same
from tests.own_models import LOGITS, perceptron


@pytest.mark.parametrize("name", ["frank_wolfe", "orthogonal", "path_cg"])
def test_no_optimizer_moves_a_finished_part(name):
    model = perceptron(layers.Dense(3))
    for layer in model.layers[:3]:
        layer.activation = keras.activations.relu
    local = compiled(model, OPTIMIZERS[name](model), LOGITS, head=None, schedule="sequential")
    if name == "path_cg":
        with pytest.raises(zoo.InputError, match="no part would stay frozen"):
            fit(local)
    else:
        fit(local, epochs=2, callbacks=[changes := Changes()])
        assert changes.found == [[1], [1], [2], [2], [3], [3]]


class Changes(callbacks.Callback):
    """Which parts changed in each epoch."""

    def on_train_begin(self, logs=None):
        self.found = []

    def on_epoch_begin(self, epoch, logs=None):
        self.before = [part.get_weights() for part in self.model.parts]

    def on_epoch_end(self, epoch, logs=None):
        pairs = enumerate(zip(self.before, self.model.parts, strict=True), 1)
        self.found.append([n for n, (old, part) in pairs if not same(old, part.get_weights())])


def test_sequential_parts_train_in_turn_each_on_the_whole_schedule():
    model, loss, x, y = own_models.CASES["maps"]()
    rate = keras.optimizers.schedules.PolynomialDecay(0.1, 2, 0)
    optimizer = keras.optimizers.AdamW(rate)
    local = compiled(model, optimizer, loss, head=None, schedule="sequential", eager=False)
    logs = fit(local, x, y, epochs=2, validation_data=(x, y), callbacks=[changes := Changes()])
    assert changes.found == [[1], [1], [2], [2], [3], [3]]
    assert logs["part"] == [1, 1, 2, 2, 3, 3]
    assert logs["loss"] == logs["part_1_loss"] + logs["part_2_loss"] + logs["part_3_loss"]
    first = local.heads[0](local.parts[0](x))
    assert logs["val_loss"][1] == pytest.approx(float(loss(y, first)), 1e-5)
    assert local.evaluate(x, y, verbose=0) == pytest.approx(float(loss(y, model(x))), 1e-5)


def test_sequential_callbacks_steer_each_part_afresh(tmp_path):
    local = compiled(optimizer=keras.optimizers.SGD(0.5), schedule="sequential")
    never = {"monitor": "loss", "min_delta": 9}
    best = callbacks.ModelCheckpoint(
        tmp_path / "best.keras", "part", save_best_only=True, mode="min"
    )
    steering = [
        callbacks.ReduceLROnPlateau(factor=0.5, patience=1, **never),
        callbacks.EarlyStopping(patience=2, **never),
    ]
    logs = fit(local, epochs=9, callbacks=[best, *steering])
    assert logs["part"] == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert logs["learning_rate"] == [0.5, 0.5, 0.25] * 3
    assert keras.saving.load_model(tmp_path / "best.keras").progress[0] == 2


@pytest.mark.parametrize("epoch", [2, 3])
def test_a_sequential_fit_resumes_from_a_backup(epoch, tmp_path):
    def crash(number, logs):
        if number == epoch:
            raise KeyboardInterrupt

    def run(*more):
        local = compiled(optimizer="adam", schedule="sequential")
        fit(local, epochs=2, callbacks=[callbacks.BackupAndRestore(tmp_path / "backup"), *more])
        return local.model.get_weights()

    whole = run()
    with pytest.raises(KeyboardInterrupt):
        run(callbacks.LambdaCallback(on_epoch_begin=crash))
    assert same(run(), whole)


def test_a_sequential_fit_that_is_stopped_says_what_is_untrained():
    local = compiled(schedule="sequential")
    stop = callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: setattr(local, "stop_training", 1)
    )
    with pytest.warns(UserWarning, match="stopped in part 1 of 3"):
        assert fit(local, callbacks=[stop])["part"] == [1]


def test_a_sequential_step_outside_fit_is_refused():
    with pytest.raises(zoo.InputError, match="Train it with `fit`"):
        compiled(schedule="sequential").train_on_batch(X, Y)


def test_progressive_parts_start_together_and_are_frozen_from_the_bottom():
    model, loss, x, y = own_models.CASES["maps"]()
    local = compiled(model, "adamw", loss, head=None, schedule="progressive", eager=False)
    logs = fit(local, x, y, epochs=4, validation_data=(x, y), callbacks=[changes := Changes()])
    assert changes.found == [[1, 2, 3], [1, 2, 3], [2, 3], [3]]
    assert logs["loss"] == logs["part_3_loss"] and len(logs["part_1_loss"]) == 2
    assert logs["val_loss"][-1] == pytest.approx(float(loss(y, model(x))), 1e-5)


def test_a_progressive_step_is_a_share_of_backpropagations():
    local = compiled(optimizer=keras.optimizers.SGD(0.1), schedule="progressive")
    plain, before = zoo.layers.clone(local.model), local.model.get_weights()
    plain.compile(keras.optimizers.SGD(0.1), local.loss)
    plain.train_on_batch(X, Y)
    stop = callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(local, "stop_training", True))
    local.fit(X, Y, len(X), epochs=4, initial_epoch=1, callbacks=[stop], verbose=0)
    # A quarter of the way, of parts that are frozen at 0.35, 0.675 and 1.
    by_part = [(1 - 0.25 / end) / 0.75 for end in (0.35, 0.675, 1)]
    shares = [s for s, part in zip(by_part, local.parts, strict=True) for _ in part.weights]
    weights = zip(shares, before, plain.get_weights(), local.model.get_weights(), strict=True)
    for share, old, whole, found in weights:
        assert found - old == pytest.approx(share * (whole - old), abs=1e-6)
