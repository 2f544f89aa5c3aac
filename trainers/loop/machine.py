"""The devices and workers of a run, and what they compute in."""

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from export.cli import console, processor
from trainers.loop import nvidia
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
    def create(
        cls,
        batch_size: int,
        replicas: int | None = None,
        precision: str = "auto",
        by_layers: bool = False,
    ) -> Machine:
        """Check a request against the devices, and set them up. Call it before any computation.

        Args:
            batch_size: The batch that the replicas will share.
            replicas: How many GPUs to use, by default all; or, without any, logical CPU devices.
            precision: `float32`, `bfloat16`, `float16`, or `auto` for the best that they have.
            by_layers: Whether each device gets stages of its own, and not a share of the batch.
        """
        gpus, workers = tf.config.list_physical_devices("GPU"), _workers()
        kind, count = "GPU" if gpus else "CPU", replicas or len(gpus) or 1
        _check_replicas(len(gpus), count, workers, by_layers)
        check_batch(batch_size, 1 if by_layers else count * workers)
        if gpus:
            precision = nvidia.precision_for(gpus[:count], precision)
        else:
            _notice_idle_gpus(count)
            best = "bfloat16" if processor.has_bfloat16() else "float32"
            precision = best if precision == "auto" else precision
        _configure(gpus, count)
        summary = f"{count} {kind} device{'s' * (count > 1)}, {precision}"
        if workers > 1:
            strategy = _across_workers(bool(gpus))
            return cls(
                strategy,
                precision,
                f"{workers} workers with {summary}",
                workers=workers,
                is_chief=strategy.extended.should_checkpoint,
            )
        devices = tuple(device.name for device in tf.config.list_logical_devices(kind))[:count]
        if len(devices) < count:
            raise InputError(
                f"--replicas={count}, but TensorFlow has {len(devices)} {kind} device(s) here. "
                "Ask for fewer or, on CPUs, train before anything else uses TensorFlow."
            )
        if count == 1 or by_layers:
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


def check_batch(size: int, replicas: int) -> None:
    """Refuse a batch that would leave a replica without an example."""
    if size < replicas:
        raise InputError(
            f"A batch of {size} cannot be shared by {replicas} replicas. "
            "Raise --batch_size, or lower --replicas."
        )


def _workers() -> int:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster", {})
        count = len(cluster.get("chief", ())) + len(cluster.get("worker", ()))
        if count > 1:
            cluster[config["task"]["type"]][config["task"]["index"]]
    except ValueError, LookupError, TypeError, AttributeError:
        raise InputError(
            'TF_CONFIG is malformed. Write it as {"cluster": {"worker": ["HOST:PORT", ...]}, '
            '"task": {"type": "worker", "index": 0}}.'
        ) from None
    return max(count, 1)


def _check_replicas(gpus: int, count: int, workers: int, by_layers: bool) -> None:
    if workers > 1 and (by_layers or (not gpus and count > 1)):
        flag = "--placement=layers" if by_layers else "--replicas on CPUs"
        raise InputError(f"{flag} works within one process. Drop it, or unset TF_CONFIG.")
    if 0 < gpus < count:
        raise InputError(f"--replicas={count}, but TensorFlow has {gpus} GPU(s) here. Lower it.")


def _notice_idle_gpus(count: int) -> None:
    """Warn of a GPU that cannot be used, and stop if --replicas seems to ask for several."""
    if not (cause := nvidia.why_unusable()):
        return
    cure = "If you mean to use the CPU, set CUDA_VISIBLE_DEVICES=-1."
    if count > 1:
        raise InputError(f"--replicas={count}, but {cause} {cure}")
    console.warn(f"TRAINING ON THE CPU. {cause} {cure}")


def _across_workers(on_gpus: bool) -> tf.distribute.Strategy:
    # Unless NCCL is asked for, gradients go from GPU to GPU through the hosts, by gRPC.
    kinds = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=kinds.NCCL if on_gpus else kinds.AUTO
    )
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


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
