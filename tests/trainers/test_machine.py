"""What a run makes of its processor and GPUs before it reads any data. The GPUs are mocks."""

import importlib.metadata
import json
import os
import tomllib
from unittest import mock

import pytest
import tensorflow as tf
from packaging.requirements import Requirement

from export.cli import processor
from tests import helpers
from trainers.loop import machine, nvidia
from trainers.settings import GreedySettings
from trainers.wiring.run import machine_of
from zoo import InputError

V100, A100 = (
    {"device_name": name, "compute_capability": (major, 0)}
    for name, major in (("Tesla V100", 7), ("A100", 8))
)
CLUSTER = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 0}}


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """A machine with no GPU, whose /proc/cpuinfo, PCI bus and programs are in this folder."""
    monkeypatch.setattr(processor, "_CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(nvidia, "_PCI", tmp_path)
    with mock.patch.dict(os.environ, {"PATH": str(tmp_path)}, clear=True):
        yield tmp_path


def install_cudnn(monkeypatch, version):
    absent = None if version else importlib.metadata.PackageNotFoundError
    lookup = mock.Mock(return_value=version, side_effect=absent)
    monkeypatch.setattr(importlib.metadata, "version", lookup)


def plug_in(monkeypatch, *gpus, cudnn="9.10.2.21"):
    """Give TensorFlow these GPUs, and a strategy for several workers that reaches none."""
    install_cudnn(monkeypatch, cudnn)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: list(gpus))
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: gpu)
    monkeypatch.setattr(machine, "_configure", mock.Mock())
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", mock.Mock())
    os.environ["TF_CONFIG"] = json.dumps(CLUSTER)


@pytest.mark.parametrize(
    ("features", "chosen", "expected"),
    [("avx avx2", None, "1"), ("avx avx2", "0", "0"), ("asimd", None, None)],
)
def test_onednn_is_on_with_avx2_unless_the_user_chose(features, chosen, expected, host):
    (host / "cpuinfo").write_text(f"flags : {features}")
    os.environ |= {"TF_ENABLE_ONEDNN_OPTS": chosen} if chosen else {}
    processor.prefer_onednn()
    assert os.environ.get("TF_ENABLE_ONEDNN_OPTS") == expected


@pytest.mark.parametrize(
    ("features", "environment", "precision"),
    [
        ("avx2 avx512_bf16", {}, "bfloat16"),
        ("avx2 avx512_bf16", {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}, "bfloat16"),
        ("avx2 avx512_bf16", {"ONEDNN_MAX_CPU_ISA": "avx2"}, "float32"),
        ("avx2 avx512_bf16", {"DNNL_MAX_CPU_ISA": "AVX512_CORE"}, "float32"),
        ("avx2 avx512_bf16", {"TF_ENABLE_ONEDNN_OPTS": "False"}, "float32"),
        ("avx2", {}, "float32"),
    ],
)
def test_the_default_precision_is_one_that_onednn_may_use(
    features, environment, precision, host, capsys
):
    (host / "cpuinfo").write_text(f"flags : {features}")
    os.environ |= environment
    assert machine_of(GreedySettings()).precision == precision
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("driver", "cudnn", "visible", "cause"),
    [
        (None, None, None, "NVIDIA GPU: its driver does not answer"),
        ("550.54", None, None, "Tesla V100: its CUDA libraries are not installed"),
        ("550.54", "9.10.2", "3", "CUDA_VISIBLE_DEVICES=3 names none"),
        ("470.82", "9.10.2", None, "driver 470.82"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_named_with_the_cause(
    driver, cudnn, visible, cause, host, monkeypatch, capsys
):
    (host / "card").mkdir()
    (host / "card/vendor").write_text("0x10de\n")
    (host / "card/class").write_text("0x030200\n")
    if driver:
        (host / "nvidia-smi").write_text(f"#!/bin/sh\necho 'Tesla V100, {driver}'")
        (host / "nvidia-smi").chmod(0o755)
    install_cudnn(monkeypatch, cudnn)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    # TensorFlow reads the variable as it first lists its devices, which it has done by now.
    os.environ |= {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    machine_of(GreedySettings())
    assert cause in capsys.readouterr().err
    with pytest.raises(InputError, match=f"--replicas=2.*{cause}"):
        machine_of(GreedySettings(replicas=2))
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    assert machine_of(GreedySettings(replicas=2)).replicas == 2
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cudnn", "cause"),
    [
        ({"replicas": 3}, "9.10.2", "--replicas=3, but TensorFlow has 2 GPU"),
        ({"batch_size": 3}, "9.10.2", "batch of 3 cannot be shared by 4 replicas"),
        ({"precision": "bfloat16"}, "9.10.2", "the Tesla V100 has. Give float16"),
        ({}, "9.11.0", "cuDNN 9.11 and later do not run on the Tesla V100"),
    ],
)
def test_gpus_are_checked_before_any_worker_is_waited_for(flags, cudnn, cause, monkeypatch):
    plug_in(monkeypatch, A100, V100, cudnn=cudnn)
    with pytest.raises(InputError, match=cause):
        machine_of(GreedySettings(**flags))
    tf.distribute.MultiWorkerMirroredStrategy.assert_not_called()


@pytest.mark.parametrize(("replicas", "precision"), [(1, "bfloat16"), (2, "float16")])
def test_workers_use_nccl_and_the_precision_of_the_gpus_in_use(replicas, precision, monkeypatch):
    plug_in(monkeypatch, A100, V100)
    assert machine_of(GreedySettings(replicas=replicas)).precision == precision
    options = tf.distribute.MultiWorkerMirroredStrategy.call_args.kwargs["communication_options"]
    assert options.implementation.name == "NCCL"


def test_the_gpu_extra_and_tensorflow_agree_on_a_cudnn_that_runs_on_a_v100():
    project = tomllib.loads((helpers.ROOT / "pyproject.toml").read_text())["project"]
    lines = [*project["optional-dependencies"]["gpu"], *importlib.metadata.requires("tensorflow")]
    ranges = [each.specifier for each in map(Requirement, lines) if "cudnn" in each.name]
    versions = ["9.10.2.21", "9.11.0.98"]
    assert [all(v in allowed for allowed in ranges) for v in versions] == [True, False]
