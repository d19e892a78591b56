"""Simulated drives, in the ways that trouble a moving camera."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from traffic3d_core.datasets.drives import START_NS, Moment, Motion
from traffic3d_core.datasets.frame import Frame, points_from_depth
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import SPEED_MPS, Street


def drive(
    street: Street,
    camera: Camera,
    ground: Ground,
    times_s: Iterable[float],
    place: Callable[[float], tuple[float, float]] = lambda time_s: (SPEED_MPS * time_s, 0.0),
    light: float = 1.0,
) -> Iterator[Moment]:
    """`place` gives the metres along our lane, and the camera's yaw. Less `light` leaves more of the sensor's noise."""
    rng = np.random.default_rng(0)
    for index, time_s in enumerate(times_s):
        along_m, yaw = place(time_s)
        shot = render(street, camera, ground, time_s, yaw, (along_m - SPEED_MPS * time_s, 0))
        rgb = np.clip(light * shot.rgb + rng.normal(0.5, 1.5, shot.rgb.shape), 0, 255).astype(np.uint8)
        points = points_from_depth(shot.depth_m, camera)
        frame = Frame(str(index), rgb.view, camera, shot.objects, points=points.view, ground=ground)
        position, xyzw = np.array([along_m, shot.position[1], 0]), np.array([0, 0, np.sin(yaw / 2), np.cos(yaw / 2)])
        yield Moment(
            START_NS + round(time_s * 1e9), frame, Motion(position, xyzw, np.zeros(3), np.zeros(3), ground.pose)
        )
