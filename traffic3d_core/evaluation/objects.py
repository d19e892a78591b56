"""Road users against their labels, by KITTI's "moderate" level."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.relations import relate
from traffic3d_core.scene import RELATIONS, Primitives, Relations

_ELLIPSE_90 = 4.605  # the chi-squared distribution's, in two dimensions
_MAX_TRUNCATION, _MAX_OCCLUSION, _MIN_IOU = 0.3, 1, 0.5
_NEAR_M, _NEAR_TRUNCATION = 12.0, 0.8
_LEVEL = Ground.from_mounting(0)


def ground_distances(offset: Array) -> Array:
    """Lengths on the ground plane of a level camera."""
    return np.linalg.norm(offset[..., ::2], axis=-1)


def _heights(box_2d: Array) -> Array:
    return box_2d[:, 3] - box_2d[:, 1]


def _pair(overlap: Array, least: float) -> tuple[Array, Array]:
    """Rows with columns, one to one, best overlap first."""
    overlap, pairs = overlap.copy(), []
    while overlap.size and overlap.max() >= least:
        pairs.append(np.unravel_index(overlap.argmax(), overlap.shape))
        overlap[pairs[-1][0]] = overlap[:, pairs[-1][1]] = 0
    rows, columns = np.array(pairs, np.int64).reshape(-1, 2).T
    return rows, columns


def rotated_ious(a: Primitives | Annotations, b: Primitives | Annotations) -> Array:
    """Volume IoU of each box of `a` with each of `b`, both taken as upright under a level camera, as KITTI does."""

    def footprints(table: Primitives | Annotations) -> Array:
        upright = _LEVEL.rotations(_LEVEL.azimuths(table.rotation[:, :, 0]))
        return boxes.corners(table.center, table.size, upright)[:, [0, 2, 6, 4], ::2].astype(np.float32, order="C")

    reach = (np.linalg.norm(a.size[:, None], axis=2) + np.linalg.norm(b.size, axis=1)) / 2
    area, ours, theirs = np.zeros((len(a), len(b))), footprints(a), footprints(b)
    for row, column in np.argwhere(ground_distances(a.center[:, None] - b.center) < reach):
        area[row, column] = cv2.intersectConvexConvex(ours[row], theirs[column])[0]
    y, half, other_y, other_half = a.center[:, 1:2], a.size[:, 2:] / 2, b.center[:, 1], b.size[:, 2] / 2
    shared = area * np.maximum(
        np.minimum(y + half, other_y + other_half) - np.maximum(y - half, other_y - other_half), 0
    )
    return shared / (a.size.prod(axis=1)[:, None] + b.size.prod(axis=1) - shared)


def aligned_ious(a: Primitives, b: Annotations) -> Array:
    """The proposal's 3D IoU, row by row: of the axis-aligned boxes around them."""
    ours, theirs = (boxes.corners(table.center, table.size, table.rotation) for table in (a, b))
    sides = np.minimum(ours.max(axis=1), theirs.max(axis=1)) - np.maximum(ours.min(axis=1), theirs.min(axis=1))
    shared = np.maximum(sides, 0).prod(axis=1)
    return shared / (np.ptp(ours, axis=1).prod(axis=1) + np.ptp(theirs, axis=1).prod(axis=1) - shared)


@dataclass(frozen=True)
class Group:
    """Road users that are scored together."""

    labels: tuple[int, ...]
    excused: tuple[int, ...] = ()
    """A node on one of these is neither right nor wrong."""
    stand_ins: tuple[int, ...] = ()
    """A node with one of these labels may match, but is never wrong."""
    min_height_px: float = 25


GROUPS = {
    "car": Group((c.CAR,), excused=(c.TRUCK,)),
    "large_car": Group((c.CAR,), excused=(c.TRUCK,), min_height_px=40),
    "people": Group((c.PERSON, c.RIDER), stand_ins=(c.BICYCLE,)),
    "large_people": Group((c.PERSON, c.RIDER), stand_ins=(c.BICYCLE,), min_height_px=50),
    "person": Group((c.PERSON,), excused=(c.RIDER,)),
    "rider": Group((c.RIDER,), excused=(c.PERSON,), stand_ins=(c.BICYCLE,)),
    **{c.NAMES[label]: Group((label,)) for label in (c.TRUCK, c.BUS, c.TRAIN, c.MOTORCYCLE, c.BICYCLE)},
}


