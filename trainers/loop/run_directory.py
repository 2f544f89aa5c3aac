"""A run on disk: who may write to it, what it was started with, and what it has finished.

`metrics.json` is the record of finished layers, and is written after their stack and exports.
Whatever else a killed process left is replaced when the same work is finished again.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock

import zoo
from trainers.loop import checkpoint
from zoo import InputError, Stack, storage
from zoo.pictures.listing import RUN_FILES

FORMAT = 2
FLAGS_FILE = "flags.cfg"
_NESTED_FILES = ("checkpoints/latest.npz", "export/models.config")
# The keys in `run.json` of the digests of each thing that a run starts from.
_DIGESTS = {"base": {"base"}, "network": {"network"}, "dataset": {"dataset", "pictures"}}


class Choice(NamedTuple):
    """One of the choices that a run was started with.

    Attributes:
        shown: Its value, as a message gives it.
        effect: As much of that value as affects the layers that have begun.
    """

    shown: str
    effect: object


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
        self.feature_cache = path / "feature_cache"
        self.metrics: dict[str, Any] = {"layers": []}
        self.origin: dict[str, Any] = {}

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
        except ValueError, TypeError:
            return (self.path / FLAGS_FILE).exists()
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
        except ValueError, TypeError, FileNotFoundError:
            raise InputError(
                f"{self.path / name} is missing or damaged. Restore it, or use another --run_dir."
            ) from None

    def position(self, done: int) -> checkpoint.Position | None:
        """Where the checkpoint is, unless it belongs to the `done` finished layers."""
        stored = self.origin and self.checkpoint.exists()
        position = checkpoint.read_position(self.checkpoint) if stored else None
        return position if position and position.start <= done < position.stop else None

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

    def check_trainer(self, trainer: str) -> None:
        """Refuse to continue a run that another trainer began."""
        if self.origin["trainer"] != trainer:
            raise InputError(
                f"{self.path} is a run of {self.origin['trainer']}. Use another --run_dir, with "
                "this one as its --base."
            )

    def check_unchanged(
        self,
        was: Mapping[str, Choice],
        now: Mapping[str, Choice],
        digests: Mapping[str, str],
        prefix: str = "",
    ) -> None:
        """Refuse what would change the layers that are finished or under way.

        Args:
            was: The choices that the run has stored, by name.
            now: The present ones.
            digests: Those of the data and of any base or network, if they are known yet.
            prefix: What a message writes before each name.
        """
        differences = [
            f"{prefix}{name}={was[name].shown} (now {choice.shown})"
            for name, choice in now.items()
            if name in was and was[name].effect != choice.effect
        ]
        changed = {key for key, digest in digests.items() if self.origin.get(key, digest) != digest}
        for name, keys in _DIGESTS.items():
            if changed & keys and name not in was:
                differences.insert(0, f"another {name}")
            elif changed & keys:
                old, new = was[name].shown, now[name].shown
                change = f"now {new}" if old != new else "whose contents have changed"
                differences.insert(0, f"{prefix}{name}={old} ({change})")
        if differences:
            raise InputError(
                f"{self.path} was trained with {', '.join(differences)}. Restore that, or use "
                "another --run_dir."
            )

    def begin(self, trainer: str, origin: Mapping[str, Any], flags: str) -> None:
        """Mark the directory as a run of this trainer, and record what it starts from.

        Args:
            trainer: The module that runs it.
            origin: Further entries of `run.json`, the digests among them.
            flags: The text of `flags.cfg`.
        """
        if self.writer and not self.origin:
            # What --overwrite replaces must never be read as this run's.
            for name in (_NESTED_FILES[0], storage.STACK_FILE, "metrics.json"):
                (self.path / name).unlink(missing_ok=True)
        split = "listing" if self.split_by_listing else "content"
        self.origin = {"format": FORMAT, "trainer": trainer, "split": split, **origin}
        if self.writer:
            storage.write_text(self.path / "run.json", json.dumps(self.origin))
            storage.write_text(self.path / FLAGS_FILE, flags)
            self.write_metrics()

    def finished_stack(self) -> Stack | None:
        """Load the layers that `metrics.json` records, if there are any."""
        layers = len(self.metrics["layers"])
        stack = zoo.load(self.path) if layers else None
        return stack.up_to(layers) if stack and stack.depth > layers else stack

    def write_stack(self, stack: Stack) -> None:
        """Replace the stored stack."""
        if self.writer:
            with storage.replacing(self.path / storage.STACK_FILE) as draft:
                stack.save(draft)

    def write_metrics(self) -> None:
        """Replace `metrics.json` with `metrics`."""
        if self.writer:
            storage.write_text(self.path / "metrics.json", json.dumps(self.metrics, indent=1))

    def drop_checkpoint(self) -> None:
        """Delete the checkpoint, once its layers are recorded."""
        if self.writer:
            self.checkpoint.unlink(missing_ok=True)
