"""The linear model of one layer's features, with its regularisation chosen by cross-validation."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from export.data.splits import Split
from trainers.transfer.ridge import Ridge
from zoo import balancing, calibration
from zoo.tasks import Choice, Classes, Labels, Task

# For features of a mean square length of 1. Logistic regression starts from the strongest.
_STRENGTHS = np.geomspace(10, 0.001, 9).tolist()
_COSTS = 3.0, 30.0, 300.0, 3000.0
_FOLDS, _ITERATIONS = 5, 100
# With this many pictures to a feature, squared errors fit classes less well than likelihoods.
_PICTURES_A_FEATURE = 6


class Linear(NamedTuple):
    """A head's weights, and what it would say of pictures that it had not trained on.

    Attributes:
        kernel: (D, K).
        bias: (K,).
        unseen: The cross-validated logits (N, K) of the training pictures.
    """

    kernel: np.ndarray
    bias: np.ndarray
    unseen: np.ndarray

    def moved(self, scale: np.ndarray | float, shift: np.ndarray | float) -> Linear:
        """Return the model whose logits are these times `scale`, plus `shift`."""
        kernel, bias, unseen = (np.asarray(each * scale, "float32") for each in self)
        return Linear(kernel, bias + np.float32(shift), unseen + np.float32(shift))


@dataclasses.dataclass(frozen=True)
class Problem:
    """What to fit.

    Attributes:
        task: How the truth is meant.
        width: The number K of logits.
        split: The training pictures.
        balance: Whether small classes count as much as large ones.
        judged: Which pictures may judge a choice. The others are those that the features know.
    """

    task: Task
    width: int
    split: Split
    balance: bool
    judged: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """Each picture's weight."""
        uneven = self.balance and balancing.is_uneven(self.split.labels)
        return balancing.weights(self.split.labels) if uneven else np.ones(len(self.split))

    def losses(self, model: Linear) -> np.ndarray:
        """Return the weighted loss of each picture that may judge, as cross-validated."""
        if isinstance(self.task, Choice):
            losses = np.asarray(self.task.loss()(self.split.truth, model.unseen))
        else:
            losses = np.square(model.unseen - self.task.logits(self.split.truth)).mean(1)
        return (losses * self.weights)[self.judged]

    def fit(self, features: np.ndarray) -> Linear:
        """Return the best linear model of features (N, D), whose logits are roughly calibrated."""
        mean, spread = features.mean(0), features.std(0)
        # A channel that is all but dead is not blown up.
        scale = 1 / np.sqrt((spread**2 + 1e-2 * np.median(spread**2) + 1e-12) * len(spread))
        standard = (features - mean) * np.float32(scale)
        found = self._ridge(standard)
        if self.task == Classes() and len(features) >= _PICTURES_A_FEATURE * len(spread):
            found = self._logistic(standard, found)
        kernel = found.kernel * scale[:, None]
        return Linear(kernel, found.bias - mean @ kernel, found.unseen)

    def _ridge(self, features: np.ndarray) -> Linear:
        truth, judged = self.split.truth, self.judged
        if self.task == Classes():
            targets = (truth[:, None] == np.arange(self.width)).astype("float32")
        else:
            targets = truth if self.task == Labels() else np.asarray(self.task.logits(truth))
        ridge = Ridge(features, targets, self.weights, self.split.identities)

        def error(strength: float) -> float:
            unseen, wanted = ridge.left_out(strength)[judged], targets[judged]
            if self.task != Classes():
                return float(self.weights[judged] @ np.square(unseen - wanted).sum(1))
            # A smoothed count of the mistakes, which does not mind how far the outputs shrink.
            margins = (unseen * wanted).sum(1) - np.where(wanted, -np.inf, unseen).max(1)
            softness = 0.2 * np.abs(margins).mean() + 1e-12
            return float(self.weights[judged] @ special.expit(-margins / softness))

        strength = min(_STRENGTHS, key=error)
        found = Linear(*ridge.solution(strength), ridge.left_out(strength))
        if self.task == Classes():
            return self._as_classes(found.moved(2 / (found.unseen.std(1).mean() + 1e-6), 0))
        return self._as_labels(found) if self.task == Labels() else found

    def _as_classes(self, model: Linear) -> Linear:
        """Scale the outputs to logits. Under `balance`, undo their bias against small classes."""
        weights = self.weights[self.judged]
        given = model.unseen[self.judged], self.split.truth[self.judged]
        found = calibration.fit(*given, weights if np.ptp(weights) else None)
        return model.moved(found.scale, np.array(found.shift or 0))

    def _as_labels(self, model: Linear) -> Linear:
        """Map each label's output to its log odds, as in Platt's method."""
        spread = model.unseen.std(0) + 1e-6
        model = model.moved(1 / spread, -model.unseen.mean(0) / spread)
        lines = []
        for outputs, truth in zip(model.unseen.T, self.split.truth.T, strict=True):
            # Two made-up pictures give every label both answers, and a slope that rises.
            given = np.append(outputs[self.judged], (-1, 1))[:, None]
            line = LogisticRegression(alpha=0.1).fit(given, np.append(truth[self.judged], (0, 1)))
            lines.append((max(line.coef_.item(), 0), line.intercept_.item()))
        return model.moved(*np.transpose(lines))

    def _logistic(self, features: np.ndarray, rival: Linear) -> Linear:
        """Logistic regression, if it does better than its rival on the first fold and on all."""
        truth, weights = self.split.truth, self.weights
        # Of a fingerprint's bits, these decide neither the test split nor the pictures that judge.
        folds = (self.split.identities >> 24 & 0xFFFF) % _FOLDS
        kept = [folds != fold for fold in range(_FOLDS)]
        scored = ~kept[0] & self.judged
        if not scored.any() or any(len(np.unique(truth[rows])) < self.width for rows in kept):
            return rival
        model = LogisticRegression(max_iter=_ITERATIONS, warm_start=True)

        def fitted(cost: float, rows: np.ndarray | slice) -> Linear:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(alpha=1 / cost).fit(features[rows], truth[rows], weights[rows])
            missing = self.width - len(model.coef_)  # Two classes get a single logit.
            kernel, bias = np.pad(model.coef_.T, [(0, 0), (missing, 0)]), model.intercept_
            bias = np.pad(bias, (missing, 0))
            return Linear(kernel, bias, features @ kernel + bias)

        def loss(found: Linear) -> float:
            return float(self.losses(found)[scored[self.judged]].sum())

        tried: dict[float, float] = {}
        for cost in _COSTS:
            tried[cost] = loss(fitted(cost, kept[0]))
            if tried[cost] > min(tried.values()):
                break
        if min(tried.values()) >= loss(rival):
            return rival
        cost, unseen = min(tried, key=tried.__getitem__), np.empty_like(rival.unseen)
        # A start from another fold's solution would remember the pictures that are left out.
        model.set_params(warm_start=False)
        for rows in filter(lambda rows: not rows.all(), kept):
            unseen[~rows] = fitted(cost, rows).unseen[~rows]
        found = self._as_classes(fitted(cost, slice(None))._replace(unseen=unseen))
        return min(rival, found, key=lambda each: self.losses(each).sum())