class Matching:
    """One frame's nodes of a group, matched to its labels by 2D IoU.

    A node is not held against us if it is small, lies in an unlabelled region, or matches something that
    is excused or too hard to count.
    """

    def __init__(self, nodes: Primitives, truth: Annotations, group: Group) -> None:
        node_rows = np.flatnonzero(np.isin(nodes.label, group.labels + group.stand_ins))
        self.nodes, self.truth = nodes[node_rows], truth[np.isin(truth.label, group.labels + group.excused)]
        self.counts = np.isin(self.truth.label, group.labels) & (_heights(self.truth.box_2d) >= group.min_height_px)
        self.counts &= (self.truth.truncation <= _MAX_TRUNCATION) & (self.truth.occlusion <= _MAX_OCCLUSION)
        unlabelled = boxes.covered(self.nodes.box_2d, truth.box_2d[truth.label == c.UNLABELLED]).max(axis=1, initial=0)
        self._is_judged = (_heights(self.nodes.box_2d) >= group.min_height_px) & (unlabelled <= 0.5)
        self._is_judged &= np.isin(self.nodes.label, group.labels)

        node, true = _pair(boxes.ious(self.nodes.box_2d, self.truth.box_2d), _MIN_IOU)
        self.is_found = self.counts & np.isin(np.arange(len(self.truth)), true)
        self.found, self.wanted = int(self.is_found.sum()), int(self.counts.sum())
        self.invented = int(np.delete(self._is_judged, node).sum())
        placed = self.counts[true] & np.isfinite(self.truth.center[true, 0])
        self.ids, self.ours, self.theirs = node_rows[node[placed]], self.nodes[node[placed]], self.truth[true[placed]]
        """The matches that count and have 3D labels, row by row."""

    @property
    def centre_errors_m(self) -> Array:
        """Of the matches, on the ground plane."""
        return ground_distances(self.ours.center - self.theirs.center)

    @property
    def is_in_ellipse(self) -> Array:
        """For each match, whether the true centre lies in our 90% ellipse on the ground plane."""
        offset = (self.theirs.center - self.ours.center)[:, ::2, None]
        return (offset * (np.linalg.pinv(self.ours.covariance[:, ::2, ::2]) @ offset)).sum(axis=(1, 2)) < _ELLIPSE_90

    @property
    def heading_errors_deg(self) -> Array:
        """Of the matches, over the full circle."""
        ours, theirs = (_LEVEL.azimuths(table.rotation[:, :, 0]) for table in (self.ours, self.theirs))
        return np.degrees(np.abs(boxes.wrap(ours - theirs)))

    @property
    def centroid_distances_m(self) -> Array:
        """The proposal's centroid error: from each node that is judged to the nearest label."""
        between = np.linalg.norm(self.nodes.center[self._is_judged, None] - self.truth.center, axis=2)
        return between.min(axis=1) if between.shape[1] else np.zeros(0)

    def ranked(self, least_iou: float) -> tuple[Array, Array]:
        """For AP: the score of each node that is right or wrong by 3D IoU, and which. Higher scores choose first."""
        overlap = rotated_ious(self.nodes, self.truth)
        preference = np.where(overlap >= least_iou, 1 + self.nodes.score[:, None] + 1e-6 * overlap, 0)
        node, true = _pair(preference, 1)
        wrong = np.delete(self.nodes.score, node)[np.delete(self._is_judged, node)]
        right = self.nodes.score[node[self.counts[true]]]
        return np.concatenate([right, wrong]), np.arange(len(right) + len(wrong)) < len(right)


def edge_counts(relations: Relations, matchings: Sequence[Matching]) -> tuple[int, int, int]:
    """Edges among matched objects: how many are right, how many we give, and how many the labelled boxes give."""
    ids, true = np.concatenate([m.ids for m in matchings]), Annotations.join([m.theirs for m in matchings])
    labelled = Primitives(
        true.label, np.ones(len(true)), true.center, true.size, true.rotation, true.rotation, true.box_2d
    )
    wanted = relate(labelled, _LEVEL, np.full(len(true), -1))
    among = (
        np.isin(relations.source, ids) & np.isin(relations.target, ids) & (relations.relation != RELATIONS.index("on"))
    )
    ours = set(zip(relations.source[among], relations.target[among], relations.relation[among], strict=True))
    theirs = set(zip(ids[wanted.source], ids[wanted.target], wanted.relation, strict=True))
    return len(ours & theirs), len(ours), len(theirs)


def near_vehicles(truth: Annotations) -> Annotations:
    """Those within 12 m that are at most 80% cut off."""
    is_near = ground_distances(truth.center) < _NEAR_M
    return truth[c.IS_VEHICLE[truth.label] & is_near & (truth.truncation <= _NEAR_TRUNCATION)]


def near_misses(nodes: Primitives, truth: Annotations) -> Array:
    """For each of the near vehicles: whether no vehicle node covers half of its box."""
    near = near_vehicles(truth)
    return boxes.covered(near.box_2d, nodes.box_2d[c.IS_VEHICLE[nodes.label]]).max(axis=1, initial=0) <= 0.5
