"""Test and validation splits that hold nothing a model trains on, or has trained on before.

Pictures are told apart by their contents, so names, order and formats play no part, and copies of
a picture share a side, as do the pictures of a group.
"""

import dataclasses

import numpy as np

from export.cli import console
from export.data.splits import Data, Split, ranks
from trainers.data.options import DataSpec
from zoo import InputError
from zoo.digests import digest
from zoo.phrases import some
from zoo.tasks import Numbers

TEST_SHARE, MOST_TESTED = 0.2, 10_000
NOTHING = np.empty(0, np.int64)


def divided(data: Data, spec: DataSpec, seen: np.ndarray = NOTHING) -> Data:
    """Keep decoded splits apart, hold out those that are missing, and apply `--max_examples`.

    `seen` has the fingerprints of the pictures that a base or a probed model has trained on.
    """
    splits = data.splits().values()
    columns = [each for split in splits for each in (split.contents, split.truth)]
    columns += [split.groups for split in splits if split.groups is not None]
    data = dataclasses.replace(data, identity=digest(data.class_names, *columns))
    if len(seen):  # A copy of a picture that was trained on is not new either.
        seen = np.concatenate([s.identities[np.isin(s.contents, seen)] for s in splits])
    train, validation, test = data.train, data.validation, data.test
    if test is None:
        validation, test = None, validation
    if not spec.validation_fraction:
        validation = None
    if test:
        train, test = _separated(train, test, "test", seen)
    if validation:
        train, validation = _separated(train, validation, "validation", seen)
    if validation and test and (twice := np.isin(validation.identities, test.identities)).any():
        console.say(f"{twice.sum():,} validation pictures are test pictures too, and only test.")
        validation = validation.take(~twice)
    # Where copies disagree about the class, neither label can be scored.
    barred = np.union1d(seen, _disputed(train, data.class_names))
    if len(np.unique(train.truth, axis=0)) > 1:
        train, test = _every_class_tested(train, test, barred, spec.dataset, data.class_names)
    if spec.needs_labels and not test and not np.isin(train.identities, seen).any():
        unit = "distinct picture" if train.groups is None else "group"
        raise InputError(f"{spec.dataset} has one {unit} a class, so none to test on.")
    if spec.validation_fraction and not validation:
        chosen = _validation_side(train, spec.validation_fraction, spec.seed, barred)
        train, validation = train.take(~chosen), train.take(chosen)
    named = {"train": train, "validation": validation, "test": test}
    data = data.with_splits(named).limited(spec.max_examples, spec.seed)
    if isinstance(data.task, Numbers):
        truth = data.train.truth.astype(float)
        moments = truth.mean(0), np.where(np.ptp(truth, 0) > 0, truth.std(0), 1)
        data = dataclasses.replace(data, task=Numbers(*(tuple(m.tolist()) for m in moments)))
    if spec.needs_labels and (left := len(np.setdiff1d(train.labels, data.train.labels))):
        console.warn(f"--max_examples leaves {left:,} classes without a training picture.")
    return data


