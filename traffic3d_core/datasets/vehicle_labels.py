"""Shapes and keypoints for vehicles that have only a 3D box."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.vehicles import keypoints
from traffic3d_core.vehicles.bodies import Body, catalogue, points_on

_MIN_POINTS, _MOST_POINTS, _TRIES = 40, 200, 12


def _likeliest_body(label: int, size: Array, points: Array) -> Body:
    """Of the catalogue's, the one whose size is most like this box's, and which lies nearest to its LiDAR points."""
    bodies = [body for kind in catalogue().values() for body in kind if body.label == min(label, c.BUS)]
    unlike = np.abs(np.log([body.size / size for body in bodies])) @ (1, 0.3, 1.5)
    best = np.argsort(unlike)[: _TRIES if len(points) >= _MIN_POINTS else 1]
    if len(best) == 1:
        return bodies[best[0]]
    points = points[:: 1 + len(points) // _MOST_POINTS]
    gaps_m = [KDTree(bodies[index].wrapped(1352) * size).query(points)[0].mean() for index in best]
    return bodies[best[np.argmin(gaps_m + 0.1 * unlike[best])]]


def with_bodies(objects: Annotations, lidar: Array) -> Annotations:
    """Give one of our own bodies to each vehicle that has a 3D box and no shape. That is a model's label."""
    body = objects.body.copy()
    for row in np.flatnonzero(c.IS_VEHICLE[objects.label] & (objects.center[:, 2] > 1) & ~objects.has_body):
        points = points_on(lidar, objects.center[row], objects.size[row], objects.rotation[row])
        body[row] = _likeliest_body(objects.label[row], objects.size[row], points)
    return replace(objects, body=body)


def labelled_keypoints(chosen: Annotations, others: Annotations, camera: Camera) -> Array:
    """The labelled ones, or else the body's. One is visible if it faces the camera, and no nearer box covers it."""
    unit = np.reshape([body.keypoints for body in chosen.body], (-1, keypoints.COUNT, 3))
    turned = chosen.rotation.transpose(0, 2, 1)
    xyz = chosen.center[:, None] + (unit * chosen.size[:, None]) @ turned
    is_visible = ((keypoints.NORMALS @ turned * xyz).sum(axis=2) < 0) & (xyz[..., 2] > 0.5)
    pixels = camera.project(np.maximum(xyz, (-np.inf, -np.inf, 0.5)))
    covers = ((pixels[:, :, None] > others.box_2d[:, :2]) & (pixels[:, :, None] < others.box_2d[:, 2:])).all(axis=3)
    is_visible &= ~(covers & (others.box_2d[:, 3] > chosen.box_2d[:, None, None, 3] + 1)).any(axis=2)
    is_visible &= ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(axis=2)
    return np.where(np.isnan(chosen.keypoints), np.dstack([pixels, is_visible]), chosen.keypoints)
