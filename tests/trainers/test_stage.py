import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import top_k_accuracy_score

from trainers.loop.plan import Plan
from trainers.loop.working_copy import balanced
from trainers.methods.supervised import SupervisedStage
from trainers.settings import GreedySettings
from trainers.wiring.optimizers import optimization_of
from zoo.layers import AuxiliaryHead
from zoo.scoring import accuracy

INPUTS = np.random.default_rng(0).normal(size=(4, 1, 1, 5)).astype("float32")
LABELS = np.array([0, 2, 1, 2], "int32")


def linear_stage(plan, policy="float32", **flags):
    head = AuxiliaryHead(3, grid=1, dtype=policy)
    head.build(INPUTS.shape)
    settings = GreedySettings(optimizer="sgd", **flags)
    group = optimization_of(settings).group([], head, plan)
    return SupervisedStage([], head, plan.task.loss(settings.label_smoothing), [group], plan)


def test_the_papers_sgd_against_numpy():
    flags = {"weight_decay": 0.3, "rate_drops": 1, "rate_drop_factor": 0.2, "label_smoothing": 0.1}
    stage = linear_stage(Plan(4, 2, 4, False), **flags)
    x = np.c_[INPUTS.reshape(4, 5), np.ones(4)]
    weights = np.vstack(stage.head.get_weights()).astype(float)
    targets = 0.9 * np.eye(3)[LABELS] + 0.1 / 3
    for epoch, rate in enumerate([0.1, 0.02]):
        stage.start_epoch(epoch)
        velocity = 0
        for _ in range(2):
            stage.step(INPUTS, LABELS)
            velocity = (
                0.9 * velocity + x.T @ (softmax(x @ weights, 1) - targets) / 4 + 0.3 * weights
            )
            weights -= rate * velocity
    np.testing.assert_allclose(np.vstack(stage.head.get_weights()), weights, atol=1e-6)


@pytest.mark.parametrize("overflowing", [0, 1])
def test_one_replicas_overflow_skips_the_step_on_all(overflowing):
    strategy = tf.distribute.MirroredStrategy(
        ["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice()
    )
    with strategy.scope():
        stage = linear_stage(Plan(4, 4, 8, True), "mixed_float16")
    before = stage.head.get_weights()
    inputs = strategy.experimental_distribute_values_from_function(
        lambda replica: INPUTS * (1000 if replica.replica_id_in_sync_group == overflowing else 0.01)
    )
    tf.function(lambda: strategy.run(stage.step, (inputs, LABELS)))()
    np.testing.assert_equal(stage.head.get_weights(), before)
    assert dict(stage.named_variables())[f"loss_scale/{stage.head.name}/dynamic_scale"] == 2**14
    assert stage.groups[0].scale_loss(1.0) == 2**14


@given(st.integers(0, 99), st.integers(1, 5))
def test_top_k_agrees_with_scikit_learn(seed, top):
    rng = np.random.default_rng(seed)
    probabilities, labels = rng.random((30, 8)), rng.integers(8, size=30)
    expected = top_k_accuracy_score(labels, probabilities, k=top, labels=range(8))
    assert accuracy(probabilities, labels, top) == pytest.approx(expected)


def test_ties_and_nans_earn_no_credit():
    assert accuracy(np.full((4, 4), 0.25), np.arange(4)) == 0.25
    assert accuracy(np.full((9, 9), np.nan), np.arange(9), top=5) == 0


@given(st.lists(st.integers(1, 50), min_size=1, max_size=7), st.integers(1, 4))
def test_layers_are_divided_as_evenly_as_any_cut_could(costs, parts):
    runs = balanced(costs, parts)
    assert runs == sorted(runs) and runs[-1] < parts
    every = itertools.combinations_with_replacement(range(parts), len(costs))
    assert np.bincount(runs, costs).max() == min(np.bincount(cut, costs).max() for cut in every)
