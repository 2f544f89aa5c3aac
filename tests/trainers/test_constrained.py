"""Constraints through the trainers: their flags, the paper's networks, pruning and the GAN."""

import numpy as np
import pytest
from PIL import Image

import zoo
from export.cli.settings import FlagError
from export.session import served
from tests import helpers
from trainers import cdbn, constrained, generate, inpaint
from trainers.data import sources
from trainers.loop import fit
from trainers.settings import (
    BeliefSettings,
    ConstrainedSettings,
    GenerateSettings,
    GreedySettings,
    InpaintSettings,
)
from trainers.wiring.constrained import constrained_method
from zoo import constraints as sets
from zoo.architecture import Architecture, LayerDesign
from zoo.pruning import pruned

SMALL = {"epochs": 2, "batch_size": 8, "precision": "float32", "validation_fraction": 0.1}
GAN = SMALL | {"widths": 4, "latent_size": 5, "scored_pictures": 4, "radius": 0.5}


def untrained(**flags):
    empty = zoo.Stack(zoo.layers.Preprocessing((32, 32), [0] * 3, [1] * 3), class_names=[""] * 10)
    return constrained_method(ConstrainedSettings(**flags)).extend(empty, range(0))[0]


def test_resnet_32_has_its_depth_and_size():
    stack = untrained(units=5)
    assert sum(weight.name == "kernel" for weight in stack.weights) == 32
    assert sum(weight.shape.num_elements() for weight in stack.trainable_weights) == 464_154
    assert stack.map_shape(stack.depth)[1:] == (8, 8, 64)


def test_an_unbalanced_start_is_the_same_function():
    even, skewed = (untrained(network="dense", unbalanced=share) for share in (0, 0.5))
    images, _ = helpers.bars(4)
    np.testing.assert_allclose(skewed.predict(images), even.predict(images), atol=1e-5)
    assert np.std(skewed.blocks[1].dense.kernel) > 3 * np.std(even.blocks[1].dense.kernel)


@pytest.mark.usefixtures("bare")
def test_each_greedy_layer_keeps_to_its_own_set_and_logs_it(tiny_npz, tmp_path):
    flags = {"constraint": "nuclear,l1", "radius": "0.5,0.7", "head_optimizer": "adam"}
    stack = helpers.train_tiny(tiny_npz, tmp_path, optimizer="frank_wolfe", replicas=2, **flags)
    balls, rows = (sets.NuclearBall(0.5), sets.L1Ball(0.7)), helpers.metrics(tmp_path)["layers"]
    for block, ball, row in zip(stack.blocks, balls, rows, strict=True):
        assert list(row["bounds"]) == [f"{block.name}/kernel"]
        assert 1 >= row["bound_usage"] == pytest.approx(float(ball.usage(block.kernel)), rel=1e-4)
        assert all(point["duality_gap"] > 0 for point in row["curve"])


@pytest.mark.usefixtures("bare")
def test_a_belief_network_takes_a_constraint(tiny_npz, tmp_path):
    flags = {"optimizer": "frank_wolfe", "constraint": "grid_tv", "radius": 0.05, "kernel_sizes": 3}
    stack = cdbn.train(
        BeliefSettings(dataset=tiny_npz, run_dir=tmp_path, widths=3, **flags | SMALL)
    )
    assert 0.1 < sets.GridTVBall(0.05).usage(stack.blocks[0].kernel) <= 1


@pytest.mark.usefixtures("bare")
def test_a_resnet_learns_within_a_path_bound(tiny_npz, tmp_path):
    flags = SMALL | {"optimizer": "path_cg", "radius": 9, "learning_rate": 0.05, "epochs": 8}
    flags |= {"widths": "4,6", "batch_norm": False}
    stack = constrained.train(ConstrainedSettings(dataset=tiny_npz, run_dir=tmp_path, **flags))
    row = helpers.metrics(tmp_path)["layers"][-1]
    assert 1 >= row["bound_usage"] == pytest.approx(zoo.path_norm(stack) / 9, rel=1e-4)
    assert row["curve"][-1]["loss"] < row["curve"][0]["loss"]


@pytest.mark.parametrize("head", ["next", "conv", "mlp", "vgg_dense"])
@pytest.mark.parametrize("k", [1, 2])
def test_a_pruned_stack_answers_as_if_those_filters_were_silent(head, k):
    designs = [LayerDesign(5, head=head), LayerDesign(3, "invertible")]
    empty = zoo.Stack(zoo.layers.Preprocessing((6, 6), [0.5], [0.3]), class_names=list("abc"))
    stack, (images, _) = (
        helpers.scramble(Architecture(designs, k).extend(empty, 0)),
        helpers.bars(4),
    )
    small = pruned(stack, [1, 4])
    maps = stack.feature_map(images)
    np.testing.assert_allclose(small.feature_map(images), maps[..., [1, 4]], atol=1e-5)
    logits = stack.heads[0](maps * np.float32([0, 1, 0, 0, 1]))
    np.testing.assert_allclose(small.heads[0](maps[..., [1, 4]]), logits, atol=1e-4)


