"""An engine's answers for any number of files, a batch at a time."""

from collections.abc import Iterator

from export import engines
from export.cli import console
from export.cli.shared import FolderSettings
from export.engines import Engine
from export.portable.graph import Arrays
from zoo import InputError
from zoo.pictures.listing import listed
from zoo.pictures.reading import stream_views


def answers(engine: Engine, settings: FolderSettings) -> Iterator[tuple[list[str], Arrays]]:
    """Yield paths with their outputs, while other threads decode. Unreadable files are skipped."""
    paths, done = listed([settings.images], console.say), 0
    engine = engines.for_files(engine, paths, settings.precision)
    size = settings.batch_size or engine.batch_size
    with console.Progress("Pictures", len(paths)) as progress:
        for batch, views in stream_views(paths, engine.view, size, console.skip, engine.is_exact):
            yield batch, engine.run({"images": views})
            progress.advance(len(batch))
            done += len(batch)
    if not done:
        raise InputError(f"--images={settings.images} has no picture that can be read. Check it.")
    if done < len(paths):
        console.say(f"Skipped {len(paths) - done:,} of {len(paths):,} files.")
