"""A user's `.keras` classifier trains in parts, and comes back as it went in."""

import json
import zipfile

import keras
import numpy as np
import pytest
from keras import layers, ops

import zoo
from export.cli.settings import FlagError
from export.session import served
from tests import helpers
from trainers.greedy import train
from trainers.loop import steppers
from trainers.own_network.division import Division
from trainers.settings import GreedySettings
from trainers.wiring import run as wiring
from zoo.graphs import placing
from zoo.pretrained import pixels
from zoo.pretrained.keras_file import Network

PICTURES = helpers.bars(5, seed=2)[0]
QUICK = {"epochs": 1, "batch_size": 8, "validation_fraction": 0.1, "precision": "float32"}


@pytest.fixture
def unscored(monkeypatch):
    monkeypatch.setattr(wiring, "standard_listeners", lambda *_: [])


def cnn(*ending, start=(), shape=(9, 9, 1)):
    keras.utils.set_random_seed(0)
    body = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.2)]
    body += [layers.Conv2D(4, 3, activation="relu")]
    ending = ending or (layers.Flatten(), layers.Dense(3, "softmax"))
    return keras.Sequential([keras.Input(shape), *start, *body, *ending])


def skipping():
    """Two tensors cross any cut of it. It takes colour, and has statistics of its own."""
    keras.utils.set_random_seed(0)
    norm = layers.Normalization()
    norm.adapt(helpers.bars(9, channels=3)[0])
    inputs = keras.Input((None, None, 3))
    scaled = norm(layers.RandomFlip("vertical")(inputs))
    maps = layers.Conv2D(3, 3, padding="same", name="frozen", trainable=False)(scaled)
    maps = layers.Conv2D(3, 3, padding="same", activation="relu")(maps) * scaled
    scores = layers.Conv2D(3, 1)(maps) + scaled
    return keras.Model(inputs, layers.Softmax()(layers.GlobalAveragePooling2D()(scores)))


def run(model, dataset, folder, name="run", **flags):
    if model is not None:
        model.save(folder / "net.keras")
    flags = QUICK | {"network": folder / "net.keras", "run_dir": folder / name} | flags
    return train(GreedySettings(dataset=dataset, **flags))


def trained(run_dir):
    return keras.saving.load_model(run_dir / "trained.keras")


@pytest.mark.parametrize(
    ("cells", "last"), [(("a", "a;b", "b"), "sigmoid"), (("10.5", "20", "90"), None)]
)
def test_the_trained_model_has_the_stacks_labels_or_units(cells, last, tmp_path, no_exports):
    files = sorted(helpers.write_folder(tmp_path, 30, "012", side=9).glob("*/*.png"))
    rows = [f"{file},{cells[int(file.parent.name)]}" for file in files]
    (tmp_path / "m.csv").write_text("\n".join(["path,target", *rows]))
    model = cnn(layers.Flatten(), layers.Dense(2 if last else 1, last))
    stack, own = run(model, tmp_path / "m.csv", tmp_path, parts=1), trained(tmp_path / "run")
    assert len(own.layers) == len(model.layers) + 1 and bool(stack.calibrations) == bool(last)
    np.testing.assert_allclose(own(PICTURES), stack.predict(PICTURES), rtol=1e-3)


def test_the_trained_model_is_the_last_export(tiny_npz, tmp_path):
    model = skipping()
    run(model, tiny_npz, tmp_path, parts=2)
    (tmp_path / "net.keras").unlink()
    folder, colour = tmp_path / "run", PICTURES.repeat(3, -1)
    stack, own = zoo.load(folder), trained(folder)
    assert stack.headed_layers == [1, 2] and len(stack.output_shapes(1)) == 2
    with served(folder / "export/layer_2/1") as call:
        exported = call("pixels", colour)["probabilities"]
    np.testing.assert_allclose(exported, own(colour, training=False), atol=1e-5)
    np.testing.assert_allclose(stack.predict(PICTURES), exported, atol=1e-5)
    assert stack.feature_map(PICTURES, 1).shape == (5, 9, 9, 3)
    first = stack.predict(PICTURES, layer=1)
    level = float(np.sort(first.max(1))[2:4].mean())
    early = stack.with_exits({1: level}).predict(PICTURES, early_exit=True)
    expected = np.where(first.max(1, keepdims=True) >= level, first, exported)
    np.testing.assert_allclose(early, expected, atol=1e-5)

    # A shortcut joins its last kernel's sums, so the calibration cannot be folded into that.
    names = [each.name for each in model.layers]
    assert [each.name for each in own.layers] == [*names, "output_scaling"]
    helpers.assert_same_weights(own.get_layer("frozen"), model.get_layer("frozen"))
    assert not own.get_layer("frozen").trainable
    assert not np.allclose(own.weights[-1], model.weights[-1])
    assert b"layerwise" not in zipfile.ZipFile(folder / "trained.keras").read("config.json")
    assert all(row["flops"] for row in helpers.metrics(folder)["layers"])
    assert "--network=" in (folder / "report.html").read_text()
    with pytest.raises(zoo.InputError, match="gives no single map"):
        helpers.train_tiny(tiny_npz, tmp_path / "above", base=folder, base_layers=1)


