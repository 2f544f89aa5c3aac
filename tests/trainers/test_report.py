import html.parser
import shlex
import string

import numpy as np
import pytest

from export.cli import command
from export.data.readers import Arrays
from export.data.splits import Split
from tests import helpers
from trainers.report import mistakes
from trainers.settings import GreedySettings
from zoo.assessment import assess
from zoo.pictures.view import View
from zoo.tasks import Classes

pytestmark = pytest.mark.usefixtures("unexported")

NAMES = ("<script>alert(1)", "a & $b$", '"><img src=x>')


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts += [text.strip()] * bool(text.strip())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    helpers.write_folder(root / "it's <b>/train", 24, NAMES)
    helpers.write_folder(root / "it's <b>/val", 6, NAMES[::-1])
    flags = {"optimizer": "frank_wolfe", "learning_rate": 0.03, "image_size": 8}
    helpers.train_tiny(root / "it's <b>", root / "run", **flags)
    return root / "run"


def test_the_page_loads_nothing_and_names_stay_text(run):
    page = Page(run / "report.html")
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    assert all(each["src"].startswith("data:image/") for tag, each in page.tags if tag == "img")
    assert {*NAMES, "greedy on it's <b>", "Layer 1's filters", "Constraints"} <= set(page.texts)
    assert f"{NAMES[2]}/0.png" in page.texts[page.texts.index("Worst mistakes") :]


def test_its_figures_are_the_runs(run):
    texts, rows = Page(run / "report.html").texts, helpers.metrics(run)["layers"]
    assert f"{rows[-1]['accuracy']:.1%}" in texts
    assert all(f"{row['accuracy']:.2%}" in texts for row in rows)


def test_its_command_gives_the_same_settings(run):
    _, _, module, *flags = shlex.split(Page(run / "report.html").texts[-1])
    stored = command.parse(GreedySettings, [f"--flagfile={run}/flags.cfg"])
    assert module == "trainers.greedy"
    assert command.parse(GreedySettings, [*flags, f"--run_dir={run}"]) == stored


def test_confusions_are_a_matrix_for_few_classes_and_a_list_for_many():
    test = Split.whole(Arrays(np.zeros((5, 2, 2, 1), "uint8")), np.array([0, 0, 0, 1, 1]))

    def errors(names):
        found = assess(Classes(), np.eye(len(names))[[0, 1, 1, 1, 0]], test.labels, names)
        return mistakes.errors(found, test, View(2, 2, 1))

    assert errors("ab")["matrix"] == [("a", [1, 2], 3), ("b", [1, 1], 2)]
    assert errors(string.ascii_letters)["pairs"] == [("a", "b", 2, 3), ("b", "a", 1, 2)]


def test_a_class_that_is_never_found_is_named_wherever_the_score_is(tmp_path, capsys):
    images = np.random.default_rng(0).integers(0, 256, (64, 9, 9), np.uint8)
    np.savez(tmp_path / "a.npz", x_train=images, y_train=["ok"] * 60 + ["defect"] * 3 + ["odd"])
    helpers.train_tiny(
        tmp_path / "a.npz", tmp_path / "run", max_layers=1, label_smoothing=0, balance=False
    )
    found = helpers.metrics(tmp_path / "run")
    (row,), count = found["layers"], found["examples"]["test"]
    assert row["unlearned_classes"] == ["defect"] and row["no_better_than_guessing"]
    assert row["balanced_accuracy"] <= 0.5 < row["accuracy"] < row["accuracy_interval"][1]
    assert (found["test"]["pictures"], found["test"]["untested_classes"]) == (count, ["odd"])
    for text in (capsys.readouterr().out, " ".join(Page(tmp_path / "run/report.html").texts)):
        for part in ("not learned the class defect", "no better than guessing", "spare: odd"):
            assert part in text
        assert f"Tested on {count} pictures" in text and "balanced" in text and "interval" in text
