"""What a camera's own motion adds to its observations, in the order that it runs."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import rigid, twist_of
from traffic3d_core.models.layout import CELL_PX
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.observation import Observation
from traffic3d_core.temporal.depth_fusion import DepthFusion, move_ground
from traffic3d_core.temporal.ego_motion import IS_SCENERY, EgoMotion, Step
from traffic3d_core.temporal.ground import GroundFilter
from traffic3d_core.temporal.object_flow import expected_movers
from traffic3d_core.temporal.own_vehicle import OwnVehicle
from traffic3d_core.temporal.standing import StandingThings
from traffic3d_core.temporal.tracker import Tracker

_SAME_HEIGHT = 0.05
_ODOMETRY_GAP_S = 2.0  # a shorter one has no pose, rather than one with another origin
_PARKED = 0.8
_SHADOW = 0.3  # of a thing's height


class Motion:
    """The state of one unbroken sequence."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._ego, self._ground, self._depth = tracker, EgoMotion(), GroundFilter(), DepthFusion()
        self._own_vehicle, self._standing = OwnVehicle(), StandingThings()
        self._origin_from_ground, self._unplaced_s = np.eye(4), np.inf
        self._last_ground = Ground.from_mounting(0)
        self._boxes, self._velocities = np.zeros((0, 4)), np.zeros((0, 3))
        """Of the previous frame's road users, over the ground."""

    def update(self, seen: Observation, seconds: float) -> Observation:
        """With the measured ground, pose, tracks and depth."""
        network, previous = seen.ground, self._ego.grey
        self._ego.guess.watch(network)
        expected = self._ground.preview(_with_prior(network, seen.frame.base_from_camera), seconds)
        height_m, maps = self._best_height_m(expected), self._own_vehicle.mask(seen.maps)
        if expected.is_seen:
            maps = move_ground(maps, network.plane, Ground(expected.plane.normal, height_m))
        seen = replace(seen, maps=maps, ground=expected)

        movers = expected_movers(seen, self._boxes, self._velocities, seconds)
        step = self._ego.update(seen, prior := self._depth.prior(maps), movers, seconds)
        self._own_vehicle.learn(self._ego.grey, previous, step, prior, seconds)
        ground = (
            self._ground.update(network, seconds, step.pose if step.flow else None, step.road_normal)
            if network.is_seen
            else expected
        )
        seen = replace(seen, ground=replace(ground, plane=Ground(ground.plane.normal, height_m)))

        seen = self._tracker.follow(self._placed(seen, step, seconds), seconds, step.pose, step.flow)
        assert seen.motions is not None
        self._boxes, self._velocities = (
            seen.objects.box_2d,
            seen.motions.velocity * (seen.motions.kind == "over_ground"),
        )
        maps = self._depth.update(seen.maps, step, _static_cells(seen), seconds)
        if step.flow and self._depth.parallax and ground.is_seen:
            self._ego.mounting.compare_scale(height_m / network.plane.height, 1 / self._depth.upright_bias)
            maps = self._standing.mark(maps, step.flow, self._depth.parallax, seen.ground.plane)
        return replace(seen, maps=maps, warnings=seen.warnings + self._ego.mounting.warnings(seen))

    def _best_height_m(self, ground: GroundEstimate) -> float:
        """The one that the odometry shows, unless that only confirms the one that the user gave."""
        known_m, measured_m = self._ego.guess.height_m(ground), self._ego.mounting.height_m
        is_confirmed = measured_m and ground.is_measured and abs(measured_m / known_m - 1) < _SAME_HEIGHT
        return measured_m if measured_m and not is_confirmed else known_m

    def _placed(self, seen: Observation, step: Step, seconds: float) -> Observation:
        """With a measured pose, if none is given. It is kept on the level, so that its height and tilt cannot drift."""
        frame, ground, before = seen.frame, seen.ground.plane, self._last_ground
        self._last_ground = ground
        self._unplaced_s = self._unplaced_s + seconds if frame.odom_from_camera is None else 0
        if step.pose is None:
            return seen
        seen = replace(seen, camera_velocity=twist_of(step.pose) / seconds)
        if self._unplaced_s < _ODOMETRY_GAP_S:
            return seen
        level = self._origin_from_ground @ before.pose @ step.pose @ np.linalg.inv(ground.pose)
        yaw = np.arctan2(level[1, 0], level[0, 0])
        self._origin_from_ground = rigid(cv2.Rodrigues(np.array([0, 0, yaw]))[0], (*level[:2, 3], 0))
        pose, name = self._origin_from_ground @ ground.pose, f"{frame.frame_id or 'camera'}_odom"
        return replace(seen, frame=replace(frame, odom_from_camera=pose, odom_frame_id=name), is_pose_measured=True)


def _with_prior(ground: GroundEstimate, base_from_camera: Array | None) -> GroundEstimate:
    """A ground that was only assumed takes TF's tilt, and its height if the base can be near the road."""
    if ground.is_seen or base_from_camera is None or base_from_camera[2, 1] > -0.5:
        return ground
    up, height_m = base_from_camera[2, :3], float(base_from_camera[2, 3])
    return replace(ground, plane=Ground(up, ground.plane.height if ground.is_measured or height_m < 0.2 else height_m))


def _static_cells(seen: Observation) -> Array:
    """1 on the scenery and on parked vehicles, and 0 on and around whatever may move, with its shadow."""
    assert seen.motions is not None and seen.motions.parked_chance is not None
    labels, is_parked = seen.maps.labels, seen.motions.parked_chance > _PARKED
    is_static, is_object = cv2.LUT(labels, IS_SCENERY), cv2.LUT(labels, c.IS_OBJECT.view(np.uint8))
    cell_boxes = seen.objects.box_2d / CELL_PX
    for x0, y0, x1, y1 in np.rint(cell_boxes[is_parked]).astype(int).tolist():
        is_static[y0:y1, x0:x1] |= is_object[y0:y1, x0:x1]
    moving = cell_boxes[~is_parked]
    margin = 1.5 + np.outer(moving[:, 3] - moving[:, 1], (_SHADOW, 0, _SHADOW, _SHADOW))
    for x0, y0, x1, y1 in np.rint(np.maximum(moving + margin * (-1, -1, 1, 1), 0)).astype(int).tolist():
        is_static[y0:y1, x0:x1] = 0
    return is_static
