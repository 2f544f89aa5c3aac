import os

import pytest

from tests import pictures
from zoo import InputError, outputs
from zoo.pictures.listing import Walk, listed


def test_files_and_folders_are_listed_once_or_refused(tmp_path):
    found = pictures.write(tmp_path / "a/b", {"1": b"", "2": b""})
    (tmp_path / "no suffix").touch()
    (tmp_path / "empty").mkdir()
    sources = [found[1], tmp_path / "a", tmp_path / "no suffix"]
    assert listed(sources) == [*found[::-1], str(tmp_path / "no suffix")]
    for name, cause in (("gone", "does not exist"), ("empty", "has no pictures")):
        with pytest.raises(InputError, match=f"{name} {cause}"):
            listed([tmp_path / name])


def test_find_skips_litter_and_does_not_follow_links_in_circles(tmp_path):
    kept = ["B [1].JPG", "é/deep/a b.png"]
    for name in [*kept, "._a.jpg", "notes.txt", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "é/again").symlink_to(tmp_path)
    assert list(Walk().find(tmp_path)) == [str(tmp_path / name) for name in kept]


def test_a_raw_file_counts_as_a_picture_only_where_it_has_no_readable_twin(tmp_path):
    for name in ("1.JPG", "1.CR2", "2.CR2"):
        (tmp_path / name).touch()
    said = []
    assert listed([tmp_path], said.append) == [str(tmp_path / n) for n in ("1.JPG", "2.CR2")]
    assert said[0].startswith("Left out 1 file with a readable picture")


def test_our_own_pictures_are_listed_only_where_there_are_no_others(tmp_path):
    with outputs.writing(tmp_path / "made/sample_1.png") as draft:
        draft.touch()
    (tmp_path / "mine.png").touch()
    assert listed([tmp_path]) == [str(tmp_path / "mine.png")]
    assert listed([tmp_path / "made"]) == [str(tmp_path / "made/sample_1.png")]


def test_a_folder_that_cannot_be_listed_is_named(tmp_path, monkeypatch):
    (tmp_path / "private").mkdir()
    scandir = os.scandir

    def guarded(folder):
        if str(folder).endswith("private"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(InputError, match="private cannot be listed: Permission denied"):
        listed([tmp_path])
