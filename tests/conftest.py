import gc
import os
from unittest import mock

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# The tests' two processes would otherwise each spin threads on both cores.
os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from export.cli import processor

# As in a command, whose weights some tests compare with this process's, bit for bit.
processor.prefer_onednn()

import hypothesis
import keras
import pytest
import tensorflow as tf

from tests import helpers
from trainers.listeners import reporting

# Shortening tracebacks costs every operation a wrapper.
tf.debugging.disable_traceback_filtering()
keras.config.disable_traceback_filtering()

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")

# Devices are fixed by TensorFlow's first computation, so --replicas needs them from the start.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Every export collects garbage, which need not walk all that earlier tests have kept."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tiny_npz(tmp_path_factory):
    return helpers.write_npz(tmp_path_factory.mktemp("data") / "tiny.npz")


@pytest.fixture(scope="module")
def unexported():
    """Runs in this module write no SavedModels, which take most of a tiny run's time."""
    with helpers.without_exports():
        yield


@pytest.fixture
def bare():
    """Runs in this test write neither SavedModels nor a report."""
    with helpers.without_exports(), mock.patch.object(reporting, "write_report"):
        yield


@pytest.fixture
def no_exports():
    """Runs in this test write no SavedModels."""
    with helpers.without_exports():
        yield
