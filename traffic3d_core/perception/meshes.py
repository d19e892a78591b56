"""Vehicles as meshes, from the exit's vehicle head."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Network
from traffic3d_core.geometry.view import View
from traffic3d_core.perception.detect import cut_sides
from traffic3d_core.perception.tuning import Tuning
from traffic3d_core.scene import Meshes, Primitives


def vehicle_meshes(
    head: Network, features: Array, objects: Primitives, view: View, vertices: int, tuning: Tuning
) -> tuple[Meshes, Primitives]:
    """A mesh for each car, truck, bus and train, and the objects with the head's say in each whole car's range.

    Their boxes are in the view's pixels.
    """
    rows, camera = np.flatnonzero(c.IS_VEHICLE[objects.label]), view.camera
    if not len(rows):
        return Meshes.none(vertices), objects
    intrinsics = np.tile(np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32), (len(rows), 1))
    box_2d, label = objects.box_2d[rows], objects.label[rows]
    out = head(features=features, boxes=box_2d.astype(np.float32), label=label, intrinsics=intrinsics)
    shape = np.clip(out["vertices"], -0.5, 0.5)
    shape[..., 2] -= shape[..., 2].min(axis=1, keepdims=True) + 0.5  # a blend of templates hovers over the road
    pixels = view.source.project(camera.rays(out["keypoints"][..., :2]))
    is_cut = cut_sides(box_2d, camera, np.full(len(rows), camera.height)).any(axis=1)
    farther = np.clip(out["center"][:, 2] / objects.center[rows, 2], 0.75, 1.33)
    center = objects.center.copy()
    center[rows] *= (farther ** (tuning.vehicle_head_weight * ((label == c.CAR) & ~is_cut)))[:, None]
    meshes = Meshes(rows, shape, np.concatenate([pixels, out["keypoints"][..., 2:]], axis=2))
    return meshes, replace(objects, center=center)
