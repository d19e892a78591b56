"""Driving up to a slower car, with a known time to collision."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import LANE_M, SPEED_MPS, make_street


def approach(seed: int, camera: Camera, closing_mps: float, collision_s: float, times_s: Array) -> Iterator[Array]:
    """The images from 1.4 m up, at these times. The camera would reach the car's rear at `collision_s`."""
    street = make_street(seed, length_m=90)
    car = next(thing for thing in street.things if thing.label == c.CAR)
    position = np.array([closing_mps * collision_s + car.size[0] / 2, -LANE_M / 2, 0])
    others = [thing for thing in street.things if abs(thing.position[1] - position[1]) > 1]
    street = replace(
        street, things=[replace(car, position=position, yaw=0, speed_mps=SPEED_MPS - closing_mps), *others]
    )
    for time_s in times_s:
        yield np.ascontiguousarray(render(street, camera, Ground.from_mounting(1.4), time_s).rgb)
