"""A vehicle's pose from its keypoints."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.vehicles.bodies import Body
from traffic3d_core.vehicles.keypoints import NORMALS

_MIN_KEYPOINTS = 4


@dataclass(frozen=True, eq=False)
class Fit:
    """A body, at its own size, placed in the optical frame."""

    body: Body
    center: Array
    rotation: Array
    error_m: float
    """How far the keypoints' rays pass from the body's keypoints, as a root mean square."""


def fit_pose(keypoints: Array, camera: Camera, bodies: Iterable[Body]) -> Fit | None:
    """The body and pose that best explain 66 rows of x, y and visibility; None if too few are visible.

    A flat set of points, such as one side of a car, fits two poses. The one that turns them away is refused.
    """
    seen = np.flatnonzero(keypoints[:, 2] > 0)
    if len(seen) < _MIN_KEYPOINTS:
        return None
    rays, fits = camera.rays(keypoints[seen, :2]), []
    for body in bodies:
        points = body.keypoints[seen] * body.size
        _, turns, shifts, _ = cv2.solvePnPGeneric(points, rays[:, :2].copy(), np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP)
        for turn, shift in zip(turns, shifts, strict=True):
            rotation, center = cv2.Rodrigues(turn)[0], shift[:, 0]
            xyz = points @ rotation.T + center
            if center[2] > 0 and NORMALS[seen].sum(axis=0) @ rotation.T @ center < 0:
                fits.append(
                    Fit(body, center, rotation, float(np.sqrt(((rays * xyz[:, 2:] - xyz) ** 2).sum(axis=1).mean())))
                )
    return min(fits, key=lambda fit: fit.error_m, default=None)
