"""Which files a command may replace, and what a replaced file keeps."""

import concurrent.futures
import errno
import os
import shutil

import pytest

from zoo import InputError, outputs, storage


def write(path, text="ours"):
    with outputs.writing(path) as draft:
        draft.write_text(text)
    return path


def test_our_output_is_ours_until_it_is_edited(tmp_path):
    kept, edited, removed = (write(tmp_path / name) for name in ("é\n.csv", "b.csv", "c.csv"))
    edited.write_text("mine")
    os.utime(edited, (0, 0))
    removed.unlink()
    assert outputs.written_in(tmp_path) == {kept.name}
    outputs.check([kept, removed, tmp_path / "new/d.csv"], overwrite=False)
    with pytest.raises(InputError, match=r"b\.csv exists.*--overwrite"):
        outputs.check([kept, edited], overwrite=False)
    outputs.check([edited], overwrite=True)


def test_a_copied_folder_keeps_its_record(tmp_path):
    write(tmp_path / "first/a.csv")
    shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copyfile)
    assert outputs.written_in(tmp_path / "second") == {"a.csv"}
    assert outputs.written_in(tmp_path) == set()


def test_a_damaged_line_spoils_no_other(tmp_path):
    (tmp_path / outputs.RECORD).write_bytes(b'\xff\n7\n[]\n["a.csv", 4')
    write(tmp_path / "a.csv")
    assert outputs.written_in(tmp_path) == {"a.csv"}


def test_writers_share_a_folder(tmp_path):
    names = {f"{number}.png" for number in range(40)}
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(write, [tmp_path / name for name in names]))
    assert outputs.written_in(tmp_path) == names


def test_output_that_was_made_read_only_is_kept(tmp_path):
    write(tmp_path / "a.csv").chmod(0o444)
    with pytest.raises(InputError, match=r"read-only.*--overwrite"):
        outputs.check([tmp_path / "a.csv"], overwrite=False)


def test_a_link_stands_for_its_target(tmp_path):
    (target := tmp_path / "target.csv").write_text("mine")
    (link := tmp_path / "link.csv").symlink_to(target)
    with pytest.raises(InputError, match="--overwrite"):
        outputs.check([link], overwrite=False)
    write(link)
    outputs.check([link], overwrite=False)
    assert link.is_symlink() and target.read_text() == "ours"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("folder", "is a folder"),
        ("pipe", "no ordinary file"),
        ("input/a.csv", "is no folder"),
        ("input", "is an input"),
        ("soft", "is an input"),
        ("hard", "is an input"),
    ],
)
def test_what_even_overwrite_does_not_replace(name, cause, tmp_path):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    source = write(tmp_path / "input")
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    with pytest.raises(InputError, match=cause):
        outputs.check([tmp_path / name], overwrite=True, inputs=[source])


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_no_more_open(mode, tmp_path):
    (path := write(tmp_path / "a.csv")).chmod(mode)
    with storage.replacing(path) as draft:
        draft.write_text("new")
        assert not draft.stat().st_mode & 0o077 & ~mode
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


@pytest.mark.parametrize(
    ("error", "blamed"),
    [
        (OSError(errno.EACCES, "Permission denied", "other"), "other"),
        (OSError(errno.EPIPE, "Broken pipe"), None),
        (OSError(errno.ENOSPC, "No space left on device"), "a.csv"),
    ],
)
def test_an_error_names_the_file_that_caused_it(error, blamed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError) as raised, outputs.writing("a.csv"):
        raise error
    assert raised.value.filename == blamed and not list(tmp_path.iterdir())
