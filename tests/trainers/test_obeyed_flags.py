"""Every optimizer flag is obeyed or refused, whichever layers train together."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import zoo
from export.cli import command
from tests import helpers
from trainers import greedy
from trainers.listeners.bounds import bounds_of
from trainers.loop.plan import Plan
from trainers.loop.working_copy import WorkingCopy
from trainers.settings import BeliefSettings, ConstrainedSettings, GreedySettings, InpaintSettings
from trainers.wiring import run as wiring
from trainers.wiring.constrained import constrained_method
from trainers.wiring.greedy import greedy_method
from trainers.wiring.optimizers import with_defaults
from zoo import constraints as sets

FIXTURES = helpers.ROOT / "tests/fixtures/format_1"
IMAGES, LABELS = helpers.bars(12)
INPUTS, LABELS = (IMAGES / 64 - 1.5).astype("float32"), LABELS.astype("int32")
TWO_LAYERS = {"widths": "3,3", "k": 1, "precision": "float32", "initialization": "uniform"}


@pytest.fixture(autouse=True)
def _no_listeners(monkeypatch):
    monkeypatch.setattr(wiring, "standard_listeners", lambda *_: [])


def working_copy(make_method, settings, plan):
    empty = zoo.Stack(zoo.layers.Preprocessing((9, 9), [0], [1]), class_names=list("abc"))
    method = make_method(settings)
    stack, sizes = method.extend(empty, range(method.next_stop(0)))
    return WorkingCopy(wiring.machine_of(settings), method, stack, sizes, plan)


def step(copy):
    """Step every stage, and return the top one's loss."""
    maps = INPUTS
    for stage in copy.stages:
        maps, sums = stage.step(maps, LABELS)
    return sums["loss"] / len(LABELS)


def kernel_changes(copy):
    before = [block.kernel.numpy() for block in copy.stack.blocks]
    step(copy)
    return [np.abs(b.kernel - old).max() for b, old in zip(copy.stack.blocks, before, strict=True)]


TOGETHER = [{"schedule": "decoupled"}, {"schedule": "end_to_end"}, {"head": "none,conv"}]


@pytest.mark.parametrize("together", TOGETHER)
@pytest.mark.parametrize("head_optimizer", [None, "sgd"])
def test_layers_that_train_together_keep_their_own_bounds(together, head_optimizer):
    flags = {"optimizer": "frank_wolfe", "constraint": "nuclear,l1", "radius": "0.5,0.7"}
    flags |= {"learning_rate": "0.1,0.2", "head_optimizer": head_optimizer}
    copy = working_copy(
        greedy_method, GreedySettings(**TWO_LAYERS | flags | together), Plan(9, 9, 12, False)
    )
    step(copy)
    bounds = {name: x for stage in copy.stages for name, x in bounds_of(stage)["bounds"].items()}
    for block, ball in zip(
        copy.stack.blocks, (sets.NuclearBall(0.5), sets.L1Ball(0.7)), strict=True
    ):
        assert 0.5 < ball.usage(block.kernel) <= 1 + 1e-5
        assert bounds[block.kernel.path]["usage"] == pytest.approx(float(ball.usage(block.kernel)))


@pytest.mark.parametrize("together", TOGETHER)
def test_layers_that_train_together_keep_their_own_rates_and_steps(together):
    flags = {"optimizer": "adam", "learning_rate": "0.01,0.001", "rate_drops": 5}
    plan = Plan(2, 1, 12, False, layer_steps=(1, 2))
    copy = working_copy(greedy_method, GreedySettings(**TWO_LAYERS | flags | together), plan)
    # Adam's first step moves each weight by its rate.
    assert kernel_changes(copy) == pytest.approx([0.01, 0.001], rel=0.01)
    assert kernel_changes(copy) == pytest.approx([0, 0.001], rel=0.01)


@pytest.mark.usefixtures("bare")
def test_a_run_gives_each_layer_its_own_epochs(tiny_npz, tmp_path):
    flags = TWO_LAYERS | {"schedule": "decoupled", "optimizer": "adam", "max_examples": 20}
    short, long = (
        helpers.train_tiny(tiny_npz, tmp_path / epochs, epochs=epochs, **flags)
        for epochs in ("1", "1,2")
    )
    np.testing.assert_allclose(short.blocks[0].kernel, long.blocks[0].kernel, atol=1e-6)
    assert [row["epochs"] for row in helpers.metrics(tmp_path / "1,2")["layers"]] == [1, 2]


def test_a_drop_clears_the_momentum_of_the_heads_optimizer():
    flags = {"optimizer": "sgd", "head_optimizer": "sgd", "rate_drops": 1}
    copy = working_copy(greedy_method, GreedySettings(**TWO_LAYERS | flags), Plan(2, 1, 12, False))
    step(copy)
    (stage,) = copy.stages
    momentums = [each for name, each in stage.named_variables() if name.endswith("momentum")]
    assert len(momentums) > len(stage.groups[0].weights) and all(map(np.any, momentums))
    stage.start_epoch(1)
    assert not any(map(np.any, momentums))


