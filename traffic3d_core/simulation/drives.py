"""A drive down a simulated street, with one camera or a rig of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.datasets.drives import PERIOD_NS, START_NS, Moment, Motion
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.simulation.frames import shot_frame
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import LANE_M, SPEED_MPS, Street, make_street

RigName = Literal["one", "two", "four", "six"]
_SIZE = 960, 480


@dataclass(frozen=True)
class RigCamera:
    """A camera on the vehicle, whose origin is on the road."""

    name: str
    x_m: float = 0.0
    y_m: float = 0.0
    yaw_deg: float = 0.0
    fov_deg: float = 80.0
    height_m: float = 1.6
    pitch_deg: float = 0.0
    """Downward."""

    @property
    def ground(self) -> Ground:
        """As the camera sees it."""
        return Ground.from_mounting(self.height_m, np.radians(self.pitch_deg))

    @property
    def base_from_camera(self) -> Array:
        """4×4."""
        turn = Rotation.from_euler("z", self.yaw_deg, degrees=True).as_matrix()
        return rigid(turn, (self.x_m, self.y_m, 0)) @ self.ground.pose


_RIGS: dict[RigName, list[RigCamera]] = {
    "one": [RigCamera("camera")],
    "two": [RigCamera("front", 1.5), RigCamera("rear", -0.5, 0, 180)],
    "four": [
        RigCamera("front", 1.5, 0, 0, 100),
        RigCamera("left", 0.8, 0.6, 90, 100),
        RigCamera("rear", -0.5, 0, 180, 100),
        RigCamera("right", 0.8, -0.6, -90, 100),
    ],
    "six": [
        RigCamera("front", 1.5),
        RigCamera("front_left", 1.3, 0.5, 60),
        RigCamera("rear_left", 0.3, 0.5, 120),
        RigCamera("rear", -0.3, 0, 180),
        RigCamera("rear_right", 0.3, -0.5, -120),
        RigCamera("front_right", 1.3, -0.5, -60),
    ],
}


def make_rig(name: RigName, heights_m: Sequence[float] = (), pitches_deg: Sequence[float] = ()) -> list[RigCamera]:
    """Its cameras, anticlockwise from the front, with one height and one pitch for all, or one for each."""
    rig = _RIGS[name]
    for field, values, (least, most) in (("height_m", heights_m, (0.1, 10)), ("pitch_deg", pitches_deg, (-30, 45))):
        if len(values) not in (0, 1, len(rig)) or not all(least <= value <= most for value in values):
            raise Traffic3DError(f"give 1 or {len(rig)} values of {field}, from {least} to {most}, not {list(values)}")
        if values:
            changes: list[dict[str, Any]] = [{field: values[index % len(values)]} for index in range(len(rig))]
            rig = [replace(each, **change) for each, change in zip(rig, changes, strict=True)]
    return rig


def drive_street(seed: int, count: int) -> Street:
    """One that is long enough for so many frames."""
    return make_street(seed, length_m=120 + SPEED_MPS * count * PERIOD_NS / 1e9)


def rig_drive(street: Street, count: int, rig: Sequence[RigCamera], spread: float = 0.0) -> Iterator[Moment]:
    """So many frames of each camera, at 10 Hz. Their shutters fire in turn, over the share `spread` of a period."""
    for index in range(count):
        for number, mount in enumerate(rig):
            camera, after_ns = (
                Camera.from_fov(*_SIZE, mount.fov_deg),
                round((index + spread * number / len(rig)) * PERIOD_NS),
            )
            shot = render(
                street, camera, mount.ground, after_ns / 1e9, np.radians(mount.yaw_deg), (mount.x_m, mount.y_m)
            )
            position = np.array([SPEED_MPS * after_ns / 1e9, -LANE_M / 2, 0])
            motion = Motion(position, np.eye(4)[3], np.array([SPEED_MPS, 0, 0]), np.zeros(3), mount.base_from_camera)
            yield Moment(START_NS + after_ns, shot_frame(str(index), shot, camera), motion, mount.name)


def simulated_drive(seed: int, count: int, rig: Sequence[RigCamera] = tuple(_RIGS["one"])) -> Iterator[Moment]:
    """Down one street, at 10 Hz."""
    return rig_drive(drive_street(seed, count), count, rig)
