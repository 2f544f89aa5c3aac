"""Manifests as spreadsheets and labelling tools save them."""

import numpy as np
import pytest

from export.data.choices import ManifestSpec
from export.data.manifest import read_manifest
from zoo import InputError

FILES = ["cats/1.png", "cats/2.png", "dogs/3.png", "dogs/4.png"]
CLEAN = "path,label\ncats/1.png,cat\ncats/2.png,cat\ndogs/3.png,dog\ndogs/4.png,dog\n"


@pytest.fixture
def read(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read(text, **spec):
        (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_manifest(tmp_path / "m.csv", ManifestSpec(**spec))

    return read


def table(header, *cells, mark=","):
    rows = (mark.join([name, cell]) for name, cell in zip(FILES, cells, strict=True))
    return "\n".join([f"path{mark}{header}", *rows])


def paths(split):
    return ["/".join(split.reader.name(row).split("/")[-2:]) for row in split.rows]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", " ; "),
        "My pets, May\n,\n\n" + CLEAN.replace("\ndogs", "\n,\npath,label\ndogs") + ",\n\n",
        CLEAN.replace("path,label", '"File Name" , CLASS ').replace("/", "\\"),
        CLEAN.replace("\nc", "\nC:\\Users\\me\\pets\\c").replace("\nd", "\nC:\\Users\\me\\pets\\d"),
        CLEAN.replace("1.png", "1.PNG")
        .replace("2.png,cat", "2.png,Cat")
        .replace("dogs/", "./dogs/"),
        CLEAN.removeprefix("path,label\n"),
        ",label,path,notes\n" + "\n".join(f"{n},{f[:3]},{f},x{n}" for n, f in enumerate(FILES)),
        "path,cat,dog\n" + "\n".join(f"{f},{int(n < 2)},{int(n > 1)}" for n, f in enumerate(FILES)),
    ],
)
def test_it_reads_the_same_however_it_was_saved(text, read):
    data = read(text)
    assert (data.task.kind, data.class_names) == ("classes", ["cat", "dog"])
    assert paths(data.train) == FILES and data.train.labels.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        (table("tags", "a", "a;b", "b; c", "c"), {}),
        (table("tags", "a", '"a, b"', '"b,c"', "c"), {}),
        (table("tags", "a", "a|b", "b|c", "c", mark=";"), {}),
        (table("tags", "a", "\"['a', 'b']\"", '"{""choices"": [""b"", ""c""]}"', "c"), {}),
        (table("tags", "a", "a b", "b c", "c"), {"task": "labels"}),
        (table("a,b,c", "1,0,0", "1,1,0", "0,1,1", "0,0,1"), {}),
        (table("a,b,c", "x,,", "x,X,", ",x,x", ",,x"), {}),
        (table("one,two", "a,", "a,b", "b,c", "c,"), {"target": ("ONE", "two")}),
        (table("label", *"aabc") + "\ncats/2.png,b\ndogs/3.png,c", {"task": "labels"}),
    ],
)
def test_several_labels_a_picture(text, spec, read):
    data = read(text, **spec)
    assert (data.task.kind, data.class_names) == ("labels", list("abc"))
    assert data.train.truth.tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    ("text", "spec", "names"),
    [
        (
            table("label", *['"tench, Tinca"', '"pike, Esox"'] * 2),
            {},
            ["pike, Esox", "tench, Tinca"],
        ),
        (table("label", "a", "A", "a", "A"), {}, ["A", "a"]),
        (table("label", "0", "1.0", "2", "1"), {}, ["0", "1", "2"]),
        (table("grade", "3", "7", "9", "3"), {"task": "classes"}, ["3", "7", "9"]),
    ],
)
def test_names_that_only_look_like_lists_or_numbers(text, spec, names, read, capsys):
    assert read(text, **spec).class_names == names
    assert "as one class for each picture" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        (table("kg", "1.5", "-2", "3e1", "4"), {}),
        (table("kg", "1.5E+00", "-2E+00", "3E+01", "4E+00"), {}),
        (table("kg", "1,5", "-2", "30", "4,0", mark=";"), {}),
        (
            table("kg,shop", '"1,5",a', "\u22122,b", "30,c", "4,d"),
            {"target": ("KG",), "task": "numbers"},
        ),
    ],
)
def test_a_quantity(text, spec, read, capsys):
    data = read(text, **spec)
    assert data.class_names == ["kg"] and data.train.truth.ravel().tolist() == [1.5, -2, 30, 4]
    assert "reading kg as a quantity" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("age", "3", "7", "9", "3"), "whole numbers. Give --task=numbers"),
        (table("kg", "1,500", "2,250", "3", "4", mark=";"), "line 2: kg is '1,500'"),
        (table("kg", "1.500", "2.250", "3", "4", mark=";"), "line 2: kg is '1.500'"),
        (table("kg", "1 kg", "2 kg", "3 kg", "4 kg"), "line 2: kg is '1 kg'"),
        (table("kg", "1.5", "2.5", "3 kg", "4"), "line 4: kg is '3 kg'"),
        (table("kind,colour", "a,b", "a,c", "d,b", "d,c"), "--target=kind"),
        (table("tags", "a", "a b", "b", "b"), "--task=labels"),
        (
            table("label,split", "a,train", "b,train", "a,later", "b,test"),
            "line 4: split is 'later'",
        ),
        (table("label,split", "a,train", "b,train", "a,test", "c,test"), "'c' outside its train"),
        (table("label,patient,video", *["a,1,1", "b,2,2"] * 2), "--group_column=patient"),
        (CLEAN + "cats/1.png,dog", "lines 2 and 6"),
        (CLEAN.replace("2.png,cat", "2.png,cat,dog"), "line 3: it has more cells"),
        (CLEAN.replace("2.png,", '2.png,"'), "quotation mark"),
        (CLEAN.replace("s/", "z/"), "4 of the 4 files"),
        (CLEAN.replace(".png", ""), "no column of pictures"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("", "no column of pictures"),
    ],
)
def test_what_is_in_doubt_is_refused_with_the_cure(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("cells", [("1,250.5", "2.5"), ("1.250,5", "2,5"), ("1\xa0250,5", "2,5")])
def test_separated_thousands(cells, read):
    data = read(table("kg", *cells * 2, mark=";"))
    assert data.train.truth.ravel().tolist() == [1250.5, 2.5] * 2


def test_rows_that_cannot_be_used_are_counted_aloud(read, capsys):
    data = read(table("label", "a", "", "N/A", "b") + "\ncats/9.png,c\n,a")
    assert data.class_names == ["a", "b"] and paths(data.train) == FILES[::3]
    said = capsys.readouterr().out
    assert "1 missing file: cats/9.png" in said and "2 rows with no label: lines 3 and 4" in said
    assert "1 row with no path: line 7" in said


def test_splits_and_groups(read):
    data = read(table("Label,Set,Patient ID", "a,Train,p1", "b,training,P1", "a,val,", "b,TEST,p2"))
    assert [paths(each) for each in data.splits().values()] == [FILES[:2], FILES[2:3], FILES[3:]]
    groups = np.concatenate([each.groups for each in data.splits().values()])
    assert groups[0] == groups[1] != groups[3] and groups[2] == 0
