"""The vehicle in our path: the gap to it, the headway, and the time to collision."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.scene import Scene

_IS_FOLLOWED = c.any_of(c.CAR, c.TRUCK, c.BUS, c.TRAIN, c.MOTORCYCLE, c.BICYCLE, c.RIDER)
_HALF_PATH_M, _MOST_HALF_WIDTH_M, _FARTHEST_M, _MOST_TURN_RAD = 0.9, 0.7, 80.0, 0.8
_MOVING_MPS, _LONGEST_S = 0.5, 30.0  # past these, a headway and a time to collision are noise
_DRIVING_MPS, _STANDING_WITHIN_M = 2.0, 50.0
_WINDOW_S, _SHORTEST_S = 0.6, 0.25  # over which our motion and the vehicle's growth are measured
_PATCH_PX, _MARGIN, _LEAST_CORRELATION = 72, 1.5, 0.9


class Following(NamedTuple):
    """Of one frame. What is unknown, or does not apply, is None."""

    ego_speed_mps: float | None = None
    lead_id: int | None = None
    gap_m: float | None = None
    """From the camera to the vehicle's nearest end, along our path."""
    headway_s: float | None = None
    time_to_collision_s: float | None = None
    """At the present speeds."""


class _Patch(NamedTuple):
    """A square around a 2D box, in grey and at a fixed size."""

    grey: Array
    side_px: int
    """In the image."""
    box_px: Array
    """The box's width and height in the patch."""

    @classmethod
    def of(cls, rgb: Array, box_2d: Array) -> _Patch:
        sides = np.maximum(box_2d[2:] - box_2d[:2], 8)
        side_px = int(_MARGIN * sides.max())
        square = cv2.getRectSubPix(rgb, (side_px, side_px), ((box_2d[:2] + box_2d[2:]) / 2).tolist())
        method = cv2.INTER_AREA if side_px > _PATCH_PX else cv2.INTER_LINEAR
        grey = cv2.cvtColor(cv2.resize(square, (_PATCH_PX,) * 2, interpolation=method), cv2.COLOR_RGB2GRAY)
        return cls(grey.astype(np.float32), side_px, sides * _PATCH_PX / side_px)

    def growth_since(self, earlier: _Patch) -> float | None:
        """How many times larger the vehicle looks. Aligning its pixels tells that far better than two boxes do."""
        (x0, y0), (x1, y1) = (np.rint(_PATCH_PX / 2 + side * 0.48 * self.box_px).astype(int) for side in (-1, 1))
        inner = self.grey[y0:y1, x0:x1]
        x, y = cv2.minMaxLoc(cv2.matchTemplate(earlier.grey, inner, cv2.TM_CCOEFF_NORMED))[3]
        start, until = np.array([[1, 0, x], [0, 1, y]], np.float32), (cv2.TERM_CRITERIA_COUNT, 20, 0)
        try:
            correlation, warp = cv2.findTransformECC(inner, earlier.grey, start, cv2.MOTION_AFFINE, until, None, 3)
        except cv2.error:  # it diverged
            return None
        scale = np.average(warp.diagonal(), weights=self.box_px**2)
        return self.side_px / earlier.side_px / float(scale) if correlation > _LEAST_CORRELATION else None


