"""Road users against their labels, by KITTI's "moderate" level."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.scene import Primitives

_MIN_HEIGHT_PX, _MAX_TRUNCATION, _MAX_OCCLUSION, _MIN_IOU = 25, 0.3, 1, 0.5
_NEAR_M, _NEAR_TRUNCATION = 12.0, 0.8
_LEVEL = Ground.from_mounting(0)


@dataclass(frozen=True)
class Tally:
    """One frame's counts, and the errors of its matches that have 3D labels."""

    found: int
    missed: int
    invented: int
    centre_errors_m: Array
    ranges_m: Array
    heading_errors_deg: Array


def _heights(box_2d: Array) -> Array:
    return box_2d[:, 3] - box_2d[:, 1]


def tally(nodes: Primitives, truth: Annotations, labels: Sequence[int], excused: Sequence[int] = ()) -> Tally:
    """Match nodes with these labels to the truth, one to one, best overlap first.

    A node is not held against us if it is small, lies in an unlabelled region, or matches something that
    is too hard to count or has an `excused` label.
    """
    nodes = nodes[np.isin(nodes.label, labels)]
    unlabelled, truth = truth.box_2d[truth.label == c.UNLABELLED], truth[np.isin(truth.label, (*labels, *excused))]
    counts = np.isin(truth.label, labels) & (_heights(truth.box_2d) >= _MIN_HEIGHT_PX)
    counts &= (truth.truncation <= _MAX_TRUNCATION) & (truth.occlusion <= _MAX_OCCLUSION)
    overlap, pairs = boxes.ious(nodes.box_2d, truth.box_2d), []
    while overlap.size and overlap.max() >= _MIN_IOU:
        pairs.append(np.unravel_index(overlap.argmax(), overlap.shape))
        overlap[pairs[-1][0]] = overlap[:, pairs[-1][1]] = 0
    node, true = np.array(pairs, np.int64).reshape(-1, 2).T
    is_invented = (_heights(nodes.box_2d) >= _MIN_HEIGHT_PX) & ~(boxes.covered(nodes.box_2d, unlabelled) > 0.5).any(
        axis=1
    )
    is_invented[node] = False
    placed = counts[true] & np.isfinite(truth.center[true, 0])
    ours, theirs = nodes[node[placed]], truth[true[placed]]
    turn = boxes.wrap(_LEVEL.azimuths(ours.rotation[:, :, 0]) - _LEVEL.azimuths(theirs.rotation[:, :, 0]))
    found = int(counts[true].sum())
    error_m, range_m = (
        np.linalg.norm(offset[:, ::2], axis=1) for offset in (ours.center - theirs.center, theirs.center)
    )
    return Tally(found, int(counts.sum()) - found, int(is_invented.sum()), error_m, range_m, np.degrees(np.abs(turn)))


def near_misses(nodes: Primitives, truth: Annotations) -> Array:
    """For each vehicle within 12 m that is at most 80% cut off: whether no vehicle node covers half of its box."""
    is_near = np.linalg.norm(truth.center[:, ::2], axis=1) < _NEAR_M
    near = truth[c.IS_VEHICLE[truth.label] & is_near & (truth.truncation <= _NEAR_TRUNCATION)]
    return boxes.covered(near.box_2d, nodes.box_2d[c.IS_VEHICLE[nodes.label]]).max(axis=1, initial=0) <= 0.5
