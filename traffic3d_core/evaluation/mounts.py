"""The range to the car ahead, from simulated cameras at known heights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.evaluation.harms import See
from traffic3d_core.evaluation.statistics import Part, median, share
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import LANE_M, Street, make_street

HEIGHTS_M = (0.4, 0.6, 1.0, 1.6, 2.5, 4.0, 6.0)
STREETS = 12
_CAMERA = Camera.from_fov(768, 432, 70)
_AIM_M, _LEVEL_UP_TO_M = 15.0, 1.6  # a higher camera looks down, at a point as high as that and so far ahead
_FIRST_SEED = 7_000_000


def streets_behind_a_car(number: int) -> list[tuple[Street, int]]:
    """Streets in which the next vehicle in our lane is a car, and its index among their things."""

    def found() -> Iterator[tuple[Street, int]]:
        for seed in count(_FIRST_SEED):
            street = make_street(seed, length_m=70)
            x, y = np.array([thing.position[:2] for thing in street.things]).T
            ahead = int(np.where((x > 0) & (np.abs(y + LANE_M / 2) < 1), x, np.inf).argmin())
            if street.things[ahead].label == c.CAR:
                yield street, ahead

    return list(islice(found(), number))


def mount_parts(see: See, street: Street, ahead: int) -> dict[str, Part]:
    """From each height: whether the car ahead is found, and how much too far it is placed, as a share."""
    parts = {}
    for height_m in HEIGHTS_M:
        ground = Ground.from_mounting(height_m, np.arctan(max(height_m - _LEVEL_UP_TO_M, 0) / _AIM_M))
        shot = render(street, _CAMERA, ground)
        if not len(car := shot.objects[shot.objects.track == ahead]):
            continue
        nodes = see(shot.rgb, replace(_CAMERA, mount_height_m=height_m)).primitives
        overlap = boxes.ious(car.box_2d, nodes.box_2d)[0] * c.IS_VEHICLE[nodes.label]
        match = nodes[(overlap >= 0.5) & (overlap == overlap.max(initial=0))][:1]
        ours, true = (np.linalg.norm(ground.to_ground(table.center)[:, :2], axis=1) for table in (match, car))
        parts[f"car_ahead_range_bias/mounted_at_{height_m:g}_m"] = median(ours / true - 1)
        parts[f"car_ahead_recall/mounted_at_{height_m:g}_m"] = share(len(match), 1)
    return parts
