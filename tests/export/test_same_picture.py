"""Training, the commands, Python and `serving_default` give one answer for one file."""

import numpy as np
import pytest
import tensorflow as tf

from export import publish
from export.data import decoding
from export.data.readers import Files
from export.data.splits import Data, Split
from export.data.views import evaluation_batches
from export.session import served
from tests import helpers, pictures
from zoo.pictures.reading import read_picture, stream_views


@pytest.fixture(scope="module")
def stack():
    return helpers.random_stack(crop_fraction=0.9).up_to(1, heads=[])


@pytest.fixture(scope="module")
def version(stack, tmp_path_factory):
    return publish.publish_layer(stack, 1, tmp_path_factory.mktemp("model"))


def test_every_way_in_sees_the_same_picture(stack, version, tmp_path):
    paths, view = pictures.write(tmp_path, pictures.SAMPLES), stack.preprocessing.view
    ((_, streamed),) = stream_views(paths, view, len(paths), pytest.fail)

    data = Data(["one"], Split.whole(Files(paths), np.zeros(len(paths))))
    train = decoding.decoded(data, view, False, 1, tmp_path).train
    ((trained, _),) = evaluation_batches(train, view, len(paths))
    np.testing.assert_array_equal(trained, streamed)

    wholes = [read_picture(path) for path in paths]
    np.testing.assert_array_equal([view.of(whole[None])[0] for whole in wholes], streamed)

    features = stack.features(wholes)
    with served(version) as call:
        answers = call("serving_default", list(pictures.SERVED.values()))["features"]
    np.testing.assert_allclose(answers, features[: len(pictures.SERVED)], atol=1e-5)


def test_serving_says_why_it_refuses_a_file_and_goes_on(version):
    cases = [(data, "Convert it to (JPEG or )?PNG") for data in pictures.UNSERVED.values()]
    cases += [(data, "not a JPEG, PNG, WebP, GIF or BMP") for data in (b"", b"B", b"some text")]
    for kind in ("JPEG", "PNG", "WEBP", "GIF", "GIF frame", "BMP"):
        whole = helpers.encode(pictures.RGB, kind.split()[0])
        cases.append((pictures.declaring(kind, 9000, 9000), "more pixels than a server decodes"))
        cases.append((whole[: len(whole) * 3 // 4], "Invalid (JPEG|PNG|GIF)|WebP|Input size"))
    good = pictures.SERVED["PNG RGB"]
    with served(version) as call:
        for data, cause in cases:
            with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
                call("serving_default", [good, data])
        assert len(call("serving_default", [good])["features"]) == 1


def test_an_empty_batch_gets_an_empty_answer(tmp_path):
    stack = helpers.random_stack().up_to(2).with_exits({1: 0.5})
    versions = publish.publish_stack(stack, tmp_path)[1::2]
    batches = np.zeros((0, 5, 7, 3), np.uint8), np.zeros((0, 0, 0, 0), np.uint8)
    for version, others in zip(versions, (["features", "feature_map"], []), strict=True):
        with served(version) as call:
            answers = [call(name, batch) for name in ("pixels", *others) for batch in batches]
            answers.append(call("serving_default", np.array([], object)))
        assert answers[-1]["probabilities"].shape == (0, 3)
        assert {len(each) for answer in answers for each in answer.values()} == {0}