@pytest.mark.parametrize("prune_at", [0.5, 1])
def test_the_next_layer_and_the_export_have_only_the_filters_kept(tiny_npz, tmp_path, prune_at):
    flags = {"optimizer": "frank_wolfe", "constraint": "group", "prune": "0.5,0"}
    stack = helpers.train_tiny(
        tiny_npz, tmp_path, prune_at=prune_at, validation_fraction=0.5, **flags
    )
    assert [tuple(block.kernel.shape[2:]) for block in stack.blocks] == [(1, 2), (2, 6)]
    data = sources.open_data(GreedySettings(dataset=tiny_npz, validation_fraction=0.5).data_spec())
    guesses = stack.predict(data.validation.reader.fetch(data.validation.rows), layer=1).argmax(1)
    row = helpers.metrics(tmp_path)["layers"][0]
    assert row["validation_accuracy"] == np.mean(guesses == data.validation.labels)
    with served(tmp_path / "export/layer_1/1") as call:
        assert call("feature_map", helpers.bars(1)[0])["feature_map"].shape[-1] == 2


@pytest.fixture(scope="module")
def gan_run(tiny_npz, tmp_path_factory):
    run = tmp_path_factory.mktemp("gan")
    inpaint.train(InpaintSettings(dataset=tiny_npz, run_dir=run, **GAN))
    return run


def test_the_discriminator_is_bounded_and_each_epoch_is_scored(gan_run):
    gan, (row,) = zoo.load(gan_run).blocks[0], helpers.metrics(gan_run)["layers"]
    kernels = [weight for weight in gan.discriminator.weights if weight.name == "kernel"]
    assert row["bound_usage"] == pytest.approx(
        float(max(map(sets.SpectralBall(0.5).usage, kernels))), rel=1e-4
    )
    assert row["bound_usage"] <= 1 and len(row["bounds"]) == len(kernels) == 2
    assert all(0 < point["validation_ssim"] < 1 for point in row["curve"])
    assert 5 < row["mean_fill_psnr"] < 20
    assert helpers.check_servable(gan_run / "export/generator/1") <= gan.generator.count_params()
    assert helpers.check_servable(gan_run / "export/layer_1/1") < gan.discriminator.count_params()
    with served(gan_run / "export/generator/1") as call:
        latents = np.random.default_rng(0).uniform(-1, 1, (3, 5)).astype("float32")
        images = call("serving_default", latents)["images"]
    np.testing.assert_allclose(images, zoo.sample(zoo.load(gan_run), 3), atol=1)


@pytest.mark.usefixtures("bare")
def test_a_gan_resumes_on_more_replicas_to_the_same_weights(
    gan_run, tiny_npz, tmp_path, monkeypatch
):
    def interrupted(self):
        saved(self)
        raise KeyboardInterrupt

    saved, flags = fit.Fit._checkpoint, GAN | {"dataset": tiny_npz, "run_dir": tmp_path}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fit.Fit, "_checkpoint", interrupted)
        inpaint.train(InpaintSettings(checkpoint_seconds=0, **flags))
    resumed = inpaint.train(InpaintSettings(replicas=2, **flags))
    helpers.assert_same_weights(resumed, zoo.load(gan_run), 2e-3)


def test_the_search_finds_a_picture_that_the_generator_can_draw(gan_run):
    stack = zoo.load(gan_run)
    helpers.scramble(stack.blocks[0].generator)
    images, hidden = zoo.sample(stack, 6, seed=7), np.tri(9, k=-4, dtype=bool)
    blanked = np.where(hidden[..., None], np.uint8(0), images)
    start, found = (zoo.inpaint(stack, blanked, hidden, steps) for steps in (0, 100))
    np.testing.assert_array_equal(found, zoo.inpaint(stack, images, hidden))
    np.testing.assert_array_equal(found[:, ~hidden], images[:, ~hidden])
    assert np.abs(found - images.astype(int)).mean() < np.abs(start - images.astype(int)).mean() / 3


def test_a_user_inpaints_their_own_files(gan_run, tmp_path):
    folder = helpers.write_folder(tmp_path / "photos", 3, side=20)
    generate.generate(GenerateSettings(model=gan_run, images=folder, output=tmp_path / "out"))
    assert Image.open(tmp_path / "out/b/1.png.completed.png").size == (9, 9)


@pytest.mark.parametrize(
    ("kind", "flags", "cause"),
    [
        (GreedySettings, {"constraint": "l1"}, "no effect"),
        (GreedySettings, {"rate_drops": "3,2"}, "out of order"),
        (GreedySettings, {"optimizer": "path_cg"}, "nobatch_norm"),
        (GreedySettings, {"prune": 0.5, "schedule": "decoupled"}, "sequential"),
        (BeliefSettings, {"optimizer": "path_cg"}, "ReLU"),
        (ConstrainedSettings, {"learning_rate": 3}, "at most 1"),
        (ConstrainedSettings, {"widths": "8,4"}, "shortcuts"),
    ],
)
def test_flags_that_cannot_work_together_are_refused(kind, flags, cause):
    with pytest.raises(FlagError, match=cause):
        kind(**flags)
