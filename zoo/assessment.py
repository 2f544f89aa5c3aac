"""A head's answers beside the truth: its scores, class by class, and its worst mistakes."""

import abc
import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from zoo import calibration, scoring
from zoo.tasks import Classes, Labels, Numbers, Task

NO_LABEL = "no label"


@dataclasses.dataclass(frozen=True)
class Assessment(abc.ABC):
    """The answers (N, K) to some pictures, what they should be, and the names of the K outputs."""

    outputs: np.ndarray
    truth: np.ndarray
    names: Sequence[str]

    @abc.abstractmethod
    def headline(self) -> dict[str, float]:
        """Return the one score by which layers are compared. Higher is better."""

    @abc.abstractmethod
    def scores(self, distinct: int) -> dict[str, Any]:
        """Return all the scores, given how many of the pictures are independent evidence."""

    @abc.abstractmethod
    def by_name(self) -> list[dict[str, Any]]:
        """Return the scores of each class, label or quantity."""

    @abc.abstractmethod
    def errors(self) -> np.ndarray:
        """Return how bad each answer is. A right one has 0."""

    @abc.abstractmethod
    def mistake(self, position: int) -> dict[str, Any]:
        """Return one picture's `truth` and `guess` as text, and any `probability` of the guess."""

    def confusions(self) -> list[dict[str, Any]]:
        """Return how often each class was taken for each other one, the commonest first."""
        return []

    def reliability(self) -> list[dict[str, float]]:
        """Return how often the answers of each confidence were right."""
        return []

    def worst(self, count: int) -> dict[int, dict[str, Any]]:
        """Return the worst mistakes by their positions, in order."""
        errors = self.errors()
        chosen = np.argsort(-errors, kind="stable")[: min(count, np.count_nonzero(errors))]
        return {int(position): self.mistake(position) for position in chosen}


class _OfClasses(Assessment):
    @functools.cached_property
    def _guesses(self) -> np.ndarray:
        return self.outputs.argmax(1)

    def headline(self) -> dict[str, float]:
        return {"accuracy": scoring.accuracy(self.outputs, self.truth)}

    def scores(self, distinct: int) -> dict[str, Any]:
        confidences, right = self.outputs.max(1), self._guesses == self.truth
        return scoring.scores(self._guesses, self.truth, self.names, distinct) | {
            "top5_accuracy": scoring.accuracy(self.outputs, self.truth, top=5),
            "mean_confidence": float(confidences.mean()),
            "calibration_error": calibration.expected_error(confidences, right),
        }

    def by_name(self) -> list[dict[str, Any]]:
        kinds = self.truth, self._guesses, self.truth[self._guesses == self.truth]
        return _retrieval(self.names, *(np.bincount(k, minlength=len(self.names)) for k in kinds))

    def errors(self) -> np.ndarray:
        return np.where(self._guesses == self.truth, 0, self.outputs.max(1))

    def mistake(self, position: int) -> dict[str, Any]:
        truth, guess = (self.names[each[position]] for each in (self.truth, self._guesses))
        return {"truth": truth, "guess": guess, "probability": float(self.outputs[position].max())}

    def confusions(self) -> list[dict[str, Any]]:
        pairs = collections.Counter(zip(self.truth.tolist(), self._guesses.tolist(), strict=True))
        return [
            {"truth": self.names[truth], "guess": self.names[guess], "pictures": count}
            for (truth, guess), count in pairs.most_common()
            if truth != guess
        ]

    def reliability(self) -> list[dict[str, float]]:
        return calibration.reliability(self.outputs.max(1), self._guesses == self.truth)


