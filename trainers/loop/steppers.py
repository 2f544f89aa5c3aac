"""Two ways to spread a step over devices. Both compute the same thing."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import tensorflow as tf

from trainers.loop.machine import Machine
from trainers.loop.stage import Stage, Sums
from zoo.types import Tensor

Prefix = Callable[[Tensor], Tensor]


class Stepper(Protocol):
    def step(self) -> None:
        """Start one update of every stage, on the next batch."""

    def collect(self) -> list[list[Sums]]:
        """Wait for the steps started so far, and return their sums by step and stage."""

    def close(self) -> None:
        """Let go of the input pipeline and any threads."""


def _through(
    prefix: Prefix | None, stages: Sequence[Stage], maps: Tensor, labels: Tensor
) -> tuple[Tensor, list[Sums]]:
    maps = prefix(maps) if prefix else maps
    sums: list[Sums] = []
    for stage in stages:
        maps, own = stage.step(maps, labels)
        sums.append(own)
        if stage is not stages[-1]:
            # The next stage waits for this one's update, which frees its activations.
            with tf.control_dependencies([tf.identity(w.value) for w in stage.trainable_weights]):
                maps = tf.nest.map_structure(tf.identity, maps)
    return maps, sums


class SharedBatch:
    """Each replica has every stage, and a share of the batch."""

    def __init__(
        self, machine: Machine, prefix: Prefix, stages: Sequence[Stage], batches: Iterable[Any]
    ) -> None:
        def replica(images: Tensor, labels: Tensor) -> list[Sums]:
            return _through(prefix, stages, images, labels)[1]

        if machine.xla:
            replica = tf.function(replica, jit_compile=True, autograph=False)

        def step(iterator: Any) -> list[Sums]:
            sums = machine.strategy.run(replica, next(iterator))
            return tf.nest.map_structure(lambda s: machine.strategy.reduce("SUM", s, None), sums)

        self._step = tf.function(step, autograph=False)
        self._iterator = iter(batches)
        self._started: list[list[Sums]] = []

    def step(self) -> None:
        self._started.append(self._step(self._iterator))

    def collect(self) -> list[list[Sums]]:
        done, self._started = self._started, []
        return done

    def close(self) -> None:
        del self._iterator


class Pipeline:
    """Each device has stages of its own, and a thread that hands its maps on to the next.

    While one device works on a batch, the one before it is already on a later batch. No gradient
    comes back, so nothing is stale and nothing waits.
    """

    def __init__(
        self,
        machine: Machine,
        prefix: Prefix,
        stages: Sequence[Stage],
        devices: Sequence[str],
        batches: Iterable[Any],
    ) -> None:
        self._parts: list[tuple[ThreadPoolExecutor, Callable[[Future[Any]], Any]]] = []
        for device, placed in itertools.groupby(zip(devices, stages, strict=True), lambda p: p[0]):
            own = [stage for _, stage in placed]
            part = _part(device, None if self._parts else prefix, own, machine.xla)
            self._parts.append((ThreadPoolExecutor(1), part))
        self._iterator = iter(batches)
        self._started: list[Future[Any]] = []

    def step(self) -> None:
        in_flight = 2 * len(self._parts)
        if len(self._started) >= in_flight:
            self._started[-in_flight].result()
        work: Future[Any] = Future()
        work.set_result((*next(self._iterator), []))
        for thread, part in self._parts:
            work = thread.submit(part, work)
        self._started.append(self._parts[-1][0].submit(lambda: work.result()[2]))

    def collect(self) -> list[list[Sums]]:
        done, self._started = self._started, []
        return [work.result() for work in done]

    def close(self) -> None:
        for thread, _ in self._parts:
            thread.shutdown()
        del self._iterator


def _part(
    device: str, prefix: Prefix | None, stages: Sequence[Stage], xla: bool
) -> Callable[[Future[Any]], Any]:
    @tf.function(jit_compile=xla, autograph=False)
    def through(maps: Tensor, labels: Tensor) -> tuple[Tensor, list[Sums]]:
        return _through(prefix, stages, maps, labels)

    def part(before: Future[Any]) -> tuple[Tensor, Tensor, list[Sums]]:
        maps, labels, sums = before.result()
        with tf.device(device):
            maps, own = through(maps, labels)
        return maps, labels, sums + own

    return part
