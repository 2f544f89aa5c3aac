"""The same weights on any devices and workers, and by any schedule's either placement."""

import dataclasses
import json
import signal
import socket
import threading

import numpy as np
import pytest

import zoo
from tests import helpers
from tests.helpers import metrics, train_tiny
from trainers.loop import steppers
from trainers.loop.machine import Machine

pytestmark = pytest.mark.usefixtures("unexported", "bare")

# Plain SGD, since an orthogonalised step would hide a gradient of the wrong scale.
SGD = {"optimizer": "sgd", "weight_decay": 0.01, "initialization": "uniform", "batch_size": 7}
ROUNDING = 2e-4


@pytest.fixture(scope="module")
def alone(tiny_npz, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    train_tiny(tiny_npz, folder, **SGD)
    return folder


@pytest.fixture(scope="module")
def joined(tiny_npz, tmp_path_factory):
    return train_tiny(tiny_npz, tmp_path_factory.mktemp("joined"), schedule="end_to_end", **SGD)


def assert_same_run(folder, other):
    helpers.assert_same_weights(zoo.load(folder), zoo.load(other), ROUNDING)
    for ours, theirs in zip(metrics(folder)["layers"], metrics(other)["layers"], strict=True):
        assert ours["accuracy"] == theirs["accuracy"]
        assert ours["curve"] == [pytest.approx(point, abs=ROUNDING) for point in theirs["curve"]]


def test_two_devices_with_uneven_shares(alone, tiny_npz, tmp_path):
    train_tiny(tiny_npz, tmp_path, replicas=2, **SGD)
    assert_same_run(tmp_path, alone)


def test_the_default_optimizer_on_two_devices(tiny_npz, tmp_path):
    for replicas in (1, 2):
        train_tiny(tiny_npz, tmp_path / str(replicas), replicas=replicas, max_layers=1)
    assert_same_run(tmp_path / "1", tmp_path / "2")


def workers(flags, *commands):
    with socket.socket() as one, socket.socket() as other:
        for each in (one, other):
            each.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    pairs = zip(commands, configs, strict=True)
    return [helpers.start(*command, *flags, TF_CONFIG=json.dumps(c)) for command, c in pairs]


def test_two_workers_resume_after_one_is_killed(alone, tiny_npz, tmp_path):
    flags = helpers.tiny_flags(tiny_npz, tmp_path, checkpoint_seconds=0, **SGD)
    plain = "-m", "trainers.greedy"
    doomed = (
        "-c",
        helpers.SABOTAGE,
        "trainers.loop.steppers:SharedBatch",
        "step",
        20,
        int(signal.SIGKILL),
    )
    chief, other = map(helpers.finish, workers(flags, plain, doomed))
    assert other[0] == -signal.SIGKILL
    assert chief[0] == 1 and "Another worker" in chief[2] and "Traceback" not in chief[2]
    chief, other = map(helpers.finish, workers(flags, plain, plain))
    assert (chief[0], other[0]) == (0, 0), chief[2] + other[2]
    assert "Layer 2: resuming at step 6" in chief[1]
    assert_same_run(tmp_path, alone)


def test_a_run_resumes_on_another_number_of_devices(alone, tiny_npz, tmp_path, monkeypatch):
    steps, step = [], steppers.SharedBatch.step

    def interrupted(self):
        steps.append(step(self))
        if len(steps) == 4:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(steppers.SharedBatch, "step", interrupted)
        train_tiny(tiny_npz, tmp_path, replicas=3, **SGD)
    train_tiny(tiny_npz, tmp_path, **SGD)
    assert_same_run(tmp_path, alone)


def test_the_compiled_step_of_a_single_gpu(alone, tiny_npz, tmp_path, monkeypatch):
    create = Machine.create
    monkeypatch.setattr(Machine, "create", lambda *a: dataclasses.replace(create(*a), xla=True))
    train_tiny(tiny_npz, tmp_path, **SGD)
    assert_same_run(tmp_path, alone)


@pytest.mark.parametrize(("precision", "replicas"), [("float16", 2), ("bfloat16", 1)])
def test_half_precision_learns_what_float32_does(precision, replicas, alone, tiny_npz, tmp_path):
    stack = train_tiny(
        tiny_npz, tmp_path, precision=precision, replicas=replicas, max_layers=1, **SGD
    )
    assert {weight.dtype for weight in stack.weights} == {"float32"}
    ours, exact = (metrics(folder)["layers"][0]["curve"] for folder in (tmp_path, alone))
    assert ours[-1]["loss"] == pytest.approx(exact[-1]["loss"], rel=0.15)


def test_decoupled_layers_get_no_gradient_from_above(alone, tiny_npz, tmp_path):
    stack = train_tiny(tiny_npz, tmp_path, schedule="decoupled", **SGD)
    helpers.assert_same_weights(stack.up_to(1), zoo.load(alone).up_to(1), ROUNDING)


@pytest.mark.parametrize(
    "flags", [{}, {"schedule": "decoupled", "placement": "layers", "replicas": 2}], ids=str
)
def test_a_layer_without_a_head_trains_end_to_end_with_the_next(flags, joined, tiny_npz, tmp_path):
    stack = train_tiny(tiny_npz, tmp_path, head="none,next", max_layers=3, **flags, **SGD)
    assert stack.headed_layers == [2, 3]
    helpers.assert_same_weights(stack.up_to(2), joined, ROUNDING)
    assert [row["accuracy"] is None for row in metrics(tmp_path)["layers"]] == [True, False, False]


def test_end_to_end_layers_do_and_both_schedules_learn(tiny_npz, tmp_path):
    kernels = []
    for schedule in ("decoupled", "end_to_end"):
        stack = train_tiny(tiny_npz, tmp_path / schedule, schedule=schedule, epochs=10, **SGD)
        assert metrics(tmp_path / schedule)["layers"][1]["accuracy"] > 0.9
        kernels.append(stack.blocks[0].kernel.numpy())
    assert np.abs(kernels[0] - kernels[1]).max() > 0.01


def test_devices_with_their_own_layers_overlap_and_change_nothing(tiny_npz, tmp_path, monkeypatch):
    train_tiny(tiny_npz, tmp_path / "together", schedule="decoupled", **SGD)
    meeting, devices, make = threading.Barrier(2, timeout=60), [], steppers._part

    def meeting_part(device, prefix, stages, xla):
        part, calls = make(device, prefix, stages, xla), []
        devices.append(stages[0].trainable_weights[0].value.device[-5:])

        def met(before):
            # The first device's second batch and the second's first must be under way at once.
            calls.append(before.result())
            if len(calls) == (2 if prefix else 1):
                meeting.wait()
            return part(before)

        return met

    monkeypatch.setattr(steppers, "_part", meeting_part)
    flags = {"schedule": "decoupled", "placement": "layers", "replicas": 2}
    train_tiny(tiny_npz, tmp_path / "apart", **flags, **SGD)
    assert devices == ["CPU:0", "CPU:1"]
    assert_same_run(tmp_path / "apart", tmp_path / "together")


def test_a_malformed_cluster_is_named(tiny_npz, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{cluster}")
    with pytest.raises(zoo.InputError, match="TF_CONFIG is malformed"):
        train_tiny(tiny_npz, tmp_path)
