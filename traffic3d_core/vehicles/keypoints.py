"""The 66 keypoints of a vehicle, in ApolloCar3D's order.

0 to 28 run down the left side from the headlamp to the rear bumper, and 29 to 57 come back up the right.
58 to 61 are the corners of the front plate, and 62 to 65 those of the rear one.
"""

from __future__ import annotations

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.vehicles.designs import Design

COUNT = 66
MIRRORED = np.array([*range(57, -1, -1), 59, 58, 61, 60, 63, 62, 65, 64])
"""The index of each one's twin on the other side."""
_FRONT, _FRONT_CORNER, _SIDE, _REAR_CORNER, _REAR = (1, 0, 0), (0.7, 0.7, 0), (0, 1, 0), (-0.7, 0.7, 0), (-1, 0, 0)


def _with_twins(left: Array, plates: Array) -> Array:
    (front_top, front_bottom, rear_top, rear_bottom), flip = plates, np.array([1, -1, 1])
    front = [front_top * flip, front_top, front_bottom * flip, front_bottom]
    return np.vstack([left, left[::-1] * flip, *front, rear_top, rear_top * flip, rear_bottom * flip, rear_bottom])


NORMALS = _with_twins(
    np.array(
        [_FRONT] * 2
        + [_FRONT_CORNER] * 4
        + [_SIDE] * 2
        + [_FRONT_CORNER]
        + [_SIDE] * 13
        + [_REAR_CORNER] * 3
        + [_REAR] * 4
    ),
    np.array([_FRONT] * 2 + [_REAR] * 2),
)
"""The way that the body faces at each. A keypoint that faces away from the camera is hidden."""


def keypoints(d: Design) -> Array:
    """66×3, in the design's frame."""
    end, half, r, belt, sill = d.length / 2, d.width / 2, d.wheel_radius, d.belt_height, d.floor_height + 0.06
    (rear_axle, front_axle), (_, roof_rear, roof_front, front) = d.axles, d.cabin
    lamp, eave, roof, corner = min(d.nose_height, 1.0) + 0.08, d.cabin_height - 0.08, half * (1 - d.taper), 2 * d.taper
    door, inner, outer = front - 0.25, half * (1 - 1.5 * d.taper), half * (1 - 0.6 * d.taper)
    post, last, handle = door - 1.0, max(door - 2.0, roof_rear), belt - 0.1
    left = [
        *((end - 0.35 * corner, 0.9 * inner, z) for z in (lamp, lamp - 0.14)),  # headlamp
        *((end - 0.8 * corner, outer, z) for z in (lamp + 0.04, lamp - 0.1)),
        *((end - 0.4 * corner, 0.75 * half, z) for z in (sill + 0.14, sill)),  # fog lamp
        (front_axle + 1.15 * r, 0.94 * half, sill),
        (front_axle, 0.97 * half, r),
        (roof_front, 0.85 * roof, eave),
        (door, 0.88 * half, belt),  # front door
        (door, 0.96 * half, sill),
        (post, roof, eave),
        (post, 0.88 * half, belt + 0.03),
        *((post + x, 0.97 * half, handle) for x in (0.3, 0.08)),
        (post, 0.96 * half, sill),
        (last, 0.86 * half, belt + 0.08),  # rear door
        *((last + x, 0.96 * half, handle + 0.03) for x in (0.3, 0.08)),
        (rear_axle + 1.4 * r, 0.96 * half, sill),
        (rear_axle, 0.97 * half, r),
        (rear_axle - 1.2 * r, 0.92 * half, sill),
        *((0.6 * corner - end, outer, z) for z in (lamp + 0.22, lamp + 0.02)),  # tail lamp
        (roof_rear, 0.85 * roof, eave),
        *((0.25 * corner - end, 1.1 * inner, z) for z in (lamp + 0.22, lamp + 0.02)),
        *((0.15 * corner - end, 1.1 * inner, z) for z in (lamp - 0.15, sill + 0.03)),  # bumper
    ]
    plates = [
        (end, 0.22, sill + 0.22),
        (end, 0.22, sill + 0.08),
        (0.06 - end, 0.22, lamp + 0.06),
        (0.05 - end, 0.22, lamp - 0.08),
    ]
    return _with_twins(np.array(left), np.array(plates))
