import io
import shutil
import tarfile
import types

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests import helpers
from trainers.data.sources import open_data
from trainers.settings import DataSettings, InpaintSettings
from zoo import InputError
from zoo.pictures.decode import decode

pytestmark = pytest.mark.usefixtures("unexported")

IMAGES, LABELS = helpers.bars(20, side=20, channels=3)


class LayerwiseBars(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "coarse": tfds.features.ClassLabel(num_classes=1),
            "picture": tfds.features.Image(),
            "place": tfds.features.ClassLabel(names=["top", "middle", "bottom"]),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("picture", "place"),
        )

    def _split_generators(self, dl_manager):
        splits = {"train": range(12), "val": range(12, 17), "test": range(17, 20)}
        return {name: self._generate_examples(keys) for name, keys in splits.items()}

    def _generate_examples(self, keys):
        for key in keys:
            place = LABELS[key] if key < 17 else -1
            yield key, {"coarse": 0, "picture": IMAGES[key], "place": place}


def test_a_builders_records_keep_their_labels(tmp_path):
    settings = DataSettings(
        dataset="layerwise_bars", data_dir=tmp_path, validation_fraction=0
    ).data_spec()
    open_data(settings)
    data = open_data(settings)  # Prepared and indexed by now.
    assert data.class_names == ["top", "middle", "bottom"]
    assert (len(data.train), len(data.test)) == (12, 5)
    pictures = [decode(item).numpy() for item in data.train.reader.items(data.train.rows)]
    found = {p.tobytes(): y for p, y in zip(pictures, data.train.labels, strict=True)}
    assert found == {image.tobytes(): y for image, y in zip(IMAGES[:12], LABELS, strict=False)}


class LayerwiseFaces(LayerwiseBars):
    """Laid out as celeb_a is: attributes, but no class."""

    def _info(self):
        features = {
            "attributes": {"Smiling": np.bool_},
            "image": tfds.features.Image(shape=(20, 20, 3)),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _generate_examples(self, keys):
        for key in keys:
            yield key, {"attributes": {"Smiling": True}, "image": IMAGES[key]}


def test_a_set_without_classes_serves_a_trainer_that_needs_none(tmp_path):
    data = open_data(InpaintSettings(dataset="layerwise_faces", data_dir=tmp_path).data_spec())
    assert [len(split) for split in data.splits().values()] == [12, 5, 3]
    assert decode(data.test.reader.items(data.test.rows)[0]).shape == (20, 20, 3)


def tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def test_imagenet_trains_from_its_two_tars(tmp_path):
    jpegs = [helpers.encode(image, "JPEG") for image in IMAGES]
    # The real archive's oddities, under their real names and under names that TFDS does not mend.
    png = [helpers.encode(image) for image in IMAGES[5:7]]
    cmyk = [helpers.encode(image, "JPEG", "CMYK") for image in IMAGES[7:9]]
    classes = {
        "n02105855": {"2933": png[0], "1": png[1], "2": jpegs[9]},
        "n01739381": {"1309": cmyk[0], "1": cmyk[1], "2": jpegs[10]},
    }
    train = {
        f"{wnid}.tar": tar({f"{wnid}_{number}.JPEG": data for number, data in pictures.items()})
        for wnid, pictures in classes.items()
    }
    validation = {f"ILSVRC2012_val_{n + 1:08}.JPEG": jpegs[n] for n in range(5)}
    (tmp_path / "ILSVRC2012_img_train.tar").write_bytes(tar(train))
    (tmp_path / "ILSVRC2012_img_val.tar").write_bytes(tar(validation))
    stack = helpers.train_tiny(
        "imagenet2012",
        tmp_path / "run",
        data_dir=tmp_path / "tfds",
        manual_dir=tmp_path,
        random_crop=True,
        cache_gb=0,
        max_layers=1,
        validation_fraction=0,
    )
    metrics = helpers.metrics(tmp_path / "run")
    # The validation pictures lack one of the two classes, so a training picture joins them.
    assert metrics["examples"] == {"train": 5, "test": 6}
    assert metrics["skipped_pictures"] == 0
    assert len(stack.class_names) == 1000
    assert stack.class_names[np.argmax(stack.predict(IMAGES[:1]))] in classes


def test_missing_imagenet_says_which_files_go_where(tmp_path):
    with pytest.raises(InputError) as error:
        open_data(DataSettings(dataset="imagenet2012", data_dir=tmp_path).data_spec())
    for part in (
        "ILSVRC2012_img_train.tar",
        "ILSVRC2012_img_val.tar",
        f"{tmp_path}/downloads/manual",
    ):
        assert part in str(error.value)
    assert not list(tmp_path.iterdir())


def test_a_misspelt_name_gets_a_suggestion(tmp_path):
    with pytest.raises(InputError, match=r"Did you mean fashion_mnist\?"):
        open_data(DataSettings(dataset="fashionmnist", data_dir=tmp_path).data_spec())


def test_imagenet_is_not_prepared_on_a_disk_that_is_too_small(tmp_path, monkeypatch):
    for name in ("train", "val"):
        (tmp_path / f"ILSVRC2012_img_{name}.tar").write_bytes(bytes(100))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=150))
    with pytest.raises(InputError, match="another --data_dir"):
        open_data(
            DataSettings(dataset="imagenet2012", data_dir=tmp_path, manual_dir=tmp_path).data_spec()
        )