class Follower:
    """Takes one camera's scenes in order. Without poses, our path is straight ahead of the camera."""

    def __init__(self) -> None:
        self._time_s, self._lead_id = -np.inf, -1
        self._poses: deque[tuple[float, Array]] = deque()
        self._patches: deque[tuple[float, _Patch]] = deque()
        self._rates: deque[tuple[float, float]] = deque(maxlen=3)
        self._direction, self._curvature = 1 + 0j, 0.0

    def update(self, rgb: Array, scene: Scene) -> Following:
        """With the image that the scene is of."""
        if scene.time_s is None or not scene.is_metric:
            return Following()
        if not 0 < scene.time_s - self._time_s < 2:
            self._poses.clear()
            self._patches.clear()
        self._time_s = scene.time_s
        speed_mps = self._our_speed(scene)
        if (found := self._nearest_in_path(scene)) is None:
            return Following(speed_mps)
        row, gap_m = found
        headway_s = gap_m / speed_mps if speed_mps and speed_mps > _MOVING_MPS else None
        rate = self._closing_rate(rgb, scene, row, gap_m, speed_mps)
        return Following(speed_mps, scene.nodes[row].id, gap_m, headway_s, 1 / rate if rate * _LONGEST_S > 1 else None)

    def _remember(self, history: deque, value: object) -> float:
        """Returns how long ago the oldest that is kept was."""
        history.append((self._time_s, value))
        while len(history) > 2 and self._time_s - history[1][0] > _WINDOW_S - 1e-3:
            history.popleft()
        return self._time_s - history[0][0]

    def _our_speed(self, scene: Scene) -> float | None:
        """Also sets our path: the arc that we have just driven, carried on. While we stand, the last one holds."""
        if scene.odom_from_camera is None:
            self._poses.clear()
            self._curvature = 0.0
            return None
        if not (seconds := self._remember(self._poses, scene.odom_from_camera)):
            return None
        before, ground = np.linalg.solve(scene.odom_from_camera, self._poses[0][1]), scene.ground_frame
        chord = -complex(*ground.to_ground(before[:3, 3])[:2])
        if abs(chord) > 1:
            turn = float(ground.azimuths(np.array([0, 0, 1.0])) - ground.azimuths(before[:3, 2]))
            self._direction, self._curvature = chord / abs(chord) * np.exp(0.5j * turn), turn / abs(chord)
        return abs(chord) / seconds

    def _nearest_in_path(self, scene: Scene) -> tuple[int, float] | None:
        users = scene.primitives[: scene.road_users]
        if not len(users):
            return None
        corners = scene.ground_frame.to_ground(boxes.corners(users.center, users.size, users.rotation))
        seen = (corners[..., :2] @ (1, 1j)) / self._direction
        bend = self._curvature or 1e-9
        around = 1 + 1j * bend * seen  # from the arc's centre, in radii
        ahead, aside = np.angle(around) / bend, (1 - np.abs(around)) / bend
        # By its centre: the box of a long vehicle beside us is often too wide, or turned into our path.
        reach = _HALF_PATH_M + np.minimum(users.size[:, 1] / 2, _MOST_HALF_WIDTH_M)
        # A far path is unsure, and lined with parked cars. What does not drive our way must be well within it.
        if (motions := scene.motions) and motions.kind == "over_ground":
            velocities = motions.velocity @ scene.ground_frame.camera_from_ground[:, :2] @ (1, 1j) / self._direction
            is_driving = velocities.real > _DRIVING_MPS + 2 * np.sqrt(np.trace(motions.covariance, axis1=1, axis2=2))
            reach = reach * np.where(is_driving, 1, 1 - (ahead.min(axis=1) / _STANDING_WITHIN_M) ** 2)
        # Turns end, so it must be in the path of one that is a third less sharp too.
        eased = aside + bend * ahead**2 / 6
        overlaps = np.maximum(np.abs(aside.mean(axis=1)), np.abs(eased.mean(axis=1))) < reach
        is_ahead = (ahead.mean(axis=1) > 0) & (ahead.min(axis=1) < min(_FARTHEST_M, _MOST_TURN_RAD / abs(bend)))
        gaps = np.where(overlaps & is_ahead & _IS_FOLLOWED[users.label], ahead.min(axis=1).clip(0.1), np.inf)
        return (int(gaps.argmin()), float(gaps.min())) if np.isfinite(gaps.min()) else None

    def _closing_rate(self, rgb: Array, scene: Scene, row: int, gap_m: float, speed_mps: float | None) -> float:
        """The share of the gap that closes in a second; 0 if that is unknown.

        It is how fast the vehicle grows in the picture, which no error in its range touches; or else its track's.
        """
        if (motions := scene.motions) is None:
            return 0.0
        if motions.id[row] != self._lead_id or not self._patches or self._time_s - self._patches[-1][0] > _WINDOW_S:
            self._lead_id = motions.id[row]
            self._patches.clear()
            self._rates.clear()
        patch = _Patch.of(rgb, scene.primitives.box_2d[row])
        if (seconds := self._remember(self._patches, patch)) < _SHORTEST_S:
            return 0.0
        if growth := patch.growth_since(self._patches[0][1]):
            self._rates.append((self._time_s, (growth - 1) / seconds))
        elif motions.kind == "relative" or speed_mps is not None:
            theirs = complex(*(motions.velocity[row] @ scene.ground_frame.camera_from_ground)[:2]) / self._direction
            closing_mps = (0 if motions.kind == "relative" else speed_mps or 0) - theirs.real
            self._rates.append((self._time_s, closing_mps / gap_m))
        # The gap has shrunk since each was measured.
        rates = [rate / max(1 - rate * (self._time_s - then_s), 0.5) for then_s, rate in self._rates]
        return float(np.median(rates)) if rates else 0.0
