"""Belief networks on the shared loop and exporter."""

import signal

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import zoo
from export.session import served
from tests import helpers
from tests.helpers import metrics
from trainers import cdbn
from trainers.drawing.masks import hidden_part
from trainers.generate import generate
from trainers.loop import steppers
from trainers.loop.plan import Plan
from trainers.methods.contrastive import ContrastiveStage, Recipe
from trainers.settings import BeliefSettings, GenerateSettings
from trainers.wiring.optimizers import optimization_of

TINY = {"widths": "4,5", "kernel_sizes": 3, "epochs": 2, "batch_size": 7, "precision": "float32"}


def train(dataset, run_dir, **changes):
    return cdbn.train(BeliefSettings(dataset=dataset, run_dir=run_dir, **TINY | changes))


@pytest.mark.usefixtures("bare")
def test_the_defaults_learn_the_sample(tmp_path):
    cdbn.train(BeliefSettings(run_dir=tmp_path, epochs=1.5))
    for row in metrics(tmp_path)["layers"]:
        assert row["accuracy"] is None and row["warning"] is None and row["dead_filters"] == 0
        assert row["curve"][-1]["loss"] < 0.8 * row["curve"][0]["loss"]
        assert row["mean_activation"] == pytest.approx(0.01, rel=0.2)
    assert np.asarray(Image.open(tmp_path / "bases_2.png")).std() > 10


def test_a_flat_folder_of_mixed_sizes_trains_exports_and_takes_greedy_layers(tmp_path):
    for side, suffix in ((15, "jpg"), (31, "png")):
        helpers.write_folder(tmp_path / "flat", 6, names="...", side=side, suffix=suffix)
    flags = {"image_size": 17, "patch_sizes": 6, "optimizer": "adam", "final_sigma": 0.1}
    stack = train(tmp_path / "flat", tmp_path / "run", **flags)
    assert metrics(tmp_path / "run")["examples"] == {"train": 12}
    assert stack.blocks[0].sigma.numpy() == pytest.approx(0.1)
    images, _ = helpers.bars(3, 20, 3)
    with served(tmp_path / "run/export/layer_2/1") as call:
        outputs = call("serving_default", [helpers.encode(image) for image in images])
    np.testing.assert_allclose(outputs["features"], stack.features(images), atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(outputs["features"], axis=1), 1, atol=1e-3)
    labelled = helpers.write_folder(tmp_path / "labelled", 30)
    mixed = helpers.train_tiny(labelled, tmp_path / "mixed", base=tmp_path / "run", max_layers=1)
    np.testing.assert_array_equal(mixed.features(images, 2), stack.features(images))


