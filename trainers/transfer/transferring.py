"""A run that adds no layer: features, a head for each layer, and tuning where that pays."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from export.cli import console
from trainers.listeners.answers import Answers
from trainers.loop import growth
from trainers.loop.listener import Listener, RunState
from trainers.loop.setup import Setup
from trainers.transfer import tuning
from trainers.transfer.features import FeatureCache
from trainers.transfer.heads import Head, fit_heads, with_heads
from trainers.transfer.linear import Problem
from trainers.transfer.tuning import Tuning
from zoo import InputError, Stack
from zoo.assessment import assess
from zoo.digests import digest
from zoo.phrases import counted

# Fewer mistakes than this among the held-out pictures could not show that tuning helps.
_ENOUGH_MISTAKES, _ENOUGH_PICTURES = 30, 20
# Pictures are unlike the base's own if the layer below has at most this times the top one's loss.
_UNLIKE = 1.25


class Fitted(NamedTuple):
    """A base, its heads by layer, and the problem that they were fitted to."""

    base: Stack
    heads: dict[int, Head]
    problem: Problem

    def losses(self, layer: int, rows: np.ndarray) -> np.ndarray:
        """Return the cross-validated losses of a layer's head on some training pictures."""
        return dataclasses.replace(self.problem, judged=rows).losses(self.heads[layer].model)

    def score(self, layer: int, rows: np.ndarray) -> dict[str, float]:
        """Return its cross-validated accuracy on them, or its R2."""
        task, names = self.problem.task, self.base.class_names
        outputs = task.outputs(self.heads[layer].model.unseen[rows])
        return assess(task, outputs, self.problem.split.truth[rows], names).headline()


