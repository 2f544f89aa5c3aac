"""What answers a command's pictures: a stack, a copy of it in another runtime, or a file."""

import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

import zoo
from export.cli import console, processor
from export.portable import description, files, formats, samples, stacks, telling
from export.portable.formats import ConversionError
from export.portable.graph import Network, Run
from export.portable.int8 import FEWEST_PICTURES
from zoo import InputError, Stack, costs
from zoo.pictures.view import View
from zoo.pretrained.origin import Origin
from zoo.tasks import Task, task_of
from zoo.types import Tensor

# The runtimes by their speed in int8.
_WITH_VNNI, _WITHOUT_VNNI = ("litert", "onnx"), ("onnx", "litert")
_FILE_BATCH_PIXELS, _LARGEST_FILE_BATCH = 2**18, 64
# About a minute's work for two cores. Less would not repay a conversion.
_WORTH_CONVERTING = 4e12
# Quantizing a weight takes as long as int8 saves on this many multiply-adds. A model of few weights
# is done in seconds.
_QUANTIZING_COST, _FEW_WEIGHTS = 2e5, 5e6


@dataclasses.dataclass(frozen=True)
class Engine:
    """A function from a batch of uint8 `images` to named outputs, and what is known of its model.

    Attributes:
        run: Gives `features`, or else the task's output. Early exit gives each answer's `layer`.
        batch_size: How many pictures it is quick at.
        layer: The last layer that it computes.
        view: What it sees of a picture.
        task: What the model predicts.
        class_names: In the order of the answers.
        origin: Who pretrained the model's base, if it has one.
        trained_on: The fingerprints of the training pictures, if they are known.
        network: What `run` computes in TensorFlow, unless it is a file's.
        multiply_adds: Its arithmetic for one picture, likewise.
        weights: Their number, likewise.
        is_exact: Whether its pictures have to be exact. int8 rounds more than quick decoding does.
    """

    run: Run
    batch_size: int
    layer: int
    view: View
    task: Task
    class_names: Sequence[str]
    origin: Origin | None
    trained_on: np.ndarray | None = None
    network: Network | None = None
    multiply_adds: int = 0
    weights: int = 0
    is_exact: bool = True


def for_features(model: str, layer: int | None, precision: str = "float32") -> Engine:
    """Return an engine that gives a layer's features."""
    if formats.name_of(model):
        return _of_file(model, layer, precision, answers=False)
    whole = zoo.load(model)
    stack = _prepared(whole.up_to(whole.checked_layer(layer), heads=()), precision)

    def features(inputs: Tensor) -> dict[str, Tensor]:
        maps, _ = stack.propagate(inputs, stack.depth)
        return {"features": tf.cast(stack.pool(maps), tf.float32)}

    return _of_stack(stack, features, stack.depth)


def for_answers(
    model: str, layer: int | None, ensemble: bool, early_exit: bool, precision: str = "float32"
) -> Engine:
    """Return an engine that gives the answers of a head, of a vote, or of the first sure head."""
    if formats.name_of(model):
        if ensemble or early_exit:
            raise InputError(f"{model} has one head. Drop --ensemble and --early_exit.")
        return _of_file(model, layer, precision, answers=True)
    if early_exit and precision == "int8":
        raise InputError("--early_exit does not run in int8. Drop it, or the --precision.")
    stack = _prepared(zoo.load(model), precision)
    classify = stack.classifier(layer, ensemble, early_exit)

    def answers(inputs: Tensor) -> dict[str, Tensor]:
        outputs, layers = classify(inputs)
        return {stack.task.output: outputs} | ({"layer": layers} if early_exit else {})

    engine = _of_stack(stack, answers, stack.checked_layer(layer))
    return dataclasses.replace(engine, network=None) if early_exit else engine


def for_files(engine: Engine, paths: Sequence[str], precision: str) -> Engine:
    """Return the engine in int8, calibrated on these files; or in the runtime that is quickest."""
    if engine.network is None or precision == "bfloat16":
        return engine
    if precision == "int8":
        return _in_int8(engine, paths)
    is_long = engine.multiply_adds * len(paths) >= _WORTH_CONVERTING
    if not is_long or tf.config.get_visible_devices("GPU"):
        return engine
    try:
        rival, _ = _converted(engine, "litert", "float32", samples.noise(engine.view)[:2])
    except Exception:  # LiteRT is missing or cannot take the model, which TensorFlow can.
        return engine
    return max(engine, rival, key=_rate)


