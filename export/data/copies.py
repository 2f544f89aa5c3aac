"""Telling pictures apart: exactly by their values, and through resizing and recompression."""

import numpy as np
import tensorflow as tf
from scipy import fft, sparse, spatial

from zoo.pictures.scale import to_pixels
from zoo.types import Tensor

SKETCH_SIDE = 12
# Sketches of unit length are copies within this distance. On photos, JPEG at quality 40 and
# halving the size move 99% of them by under 0.04, and hardly any other photo is within 0.15.
_NEAR = 0.08
# Contrast below this many levels is not blown up, since it would be mostly noise.
_FAINT = 5
# A larger group is more likely one scene before a fixed camera.
_MOST_COPIES = 12
_SAMPLED_ROWS, _NEIGHBOURS, _FREQUENCIES = 96, 8, 4


def fingerprints(pictures: Tensor) -> Tensor:
    """A hash of the values of each of (B, H, W, 3), which TensorFlow promises never to change."""
    values = pictures if pictures.dtype == tf.uint8 else tf.cast(pictures, tf.float32)
    return tf.bitcast(tf.fingerprint(values), tf.int64)


def sketches(levels: Tensor) -> Tensor:
    """A tiny grey version of each of uint8 (B, H, W, C), as uint8 (B, SKETCH_SIDE ** 2)."""
    height = tf.shape(levels)[1]
    step = tf.maximum(height // _SAMPLED_ROWS, 1)
    sampled = tf.gather(levels, tf.range(step // 2, height, step), axis=1)
    small = tf.image.resize(sampled, [SKETCH_SIDE] * 2, antialias=True)
    return tf.reshape(to_pixels(tf.reduce_mean(small, -1)), (-1, SKETCH_SIDE**2))


def originals(fingerprints: np.ndarray, sketches: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each picture, the fingerprint of the one that stands for it and all of its copies.

    Copies are looked for within each class. Where many pictures look alike, as the parts on a
    production line do, they are taken for different ones.
    """
    found = fingerprints.copy()
    order = np.argsort(labels, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        pictures, first, inverse = np.unique(
            fingerprints[rows], return_index=True, return_inverse=True
        )
        groups = _groups(sketches[rows[first]])
        # By its low bits, since its high ones decide its side and must stay uniform.
        ranked = np.lexsort((pictures & 0xFFFFFFFF, groups))
        leaders = pictures[ranked[np.unique(groups[ranked], return_index=True)[1]]]
        sizes = np.bincount(groups)[groups]
        alike = sizes > min(len(pictures) / 2, _MOST_COPIES)
        found[rows] = np.where(alike, pictures, leaders[groups])[inverse]
    # Exact copies stay together even if they are in different classes.
    _, first, inverse = np.unique(fingerprints, return_index=True, return_inverse=True)
    return found[first][inverse]


def with_groups(identities: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """One number for all the pictures that are linked by being copies or by sharing a group.

    It is a group's own number where there is one, so that adding pictures to it does not move it.
    """
    groups = np.where(groups != 0, groups, identities)
    numbers, places = np.unique([groups, identities], return_inverse=True)
    ends = places.reshape(2, -1)
    links = sparse.coo_array((np.ones(len(groups)), tuple(ends)), shape=(len(numbers),) * 2)
    components = sparse.csgraph.connected_components(links, directed=False)[1][ends[0]]
    ranked = np.lexsort((groups & 0xFFFFFFFF, groups == identities, components))
    _, first, inverse = np.unique(components[ranked], return_index=True, return_inverse=True)
    found = np.empty_like(groups)
    found[ranked] = groups[ranked[first]][inverse]
    return found


def _groups(sketches: np.ndarray) -> np.ndarray:
    """The connected component of each sketch, numbered from 0, among those that are near."""
    count, points = len(sketches), sketches.astype(np.float32)
    points -= points.mean(1, keepdims=True)
    points /= np.sqrt(np.square(points).sum(1, keepdims=True) + (_FAINT * SKETCH_SIDE) ** 2)
    # Distances between the lowest frequencies are never longer, and a tree can search so few.
    spectra = fft.dctn(points.reshape(count, SKETCH_SIDE, SKETCH_SIDE), axes=(1, 2), norm="ortho")
    coarse = spectra[:, :_FREQUENCIES, :_FREQUENCIES].reshape(count, -1)
    _, nearest = spatial.KDTree(coarse).query(coarse, _NEIGHBOURS, distance_upper_bound=_NEAR)
    ones, places = np.nonzero(nearest < count)
    others = nearest[ones, places]
    near = np.linalg.norm(points[ones] - points[others], axis=1) < _NEAR
    links = sparse.coo_array((near[near], (ones[near], others[near])), shape=(count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]
