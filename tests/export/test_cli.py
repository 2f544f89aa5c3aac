import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.cli import command, flagfile
from export.cli.settings import FlagError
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
