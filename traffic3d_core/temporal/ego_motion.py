"""The camera's motion in metres: rotation and direction from the picture, and length from what is known."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import pose_of, rigid, twist_of
from traffic3d_core.perception.health import OK
from traffic3d_core.perception.observation import Observation
from traffic3d_core.temporal.flow import Flow, FlowMatcher, Mover, grey_picture, reproject
from traffic3d_core.temporal.mounting import Mounting
from traffic3d_core.temporal.odometry import OdometrySteps
from traffic3d_core.temporal.parallax import Parallax, fit_road, triangulate
from traffic3d_core.temporal.scale import GuessedHeight
from traffic3d_core.temporal.visual_step import VisualStep, solve_step

IS_SCENERY = c.any_of(*range(c.SKY)).view(np.uint8)
"""The labels of what can be taken to stand still. A thing of no known class may be an animal."""
_SURPRISE_CELLS = 1.5  # past this, the flow is measured again from the new motion
_STANDING_CELLS = 0.03
_ACCELERATION = 2.0  # its standard deviation, in metres a second squared
_NETWORK_ERROR, _ROAD_ERROR = 0.1, 0.02  # of a step's length
_SCALE_DRIFT = 0.1  # in a second, without odometry
_COAST_S = 0.5


@dataclass(frozen=True, eq=False)
class Step:
    """From one frame to the next. Each part is None if it could not be measured."""

    pose: Array | None = None
    """4×4 previous_from_current."""
    flow: Flow | None = None
    parallax: Parallax | None = None
    road_normal: Array | None = None


class EgoMotion:
    """Visual odometry, which falls back on the vehicle's, and for a moment on its own last velocity."""

    def __init__(self) -> None:
        self.mounting, self._odometry, self._matcher = Mounting(), OdometrySteps(), FlowMatcher()
        self.guess = GuessedHeight()
        self.grey: Array | None = None
        self._twist: Array | None = None
        """Of the last step, for a second."""
        self._speed_variance, self._coasted_s = np.inf, 0.0

    def update(self, seen: Observation, inverse_depth: Array, movers: list[Mover], seconds: float) -> Step:
        """`inverse_depth` is the best that is known without this frame's motion."""
        previous, self.grey = self.grey, grey_picture(seen) if seen.health == OK else None
        odometry = self._odometry.update(seen, seconds)
        expected = None if self._twist is None else pose_of(self._twist * seconds)
        speed_mps = 0.0 if self._twist is None else np.linalg.norm(self._twist[:3])
        self._speed_variance += (_ACCELERATION * seconds) ** 2 + (_SCALE_DRIFT * speed_mps) ** 2 * seconds * (
            odometry is None
        )
        flow = visual = None
        if previous is not None and self.grey is not None:
            guess = expected if odometry is None else odometry
            flow, visual = self._match(seen, cv2.resize(previous, self.grey.shape[::-1]), inverse_depth, movers, guess)
        if flow is None or visual is None or not self._is_credible(visual, odometry, expected, seconds):
            self._coasted_s = self._coasted_s + seconds if odometry is None else 0.0
            step = Step(odometry if odometry is not None else expected if self._coasted_s <= _COAST_S else None)
            self._speed_variance = np.inf
        elif visual.parallax_cells < _STANDING_CELLS:
            shift = np.zeros(3) if odometry is None else odometry[:3, 3]
            step, self._coasted_s = Step(rigid(visual.pose[:3, :3], shift), flow), 0.0
        else:
            step, self._coasted_s = self._scaled(seen, flow, visual.pose, odometry, expected, seconds), 0.0
        self._twist = None if step.pose is None else twist_of(step.pose) / seconds
        return step

    def _match(
        self, seen: Observation, previous: Array, inverse_depth: Array, movers: list[Mover], guess: Array | None
    ) -> tuple[Flow, VisualStep | None]:
        assert self.grey is not None
        cells, is_static = seen.maps.cells, cv2.LUT(seen.maps.labels, IS_SCENERY)
        pose = np.eye(4) if guess is None else guess
        for _ in range(5 if guess is None else 2):
            flow = self._matcher(self.grey, previous, cells, reproject(cells, inverse_depth, pose, movers))
            visual = solve_step(flow, inverse_depth, is_static, pose)
            if visual is None or visual.surprise_cells < (_SURPRISE_CELLS if guess is not None else 0.2):
                break
            pose = visual.pose
        return flow, visual if visual and visual.is_sound else None

    def _is_credible(self, visual: VisualStep, odometry: Array | None, expected: Array | None, seconds: float) -> bool:
        """The side of a lorry that fills the view is rigid too, but it does not move as we do."""
        shift = visual.pose[:3, 3]
        if odometry is None:
            if expected is None:
                return True
            before, slack_m = expected[:3, 3], (1.5 + 8 * (seconds + self._coasted_s)) * seconds
            # The picture's scale is the network's, and is much less sure than its direction.
            factor = np.clip(shift @ before / (shift @ shift + 1e-9), 0.5, 2)
            return bool(np.linalg.norm(factor * shift - before) < 0.2 * np.linalg.norm(before) + slack_m)
        ours, theirs = np.linalg.norm(shift), np.linalg.norm(odometry[:3, 3])
        if max(ours, theirs) < 0.03 + 0.3 * seconds:
            return True
        if not 0.2 * theirs < ours < 5 * theirs:
            return False
        self.mounting.compare(visual.pose, odometry)
        return bool(shift @ odometry[:3, 3] > 0.8 * ours * theirs)

    def _scaled(
        self, seen: Observation, flow: Flow, pose: Array, odometry: Array | None, expected: Array | None, seconds: float
    ) -> Step:
        """The length is the mean of all that tell it, each by its variance."""
        length, parallax = float(np.linalg.norm(pose[:3, 3])), triangulate(flow, pose, seen.maps.labels)
        shift = pose[:3, 3] @ pose[:3, :3]
        road = fit_road(flow, parallax, seen.maps.labels, seen.ground.plane, shift) if seen.ground.is_seen else None
        lengths = [(length, _NETWORK_ERROR * length)] if odometry is None else []
        if expected is not None:
            lengths.append((float(np.linalg.norm(expected[:3, 3])), np.sqrt(self._speed_variance) * seconds))
        if odometry is not None:
            lengths.append((driven := float(np.linalg.norm(odometry[:3, 3])), self._odometry.jitter_mps * seconds))
            if road:
                self.mounting.measure(Ground(road[0].normal, road[0].height * driven / length), road[1], driven)
        elif road and not seen.ground.is_measured:
            self.guess.measure(road[0].height, parallax, seen.maps, seconds)
        height_m = self.mounting.height_m or (self.guess.height_m(seen.ground) if odometry is None else None)
        if road and height_m:
            by_road = length * height_m / road[0].height
            lengths.append((by_road, np.hypot(road[1], _ROAD_ERROR) * by_road))
        values, deviations = np.transpose(lengths)
        factor = max(float(np.average(values, weights=deviations**-2)) / length, 1e-3)
        self._speed_variance = 1 / (deviations**-2).sum() / seconds**2
        return Step(rigid(pose[:3, :3], factor * pose[:3, 3]), flow, parallax.scaled(factor), road and road[0].normal)