def tested(split: Split, share: float, barred: np.ndarray = NOTHING) -> np.ndarray:
    """Whether each example is tested: about `share` of each class, and never a `barred` picture.

    A picture is tested if its fingerprint lies in the lowest `share` of all possible ones, which
    no other picture can change. Only where chance gives a class under half its due, or over one
    and a half times it, do the nearest pictures cross. A class of two or more is on both sides.
    """
    pictures, first = np.unique(split.identities.view(np.uint64), return_index=True)
    labels = _strata(split)[first]
    order = np.argsort(labels, kind="stable")
    pictures, labels = pictures[order], labels[order]
    low, allowed = pictures < share * 2.0**64, ~np.isin(pictures.view(np.int64), barred)
    sizes, lucky, lost = (
        np.bincount(labels, each) for each in (None, low & allowed, low & ~allowed)
    )
    due = share * sizes
    fewest = np.maximum(1, np.where(lost, np.rint(due), due // 2))
    counts = np.minimum(np.clip(lucky, fewest, np.ceil(1.5 * due)), sizes - 1)
    chosen = pictures[allowed][ranks(labels[allowed])[0] < counts[labels[allowed]]]
    return _sparing_every_class(split, np.isin(split.identities, chosen.view(np.int64)))


def _strata(split: Split) -> np.ndarray:
    """The classes. Groups that have several are drawn together, as if they were one more."""
    if split.groups is None:
        return split.labels
    identities = np.unique(np.stack([split.identities, split.labels]), axis=1)[0]
    mixed = identities[1:][np.diff(identities) == 0]
    return np.where(np.isin(split.identities, mixed), split.labels.max() + 1, split.labels)


def _sparing_every_class(split: Split, held: np.ndarray) -> np.ndarray:
    """Give back a group of each class that would otherwise have none to train on."""
    while split.groups is not None and len(lost := np.setdiff1d(split.labels, split.labels[~held])):
        held = held & (split.identities != split.identities[split.labels == lost[0]].max())
    return held


def _validation_side(split: Split, share: float, seed: int, barred: np.ndarray) -> np.ndarray:
    """A seeded `share` of the distinct pictures, in the classes' proportions."""
    distinct = split.take(np.sort(np.unique(split.identities, return_index=True)[1]))
    spare = distinct.identities[distinct.ranking(seed)[len(np.unique(distinct.labels)) :]]
    spare = spare[~np.isin(spare, barred)]
    chosen = spare[-max(1, round(share * len(distinct))) :]
    return _sparing_every_class(split, np.isin(split.identities, chosen))


def _separated(train: Split, held: Split, name: str, seen: np.ndarray) -> tuple[Split, Split]:
    """The training split and one of the user's others, with no picture on both sides.

    A shared picture leaves the training split, which keeps a published test split whole. Where
    that would cost a class most of its training pictures, it leaves the other split instead.
    """
    if (known := np.isin(held.identities, seen)).any():
        console.say(
            f"The model has already trained on {known.sum():,} of the {len(held):,} {name} "
            "pictures, so they are not scored."
        )
        held = held.take(~known)
    shared = np.isin(train.identities, held.identities)
    if not shared.any():
        return train, held
    mostly = np.bincount(train.labels, shared) > np.bincount(train.labels) / 2
    unscored = np.isin(held.identities, train.identities[mostly[train.labels]])
    count, rest = np.isin(held.identities, train.identities).sum(), held.take(~unscored)
    outcomes = {"left out of training": count - unscored.sum(), "not scored": unscored.sum()}
    among = "are among" if train.groups is None else "share a group with, or are among,"
    console.say(
        f"{count:,} of the {len(held):,} {name} pictures {among} the training pictures too: "
        + " and ".join(f"{n:,} {'is' if n == 1 else 'are'} {o}" for o, n in outcomes.items() if n)
        + "."
    )
    return train.take(~np.isin(train.identities, rest.identities)), rest


def _disputed(split: Split, class_names: list[str]) -> np.ndarray:
    """The identities of the pictures that are in more than one class."""
    order = np.lexsort((split.labels, split.contents))
    clashes = np.flatnonzero(
        (np.diff(split.contents[order]) == 0) & (np.diff(split.labels[order]) > 0)
    )
    pictures = np.unique(split.contents[order[clashes]])
    if len(pictures):
        one, other = (
            f"{split.reader.name(split.rows[n])} ({class_names[split.labels[n]]})"
            for n in order[clashes[0] :][:2]
        )
        console.say(
            f"Pictures in more than one class: {len(pictures):,}, such as {one} and {other}. "
            "They are trained on, and not scored."
        )
    return split.identities[np.isin(split.contents, pictures)]


def _every_class_tested(
    train: Split, test: Split | None, barred: np.ndarray, dataset: str, names: list[str]
) -> tuple[Split, Split | None]:
    """Hold out training pictures of the classes that the test split lacks."""
    most = min(len(test), MOST_TESTED) if test else MOST_TESTED
    chosen = tested(train, min(TEST_SHARE, most / len(train)), barred)
    if test and train.targets is not None:
        return train, test
    if test:
        chosen &= ~np.isin(train.labels, test.labels)
        if train.groups is not None:
            chosen = np.isin(train.identities, train.identities[chosen])
    more = train.take(chosen)
    if not more:
        return train, test
    if not test:
        console.say(f"{dataset} has no test split: holding out {len(more):,} pictures.")
        return train.take(~chosen), more
    test, more = test.stored(), more.stored()
    if not (reader := test.reader.joined(test.rows, more.reader, more.rows)):
        return train, test
    lacking = [names[label] for label in np.unique(more.labels)]
    console.say(
        f"The test split lacks {some(lacking)}: holding out {len(more):,} training pictures for it."
    )
    labels, *known = (
        np.append(getattr(test, each), getattr(more, each))
        for each in ("labels", "contents", "identities")
    )
    return train.take(~chosen), Split(reader, np.arange(len(labels)), labels, None, *known)
