"""Simulated streets as a data set."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from traffic3d_core.datasets.frame import Frame, points_from_depth
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.simulation.render import Shot, render
from traffic3d_core.simulation.street import LANE_M, make_street


def shot_frame(name: str, shot: Shot, camera: Camera) -> Frame:
    """A rendered picture with its truth."""
    points = points_from_depth(shot.depth_m, camera)
    return Frame(name, shot.rgb.view, camera, shot.objects, shot.labels.view, points.view, shot.ground)


def simulated_frame(split: str, index: int) -> Frame:
    """Another street through another camera for each index: the same each time, and others for each name of a split.

    Mounts run from a small robot's to a mast's. Two in five look to a side or back, from anywhere on the road.
    """
    rng = np.random.default_rng(seed := zlib.crc32(split.encode()) + index)
    height_m = np.exp(rng.uniform(np.log(0.3), np.log(6.5)))
    pitch = np.clip(rng.normal(0.075 * height_m - 0.07, 0.11), -0.27, 0.55)
    camera, ground = (
        Camera.from_fov(704, 384, rng.uniform(55, 85)),
        Ground.from_mounting(height_m, pitch, rng.normal(0, 0.02)),
    )
    street = replace(make_street(seed, length_m=100), roughness=0.035 * np.exp(rng.normal(0, 0.5)))
    is_turned = rng.random() < 0.4
    while True:
        offset_m = (
            (rng.uniform(10, 45), rng.uniform(-1.5, 5)) if is_turned else (rng.uniform(0, 20), rng.normal(0, 0.5))
        )
        eye = np.add(offset_m, (0, -LANE_M / 2))
        if all((np.abs(thing.position[:2] - eye) > thing.size[:2] / 2 + 0.6).any() for thing in street.things):
            break
    yaw = rng.uniform(-np.pi, np.pi) if is_turned else rng.normal(0, 0.06)
    return shot_frame(str(seed), render(street, camera, ground, 0, yaw, offset_m), camera)


def simulated_frames(split: str, count: int) -> Iterator[Frame]:
    """The first so many of a split."""
    return (simulated_frame(split, index) for index in range(count))
