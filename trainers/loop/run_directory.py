"""A run on disk: who may write to it, what it was started with, and what it has finished.

`metrics.json` is the record of finished layers, and is written after their stack and exports.
Whatever else a killed process left is replaced when the same work is finished again.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import filelock
import tensorflow as tf

import zoo
from export.cli import command, flagfile
from export.cli.settings import FlagError, spell
from trainers.data import sources
from trainers.loop import checkpoint
from trainers.settings import DataSettings, LayerwiseSettings
from zoo import InputError, Stack, storage
from zoo.pictures.listing import RUN_FILES

S = TypeVar("S", bound=LayerwiseSettings)

FORMAT = 2
_NESTED_FILES = ("checkpoints/latest.npz", "export/models.config")


def path_for(settings: LayerwiseSettings) -> Path:
    """`--run_dir`, or its default. A run with another seed than the one there goes beside it."""
    if settings.run_dir:
        return Path(settings.run_dir).absolute()
    usual = sources.default_folder(settings.experiment, settings.dataset).absolute()
    beside, flags = usual.with_name(f"{usual.name}-seed{settings.seed}"), usual / "flags.cfg"
    taken = flags.is_file() and f"--seed={settings.seed}" not in flagfile.read(flags)
    return beside if taken or beside.is_dir() else usual


class RunDirectory:
    """Every worker reads it, and only the `writer` changes it.

    Attributes:
        origin: The contents of `run.json`, and empty until a run has begun.
    """

    def __init__(self, path: Path, writer: bool) -> None:
        self.path = path
        self.writer = writer
        self.checkpoint = path / "checkpoints" / "latest.npz"
        self.export = path / "export"
        self.metrics: dict[str, Any] = {"layers": []}
        self.origin: dict[str, Any] = {}
        self._tensorboard: Any = None

    @contextlib.contextmanager
    def opened(self, overwrite: bool = False) -> Iterator[None]:
        """Hold the directory. One that no run began in is left as it was found."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--run_dir={self.path} is a file. Name a folder.")
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        if self.writer and not overwrite and not self._is_run():
            self._refuse_users_files()
        with self._locked() if self.writer else contextlib.nullcontext():
            try:
                self.read()
                yield
            finally:
                if self.writer and not self._is_run():
                    (self.path / ".lock").unlink(missing_ok=True)
                    for folder in created:
                        with contextlib.suppress(OSError):
                            folder.rmdir()

    def _is_run(self) -> bool:
        """Whether it has a `run.json` that another program did not write. It may be damaged."""
        try:
            return "format" in json.loads((self.path / "run.json").read_bytes())
        except (ValueError, TypeError):
            return (self.path / "flags.cfg").exists()
        except OSError:
            return False

    def _refuse_users_files(self) -> None:
        taken = sorted(path.name for path in self.path.iterdir() if RUN_FILES.fullmatch(path.name))
        taken += [name for name in _NESTED_FILES if (self.path / name).exists()]
        taken += [path.name for path in self.path.glob(".lock") if path.stat().st_size]
        if taken:
            raise InputError(
                f"{self.path} is not a run, and its {taken[0]} would be replaced. Use another "
                "--run_dir, or give --overwrite."
            )

    def _locked(self) -> contextlib.AbstractContextManager[Any]:
        try:
            return filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another process is running in {self.path}. Wait for it, or use another --run_dir."
            ) from None

    def read(self) -> None:
        """Load `origin` and `metrics`, if a run has begun here."""
        if not self._is_run():
            return
        self.origin = self._json("run.json")
        if self.origin["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{self.path} has format {self.origin['format']}, and this release reads formats "
                f"up to {FORMAT}. Upgrade layerwise-zoo."
            )
        if self.origin["format"] == 1:
            self.origin["split"] = "listing"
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
        stored = self.origin and self.checkpoint.exists()
        position = checkpoint.read_position(self.checkpoint) if stored else None
        return position if position and position.start == done else None

    @property
    def done(self) -> int:
        """How many layers have finished, not counting those of a base."""
        return sum(not row["base"] for row in self.metrics["layers"])

    @property
    def begun(self) -> int:
        """How many layers have finished or have a checkpoint."""
        position = self.position(self.done)
        return position.stop if position else self.done

    @property
    def split_by_listing(self) -> bool:
        """Whether it has trained on splits that format 1 chose, and so has to keep them."""
        return bool(self.begun) and self.origin["split"] == "listing"

    def stored(self, kind: type[S]) -> S:
        """The settings that it last ran with."""
        if self.origin["trainer"] != kind.trainer:
            raise InputError(
                f"{self.path} is a run of {self.origin['trainer']}. Use another --run_dir, with "
                "this one as its --base."
            )
        try:
            stored = command.parse(kind, [f"--flagfile={self.path / 'flags.cfg'}"])
        except FlagError as error:
            raise InputError(f"The flags that {self.path} stored cannot be used: {error}") from None
        return dataclasses.replace(stored, fit=stored.fit or "crop")

    def check(self, settings: LayerwiseSettings, origin: dict[str, str] | None = None) -> None:
        """Refuse what would change the layers that are finished or under way.

        `origin` holds digests of what the flags only locate: the data set and the base. Until
        those are known, flags whose defaults may depend on them are not compared.
        """
        if not (begun := self.begun):
            return
        stored = self.stored(type(settings))
        differences = [
            f"--{name}={spell(getattr(stored, name))} (now {spell(getattr(settings, name))})"
            for name, each in settings.flags().items()
            if not each.about.free
            and (origin or name in DataSettings.flags() or getattr(settings, name) is not None)
            and stored.deciding(name, begun) != settings.deciding(name, begun)
        ]
        changed = {
            k for k, digest in (origin or {}).items() if self.origin.get(k, digest) != digest
        }
        for name, keys in (("base", {"base"}), ("dataset", {"dataset", "pictures"})):
            if changed & keys:
                was, now = spell(getattr(stored, name)), spell(getattr(settings, name))
                change = f"now {now}" if was != now else "whose contents have changed"
                differences.insert(0, f"--{name}={was} ({change})")
        if differences:
            raise InputError(
                f"{self.path} was trained with {', '.join(differences)}. Restore that, or use "
                "another --run_dir."
            )

    def begin(self, settings: LayerwiseSettings, origin: dict[str, str]) -> None:
        """Mark the directory as this run's, and record what it starts from."""
        if self.writer and not self.origin:
            # What --overwrite replaces must never be read as this run's.
            for name in (_NESTED_FILES[0], storage.STACK_FILE, "metrics.json"):
                (self.path / name).unlink(missing_ok=True)
        split = "listing" if self.split_by_listing else "content"
        self.origin = {"format": FORMAT, "trainer": settings.trainer, "split": split} | origin
        if self.writer:
            flags = flagfile.render(dataclasses.replace(settings, overwrite=False))
            storage.write_text(self.path / "run.json", json.dumps(self.origin))
            storage.write_text(self.path / "flags.cfg", flags)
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
