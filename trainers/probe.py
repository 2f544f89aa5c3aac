"""Measure how separable the classes are at each layer of a stack, and plot that against depth."""

from export.cli import command
from trainers.settings import ProbeSettings


def probe(settings: ProbeSettings) -> list[dict[str, float]]:
    """Write probe.csv and probe.png, and return the rows: a layer and each probe's accuracy."""
    # Imported here, so that --help and flag errors do not wait for TensorFlow.
    from trainers.probing.separability import measure

    return measure(settings)


if __name__ == "__main__":
    command.run(probe, ProbeSettings, __doc__)
