"""The devices and workers of a run, and what they compute in."""

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from trainers.settings import LayerwiseSettings
from zoo import InputError

_LOST_WORKER = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
    tf.errors.UnknownError,
)


@dataclasses.dataclass(frozen=True)
class Machine:
    """Where a run computes.

    Attributes:
        strategy: Divides each batch among replicas.
        precision: The dtype of activations in training.
        xla: Whether steps are compiled. That pays on a GPU, and is several times slower on a CPU.
        layer_devices: If not empty, the devices that stages are divided among instead.
    """

    strategy: tf.distribute.Strategy
    precision: str
    summary: str
    xla: bool = False
    layer_devices: tuple[str, ...] = ()
    workers: int = 1
    is_chief: bool = True

    @classmethod
    def create(cls, settings: LayerwiseSettings) -> "Machine":
        """Set TensorFlow's devices up. That has to precede any computation."""
        gpus = tf.config.list_physical_devices("GPU")
        kind, count = (
            ("GPU", settings.replicas or len(gpus)) if gpus else ("CPU", settings.replicas)
        )
        count = count or 1
        workers = _workers()
        if workers > 1 and (settings.placement == "layers" or (kind == "CPU" and count > 1)):
            flag = "--placement=layers" if settings.placement == "layers" else "--replicas on CPUs"
            raise InputError(f"{flag} works within one process. Drop it, or unset TF_CONFIG.")
        _configure(gpus, count)
        precision = _fastest(gpus) if settings.precision == "auto" else settings.precision
        summary = f"{count} {kind} device{'s' * (count > 1)}, {precision}"
        if workers > 1:
            strategy = tf.distribute.MultiWorkerMirroredStrategy()
            summary = f"{workers} workers with {summary}"
            return cls(
                strategy,
                precision,
                summary,
                False,
                (),
                workers,
                strategy.extended.should_checkpoint,
            )
        devices = tuple(device.name for device in tf.config.list_logical_devices(kind))[:count]
        if len(devices) < count:
            raise InputError(
                f"--replicas={count}, but TensorFlow has {len(devices)} {kind} device(s) here. "
                "Ask for fewer or, on CPUs, train before anything else uses TensorFlow."
            )
        if count == 1 or settings.placement == "layers":
            own = devices if count > 1 else ()
            return cls(tf.distribute.get_strategy(), precision, summary, bool(gpus), own)
        reduction = None if gpus else tf.distribute.ReductionToOneDevice()
        return cls(tf.distribute.MirroredStrategy(devices, reduction), precision, summary)

    @property
    def policy(self) -> str:
        return "float32" if self.precision == "float32" else f"mixed_{self.precision}"

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def scope(self, device: str | None = None) -> contextlib.AbstractContextManager[Any]:
        """Where to make variables: on one of `layer_devices`, or on every replica."""
        return tf.device(device) if device else self.strategy.scope()

    def distribute(self, batches: Callable[[slice], tf.data.Dataset], size: int) -> Iterable[Any]:
        """Divide batches of `size` among the replicas. A worker reads only its own slice."""
        edges = np.arange(self.replicas + 1) * size // self.replicas
        local = self.replicas // self.workers

        def dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            own = edges[context.input_pipeline_id * local :][: local + 1]
            share = batches(slice(own[0], own[-1]))
            sizes = [int(stop - start) for start, stop in itertools.pairwise(own)]
            return share if local == 1 else share.rebatch(sizes, drop_remainder=True)

        return self.strategy.distribute_datasets_from_function(dataset)

    def poll(self, value: int) -> np.ndarray:
        """Every worker's value. It waits until all have asked."""
        if self.workers == 1:
            return np.array([value])
        values = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant([value], tf.int64)
        )
        return self.strategy.gather(values, axis=0).numpy()

    @contextlib.contextmanager
    def watching_workers(self) -> Iterator[None]:
        try:
            yield
        except _LOST_WORKER as error:
            if self.workers == 1:
                raise
            raise InputError(
                "Another worker of TF_CONFIG has stopped or cannot be reached. Start all of them "
                "again, and the run resumes."
            ) from error


def _workers() -> int:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster", {})
        count = len(cluster.get("chief", ())) + len(cluster.get("worker", ()))
        if count > 1:
            cluster[config["task"]["type"]][config["task"]["index"]]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            'TF_CONFIG is malformed. Write it as {"cluster": {"worker": ["HOST:PORT", ...]}, '
            '"task": {"type": "worker", "index": 0}}.'
        ) from None
    return max(count, 1)


def _configure(gpus: list[Any], count: int) -> None:
    # Once TensorFlow has computed anything, its devices are fixed. The caller counts them.
    with contextlib.suppress(RuntimeError):
        if gpus:
            tf.config.set_visible_devices(gpus[:count], "GPU")
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)
        elif count > 1:
            (cpu,) = tf.config.list_physical_devices("CPU")
            parts = [tf.config.LogicalDeviceConfiguration()] * count
            tf.config.set_logical_device_configuration(cpu, parts)


def _fastest(gpus: list[Any]) -> str:
    """The narrowest type that the hardware multiplies natively."""
    if gpus:
        details = map(tf.config.experimental.get_device_details, gpus)
        major = min(each.get("compute_capability", (0, 0))[0] for each in details)
        return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
    cpuinfo = Path("/proc/cpuinfo")
    features = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") not in ("0", "false")
    return "bfloat16" if onednn and features & {"avx512_bf16", "amx_bf16"} else "float32"
