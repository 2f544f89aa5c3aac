"""The manual's examples run, its commands parse, and its links lead somewhere."""

import contextlib
import re
import runpy
import shlex
import sys
import warnings

import pytest

from export.cli import command, names
from tests import helpers
from tests.stand_in_server import serving

PAGES = [helpers.ROOT / "README.md", *sorted(helpers.ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each of our commands on a page, as its module and flags."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    pattern = r"(?:python -m (?=export|trainers)|\blayerwise (?=[a-z]))(.*)"
    found = (re.search(pattern, line) for line in lines)
    split = [shlex.split(each[1], comments=True) for each in found if each]
    return [[names.MODULES.get(name, name), *flags] for name, *flags in split]


def run_command(module, *flags):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(sys, "argv", [module, *flags])
        runpy.run_module(module, run_name="__main__")


def run_without_tensorflow(code, desk):
    """A client of an exported file prints a class, and can import neither TensorFlow nor us."""
    barred = dict.fromkeys(("tensorflow", "keras", "zoo", "export", "trainers"))
    process = helpers.start("-c", f"import sys; sys.modules |= {barred}\n{code}", cwd=desk)
    status, output, errors = helpers.finish(process)
    assert status == 0 and output.split()[0] in ("0", "1", "2"), errors


@pytest.fixture(scope="module")
def desk(tmp_path_factory, tiny_npz):
    """A folder with the files that the examples name. Small runs stand in for theirs."""
    desk = tmp_path_factory.mktemp("desk")
    helpers.write_folder(desk / "photos", names="012", side=20, suffix="jpg")
    for name, kind in (("cat.jpg", "JPEG"), ("dog.png", "PNG")):
        (desk / name).write_bytes(helpers.encode(helpers.bars(1, 20, 3)[0][0], kind))
    helpers.train_tiny(tiny_npz, desk / "runs/quickstart-sample")
    for name in ("photos", "photos-photos"):
        (desk / "runs" / name).symlink_to("quickstart-sample")
    with contextlib.chdir(desk):
        run_command("export", "--model=cifar10_greedy", "--output=models")
    return desk


@every_page
def test_its_examples_run(page, desk, monkeypatch):
    monkeypatch.chdir(desk)
    for module, *flags in commands(page):
        if module.startswith("export"):
            run_command(module, *flags)
    for code in blocks(page, "python"):
        if re.search("onnxruntime|ai_edge_litert", code):
            run_without_tensorflow(code, desk)
            continue
        with contextlib.ExitStack() as servers:
            if "localhost" in code:
                ports = servers.enter_context(serving(desk / "models/layer_3"))
                for usual, port in zip((8500, 8501), ports, strict=True):
                    code = code.replace(f"localhost:{usual}", f"127.0.0.1:{port}")
            exec(compile(code, page.name, "exec"), {})


@every_page
def test_its_commands_have_real_flags(page, monkeypatch):
    parsed = []
    monkeypatch.setattr(
        command, "run", lambda _, kind, __: parsed.append(command.parse(kind, sys.argv[1:]))
    )
    for each in commands(page):
        run_command(*each)
    assert len(parsed) == len(commands(page))


@every_page
def test_its_links_lead_somewhere(page):
    prose = "".join(page.read_text().split("```")[::2])
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