def _prepared(stack: Stack, precision: str) -> Stack:
    stack = stack.frozen()
    return zoo.layers.clone(stack, "mixed_bfloat16") if precision == "bfloat16" else stack


def _of_stack(stack: Stack, function: Callable[[Tensor], dict[str, Tensor]], layer: int) -> Engine:
    network = stacks.on_views(stack, function)
    traced = Network(tf.function(network.function, network.specs, autograph=False), network.specs)
    known = stack.task, list(stack.class_names), stack.origin, stack.trained_on
    work = int(costs.by_layer(stack)[0][: layer + 1].sum())
    view, size = stack.preprocessing.view, costs.batch_size_for(stack)
    return Engine(traced, size, layer, view, *known, network, work, stack.count_params())


def _of_file(path: str, layer: int | None, precision: str, answers: bool) -> Engine:
    kind, file = formats.named(formats.name_of(path) or ""), Path(path).read_bytes()
    about = json.loads(kind.description(file) or "{}")
    if "picture" not in about:
        raise InputError(
            f"{path} is damaged, or was not exported from a stack, so it does not say how to "
            "prepare a picture. Export it again from the run."
        )
    if layer not in (None, about["layer"]):
        raise InputError(f"{path} gives only layer {about['layer']}. Drop --layer.")
    if precision not in ("float32", about["precision"]):
        raise InputError(f"{path} runs in {about['precision']}. Drop --precision.")
    task, view = task_of(about["task"]), description.view_of(about)
    if answers and task.output not in about["outputs"]:
        raise InputError(f"{path} has no head. Use its features, or another layer's file.")
    try:
        with console.muted():
            run = kind.runner(file)
    except ConversionError as error:
        raise InputError(f"{path} cannot be run. {error}. Export it again.") from None
    known = task, about["classes"], about["origin"] and Origin(**about["origin"])
    return Engine(
        run, _file_batch(view), about["layer"], view, *known, is_exact=about["precision"] != "int8"
    )


def _in_int8(engine: Engine, paths: Sequence[str]) -> Engine:
    format = formats.first_installed(*_WITHOUT_VNNI if processor.lacks_vnni() else _WITH_VNNI)
    is_short = engine.multiply_adds * len(paths) < _QUANTIZING_COST * engine.weights
    if is_short and engine.weights > _FEW_WEIGHTS:
        console.say(
            "Converting this model would take longer than int8 saves on so few pictures, so they "
            "run in float32. For repeated use, export it in int8, and give that file as --model."
        )
        return engine
    views = samples.of_files(paths, engine.view)
    if len(views) < FEWEST_PICTURES:
        console.say(f"Calibrating int8 takes {FEWEST_PICTURES} pictures, so these run in float32.")
        return engine
    try:
        narrow, found = _converted(engine, format, "int8", views)
    except ConversionError as error:
        raise InputError(
            f"The model cannot run in int8, since {error}. Drop --precision."
        ) from None
    console.say(telling.in_int8(found))
    telling.note_processor()
    return dataclasses.replace(narrow, is_exact=False) if found.narrow else engine


def _converted(
    engine: Engine, format: str, precision: str, views: np.ndarray
) -> tuple[Engine, files.Checked]:
    assert engine.network
    job = files.Job("model", engine.network, {"images": views}, engine.task)
    found = files.checked(job, kind := formats.named(format), precision)
    with console.muted():
        run = kind.runner(found.file)
    return dataclasses.replace(engine, run=run, batch_size=_file_batch(engine.view)), found


def _file_batch(view: View) -> int:
    return min(math.ceil(_FILE_BATCH_PIXELS / (view.height * view.width)), _LARGEST_FILE_BATCH)


def _rate(engine: Engine) -> float:
    batch = {"images": np.zeros((engine.batch_size, *engine.view.shape), np.uint8)}
    return files.rate(engine.run, batch)