@pytest.mark.parametrize("schedule", ["sequential", "decoupled"])
def test_a_run_resumes_exactly_with_its_own_cuts(
    schedule, tiny_npz, tmp_path, monkeypatch, unscored
):
    flags = {"parts": 2, "schedule": schedule, "checkpoint_seconds": 0}
    unbroken = run(cnn(), tiny_npz, tmp_path, "unbroken", **flags)
    steps, step = [], steppers.SharedBatch.step

    def failing(self):
        steps.append(step(self))
        if len(steps) == (8 if schedule == "sequential" else 3):
            raise KeyboardInterrupt

    monkeypatch.setattr(steppers.SharedBatch, "step", failing)
    with pytest.raises(KeyboardInterrupt):
        run(None, tiny_npz, tmp_path, **flags)
    with pytest.raises(zoo.InputError, match=r"--parts=2 \(now 3\)"):
        run(None, tiny_npz, tmp_path, **flags | {"parts": 3})
    cnn(layers.Flatten(), layers.Dense(3)).save(tmp_path / "other.keras")
    with pytest.raises(zoo.InputError, match=r"--network=\S+net.keras \(now \S+other.keras\)"):
        run(None, tiny_npz, tmp_path, network=tmp_path / "other.keras", **flags)
    monkeypatch.delattr(placing, "balanced")
    resumed = run(None, tiny_npz, tmp_path, **flags | {"parts": None})
    assert len(steps) == (11 if schedule == "sequential" else 6)
    helpers.assert_same_weights(resumed, unbroken)
    own = trained(tmp_path / "run")
    np.testing.assert_allclose(own(PICTURES), resumed.predict(PICTURES), atol=1e-5)
    assert own.layers[2].momentum == 0.99


def test_replicas_train_as_one_does(tiny_npz, tmp_path, unscored):
    model = cnn()
    model.layers[3].rate = 0.0
    flags = {"parts": 2, "optimizer": "sgd", "head_optimizer": "sgd", "epochs": 0.6}
    one, two = (run(model, tiny_npz, tmp_path, n, replicas=n, **flags) for n in "12")
    helpers.assert_same_weights(one, two, 1e-3)


def test_a_short_run_has_its_regularizers_and_fresh_statistics(tiny_npz, tmp_path, unscored):
    penalised = layers.Dense(3, kernel_regularizer=keras.regularizers.L2(2))
    flags = {"schedule": "end_to_end", "optimizer": "sgd", "learning_rate": 0.05, "momentum": 0}
    stack = run(cnn(layers.Flatten(), penalised), tiny_npz, tmp_path, **flags)
    assert stack.headed_layers == [stack.depth] == [3]
    own = trained(tmp_path / "run")
    assert np.linalg.norm(own.layers[-1].kernel) < 0.7 * np.linalg.norm(penalised.kernel)
    # After five steps, a momentum of 0.99 would leave the statistics near their first values.
    maps = own.layers[1](own.layers[0](helpers.bars(41)[0]))
    np.testing.assert_allclose(own.layers[2].moving_variance, np.var(maps, (0, 1, 2)), rtol=0.4)


def averaged():
    inputs = keras.Input((9, 9, 1))
    flat = layers.Flatten()(inputs)
    return keras.Model(inputs, layers.Average()([layers.Dense(3, "softmax")(flat) for _ in "ab"]))


@pytest.mark.parametrize(
    ("make", "gives_logits"),
    [
        (lambda: cnn(layers.Flatten(), layers.Dense(3)), True),
        (lambda: cnn(layers.Flatten(), layers.Dense(3), layers.Activation("softmax")), False),
        (lambda: cnn(layers.Conv2D(3, 5, activation="softmax"), layers.Flatten()), False),
        (averaged, False),
    ],
)
def test_any_ending_gives_logits(make, gives_logits):
    model, inputs = make(), (PICTURES / 64).astype("float32")
    division = Division(Network(model, "it", ""), (9, 9), parts=1)
    ours = ops.softmax(division.head(0, seed=0)(division.block(0)(inputs)))
    theirs = ops.softmax(model(inputs)) if gives_logits else model(inputs)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (lambda: [layers.RandomBrightness(0.5), layers.ZeroPadding2D()], None),
        (lambda: [layers.RandomFlip(), layers.Rescaling(1 / 127.5, -1)], (0, 255)),
        (lambda: [layers.Normalization(mean=0.45, variance=0.05)], (0, 1)),
    ],
)
def test_a_models_own_scaling_is_found(start, expected):
    assert pixels.expected_range(cnn(start=start()), (9, 9)) == expected


