"""What a command may add to the usual steps of `trainers.wiring.run.train`."""

from typing import Any

from trainers.data.options import Framing
from trainers.data.preparing import Prepared
from trainers.loop.listener import Listener
from trainers.loop.run_directory import RunDirectory
from trainers.settings import LayerwiseSettings


class Extension[S: LayerwiseSettings]:
    """Adds nothing. A subclass overrides the steps that concern it, which come in this order."""

    def settled(self, settings: S, run: RunDirectory) -> S:
        """Return the settings with whatever a file that they name decides, or refuse that file."""
        return settings

    def framing(self, settings: S) -> Framing:
        """Return how pictures are brought to one shape."""
        return settings.framing()

    def record(self, prepared: Prepared) -> dict[str, Any]:
        """Return further entries of `run.json`, or refuse the data."""
        return {}

    def listeners(self) -> list[Listener]:
        """Return the listeners that follow the standard ones."""
        return []
