"""How closely a file's outputs follow those of the network that it was made from."""

import numpy as np

from export.portable.graph import Arrays
from zoo.tasks import Classes, Labels, Numbers, Task

ACCURACY_LOSS = 0.0015
"""The accuracy, or the R2, that int8 may be expected to lose."""

FEATURE_ERROR = 0.1
"""The error that int8 may give features, as a share of their spread among pictures."""

PREDICTION_ERROR = ACCURACY_LOSS**0.5
"""Likewise for predictions of an unknown kind, which then lose no more R2 than quantities may."""

# A sample of easy pictures has few near a decision. At least this share is taken to lie within one
# logit of it, which is usual for a classifier that is right nine times in ten.
_LEAST_DENSITY = 0.06


def damage(exact: Arrays, found: Arrays, task: Task | None) -> dict[str, float]:
    """Return each output's squared error, as a multiple of what is allowed.

    Args:
        exact: The network's outputs for some pictures.
        found: A file's outputs for the same ones.
        task: What the network's head predicts, if it has one.
    """
    shares = {
        name: expected_loss(exact[name], found[name], task) / ACCURACY_LOSS
        if task and name == task.output
        else (relative_error(exact[name], found[name]) / _limit(name)) ** 2
        for name in measured(exact)
    }
    return {name: np.inf if np.isnan(share) else share for name, share in shares.items()}


def _limit(output: str) -> float:
    return FEATURE_ERROR if output.startswith("features") else PREDICTION_ERROR


def measured(outputs: Arrays) -> list[str]:
    """Return the names of the outputs that are floats. The others follow from those."""
    return [name for name, each in outputs.items() if each.dtype.kind == "f"]


def expected_loss(exact: np.ndarray, found: np.ndarray, task: Task) -> float:
    """Estimate without labels how much accuracy, or R2, is lost between two sets of answers (N, K).

    Noise of variance v flips a decision whose margin is m logits with the probability
    Phi(-m / sqrt(v)), and a flip costs a calibrated classifier tanh(m / 2) right answers. Where
    margins near zero have the density p, that comes to p v / 8. Unlike a count of the flips, this
    can be measured on a few dozen pictures.
    """
    before, after = (np.asarray(task.logits(each), float) for each in (exact, found))
    if isinstance(task, Numbers):
        return float(np.mean((after - before) ** 2))
    if task == Classes():
        rivals = np.argsort(-before, -1)[:, :2]
        before, after = (np.diff(np.take_along_axis(z, rivals, -1)) for z in (before, after))
    # Far from a decision, a probability's rounding would count as noise.
    before, after = before.clip(-12, 12), after.clip(-12, 12)
    density = max(_LEAST_DENSITY, np.sum(np.abs(before) < 1) / len(before))
    return float(density * np.mean((after - before) ** 2) / 8) if before.size else 0.0


def relative_error(exact: np.ndarray, found: np.ndarray) -> float:
    """Return the root mean square of the error, over that of each row's distance from the mean."""
    error, spread = np.linalg.norm(found - exact), np.linalg.norm(exact - exact.mean(0))
    # Rows that are all alike leave only rounding to compare.
    return float(error / max(spread, 1e-4 * np.linalg.norm(exact), 1e-30))


def agreement(exact: Arrays, found: Arrays, task: Task | None) -> float | None:
    """Return the share of pictures that get the same class or labels, if the network gives any."""
    if task not in (Classes(), Labels()) or task.output not in exact:
        return None
    before, after = exact[task.output], found[task.output]
    if task == Labels():
        return float(np.mean(np.all((before > 0.5) == (after > 0.5), -1)))
    return float(np.mean(before.argmax(-1) == after.argmax(-1)))
