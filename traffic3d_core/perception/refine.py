"""The graph network's corrections to road users and the ground."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.boxes import wrap
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.models import layout
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.tuning import Tuning
from traffic3d_core.scene import Primitives

_LEAST, _MOST = np.array([[-0.9], [-7]]), np.array([[0.9], [0]])
RANGE_OFFSET_M = 3.0  # errors grow with range, but do not vanish at the camera


def sight_axes(center: Array, ground: Ground) -> Array:
    """N×3×3, whose columns run along the line of sight, to its left and up, each as long as the range."""
    x, y, z = (center @ ground.camera_from_ground).T
    level = np.maximum(np.hypot(x, y), 1e-12)
    distance = np.hypot(level, z)
    cos, sin, rise, run = x / level, y / level, z / distance, level / distance
    axes = np.array([[cos * run, sin * run, rise], [-sin, cos, 0 * sin], [-cos * rise, -sin * rise, run]])
    return ground.camera_from_ground @ (axes * (distance + RANGE_OFFSET_M)).T


def sight_covariance(axes: Array, deviation: Array) -> Array:
    """The covariance of errors that are independent along `sight_axes`."""
    spread = axes * deviation[..., None, :]
    return spread @ spread.transpose(0, 2, 1)


def refine(
    objects: Primitives, ground: GroundEstimate, outputs: Array, tuning: Tuning
) -> tuple[Primitives, GroundEstimate]:
    """Apply the network's outputs, which have a row for each road user and then one for the ground."""
    if not len(objects):
        return objects, ground
    if not np.isfinite(outputs).all():
        raise Traffic3DError("the networks gave numbers that are not finite")
    # Far from anything that it was trained on, the network must still leave boxes that are boxes.
    halves = outputs.astype(np.float64).reshape(len(outputs), 2, -1)
    correction, log_deviation = np.minimum(np.maximum(halves, _LEAST), _MOST).transpose(1, 0, 2)
    before = after = ground.plane
    if ground.is_seen:
        normal = before.camera_from_ground @ (*correction[-1, layout.TILT], 1)
        factor = 1 if ground.is_measured else math.exp(correction[-1, layout.LIFT])
        after = Ground(normal / math.hypot(*normal), before.height * factor)
    axes = sight_axes(objects.center, before)
    refined = Primitives(
        objects.label,
        objects.score,
        objects.center + (axes @ correction[:-1, layout.SHIFT, None])[..., 0],
        objects.size * np.exp(correction[:-1, layout.RESIZE]),
        after.rotations(before.azimuths(objects.rotation[:, :, 0]) + correction[:-1, layout.TURN]),
        sight_covariance(axes, tuning.deviation_factor * np.exp(log_deviation[:-1, layout.SHIFT])),
        objects.box_2d,
        objects.heading_variance + np.exp(2 * log_deviation[:-1, layout.TURN]),
    )
    return refined, replace(ground, plane=after)


def ideal_corrections(objects: Primitives, ground: Ground, true: Primitives, true_ground: Ground | None) -> Array:
    """The corrections that make `refine` give the truth; NaN in the columns that do not apply."""
    ideal = np.full((len(objects) + 1, layout.CORRECTION_COLUMNS), np.nan)
    axes = sight_axes(objects.center, ground)
    ideal[:-1, layout.SHIFT] = ((true.center - objects.center)[:, None] @ axes)[:, 0] / (axes**2).sum(axis=1)
    ideal[:-1, layout.RESIZE] = np.log(true.size / objects.size)
    ideal[:-1, layout.TURN] = wrap(ground.azimuths(true.rotation[:, :, 0]) - ground.azimuths(objects.rotation[:, :, 0]))
    if true_ground is not None:
        normal = true_ground.normal @ ground.camera_from_ground
        ideal[-1, layout.TILT] = normal[:2] / normal[2]
        ideal[-1, layout.LIFT] = np.log(true_ground.height / ground.height)
    return ideal