def test_a_pixel_range_is_what_the_model_is_given():
    scaling = zoo.layers.Preprocessing((9, 9), *pixels.moments_for(-1, 1, channels=1))
    model = averaged()
    given = pixels.taking_levels(model, scaling)(PICTURES)
    np.testing.assert_allclose(given, model(PICTURES / 127.5 - 1), atol=1e-5)


class Unknown(layers.Layer):
    def call(self, inputs):
        return inputs


class Subclassed(keras.Model):
    def call(self, inputs):
        return inputs


def plain(*more, shape=(9, 9, 1)):
    return keras.Sequential([keras.Input(shape), layers.Flatten(), *more])


def two_inputs():
    inputs = [keras.Input((9, 9, 1)) for _ in "ab"]
    return keras.Model(inputs, inputs[0] + inputs[1])


def tied():
    shared, inputs = layers.Dense(81), keras.Input((9, 9, 1))
    return keras.Model(inputs, shared(shared(layers.Flatten()(inputs))))


@pytest.mark.filterwarnings("ignore:You are saving a model that has not yet been built")
@pytest.mark.parametrize(
    ("make", "flags", "message"),
    [
        (lambda: None, {}, "does not exist"),
        (lambda: plain(layers.Dense(4)), {}, "has 4 outputs, and the data has 3 classes"),
        (lambda: plain(layers.Dense(3)), {"parts": 2}, "Lower --parts"),
        (lambda: plain(layers.Dense(3)), {"image_size": 8}, "takes 9 x 9 pixels"),
        (lambda: plain(layers.Dense(3), shape=(81,)), {}, r"takes the shape \(81,\)"),
        (lambda: plain(layers.Dense(3, "sigmoid")), {}, "ends in a sigmoid"),
        (lambda: plain(layers.Dense(3, trainable=False)), {}, "no trainable weights"),
        (lambda: plain(layers.Lambda(lambda x: x, name="mine")), {}, "Lambda layer mine"),
        (lambda: plain(Unknown()), {}, "needs the class Unknown"),
        (Subclassed, {}, "is a subclassed model"),
        (two_inputs, {}, "has 2 inputs"),
        (tied, {"parts": 2}, "on both sides of a cut"),
        (
            lambda: cnn(layers.GlobalMaxPooling2D(), layers.Dense(3), shape=(None, None, 1)),
            {"image_size": 3, "parts": 1},
            "Give a larger --image_size",
        ),
    ],
)
def test_a_model_that_cannot_train_leaves_nothing(make, flags, message, tiny_npz, tmp_path):
    with pytest.raises(zoo.InputError, match=message):
        run(make(), tiny_npz, tmp_path, **flags)
    assert not (tmp_path / "run").exists()


def test_a_damaged_file_is_named(tiny_npz, tmp_path):
    (tmp_path / "net.keras").write_text("weights")
    with pytest.raises(zoo.InputError, match=r"net\.keras is damaged"):
        run(None, tiny_npz, tmp_path)
    with zipfile.ZipFile(tmp_path / "net.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(keras.saving.serialize_keras_object(cnn())))
    with pytest.raises(zoo.InputError, match=r"net\.keras is damaged"):
        run(None, tiny_npz, tmp_path)


def test_no_model_of_the_users_is_replaced(tiny_npz, tmp_path):
    plain(layers.Dense(3)).save(mine := tmp_path / "trained.keras")
    with pytest.raises(zoo.InputError, match="where this run would write"):
        run(None, tiny_npz, tmp_path, network=mine, run_dir=tmp_path, overwrite=True)
    with pytest.raises(zoo.InputError, match="would be replaced"):
        run(plain(layers.Dense(3)), tiny_npz, tmp_path, run_dir=tmp_path)


@pytest.mark.parametrize(
    "flags",
    [
        {"widths": 8},
        {"k": 2},
        {"head": "mlp"},
        {"prune": 0.5},
        {"base": "cifar10_greedy"},
        {"optimizer": "path_cg"},
        {"pixel_range": "1,0"},
        {"epochs": "1,2,3", "parts": 2},
        {"parts": 2, "network": None},
    ],
)
def test_a_flag_that_does_not_go_with_it_is_named(flags):
    with pytest.raises(FlagError, match=f"^--{next(iter(flags))}"):
        GreedySettings(**{"network": "net.keras"} | flags)


def test_only_a_network_changes_the_defaults():
    ours, theirs = GreedySettings(), GreedySettings(network="models/vit.keras")
    assert (ours.optimizer, ours.schedule) == ("orthogonal", "sequential")
    assert (theirs.optimizer, theirs.schedule, theirs.experiment) == ("adam", "decoupled", "vit")
