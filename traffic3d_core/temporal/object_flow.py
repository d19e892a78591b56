"""How far each road user moved between two frames, from the flow on it."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.models.layout import CELL_PX
from traffic3d_core.perception.detect import is_hidden
from traffic3d_core.perception.observation import Observation
from traffic3d_core.temporal.flow import Flow, Mover
from traffic3d_core.temporal.visual_step import cell_rays, whitened_constraints

_PROBES = np.array([(x, y) for x in np.linspace(0.15, 0.85, 6) for y in np.linspace(0.3, 0.8, 4)])
_CELLS_PER_SAMPLE, _MAX_SAMPLES = 6.0, 8.0  # neighbouring cells share their errors
_BODY = 0.9  # of its box
_ANY_M = 5.0
_MOVING_MPS, _SAME_IOU = 2.0, 0.2


def expected_movers(seen: Observation, box_2d: Array, velocity: Array, seconds: float) -> list[Mover]:
    """The vehicles that lie where moving tracks were in the previous frame. Those had these boxes and N×3 velocities.

    Flow that starts from a still world falls short on a small thing that moves, and makes it seem slower.
    """
    objects, is_moving = seen.objects, np.linalg.norm(velocity, axis=1) > _MOVING_MPS
    if not is_moving.any():
        return []
    iou = boxes.ious(objects.box_2d, box_2d)
    track = iou.argmax(axis=1)
    moves = is_moving[track] & (iou.max(axis=1) > _SAME_IOU) & c.IS_VEHICLE[objects.label]
    is_free, movers = cv2.LUT(seen.maps.labels, c.IS_OBJECT.view(np.uint8)), []
    corners = (objects.box_2d / CELL_PX + (0, 0, 1, 1)).astype(int).tolist()
    for row in objects.center[:, 2].argsort():  # the nearer hides the further
        x0, y0, x1, y1 = corners[row]
        if moves[row]:
            movers.append(Mover(np.s_[y0:y1, x0:x1], is_free[y0:y1, x0:x1].copy(), velocity[track[row]] * seconds))
        is_free[y0:y1, x0:x1] = 0
    return movers


def object_shifts(seen: Observation, flow: Flow, step: Array) -> tuple[Array, Array]:
    """Each one's N×2 movement on the ground, if its range is right, and the N×2×2 information of that."""
    objects, labels = seen.objects, seen.maps.labels
    box = objects.box_2d
    pixels = box[:, None, :2] + _PROBES * (box[:, None, 2:] - box[:, None, :2])
    column, row = (pixels / CELL_PX).astype(np.int64).transpose(2, 0, 1)
    cell = row * labels.shape[1] + column
    hidden = is_hidden(pixels, box, objects.center[:, 2] < objects.center[:, None, 2])
    label = labels.take(cell)
    is_own = c.IS_OBJECT[label] & (c.IS_VEHICLE[label] == c.IS_VEHICLE[objects.label, None]) & ~hidden
    samples = np.minimum(boxes.areas(box) * 0.35 / CELL_PX**2 / _CELLS_PER_SAMPLE, _MAX_SAMPLES)

    rays, constraint = cell_rays(flow, cell), whitened_constraints(flow, cell)
    inverse_depth = 1 / boxes.entry_depths(rays, objects.center, _BODY * objects.size, objects.rotation)[..., None]
    shape = (len(objects), 2 * len(_PROBES), -1)
    residual = (constraint * (rays @ step[:3, :3].T + inverse_depth * step[:3, 3])[:, :, None]).sum(axis=3)
    level = step[:3, :3] @ seen.ground.plane.camera_from_ground[:, :2]
    jacobian = (constraint.reshape(-1, 3) @ level).reshape(shape) * inverse_depth.repeat(2, axis=1)
    residual, prior = (
        residual.reshape(shape),
        is_own.repeat(2, axis=1)[..., None] * samples[:, None, None] / len(_PROBES),
    )
    weight = prior
    for _ in range(3):
        weighted = (jacobian * weight).transpose(0, 2, 1)
        information = weighted @ jacobian + np.eye(2) / _ANY_M**2
        shift = np.linalg.solve(information, weighted @ residual)
        weight = prior / (1 + (residual - jacobian @ shift) ** 2)
    return shift[..., 0], information
