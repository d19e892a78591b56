"""Simulated streets as a data set, and as a drive."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import numpy as np

from traffic3d_core.datasets.drives import PERIOD_NS, START_NS, Moment, Motion
from traffic3d_core.datasets.frame import Frame, points_from_depth
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.simulation.render import Shot, render
from traffic3d_core.simulation.street import SPEED_MPS, make_street


def _frame(name: str, shot: Shot, camera: Camera) -> Frame:
    points = points_from_depth(shot.depth_m, camera)
    return Frame(name, shot.rgb.view, camera, shot.objects, shot.labels.view, points.view, shot.ground)


def simulated_frames(split: str, count: int) -> Iterator[Frame]:
    """Each is another street through another camera: the same each time, and other ones for each name of a split."""
    first_seed = zlib.crc32(split.encode())
    for seed in range(first_seed, first_seed + count):
        rng = np.random.default_rng(seed)
        camera = Camera.from_fov(704, 384, rng.uniform(55, 85))
        ground = Ground.from_mounting(rng.uniform(0.7, 2.8), rng.normal(0.02, 0.07), rng.normal(0, 0.02))
        yield _frame(str(seed), render(make_street(seed, length_m=90), camera, ground), camera)


def simulated_drive(seed: int, count: int) -> Iterator[Moment]:
    """Down one street, at 10 Hz."""
    camera, ground = Camera.from_fov(960, 480, 80), Ground.from_mounting(1.6)
    street = make_street(seed, length_m=120 + SPEED_MPS * count * PERIOD_NS / 1e9)
    base_from_camera = np.linalg.inv(np.block([[ground.camera_from_ground, ground.origin[:, None]], [np.eye(4)[3]]]))
    for index in range(count):
        shot = render(street, camera, ground, seconds=index * PERIOD_NS / 1e9)
        motion = Motion(shot.position, np.eye(4)[3], np.array([SPEED_MPS, 0, 0]), np.zeros(3), base_from_camera)
        yield Moment(START_NS + index * PERIOD_NS, _frame(str(index), shot, camera), motion)
