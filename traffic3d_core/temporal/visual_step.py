"""The camera's motion between two frames, from the flow of the static scene."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.temporal.flow import Flow, cell_slopes

_POINTS, _MIN_POINTS = 400, 40
_DEPTH_ERROR = 0.5  # of the prior. It is loose, so that it sets the scale and little else
_OUTLIER = 3.0  # a squared Mahalanobis distance at which a point counts half
_MIN_INLIERS = 0.5
_TIGHT_TURN_M = 4.0  # a radius that no car drives
_MEDIAN_NOISE = 1.39  # of a squared Mahalanobis distance in two dimensions


@dataclass(frozen=True, eq=False)
class VisualStep:
    """How the camera moved, at the scale of the depth that it was solved with."""

    pose: Array
    """4×4 previous_from_current."""
    inliers: float
    """The share of the points that agree."""
    parallax_cells: float
    """How far the translation moved the median point, in cells."""
    surprise_cells: float
    """How far the median point lay from where it was expected."""

    @property
    def is_sound(self) -> bool:
        """Whether one rigid motion explains the picture."""
        return self.inliers > _MIN_INLIERS


def whitened_constraints(flow: Flow, cell: Array) -> Array:
    """…×2×3 matrices that give zero on the previous frame's ray of each cell, and unit noise for its flow's error."""
    x, y, xx, xy, yy = (values.take(cell) for values in (flow.x, flow.y, flow.xx, flow.xy, flow.yy))
    a = np.sqrt(xx + 1e-3)
    b = xy / a
    d = np.sqrt(np.maximum(yy - b * b, 0))
    return np.stack([a, b, -a * x - b * y, 0 * a, d, -d * y], axis=-1).reshape(*cell.shape, 2, 3).astype(np.float64)


def cell_rays(flow: Flow, cell: Array) -> Array:
    """The …×3 rays of cells, which are given by their flat indices."""
    x, y = cell_slopes(flow.cells)
    return np.stack([x.take(cell), y.take(cell), np.ones(cell.shape)], axis=-1)


def solve_step(flow: Flow, inverse_depth: Array, is_static: Array, guess: Array) -> VisualStep | None:
    """Two-frame bundle adjustment of the best-textured static cells. None if there are too few to follow.

    Each point's depth is free along its epipolar line, within the prior's error. So a poor depth does not bend
    the motion, and unlike an essential matrix this also holds when the camera stands or only turns.
    """
    every = np.s_[1::3, 1::3]
    corner = (flow.xx[every] * flow.yy[every] - flow.xy[every] ** 2) / (flow.xx[every] + flow.yy[every] + 1)
    corner = (corner * is_static[every] * flow.has_moved[every]).ravel()
    best = np.argpartition(-corner, min(_POINTS, len(corner) - 1))[:_POINTS]
    row, column = np.divmod(best[corner[best] > flow.cells.fx**2], is_static[every].shape[1])  # to within a cell
    if len(row) < _MIN_POINTS:
        return None
    cell = (3 * row + 1) * flow.cells.width + 3 * column + 1
    constraint, ray, prior = whitened_constraints(flow, cell), cell_rays(flow, cell), inverse_depth.take(cell)
    (u, v), stiffness = constraint.transpose(1, 2, 0), 1 / (_DEPTH_ERROR * prior + 0.002) ** 2
    rotation, shift, ray = guess[:3, :3], guess[:3, 3].copy(), ray.T
    for _ in range(5):
        turned = rotation @ ray
        eu, ev = shift @ u, shift @ v
        ru, rv = (u * turned).sum(axis=0) + prior * eu, (v * turned).sum(axis=0) + prior * ev
        slack = 1 / (eu * eu + ev * ev + stiffness)
        change = -(eu * ru + ev * rv) * slack
        ru, rv = ru + change * eu, rv + change * ev
        distance = ru * ru + rv * rv + change * change * stiffness
        weight = 1 / (1 + distance / max(_OUTLIER, np.sort(distance)[len(distance) // 2]))
        ju, jv = (np.vstack([_cross(turned, m), m * (prior + change)]) for m in (u, v))
        je = ju * eu + jv * ev
        hessian = (ju * weight) @ ju.T + (jv * weight) @ jv.T - (je * (weight * slack)) @ je.T
        update = -np.linalg.solve(hessian + 1e-3 * np.eye(6), ju @ (weight * ru) + jv @ (weight * rv))
        rotation, shift = cv2.Rodrigues(update[:3])[0] @ rotation, shift + update[3:]
        if update @ hessian @ update < 3:
            break
    if np.linalg.norm(shift) < _TIGHT_TURN_M * np.linalg.norm(cv2.Rodrigues(rotation)[0]):
        # A shift and free depths can also explain moving shadows. It is believed only where a turn alone fails.
        turn, left = _solve_turn(u, v, ray, rotation)
        if np.median(left) < _MEDIAN_NOISE:
            rotation, shift, distance = turn, np.zeros(3), left
    before, after = (r @ ray + np.outer(t, prior) for r, t in ((guess[:3, :3], guess[:3, 3]), (rotation, shift)))
    turned, before, after = (p[:2] / np.maximum(p[2], 0.2) for p in (rotation @ ray, before, after))
    parallax, surprise = (
        flow.cells.fx * np.sort(np.hypot(*np.stack([after - turned, after - before], axis=1)))[:, len(cell) // 2]
    )
    return VisualStep(rigid(rotation, shift), float((distance < 2 * _OUTLIER).mean()), parallax, surprise)


def _solve_turn(u: Array, v: Array, ray: Array, rotation: Array) -> tuple[Array, Array]:
    """The rotation that explains the flow best with no shift, and each point's squared distance from that."""
    for _ in range(4):
        turned = rotation @ ray
        ru, rv, ju, jv = (u * turned).sum(axis=0), (v * turned).sum(axis=0), _cross(turned, u), _cross(turned, v)
        distance = ru * ru + rv * rv
        weight = 1 / (1 + distance / max(_OUTLIER, np.median(distance)))
        hessian = (ju * weight) @ ju.T + (jv * weight) @ jv.T + 1e-3 * np.eye(3)
        rotation = cv2.Rodrigues(-np.linalg.solve(hessian, ju @ (weight * ru) + jv @ (weight * rv)))[0] @ rotation
    return rotation, distance


def _cross(a: Array, b: Array) -> Array:
    return a[[1, 2, 0]] * b[[2, 0, 1]] - a[[2, 0, 1]] * b[[1, 2, 0]]
