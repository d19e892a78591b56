"""Depth by triangulation, and the road's plane from it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.temporal.flow import Flow, cell_slopes, rotated_rays

_OFF_LINE = 2.0  # a squared Mahalanobis distance from the epipolar line at which a match counts half
_ROAD_AHEAD, _ROAD_ASIDE = 14.0, 3.0  # in camera heights
_MIN_ROAD_CELLS = 40
_IS_NOT_GROUND = np.float32(~c.IS_GROUND)
_ROUGHNESS = 0.02  # of the height
_TILT_ERROR = 0.01
_CLIMB_ERROR, _BOUNCE = 0.007, 0.002  # how far a step leaves the plane: in radians, and in camera heights


@dataclass(frozen=True, eq=False)
class Parallax:
    """What the motion alone says about each cell."""

    inverse_depth: Array
    information: Array
    """One over its variance. It is zero where there is nothing to follow, and falls toward the point we head for."""

    def scaled(self, factor: float) -> Parallax:
        """For a step that is so many times as long."""
        return Parallax(self.inverse_depth / np.float32(factor), self.information * np.float32(factor**2))


def triangulate(flow: Flow, step: Array, labels: Array) -> Parallax:
    """Least squares along each cell's epipolar line, as if it stood still. `step` is previous_from_current."""
    (ax, ay, az), (tx, ty, tz) = rotated_rays(flow.cells, step[:3, :3]), step[:3, 3].tolist()
    ex, ey, bx, by = tx - flow.x * tz, ty - flow.y * tz, flow.x * az - ax, flow.y * az - ay
    wx, wy = flow.xx * ex + flow.xy * ey, flow.xy * ex + flow.yy * ey
    information = np.maximum(wx * ex + wy * ey, 1e-6)
    inverse_depth = (wx * bx + wy * by) / information
    off_line = (ex * by - ey * bx) ** 2 * np.maximum(flow.xx * flow.yy - flow.xy**2, 0) / information
    # Smooth asphalt shows streaks and reflections that stay put, and would seem to be far away.
    is_real = np.maximum(flow.has_moved, cv2.LUT(labels, _IS_NOT_GROUND))
    return Parallax(inverse_depth, information * is_real / (1 + off_line / _OFF_LINE) + 1e-6)


def fit_road(flow: Flow, parallax: Parallax, labels: Array, prior: Ground, shift: Array) -> tuple[Ground, float] | None:
    """The plane of the near road, and the relative error of its height.

    Only the tilt of `prior` is believed. The camera's `shift` runs along the road, which tells the tilt that way.
    """
    (x, y), (nx, ny, nz) = (slopes[:, ::2] for slopes in cell_slopes(flow.cells)), prior.normal.tolist()
    drop = -(nx * x + ny * y + nz)
    is_near = (labels[:, ::2] == c.ROAD) & (drop > 1 / _ROAD_AHEAD) & (np.abs(x) < _ROAD_ASIDE * drop)
    rho, information = parallax.inverse_depth[:, ::2], parallax.information[:, ::2]
    useful = is_near & (rho > 0) & (rho * rho * information > 1 / 0.3**2)
    if np.count_nonzero(useful) < _MIN_ROAD_CELLS:
        return None
    x, y, rho, drop, information = (values[useful] for values in (x, y, rho, drop, information))
    rays = np.stack([x, y, np.ones(len(x))])
    inverse_height = float(np.median(rho / drop))
    plane, variance = -prior.normal * inverse_height, 1 / information + (_ROUGHNESS * inverse_height * drop) ** 2
    tilt = (np.eye(3) - np.outer(prior.normal, prior.normal)) / (_TILT_ERROR * inverse_height) ** 2
    tilt += np.outer(shift, shift) / ((_CLIMB_ERROR * inverse_height) ** 2 * (shift @ shift) + _BOUNCE**2)
    for _ in range(3):
        fit = 1 / (1 + (rho - plane @ rays) ** 2 / variance / 2)
        weighted = rays * (fit * fit / variance / 20)  # neighbours share their patches, and so their errors
        covariance = np.linalg.inv(weighted @ rays.T + tilt)
        plane = covariance @ (weighted @ rho)
    height = 1 / float(np.linalg.norm(plane))
    if np.mean(fit) < 0.4:
        return None
    return Ground(-plane * height, height), float(np.sqrt(prior.normal @ covariance @ prior.normal)) * height
