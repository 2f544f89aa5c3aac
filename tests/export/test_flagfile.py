import pytest

from export.cli import flagfile
from export.cli.settings import FlagError


def read(tmp_path, line):
    (tmp_path / "mine.cfg").write_text(f"--flip\n{line}\n--seed=1", encoding="utf-8")
    return flagfile.read(tmp_path / "mine.cfg", valued={"run_dir"})


@pytest.mark.parametrize(
    "line",
    [
        "--run_dir",
        "--flagfile # none",
        "--run_dir=\u201cmy run\u201d",
        '--run_dir=runs/"my run"',
        "--run_dir=a // a note",
        "--run_dir=a ; a note",
        "--run_dir=a \\",
        "--run_dir=a -seed=2",
    ],
)
def test_a_line_with_two_readings_is_refused(line, tmp_path):
    with pytest.raises(FlagError, match=r"mine.cfg, line 2"):
        read(tmp_path, line)


@pytest.mark.parametrize("value", ["Ann's photos - 2020", "Ann\u2019s", "a//b;c#d", "-1"])
def test_a_plain_value_is_kept(value, tmp_path):
    assert read(tmp_path, f"--run_dir={value}")[1] == f"--run_dir={value}"
