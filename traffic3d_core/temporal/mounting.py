"""The camera's mounting as the road's motion shows it, and where that disagrees with what we were told."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.observation import Observation

_KEPT, _MIN_TO_USE, _MIN_TO_WARN = 300, 3, 30  # steps
_MAX_ERROR = 0.15  # of one step's height
_HEIGHT_TOLERANCE, _SCALE_TOLERANCE, _FOCAL_TOLERANCE, _ANGLE_TOLERANCE_DEG = 0.1, 0.5, 0.08, 4.0
_MIN_TURN_RAD, _MIN_TURNED_RAD = 0.005, 0.5


class Mounting:
    """Medians over the last steps that had both odometry and parallax."""

    def __init__(self) -> None:
        self.ground: Ground | None = None
        """The usual road, at the odometry's scale."""
        self._planes = np.zeros((0, 4))
        self._drifts_deg: deque[float] = deque(maxlen=_KEPT)
        self._turns: deque[tuple[float, float]] = deque(maxlen=_KEPT)
        self._log_scales: deque[float] = deque(maxlen=_KEPT)
        self._warnings: tuple[str, ...] = ()
        self._frames = 0

    @property
    def height_m(self) -> float | None:
        """None until it has been measured."""
        return self.ground.height if self.ground else None

    def measure(self, road: Ground, error: float, length_m: float) -> None:
        """One step's road, with the relative error of its height."""
        if error < _MAX_ERROR and length_m > 0.01:
            self._planes = np.vstack([self._planes[1 - _KEPT :], (*road.normal, road.height)])
            if len(self._planes) >= _MIN_TO_USE:
                planes = np.sort(self._planes, axis=0)
                *normal, height = planes[len(planes) // 5 : len(planes) - len(planes) // 5].mean(axis=0)
                self.ground = Ground(np.divide(normal, np.linalg.norm(normal)), float(height))

    def compare(self, visual: Array, odometry: Array) -> None:
        """One step, as the picture and the odometry give it."""
        self._drifts_deg.append(_angle_deg(visual[:3, 3], odometry[:3, 3]))
        ours, theirs = (abs(cv2.Rodrigues(step[:3, :3])[0][1, 0]) for step in (visual, odometry))
        if theirs > _MIN_TURN_RAD:
            self._turns.append((ours, theirs))

    def compare_scale(self, ground: float, uprights: float) -> None:
        """How many times further than the network has them these are. A wrong scale shows in both."""
        self._log_scales.append(sorted([np.log(ground), 0.0, np.log(uprights)])[1])

    def warnings(self, seen: Observation) -> tuple[str, ...]:
        """What disagrees. It is worked out afresh at every tenth call."""
        if self._frames % 10 == 0:
            self._warnings = tuple(self._disagreements(seen))
        self._frames += 1
        return self._warnings

    def _disagreements(self, seen: Observation) -> Iterator[str]:
        given_m, mount = seen.frame.camera.mount_height_m, seen.frame.base_from_camera
        if len(self._drifts_deg) >= _MIN_TO_WARN and (drift := np.median(self._drifts_deg)) > 2 * _ANGLE_TOLERANCE_DEG:
            yield f"the picture moves {drift:.0f}° away from the odometry's direction: check /tf_static or mount_pose"
        ours, theirs = np.reshape(self._turns, (-1, 2)).sum(axis=0)
        if theirs > _MIN_TURNED_RAD and abs(ours / theirs - 1) > _FOCAL_TOLERANCE:
            yield f"the picture turns {ours / theirs:.2f} times as far as the odometry: check the focal length"
        if self.ground is None or len(self._planes) < _MIN_TO_WARN:
            return
        measured = f"the odometry puts the camera {self.ground.height:.2f} m above the road"
        if given_m and abs(np.log(self.ground.height / given_m)) > _HEIGHT_TOLERANCE:
            yield f"{measured}, and not the {given_m:.2f} m given: check the mount height and the odometry's scale"
        elif self._log_scales and abs(log_scale := np.median(self._log_scales)) > _SCALE_TOLERANCE:
            yield f"the odometry makes the scene {np.exp(log_scale):.1f} times as large as it looks: check its scale"
        if mount is not None:
            if mount[2, 3] > self.ground.height * (1 + _HEIGHT_TOLERANCE) + 0.05:  # base_link may be above the road
                yield f"{measured}, but /tf_static has it {mount[2, 3]:.2f} m above the vehicle's base"
            if (tilt := _angle_deg(mount[2, :3], self.ground.normal)) > _ANGLE_TOLERANCE_DEG:
                yield f"the road is tilted by {tilt:.0f}° from where /tf_static has it: check its pitch and roll"


def _angle_deg(a: Array, b: Array) -> float:
    return float(np.degrees(np.arccos(np.clip(a @ b / np.sqrt((a @ a) * (b @ b)), -1, 1))))
