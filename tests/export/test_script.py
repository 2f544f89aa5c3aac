"""The `layerwise` console script."""

import pkgutil
import sys
import tomllib

import pytest

from export.cli import names
from tests import helpers

PROJECT = tomllib.loads((helpers.ROOT / "pyproject.toml").read_text())["project"]
main = pkgutil.resolve_name(PROJECT["scripts"]["layerwise"])


@pytest.fixture
def layerwise(monkeypatch, capsys, recwarn):
    """Run the script in this process. Gives its exit status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["/somewhere/bin/layerwise", *arguments])
        try:
            main()
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


def test_every_command_is_in_the_script():
    files = [*helpers.ROOT.glob("trainers/*.py"), *helpers.ROOT.glob("export/*.py")]
    modules = {f"{p.parent.name}.{p.stem}" for p in files if "command.run(" in p.read_text()}
    assert modules == set(names.MODULES.values())


def test_the_commands_are_listed_without_tensorflow(layerwise):
    status, output, errors = helpers.finish(helpers.start("-X", "importtime", "-m", "trainers"))
    assert status == 0 and "tensorflow" not in errors and "numpy" not in errors
    listed = dict(line.split(maxsplit=1) for line in output.splitlines() if line.startswith(" "))
    assert list(listed) == list(names.MODULES) and listed["predict"].startswith("Classify")
    assert layerwise("--help") == (0, output, "")


@pytest.mark.parametrize("name", names.MODULES)
def test_help_and_errors_name_the_command_as_it_was_typed(name, layerwise):
    status, output, _ = layerwise(name, "--help")
    assert status == 0 and output.startswith(f"Usage: layerwise {name} [")
    assert "trainers." not in output
    status, _, errors = layerwise(name, "--nonsense")
    assert status == 2 and errors.endswith(f" layerwise {name} --help lists the flags.\n")


def test_other_commands_are_named_in_that_form_too_but_paths_are_not(layerwise):
    assert layerwise("cdbn", "--patience=1")[2].endswith("Use layerwise greedy.\n")
    paths = "runs/trainers.greedy, --run_dir=trainers.cdbn, trainers.greedy.cfg and export.zip."
    assert names.reworded(paths) == paths


@pytest.mark.parametrize(
    ("word", "cure"),
    [("gredy", "is layerwise greedy;"), ("Predict", "is layerwise predict;"), ("--flip", "first")],
)
def test_an_unknown_command_gets_one_line(word, cure, layerwise):
    status, output, errors = layerwise(word)
    assert (status, output, errors.count("\n")) == (2, "", 1) and cure in errors
