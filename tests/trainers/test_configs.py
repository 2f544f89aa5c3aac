import itertools
import typing

import keras
import pytest

import zoo
from export.cli import command
from tests import helpers
from trainers import settings
from trainers.settings import GreedySettings, greedy, optimizer
from trainers.wiring.greedy import greedy_method
from trainers.wiring.networks import architecture_of
from trainers.wiring.optimizers import SETS
from zoo.architecture import INITIALIZATIONS
from zoo.layers.block import DOWNSAMPLINGS


def parsed(config, *flags):
    return command.parse(GreedySettings, [f"--flagfile=configs/{config}.cfg", *flags])


def shapes_only(config):
    """The config's stack, without the gigabytes of its weights."""
    flags = parsed(config)
    size, classes = (flags.image_size, 1000) if flags.image_size else ((32, 32), 10)
    with keras.StatelessScope(initialize_variables=False):
        preprocessing = zoo.layers.Preprocessing(size, [0] * 3, [1] * 3)
        stack = zoo.Stack(preprocessing, class_names=[""] * classes)
        for index in range(flags.depth):
            stack = architecture_of(flags).extend(stack, index)
    return stack


def size(layers):
    return sum(w.shape.num_elements() for layer in layers for w in layer.trainable_weights)


@pytest.mark.parametrize(
    ("config", "sides", "millions"),
    [
        ("cifar10_k1", [32, 32, 16, 8, 8], 33.6),
        ("cifar10_k2", [32, 32, 16, 16], 1.92),
        ("cifar10_k3", [32, 32, 16, 16], 1.92),
        ("imagenet_k1", [112, 112, 56, 28, 14, 14, 7, 7], 590),
        ("imagenet_k2", [112, 112, 56, 56, 28, 28, 14, 14], 37.3),
        ("imagenet_k3", [112, 112, 56, 56, 28, 28, 14, 14], 37.3),
        ("vgg11", [224, 112, 56, 56, 28, 28, 14, 14], 9.23),
    ],
)
def test_the_papers_networks_have_its_shapes_and_sizes(config, sides, millions):
    stack = shapes_only(config)
    assert [stack.map_shape(layer)[1] for layer in range(1, stack.depth + 1)] == sides
    assert size(stack.blocks) / 1e6 == pytest.approx(millions, rel=0.003)
    assert len(stack.heads[0].blocks) == parsed(config).k - 1


@pytest.mark.parametrize("config", ["vgg11", "vgg11_end_to_end"])
def test_vgg11_has_the_parameters_of_the_standard_one_with_batch_norm(config):
    stack = shapes_only(config)
    assert size([*stack.blocks, stack.heads[-1]]) == 132_868_840
    assert [(b.filters, b.padding) for b in stack.heads[6].blocks] == [(1024, "valid")] * 2


@pytest.mark.parametrize("path", sorted(helpers.ROOT.glob("configs/*.cfg")), ids=lambda p: p.stem)
def test_a_config_opens_with_its_own_command(path):
    _, _, _, module, flagfile, *_ = path.read_text().splitlines()[1].split()
    kind = next(each for each in vars(settings).values() if getattr(each, "trainer", "") == module)
    parsed = command.parse(kind, [flagfile])
    assert parsed.experiment == path.stem and not list(parsed.unobeyed(0))


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ({"schedule": "end_to_end"}, [3]),
        ({"schedule": "decoupled"}, [1, 1, 1]),
        ({"schedule": "decoupled", "head": "conv,none,conv"}, [1, 2]),
    ],
)
def test_unfinished_layers_keep_their_stages_when_more_are_asked_for(flags, sizes):
    empty = zoo.Stack(zoo.layers.Preprocessing((8, 8), [0], [1]), class_names=["a", "b"])
    stack, found = greedy_method(GreedySettings(widths=4, max_layers=5, **flags)).extend(
        empty, range(3)
    )
    assert found == sizes and stack.headed_layers == list(itertools.accumulate(sizes))


def test_the_flags_offer_what_the_zoo_has():
    assert typing.get_args(greedy.Downsampling) == DOWNSAMPLINGS
    assert typing.get_args(optimizer.Constraint) == (*SETS, "none")
    assert GreedySettings.flags()["initialization"].choices == tuple(INITIALIZATIONS)
