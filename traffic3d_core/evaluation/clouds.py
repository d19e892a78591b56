"""The cloud against LiDAR."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import pixels_in_view
from traffic3d_core.scene import Primitives, Scene

_MAX_RANGE_M = 30.0
_SURFACE_M = 0.15  # how far inside a box a point may lie, as on a cylinder, and still be on its near side


def _is_hidden(xyz: Array, users: Primitives) -> Array:
    """Whether the way from the camera to each point passes through a road user's box."""
    is_hidden, reach = np.zeros(len(xyz), bool), 1 - _SURFACE_M / np.linalg.norm(xyz, axis=1)
    for center, size, rotation in zip(users.center, users.size, users.rotation, strict=True):
        ways = xyz @ rotation + 1e-9
        ends = (center @ rotation + np.array([-0.5, 0.5])[:, None, None] * size) / ways
        entry, leaving = ends.min(axis=0).max(axis=1), ends.max(axis=0).min(axis=1)
        is_hidden |= (entry > 0) & (entry < leaving) & (entry < reach)
    return is_hidden


def cloud_distances(scene: Scene, lidar: Array) -> tuple[Array, Array] | None:
    """From each of our points to the LiDAR, and back; None if either has no point to score.

    Both are cut to 30 m and to the picture. Ours are also cut to the LiDAR's vertical field, and to what
    our own road users do not hide.
    """
    ours, theirs = (xyz[pixels_in_view(xyz, scene.camera)[2]] for xyz in (scene.cloud.xyz, lidar))
    if not len(theirs):
        return None
    our_range, their_range = (np.linalg.norm(xyz, axis=1) for xyz in (ours, theirs))
    top, bottom = np.percentile(theirs[:, 1] / their_range, (0.1, 100))
    ours = ours[(our_range <= _MAX_RANGE_M) & (ours[:, 1] >= top * our_range) & (ours[:, 1] <= bottom * our_range)]
    ours = ours[~_is_hidden(ours, scene.primitives[c.IS_OBJECT[scene.primitives.label]])]
    theirs = theirs[their_range <= _MAX_RANGE_M]
    return (KDTree(theirs).query(ours)[0], KDTree(ours).query(theirs)[0]) if len(ours) and len(theirs) else None