@pytest.mark.parametrize(
    ("method", "kind", "flags"),
    [
        (greedy_method, GreedySettings, {"optimizer": "path_sgd", "widths": 8}),
        (greedy_method, GreedySettings, {"optimizer": "path_cg", "widths": 8}),
        (constrained_method, ConstrainedSettings, {"optimizer": "frank_wolfe", "widths": 16}),
        (constrained_method, ConstrainedSettings, {"optimizer": "sgd", "widths": 8, "units": 3}),
        (
            constrained_method,
            ConstrainedSettings,
            {"optimizer": "orthogonal", "widths": 4, "units": 15},
        ),
    ],
)
def test_the_defaults_learn_without_batch_norm(method, kind, flags):
    settings = kind(batch_norm=False, precision="float32", label_smoothing=0, **flags)
    copy = working_copy(method, settings, Plan(80, 80, 12, False))
    traced = tf.function(lambda: step(copy), autograph=False)
    losses = [float(traced()) for _ in range(80)]
    # Once its few pictures are fitted exactly, steps of a fixed length follow rounding errors.
    fitted = next((step for step, loss in enumerate(losses) if loss < 1e-3), None)
    assert max(losses[:fitted]) < 3 * losses[0] and losses[-1] < 0.5


@pytest.mark.parametrize(
    ("settings", "adaptive"),
    [
        (ConstrainedSettings(batch_norm=False), True),
        (ConstrainedSettings(network="dense"), True),
        (ConstrainedSettings(batch_norm=False, learning_rate=0.01), False),
        (ConstrainedSettings(batch_norm=False, step_rule="classic"), False),
        (GreedySettings(batch_norm=False, optimizer="adam"), False),
        (GreedySettings(), False),
    ],
)
def test_steps_are_adaptive_only_without_batch_norm_and_without_a_rate(settings, adaptive):
    resolved = with_defaults(settings)
    assert resolved.adaptive == adaptive and with_defaults(resolved) == resolved


@pytest.mark.usefixtures("bare")
def test_clipped_steps_are_the_same_on_any_number_of_replicas(tiny_npz, tmp_path):
    flags = TWO_LAYERS | {"widths": 3, "batch_norm": False, "weight_decay": 2, "epochs": 0.5}
    one, two = (helpers.train_tiny(tiny_npz, tmp_path / n, replicas=n, **flags) for n in "12")
    helpers.assert_same_weights(one, two, 1e-4)


PATHS = {"optimizer": "path_cg", "batch_norm": False}
BOUNDED = {"optimizer": "frank_wolfe"}


@pytest.mark.parametrize(
    ("kind", "flags", "name"),
    [
        (GreedySettings, {"warmup": 0.2, "rate_drops": 2}, "warmup"),
        (GreedySettings, {"rate_drop_factor": 0.5}, "rate_drop_factor"),
        (GreedySettings, {"prune_at": 0.5}, "prune_at"),
        (GreedySettings, {"head_widths": 8}, "head_widths"),
        (GreedySettings, BOUNDED | {"atom_size": 2}, "atom_size"),
        (GreedySettings, BOUNDED | {"constraint": "none", "radius": 2}, "radius"),
        (GreedySettings, BOUNDED | {"constraint": "network_tv", "prune": 0.5}, "prune"),
        (GreedySettings, PATHS | {"schedule": "end_to_end", "radius": "1.5,2.5"}, "radius"),
        (GreedySettings, PATHS | {"head": "conv,none,conv", "epochs": "1,1,2"}, "epochs"),
        (ConstrainedSettings, PATHS | {"radius": "1.5,2.5"}, "radius"),
        (ConstrainedSettings, {"network": "dense", "units": 2}, "units"),
        (InpaintSettings, {"constraint": "l1,linf"}, "constraint"),
        (BeliefSettings, {"kinds": "dense", "pool_sizes": 3}, "pool_sizes"),
    ],
)
def test_a_flag_that_would_not_be_obeyed_is_named(kind, flags, name):
    assert {message.split()[0] for message in kind(**flags).unobeyed(0)} == {f"--{name}"}


@pytest.mark.usefixtures("bare")
def test_such_a_flag_stops_a_new_run(tiny_npz, tmp_path):
    with pytest.raises(zoo.InputError, match="--prune_at has no effect without --prune"):
        helpers.train_tiny(tiny_npz, tmp_path, prune_at=0.5)


def resumed(name, tmp_path, *more):
    run = shutil.copytree(FIXTURES / "optimizers" / name, tmp_path / name)
    flags = f"--flagfile={run}/flags.cfg", f"--dataset={FIXTURES}/data.npz", f"--run_dir={run}"
    return greedy.train(command.parse(GreedySettings, [*flags, *more]))


@pytest.mark.parametrize("name", ["end_to_end", "default_rate"])
def test_a_run_of_format_1_keeps_its_steps_and_its_idle_flags(name, tmp_path):
    expected = np.load(FIXTURES / "optimizers/expected.npz")[name]
    np.testing.assert_allclose(resumed(name, tmp_path).blocks[0].kernel, expected, atol=1e-4)


def test_a_run_of_format_1_keeps_its_classic_steps_when_no_rate_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr(wiring, "grow", lambda setup, method, listeners: method.optimization)
    optimization = resumed("default_rate", tmp_path, "--learning_rate=auto")
    assert optimization.rates.peaks == (0.1,) and optimization.clip_norm is None


def test_a_decoupled_run_of_format_1_ends_within_the_bounds_that_it_asked_for(tmp_path):
    blocks = resumed("decoupled", tmp_path).blocks
    for block, ball in zip(blocks, (sets.L1Ball(7), sets.NuclearBall(0.5)), strict=True):
        assert 0.3 < ball.usage(block.kernel) <= 1 + 1e-5
