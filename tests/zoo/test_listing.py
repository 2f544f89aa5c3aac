import pytest

from tests import pictures
from zoo import InputError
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
