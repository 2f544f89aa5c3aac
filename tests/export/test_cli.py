import contextlib
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.cli import command, console, flagfile
from export.cli.settings import FlagError, Settings
from tests import helpers
from trainers.settings import GreedySettings

CLEAN = GreedySettings(dataset="my photos", widths=(8, 16), flip=True, experiment="mine")


def parse_file(tmp_path, text, *arguments):
    (tmp_path / "mine.cfg").write_bytes(text if isinstance(text, bytes) else text.encode())
    return command.parse(GreedySettings, [*arguments, f"--flagfile={tmp_path}/mine.cfg"])


@pytest.mark.parametrize(
    "text",
    [
        "--dataset=my photos\n--widths=8,16\n--flip",
        "\ufeff--dataset=my photos\r\n\r\n--widths=8,16\r\n--flip=True\r\n",
        "# A note\n  --dataset='my photos'  # quoted\n--widths=8, 16 # two\n--flip # on\n",
        '--dataset "my photos"\n--widths = 8,16,\n--flip true\n// A note',
    ],
)
def test_a_flagfile_as_people_write_it(text, tmp_path):
    assert parse_file(tmp_path, text) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no flags"),
        ("--flip\nepochs=3", "line 2"),
        ("--seed=1 --flip", "line 1"),
        ("--run_dir=photos #2", "line 1"),
        ("--dataset='open", "line 1"),
        ("--flagfile=mine.cfg", "includes itself"),
        ("--flagfile=absent.cfg", "no file absent.cfg"),
        ("--flip".encode("utf-16"), "UTF-8"),
        ("--epoch=3", "Did you mean: epochs"),
        ("--widths=8,x", "--widths cannot be 'x'"),
        ("--batch_size=0", "at least 2"),
        ("--learning_rate=nan", "--learning_rate"),
        ("--head=linear", "one of next, conv"),
        ("--epochs=1,2,3,4", "4 values for 3 layers"),
        ("--placement=layers", "--schedule=decoupled"),
        ("--head=next,none", "last layer, 3, none"),
        ("--head=none,next\n--prune=0.5", "a head on every layer"),
    ],
)
def test_a_bad_flagfile_is_refused_with_its_cause(text, message, tmp_path):
    with pytest.raises(FlagError, match=message):
        parse_file(tmp_path, text)


def test_the_command_line_overrides_a_later_flagfile(tmp_path):
    assert parse_file(tmp_path, "--seed=1\n--flip", "--seed", "2", "--noflip").seed == 2


def test_a_boolean_followed_by_a_word_is_not_taken_as_true():
    with pytest.raises(FlagError, match="'false' belongs to no flag"):
        command.parse(GreedySettings, ["--flip", "false"])


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    assert parse_file(tmp_path, "--run_dir=~/runs").run_dir == "/home/someone/runs"


@given(st.text("ab #'\"\\=-$é", min_size=1, max_size=12), st.floats(1e-9, 10))
def test_rendered_settings_read_back(tmp_path_factory, name, rate):
    settings = GreedySettings(dataset=name, learning_rate=rate, epochs=(0.5, 2), bias=(True, False))
    assert parse_file(tmp_path_factory.mktemp("flags"), flagfile.render(settings)) == settings


def test_bundled_configs_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = command.parse(GreedySettings, ["--flagfile=configs/vgg11_end_to_end.cfg"])
    assert (settings.experiment, settings.image_size) == ("vgg11_end_to_end", (224, 224))


@pytest.mark.parametrize("module", helpers.COMMANDS)
@pytest.mark.parametrize(("flag", "status"), [("--help", 0), ("--nonsense", 2)])
def test_help_and_flag_errors_do_not_wait_for_tensorflow(module, flag, status):
    actual, output, errors = helpers.finish(helpers.start("-X", "importtime", "-m", module, flag))
    assert actual == status
    assert "tensorflow" not in errors and "numpy" not in errors
    assert "--flagfile" in output if flag == "--help" else "nonsense" in errors.splitlines()[-1]
    assert f"python -m {module} " in (output or errors.splitlines()[-1])


@pytest.mark.parametrize(
    ("argument", "cure"),
    [
        ("--learning_rate=0,05", "0.05 for one number, or 0.0,5.0 for two"),
        ("--learning_rate=0,1", "0.1 for one"),
        ("--learning_rate=2,5e-4", "2.5e-4 for one"),
        ("--learning_rate=0.1,0,01", "0.01 for one"),
        ("--learning_rate=0,1, 0,01", "0.01 for one"),
        ("--epochs=1,05", "1.05 for one"),
        ("--learning_rate=1,0", "1.0 for one"),
        ("--weight_decay=0,01", "a point for decimals"),
        ("--widths=1,024", "Give 1024"),
        ("--run_dir=gs://bucket/run", "--run_dir=gs://bucket/run is a URL"),
        ("--dataset=s3://bucket/photos", "Give a local path"),
        ("--flagfile=https://example.invalid/a.cfg", "--flagfile=.* is a URL"),
    ],
)
def test_a_value_that_would_be_misread_is_refused(argument, cure):
    with pytest.raises(FlagError, match=cure):
        command.parse(GreedySettings, [argument])


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("prune", "0,0.5", (0, 0.5)),
        ("prune", "0.5,0,0", (0.5, 0, 0)),
        ("epochs", "2,5", (2, 5)),
        ("epochs", "10,100", (10, 100)),
        ("learning_rate", "0,1e-05", (0, 1e-5)),
        ("learning_rate", "1e-3,5e-4", (1e-3, 5e-4)),
        ("learning_rate", "0.0,5", (0, 5)),
        ("serving_root", "gs://bucket/models", "gs://bucket/models"),
        ("dataset", "mnist:3.0.1", "mnist:3.0.1"),
    ],
)
def test_a_value_that_only_looks_like_those_is_kept(name, text, value, tmp_path):
    settings = command.parse(GreedySettings, [f"--{name}={text}", "--experiment=mine"])
    assert getattr(settings, name) == value
    assert parse_file(tmp_path, flagfile.render(settings)) == settings


def test_a_runs_stored_list_is_never_ambiguous(tmp_path):
    (tmp_path / "run.json").touch()
    (tmp_path / "flags.cfg").write_text("--learning_rate=0,1")
    stored = command.parse(GreedySettings, [f"--flagfile={tmp_path}/flags.cfg"])
    assert stored.learning_rate == (0, 1)


def test_work_goes_on_when_the_reader_of_its_output_leaves(monkeypatch):
    reading, writing = os.pipe()
    left = []

    def work(_):
        console.say("read")
        left.append(console.reader_has_left())
        os.close(reading)
        print("a library's own line", flush=True)
        console.say("unread")
        left.append(console.reader_has_left())

    with os.fdopen(writing, "w") as pipe, contextlib.redirect_stdout(pipe):
        monkeypatch.setattr(sys, "argv", ["command"])
        command.run(work, Settings, "")
    assert left == [False, True]
