"""A run on disk: who may write to it, what it was started with, and what it has finished.

`metrics.json` is the record of finished layers, and is written after their stack and exports.
Whatever else a killed process left is replaced when the same work is finished again.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import tensorflow as tf

import zoo
from export.cli import command, flagfile
from export.cli.settings import spell
from trainers.loop import checkpoint
from trainers.settings import LayerwiseSettings
from zoo import InputError, Stack, storage

FORMAT = 1
_CONTENTS = ("flags.cfg", "metrics.json", storage.STACK_FILE, "checkpoints", "export/models.config")


class RunDirectory:
    """Every worker reads it, and only the `writer` changes it."""

    def __init__(self, path: Path, writer: bool) -> None:
        self.path = path
        self.writer = writer
        self.checkpoint = path / "checkpoints" / "latest.npz"
        self.export = path / "export"
        self.metrics: dict[str, Any] = {"layers": []}
        self._origin: dict[str, Any] = {}
        self._tensorboard: Any = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the directory. One that no run began in is left as it was found."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--run_dir={self.path} is a file. Name a folder.")
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked() if self.writer else contextlib.nullcontext():
            try:
                self._read()
                yield
            finally:
                if self.writer and not (self.path / "run.json").exists():
                    (self.path / ".lock").unlink(missing_ok=True)
                    for folder in created:
                        with contextlib.suppress(OSError):
                            folder.rmdir()

    def _locked(self) -> contextlib.AbstractContextManager[Any]:
        try:
            return filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another process is running in {self.path}. Wait for it, or use another --run_dir."
            ) from None

    def _read(self) -> None:
        if not (self.path / "run.json").exists():
            if self.writer and (taken := [n for n in _CONTENTS if (self.path / n).exists()]):
                raise InputError(
                    f"{self.path} is not a run, and its {taken[0]} would be overwritten. "
                    "Use another --run_dir."
                )
            return
        self._origin = self._json("run.json")
        if self._origin.get("format") != FORMAT:
            raise InputError(
                f"{self.path} has format {self._origin.get('format')}, and this release reads "
                f"format {FORMAT}. Upgrade layerwise-zoo."
            )
        if (self.path / "metrics.json").exists() or (self.path / storage.STACK_FILE).exists():
            self.metrics = self._json("metrics.json")

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_text(encoding="utf-8")))
        except (ValueError, TypeError, FileNotFoundError):
            raise InputError(
                f"{self.path / name} is missing or damaged. Restore it, or use another --run_dir."
            ) from None

    def position(self, done: int) -> checkpoint.Position | None:
        """Where the checkpoint is, unless it belongs to the `done` finished layers."""
        position = checkpoint.read_position(self.checkpoint) if self.checkpoint.exists() else None
        return position if position and position.start == done else None

    def check(self, settings: LayerwiseSettings, origin: dict[str, str]) -> None:
        """Refuse what would change the layers that are finished or under way.

        `origin` holds digests of what the flags only locate: the data set and the base.
        """
        done = sum(not row["base"] for row in self.metrics["layers"])
        position = self.position(done)
        begun = position.stop if position else done
        if not begun:
            return
        if self._origin["trainer"] != settings.trainer:
            raise InputError(
                f"{self.path} is a run of {self._origin['trainer']}. Use another --run_dir, with "
                "this one as its --base."
            )
        stored = command.parse(type(settings), [f"--flagfile={self.path / 'flags.cfg'}"])
        differences = [
            f"--{name}={spell(getattr(stored, name))} (now {spell(getattr(settings, name))})"
            for name, each in settings.flags().items()
            if not each.about.free
            and stored.deciding(name, begun) != settings.deciding(name, begun)
        ]
        for name, digest in origin.items():
            if self._origin[name] != digest:
                was, now = spell(getattr(stored, name)), spell(getattr(settings, name))
                change = f"now {now}" if was != now else "whose contents have changed"
                differences.insert(0, f"--{name}={was} ({change})")
        if differences:
            raise InputError(
                f"{self.path} was trained with {', '.join(differences)}. Restore that, or use "
                "another --run_dir."
            )

    def begin(self, settings: LayerwiseSettings, origin: dict[str, str]) -> None:
        if self.writer:
            marks = {"format": FORMAT, "trainer": settings.trainer}
            storage.write_text(self.path / "run.json", json.dumps(marks | origin))
            storage.write_text(self.path / "flags.cfg", flagfile.render(settings))
            self.write_metrics()

    def log(self, group: str, scalars: dict[str, float], step: int) -> None:
        """Write a point of each curve for TensorBoard."""
        if not self.writer:
            return
        self._tensorboard = self._tensorboard or tf.summary.create_file_writer(
            str(self.path / "tensorboard")
        )
        with self._tensorboard.as_default(step):
            for name, value in scalars.items():
                tf.summary.scalar(f"{group}/{name}", value)
        self._tensorboard.flush()

    def finished_stack(self) -> Stack | None:
        layers = len(self.metrics["layers"])
        stack = zoo.load(self.path) if layers else None
        return stack.up_to(layers) if stack and stack.depth > layers else stack

    def write_stack(self, stack: Stack) -> None:
        if self.writer:
            with storage.replacing(self.path / storage.STACK_FILE) as draft:
                stack.save(draft)

    def write_metrics(self) -> None:
        if self.writer:
            storage.write_text(self.path / "metrics.json", json.dumps(self.metrics, indent=1))

    def drop_checkpoint(self) -> None:
        if self.writer:
            self.checkpoint.unlink(missing_ok=True)
