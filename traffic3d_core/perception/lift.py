"""Whole-object boxes in metres, from detections."""

from __future__ import annotations

import math

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.models.layout import CUE_COLUMNS
from traffic3d_core.perception.detect import Detections
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.scene import Primitives

_SIDE_NOISE_PX = 1.5
_DEPTH_NOISE = 0.15  # of the depth
_MIN_DEPTH_M = 0.3
CUES = [
    ("residuals", "7f8"),  # from the planes of the left, top, right and bottom sides, the ground, the depth and the ray
    ("log_depth_ratios", "3f8"),  # the depth by the box's height, the depth map and the foot, over the solved one
    ("log_size_ratios", "3f8"),  # over the class's typical size
    ("log_box_sides", "2f8"),
    ("log_depth", "f8"),
    ("heading_axis", "2f8"),
    ("cut_sides", "4f8"),
    *((name, "f8") for name in ("score", "occlusion", "log_height", "ground_is_seen", "height_is_known", "is_ground")),
]
"""The columns of evidence that the graph network reads for each node."""
_CUE_ROW = np.dtype(CUES)
_NORMALS = np.array([[(1.0, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0), (0, 0, 0), (0, 0, 1), (1, 0, 0)]])
_SIDE_NOISE = np.array([(0.05, 0, 0.05, 0), (0, 0, 0, 0), (0, 0.04, 0, 0.04)])  # from the length and the height


def lift(found: Detections, ground: GroundEstimate, camera: Camera) -> tuple[Primitives, Array]:
    """Each detection as a box in space, and its cues: the evidence that the graph network weighs afresh.

    Given its size and heading, a box has three unknowns, and each piece of evidence is a plane that holds
    its centre. The box touches the four planes through the sides of its 2D box, stands on the ground, has
    its near surface at the network's depth, and lies roughly on the ray through its middle.
    """
    count, plane, size = len(found), ground.plane, found.size
    low, high = camera.rays(found.box_2d.reshape(-1, 2, 2)).transpose(1, 0, 2)
    ray, span = (low + high) / 2, (high - low)[:, :2]
    rotation = plane.rotations(found.heading + plane.azimuths(ray))

    normals = _NORMALS.repeat(count, axis=0)
    normals[:, :2, 2], normals[:, 2:4, 2], normals[:, 6, 2] = -low[:, :2], high[:, :2], -ray[:, 0]
    normals[:, 4] = plane.normal
    offsets = (np.abs(normals @ rotation) @ size[..., None])[..., 0] / 2
    offsets[:, 4] -= plane.height
    to_centre = (size[:, :2] / 2 / np.maximum(np.abs(ray[:, None] @ rotation)[:, 0, :2], 1e-6)).min(axis=1)
    offsets[:, 5], offsets[:, 6] = found.depth_m + 0.7 * to_centre, 0

    by_height = size[:, 2] / span[:, 1] + to_centre
    rough = np.where(found.cut[:, 1] | found.cut[:, 3], offsets[:, 5], np.sqrt(by_height * offsets[:, 5]))
    noise = np.empty((count, 7))
    noise[:, :4] = rough[:, None] * (_SIDE_NOISE_PX / camera.fy) + size @ _SIDE_NOISE
    noise[:, :4][found.cut] = np.inf
    noise[:, 4] = 0.1 + 0.015 * rough if ground.is_seen else 1 + 0.2 * rough
    noise[:, 5], noise[:, 6] = _DEPTH_NOISE * rough + 0.2, size[:, 0] + 0.1 * rough
    weighted = (normals / noise[..., None] ** 2).transpose(0, 2, 1)
    covariance = np.linalg.inv(weighted @ normals)
    center = (covariance @ weighted @ offsets[..., None])[..., 0]
    center[:, 2] = np.maximum(center[:, 2], _MIN_DEPTH_M)

    z = center[:, 2]
    foot_drop = -(ray + span[:, 1:] * (0, 0.5, 0)) @ plane.normal
    by_ground = plane.height / np.maximum(foot_drop, 0.005) + to_centre
    overlap = boxes.covered(found.box_2d, found.box_2d) * (found.box_2d[:, 3] > found.box_2d[:, None, 3])
    cues = cue_rows(
        count,
        ground,
        residuals=30 * ((normals @ center[..., None])[..., 0] - offsets) / (z[:, None] + 3),
        log_depth_ratios=5 * np.log(np.array([by_height, offsets[:, 5], by_ground]) / z).T,
        log_size_ratios=5 * np.log(size / c.TYPICAL_SIZES_M[found.label]),
        log_box_sides=np.log(span) + 2,
        log_depth=np.log(z / 20),
        heading_axis=np.exp(2j * found.heading).view(np.float64).reshape(-1, 2),
        cut_sides=found.cut,
        score=found.score,
        occlusion=overlap.max(axis=1, initial=0),
    )
    flips = np.pi**2 * found.flip_chance
    return Primitives(found.label, found.score, center, size, rotation, covariance, found.box_2d, flips), cues


def cue_rows(count: int, ground: GroundEstimate, **values: Array | float) -> Array:
    """`count` rows of CUES, with the ground's and these values, and zero in the other columns."""
    cues = np.zeros(count, _CUE_ROW)
    cues["log_height"] = 3 * math.log(ground.plane.height / 1.6)
    cues["ground_is_seen"], cues["height_is_known"] = ground.is_seen, ground.is_measured
    for name, value in values.items():
        cues[name] = value
    return cues.view(np.float64).reshape(count, CUE_COLUMNS)