@dataclasses.dataclass
class Transfer:
    """Fits heads to `setup.base_stack`, and tells the listeners of them as of any new layers.

    Attributes:
        setup: The run.
        tuning: When and how to train the top layers further.
        cache: Of the features.
        policy: The dtype policy of the training pictures' features. The test pictures' are float32.
        cache_gb: The room for decoded pictures while tuning.
    """

    setup: Setup
    tuning: Tuning
    cache: FeatureCache
    policy: str
    cache_gb: float

    def run(self, listeners: Sequence[Listener], answers: Answers, earlier: Stack | None) -> Stack:
        """Return the finished stack.

        Args:
            listeners: They score, export and report it.
            answers: Where they look for the heads' answers.
            earlier: The stack that the run had before its data grew. Its tuning stands.
        """
        state, started = RunState(self.setup, self.tuning, self.setup.base_stack), time.monotonic()
        for listener in listeners:
            listener.run_started(state)
        tried = state.metrics.get("tuning") if earlier else None
        if tried and tried["kept"] and not (earlier and tried["weights"] == _digest(earlier)):
            tried = None  # The run was killed before it saved those weights.
        if earlier and tried and tried["kept"]:
            if self.tuning.when == "never":
                raise InputError(f"{self.setup.run.path} has been tuned. Use another --run_dir.")
            base = state.stack.replaced(blocks=earlier.blocks, origin=earlier.origin)
            fitted = self._fitted(base, is_tuned=True)
        else:
            fitted = self._fitted(state.stack, is_tuned=False)
        if not tried and self._is_worth_tuning(fitted):
            fitted, state.metrics["tuning"] = self._better_tuned(fitted)
            self.setup.run.write_metrics()
        self._answer(fitted, answers)
        console.say(
            f"{counted(len(self.cache.computed), 'picture')} went through the base, and "
            f"{len(self.cache.asked - self.cache.computed):,} had their features in the cache."
        )
        state.save_stack(
            with_heads(fitted.base, fitted.heads).replaced(trained_on=self.setup.trained_on)
        )
        rows = [growth.row_of(state, layer) for layer in fitted.heads]
        for row in rows:
            scores = fitted.score(row["layer"], fitted.problem.judged)
            row |= {f"validation_{name}": score for name, score in scores.items()}
        rows[-1]["seconds"], state.metrics["layers"] = time.monotonic() - started, []
        growth.record(state, rows, listeners)
        self.cache.keep_only(fitted.base)
        return growth.finish(state, listeners)

    def _fitted(self, base: Stack, is_tuned: bool) -> Fitted:
        data = self.setup.data
        judged = tuning.held_out(data.train) | (not is_tuned)
        balance = self.setup.options.augmentation.balance
        problem = Problem(data.task, len(data.class_names), data.train, balance, judged)
        features = self.cache.features(base, data.train, self.policy, "Training pictures")
        return Fitted(base, fit_heads(problem, features, base.depth), problem)

    def _is_worth_tuning(self, fitted: Fitted) -> bool:
        held, top = tuning.held_out(fitted.problem.split), fitted.base.depth
        if self.tuning.when == "never":
            return False
        if min(held.sum(), np.sum(~held)) < _ENOUGH_PICTURES:
            if self.tuning.when == "always":
                console.say("Not tuning: too few pictures could be held out to judge the result.")
            return False
        if self.tuning.when == "always" or self.setup.run.position(0):
            return True
        (score,) = fitted.score(top, fitted.problem.judged).values()
        below, own = (fitted.losses(n, fitted.problem.judged).sum() for n in (max(top - 1, 1), top))
        return (1 - score) * held.sum() >= _ENOUGH_MISTAKES and below <= _UNLIKE * own

    def _better_tuned(self, frozen: Fitted) -> tuple[Fitted, dict[str, Any]]:
        """Tune, and return whichever does better on the held-out pictures, with the evidence."""
        held, top = tuning.held_out(frozen.problem.split), frozen.base.depth
        console.say("Tuning the top layers, to see whether that pays. --tune=never saves the time.")
        base, results = self.tuning.tuned(self.setup, self._steered(frozen, ~held), self.cache_gb)
        tuned = self._fitted(base, is_tuned=True)
        gains = frozen.losses(top, held) - tuned.losses(top, held)
        (name, before), (_, after) = (each.score(top, held).popitem() for each in (frozen, tuned))
        kept = bool(after >= before and gains.mean() > gains.std() / np.sqrt(len(gains)))
        verdict = "It is kept." if kept else "That is no clear gain, so it is dropped."
        console.say(
            f"On {held.sum():,} held-out training pictures, tuning takes the {name} from "
            f"{before:.3f} to {after:.3f}. {verdict}"
        )
        evidence = {"pictures": int(held.sum()), "before": before, "after": after, "kept": kept}
        record = {"weights": _digest(base), "curve": results["curve"]}
        return (tuned if kept else frozen), evidence | record

    def _steered(self, frozen: Fitted, rows: np.ndarray) -> Stack:
        """The base with a last head that knows only these pictures, and not those that judge."""
        base, split = frozen.base, frozen.problem.split.take(rows)
        grid, judged = frozen.heads[base.depth].grid, np.ones(len(split), bool)
        features = self.cache.features(base, split, self.policy, "Training pictures")
        problem = dataclasses.replace(frozen.problem, split=split, judged=judged)
        head = Head(grid, problem.fit(features.of(base.depth, grid)))
        return with_heads(base, frozen.heads | {base.depth: head})

    def _answer(self, fitted: Fitted, answers: Answers) -> None:
        task, judged, test = fitted.problem.task, fitted.problem.judged, self.setup.data.test
        answers.validation_truth = fitted.problem.split.truth[judged]
        features = test and self.cache.features(fitted.base, test, "float32", "Test pictures")
        for layer, head in fitted.heads.items():
            answers.validation[layer] = np.asarray(task.outputs(head.model.unseen[judged]))
            if features:
                answers.test[layer] = np.asarray(task.outputs(head.logits(features, layer)))


def _digest(stack: Stack) -> str:
    return digest(*stack.up_to(stack.depth, heads=()).get_weights())
