"""Complete partly hidden pictures with a belief network or a GAN, or draw new ones from it."""

from export.cli import command
from trainers.settings import GenerateSettings


def generate(settings: GenerateSettings) -> None:
    # Imported here, so that --help and flag errors do not wait for TensorFlow.
    from trainers.drawing import painting

    (painting.complete_files if settings.images else painting.write_samples)(settings)


if __name__ == "__main__":
    command.run(generate, GenerateSettings, __doc__)