@pytest.mark.usefixtures("bare")
def test_persistent_chains_resume_exactly_and_on_other_devices(tiny_npz, tmp_path, monkeypatch):
    flags = {"persistent": True, "kinds": "conv,dense", "visible": "binary", "sigma": 0.7}
    unbroken = train(tiny_npz, tmp_path / "unbroken", **flags)
    steps, step = [], steppers.SharedBatch.step

    def interrupted(self):
        steps.append(step(self))
        if len(steps) in (5, 16, 30):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(steppers.SharedBatch, "step", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(tiny_npz, tmp_path / "broken", **flags)
    helpers.assert_same_weights(train(tiny_npz, tmp_path / "broken", **flags), unbroken)
    with pytest.raises(KeyboardInterrupt):
        train(tiny_npz, tmp_path / "shared", replicas=2, **flags)
    shared = train(tiny_npz, tmp_path / "shared", replicas=3, **flags)
    helpers.assert_same_weights(shared.up_to(1), unbroken.up_to(1), tolerance=0.05)


def test_replicas_draw_their_own_noise_and_keep_one_model():
    strategy = tf.distribute.MirroredStrategy(
        ["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice()
    )
    with strategy.scope():
        rbm = zoo.layers.ConvRBM(3, 2)
        rbm.build((None, 6, 6, 1))
        recipe, plan = Recipe(0.1, 5.0, 0.0, 1.0, 1.0, 1, persistent=True), Plan(4, 4, 4, False)
        group = optimization_of(BeliefSettings()).group([rbm], None, plan)
        stage = ContrastiveStage(rbm, recipe, (6, 6, 1), group, plan, seed=0)
    tf.function(lambda: strategy.run(stage.step, (tf.fill((2, 6, 6, 1), 0.5), None)))()
    chains = stage.chains.numpy()
    assert 0.3 < np.mean(chains[:2] != chains[2:]) < 0.7
    for _, variable in stage.named_variables():
        np.testing.assert_array_equal(*strategy.experimental_local_results(variable.value))


@pytest.mark.usefixtures("bare")
def test_another_trainers_run_is_refused(tiny_npz, tmp_path):
    train(tiny_npz, tmp_path, max_layers=1)
    with pytest.raises(zoo.InputError, match=r"is a run of trainers\.cdbn"):
        helpers.train_tiny(tiny_npz, tmp_path)


@pytest.mark.usefixtures("no_exports")
def test_a_collapse_is_reported(tiny_npz, tmp_path, capsys):
    train(tiny_npz, tmp_path, max_layers=1, kernel_decay=5, learning_rate=0.02, epochs=6)
    assert "Warning, layer 1: It has collapsed" in capsys.readouterr().out
    assert "collapsed" in metrics(tmp_path)["layers"][0]["warning"]


@pytest.mark.usefixtures("bare")
def test_top_down_inference_completes_what_a_bottom_up_pass_cannot(tmp_path):
    images, _ = helpers.bars(300, side=12)
    dataset = helpers.write_npz(
        tmp_path / "bars.npz", x_train=images, y_train=None, x_test=None, y_test=None
    )
    flags = {
        "kinds": "conv,dense",
        "widths": "8,20",
        "sigma": "0.2,1",
        "sparsity": "0.03,0",
        "padding": "same",
    }
    flags |= {
        "whiten": False,
        "persistent": "false,true",
        "learning_rate": "0.05,0.02",
        "epochs": 15,
    }
    stack = train(dataset, tmp_path / "run", batch_size=15, **flags)
    hidden, fresh = hidden_part("left", stack.preprocessing.view), helpers.bars(12, 12, seed=1)[0]

    def error(*how):
        return np.mean(
            (zoo.complete(stack, fresh, hidden, *how) - fresh.astype(float))[:, hidden] ** 2
        )

    assert max(error(20), error(20, 0)) < 0.7 * error(0)
    bars = zoo.sample(stack, 30, steps=50).reshape(30, 3, -1).mean(2)
    assert np.median(np.ptp(bars, axis=1)) > 60 and len(set(bars.argmax(1))) > 1


def test_the_command_completes_files_and_draws_samples(tmp_path, capsys):
    folder = helpers.write_folder(tmp_path / "photos", 3, side=28)
    (folder / "broken.png").touch()
    (tmp_path / "mask.png").write_bytes(
        helpers.encode(np.uint8([[0, 255]] * 2).repeat(14, 0).repeat(14, 1)[..., None])
    )
    flags = {"model": "mnist_cdbn", "output": tmp_path / "out", "sweeps": 2}
    generate(GenerateSettings(images=folder, mask=tmp_path / "mask.png", **flags))
    assert "Completed 3 of 4" in capsys.readouterr().out
    result = np.asarray(Image.open(tmp_path / "out/b/1.png.completed.png"), int)
    changed = np.abs(result - np.asarray(Image.open(folder / "b/1.png").convert("L"))) > 1
    assert not changed[:, :14].any() and changed[:, 14:].mean() > 0.8
    generate(GenerateSettings(samples=2, gibbs_steps=3, **flags))
    assert len(list(tmp_path.glob("out/sample_*.png"))) == 2


@pytest.mark.parametrize("name", ["mnist_cdbn", "natural_cdbn"])
def test_a_preset_tells_pictures_apart_without_importing_tfp(name):
    script = f"""
import sys, numpy as np, zoo
assert {name!r} in zoo.presets()
stripes = np.tile(np.uint8([0] * 6 + [255] * 6), (48, 4))[..., None]
pictures = [stripes, np.roll(stripes, 1, 1), stripes.swapaxes(0, 1)]
level, shifted, turned = zoo.load({name!r}).features(pictures, layer=1)
assert level @ shifted > level @ turned + 0.2
assert "tensorflow_probability" not in sys.modules
"""
    status, _, errors = helpers.finish(helpers.start("-c", script))
    assert status == 0, errors
