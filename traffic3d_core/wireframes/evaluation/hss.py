"""The Hybrid Structure Score of the S23DR challenge."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from manifold3d import Manifold, OpType
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.wireframe import Wireframe

RADIUS_M = 0.5
_SIDES = 6


class Score(NamedTuple):
    """HSS is the harmonic mean of the other two."""

    hss: float
    vertex_f1: float
    edge_iou: float


def score(found: Wireframe | None, truth: Wireframe) -> Score:
    """Vertices are matched on all distances, and then count if within the radius. No wireframe scores 0."""
    if found is None or not len(found.vertices) or not len(truth.vertices):
        return Score(0.0, 0.0, 0.0)
    apart = cdist(found.vertices, truth.vertices)
    f1 = 2 * float((apart[linear_sum_assignment(apart)] <= RADIUS_M).sum()) / sum(apart.shape)
    ours, theirs = (_cylinders(own.segments - truth.vertices[0]) for own in (found, truth))
    shared = (ours ^ theirs).volume()
    iou = shared / (ours.volume() + theirs.volume() - shared) if shared > 0 else 0.0
    return Score(2 * f1 * iou / (f1 + iou) if f1 and iou else 0.0, f1, iou)


def _cylinders(segments: Array) -> Manifold:
    """As the organisers' scorer makes them: six-sided, and with one axis left along x or y. That thins an edge that
    runs at a slant to both by up to 29%, and lowers a score by about 0.02.
    """
    solids = []
    for start, end in segments:
        if (length := float(np.linalg.norm(end - start))) > 1e-6:
            along = (end - start) / length
            x, y, _ = np.eye(3)
            across = (x, np.cross(along, x)) if abs(along[0]) < abs(along[1]) else (np.cross(y, along), y)
            pose = np.column_stack([*across, along, start])
            solids.append(Manifold.cylinder(length, RADIUS_M, RADIUS_M, _SIDES).transform(pose))
    return Manifold.batch_boolean(solids, OpType.Add)