class _OfLabels(Assessment):
    @functools.cached_property
    def _right(self) -> np.ndarray:
        return (self.outputs > 0.5) == (self.truth > 0.5)

    def headline(self) -> dict[str, float]:
        return {"accuracy": float(self._right.all(1).mean())}

    def scores(self, distinct: int) -> dict[str, Any]:
        accuracy, rows = self.headline()["accuracy"], self.by_name()
        tested = [row for row in rows if row["pictures"]]
        doubled_hits = 2 * np.sum(self._right * self.truth)
        return {
            "accuracy": accuracy,
            "accuracy_interval": list(scoring.interval(accuracy, distinct)),
            "f1": float(doubled_hits / max(doubled_hits + np.sum(~self._right), 1)),
            "macro_f1": _mean([row["f1"] for row in tested]),
            "mean_average_precision": _mean([row["average_precision"] for row in tested]),
            "calibration_error": calibration.expected_error(*self._decisions()),
            "unlearned_classes": [row["name"] for row in tested if not row["recall"]],
            "no_better_than_guessing": _uncorrelated(self.outputs, self.truth, distinct),
        }

    def by_name(self) -> list[dict[str, Any]]:
        kinds = self.truth > 0.5, self.outputs > 0.5, self._right & (self.truth > 0.5)
        rows = _retrieval(self.names, *(each.sum(0) for each in kinds))
        for row, outputs, has in zip(rows, self.outputs.T, kinds[0].T, strict=True):
            # At each picture that has the label: the share of those scored as high that have it.
            ranks = stats.rankdata(-outputs, "max")[has], stats.rankdata(-outputs[has], "max")
            row["average_precision"] = _mean(ranks[1] / ranks[0])
        return rows

    def errors(self) -> np.ndarray:
        return np.sum(np.abs(self.outputs - self.truth) * ~self._right, 1)

    def mistake(self, position: int) -> dict[str, Any]:
        truth, guess = (
            "; ".join(itertools.compress(self.names, each[position] > 0.5)) or NO_LABEL
            for each in (self.truth, self.outputs)
        )
        return {"truth": truth, "guess": guess}

    def reliability(self) -> list[dict[str, float]]:
        return calibration.reliability(*self._decisions())

    def _decisions(self) -> tuple[np.ndarray, np.ndarray]:
        return self.outputs.ravel(), self.truth.ravel() > 0.5


class _OfNumbers(Assessment):
    def headline(self) -> dict[str, float]:
        return {"r2": _mean([row["r2"] for row in self.by_name() if row["r2"] is not None]) or 0.0}

    def scores(self, distinct: int) -> dict[str, Any]:
        rows, r2 = self.by_name(), self.headline()["r2"]
        # Errors in different units have no mean.
        errors = {key: rows[0][key] if len(rows) == 1 else None for key in ("rmse", "mae")}
        useless = r2 <= 0 or _uncorrelated(self.outputs, self.truth, distinct)
        return {"accuracy": None, "r2": r2, **errors, "no_better_than_guessing": useless}

    def by_name(self) -> list[dict[str, Any]]:
        truth = self.truth.astype(float)
        return [
            {
                "name": name,
                "pictures": len(errors),
                "rmse": float(np.sqrt(np.mean(errors**2))),
                "mae": float(np.abs(errors).mean()),
                "r2": float(1 - np.mean(errors**2) / own.var()) if np.ptp(own) else None,
            }
            for name, errors, own in zip(self.names, (self.outputs - truth).T, truth.T, strict=True)
        ]

    def errors(self) -> np.ndarray:
        spread = self.truth.std(0)
        return np.max(np.abs(self.outputs - self.truth) / np.where(spread, spread, 1), 1)

    def mistake(self, position: int) -> dict[str, Any]:
        truth, guess = (
            "; ".join(f"{name} {value:.5g}" for name, value in zip(self.names, row, strict=True))
            for row in (self.truth[position], self.outputs[position])
        )
        return {"truth": truth, "guess": guess}


_KINDS: dict[str, Any] = {
    Classes.kind: _OfClasses,
    Labels.kind: _OfLabels,
    Numbers.kind: _OfNumbers,
}


def assess(task: Task, outputs: np.ndarray, truth: np.ndarray, names: Sequence[str]) -> Assessment:
    """Return the assessment that suits a task."""
    return _KINDS[task.kind](np.asarray(outputs), truth, list(names))


def _retrieval(
    names: Sequence[str], sizes: np.ndarray, given: np.ndarray, hits: np.ndarray
) -> list[dict[str, Any]]:
    """From how many pictures have each name, were given it, and both. 0 / 0 is None."""
    return [
        {
            "name": name,
            "pictures": size,
            "precision": hit / guessed if guessed else None,
            "recall": hit / size if size else None,
            "f1": 2 * hit / (size + guessed) if size + guessed else None,
        }
        for name, size, guessed, hit in zip(
            names, sizes.tolist(), given.tolist(), hits.tolist(), strict=True
        )
    ]


def _uncorrelated(outputs: np.ndarray, truth: np.ndarray, distinct: int) -> bool:
    """Whether the columns' mean correlation is within what shuffled answers would have."""
    ours, theirs = (each - each.mean(0, dtype=float) for each in (outputs, truth))
    lengths = np.linalg.norm(ours, axis=0) * np.linalg.norm(theirs, axis=0)
    correlations = np.sum(ours * theirs, 0)[lengths > 0] / lengths[lengths > 0]
    chance = scoring.BETTER_THAN_GUESSING * np.sqrt(len(correlations) / distinct)
    return bool(correlations.sum() <= chance)


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None
