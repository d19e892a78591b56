"""What the vehicle heads should say about a crop."""

from __future__ import annotations

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.datasets.vehicle_labels import labelled_keypoints
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.models.architecture import Architecture

PREFIX = "vehicle_"
"""Of the targets that have a row for each vehicle, where the others have one for each crop."""
_MOST, _MIN_HEIGHT_PX, _BOX_NOISE = 4, 16, 0.04


def vehicle_targets(
    objects: Annotations | None, camera: Camera, ground: Ground, architecture: Architecture, rng: np.random.Generator
) -> dict[str, Array]:
    """For a few of the vehicles that have a body: a box as a detector might give it, keypoints, shape and pose."""
    objects = Annotations.from_boxes([], []) if objects is None else objects[objects.label != c.UNLABELLED]
    sides = objects.box_2d[:, 2:] - objects.box_2d[:, :2]
    rows = rng.permutation(np.flatnonzero(objects.has_body & (sides >= _MIN_HEIGHT_PX).all(axis=1)))[:_MOST]
    chosen = objects[rows]
    numbers = {
        "box": boxes.clip(chosen.box_2d + rng.normal(0, _BOX_NOISE, (len(rows), 4)) * np.tile(sides[rows], 2), camera),
        "keypoints": labelled_keypoints(chosen, objects, camera),
        "center": chosen.center,
        "size": chosen.size,
        "yaw": ground.azimuths(chosen.rotation[:, :, 0]),
    }
    for count in {each.vertices for each in architecture.exits} - {0}:
        numbers[f"vertices_{count}"] = np.reshape([body.wrapped(count) for body in chosen.body], (-1, count, 3))
    return {f"{PREFIX}label": chosen.label} | {PREFIX + name: a.astype(np.float32) for name, a in numbers.items()}
