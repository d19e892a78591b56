"""Stable ids, and filtered poses and velocities."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.lift import cue_rows
from traffic3d_core.perception.observation import Observation
from traffic3d_core.scene import Motions, Primitives
from traffic3d_core.temporal import filters
from traffic3d_core.temporal.clock import Clock
from traffic3d_core.temporal.flow import Flow
from traffic3d_core.temporal.ground import GroundFilter
from traffic3d_core.temporal.object_flow import object_shifts
from traffic3d_core.temporal.odometry import OdometrySteps
from traffic3d_core.temporal.tracks import Tracks

FIRST_ID = 1000  # above any row, which is a static node's id
_KEPT_S, _PUBLISHED_S = 1.2, 0.25  # how long a track that is not seen keeps its id, and is predicted
_CONFIRMED_HITS, _PUBLISHED_PER_HIT_S = 4, 0.028
_SCORE_HALF_LIFE_S = 0.3
_ACCELERATION, _WALKING_ACCELERATION = 1.4, 0.4
_RELATIVE_ACCELERATION = 3.0  # our own braking and turning add to theirs
_WALKING_MPS, _DRIVING_MPS, _ANY_RELATIVE_MPS = 1.3, 6.0, 10.0  # deviations of a new track's velocity
_SETTLED_MPS = 3.0
_AXIS_ERROR_RAD = 0.1
_HALF_PATH_M = 1.2
_OUTLINE_SHARE, _MIN_OUTLINE_IOU = 0.5, 0.4
_NEAREST_M = 0.5  # a box that reaches past the camera has no outline to go by
_CREEP = 0.3  # of our own speed


class Tracker:
    """Follows one camera's road users. A `Stream` has one, and gives it the motion that it measures."""

    def __init__(self) -> None:
        self._next_id, self._clock = FIRST_ID, Clock()
        self.restart()

    def restart(self) -> None:
        """Forget all tracks. Their ids are not used again."""
        self._tracks: Tracks | None = None
        self._ground, self._odometry = GroundFilter(), OdometrySteps()
        self._last_ground, self._was_over_ground = Ground.from_mounting(0), False
        self._ego_velocity = np.zeros(2)

    def update(self, seen: Observation, time_s: float, odom_from_camera: Array | None = None) -> Observation:
        """The observation, tracked without flow. Given the camera's 4×4 pose, velocity is over the ground."""
        if not seen.is_metric:
            return seen
        seen = replace(seen, frame=replace(seen.frame, time_s=time_s, odom_from_camera=odom_from_camera))
        if not (seconds := self._clock.tick(seen)):
            self.restart()
        seen = seen.on_ground(self._ground.update(seen.ground, seconds))
        return self.follow(seen, seconds, self._odometry.update(seen, seconds))

    def follow(self, seen: Observation, seconds: float, step: Array | None, flow: Flow | None = None) -> Observation:
        """`step` is the camera's 4×4 previous_from_current. Briefly missed tracks follow the detections' rows."""
        ground, found = seen.ground.plane, Tracks.of(seen)
        is_over_ground = step is not None or seen.frame.odom_from_camera is not None
        turn, shift = 1 + 0j, np.zeros(2)
        if step is not None:
            level = ground.pose @ np.linalg.inv(self._last_ground.pose @ step)
            turn, shift = np.exp(1j * np.arctan2(level[1, 0], level[0, 0])), level[:2, 3]
            self._ego_velocity = -shift / seconds
            if flow is not None and len(found):
                found = found.with_flow(*object_shifts(seen, flow, step), -shift, seconds)
        elif is_over_ground:  # the odometry has just come, or has jumped
            shift = -self._ego_velocity * seconds
        known = found[:0]
        if self._tracks is not None:
            known = self._predicted(self._tracks, seconds, turn, shift, ground, is_over_ground)
        tracks = self._tracks = self._associated(known, found, seconds, is_over_ground)
        self._last_ground, self._was_over_ground = (
            ground,
            step is not None or (is_over_ground and self._was_over_ground),
        )

        slopes = tracks.box_2d.reshape(-1, 2, 2) * (seen.view.camera.fx, seen.view.camera.fy)
        whole = (slopes + (seen.view.camera.cx, seen.view.camera.cy)).reshape(-1, 4)
        box_2d = boxes.clip(whole, seen.view.camera)
        is_missed = (tracks.hits >= _CONFIRMED_HITS) & (
            tracks.unseen_s <= np.minimum(_PUBLISHED_PER_HIT_S * tracks.hits, _PUBLISHED_S)
        )
        is_missed &= boxes.areas(box_2d) > 0.8 * np.abs(boxes.areas(whole))
        is_missed &= boxes.ious(box_2d, seen.objects.box_2d).max(axis=1, initial=0) < 0.5
        shown = np.flatnonzero((tracks.unseen_s == 0) | is_missed)
        objects, motions = self._published(tracks[shown], box_2d[shown], ground, is_over_ground)
        cues = (
            np.vstack([seen.cues, cue_rows(missed, seen.ground)]) if (missed := len(shown) - len(found)) else seen.cues
        )
        return replace(seen, objects=_outlined(objects, seen.view.camera), motions=motions, cues=cues)

    def _predicted(
        self, tracks: Tracks, seconds: float, turn: complex, shift: Array, ground: Ground, is_over_ground: bool
    ) -> Tracks:
        """The tracks now, in this ground frame, with their 2D boxes moved along."""
        tracks = tracks[tracks.unseen_s <= _KEPT_S]
        old = self._last_ground.to_camera(np.column_stack([tracks.state[:, :2], tracks.rise]))
        if is_over_ground != self._was_over_ground:  # our own motion has become known, or been lost
            state = tracks.state + np.append([0, 0], self._ego_velocity) * (1 if is_over_ground else -1)
            tracks = replace(tracks, state=state).with_velocity(
                state[:, 2:] * (tracks.hits > 2)[:, None], np.full(len(tracks), _DRIVING_MPS)
            )
        acceleration = np.where(tracks.label == c.PERSON, _WALKING_ACCELERATION, _ACCELERATION)
        acceleration = acceleration if is_over_ground else np.full(len(tracks), _RELATIVE_ACCELERATION)
        tracks = tracks.moved(turn, shift)
        state, covariance = filters.predict(tracks.state, tracks.covariance, seconds, acceleration)
        parked = tracks.parked_chance(self._ego_velocity) * is_over_ground
        xy = state[:, :2] - parked[:, None] * seconds * state[:, 2:]
        new = ground.to_camera(np.column_stack([xy, tracks.rise]))
        old[:, 2], new[:, 2] = np.maximum(old[:, 2], 2), np.maximum(new[:, 2], 2)
        # A box keeps its size in metres, and its place about the centre.
        box_2d = (tracks.box_2d * old[:, 2:] + np.tile((new - old)[:, :2], 2)) / new[:, 2:]
        return replace(tracks, state=state, covariance=covariance, box_2d=box_2d, unseen_s=tracks.unseen_s + seconds)

    def _associated(self, known: Tracks, found: Tracks, seconds: float, is_over_ground: bool) -> Tracks:
        """Match, update and begin tracks. Those of `found` come first, in its order."""
        rows, columns = known.match(found)
        fresh = np.delete(np.arange(len(found)), columns)
        begun = replace(found[fresh], id=self._next_id + np.arange(len(fresh)))
        self._next_id += len(fresh)
        kept = known[rows].updated(found[columns], seconds or 1, float(np.hypot(*self._ego_velocity)) * is_over_ground)
        # Most things stand, or move with the traffic: if our motion is unknown, the others tell what that looks like.
        settled = kept.state[kept.covariance[:, 2, 2] + kept.covariance[:, 3, 3] < _SETTLED_MPS**2, 2:]
        usual = np.median(settled, axis=0) if len(settled) and not is_over_ground else np.zeros(2)
        deviation = np.where(begun.label == c.PERSON, _WALKING_MPS, _DRIVING_MPS)
        deviation = deviation if is_over_ground or len(settled) else np.full(len(begun), _ANY_RELATIVE_MPS)
        tracks = Tracks.join([kept, begun.with_velocity(usual, deviation)])[np.argsort(np.append(columns, fresh))]
        if is_over_ground:
            tracks = tracks.with_measured_velocity(found).facing_their_way(self._ego_velocity)
        return Tracks.join([tracks, known[np.delete(np.arange(len(known)), rows)]])

    def _published(
        self, tracks: Tracks, box_2d: Array, ground: Ground, is_over_ground: bool
    ) -> tuple[Primitives, Motions]:
        level, ego_velocity = ground.camera_from_ground[:, :2], self._ego_velocity * is_over_ground
        parked = tracks.parked_chance(ego_velocity) * is_over_ground
        xy, velocity = tracks.state[:, :2] * np.exp(tracks.range_bias)[:, None], tracks.state[:, 2:]
        range_m = np.maximum(np.hypot(*xy.T), 0.1)
        along = xy / range_m[:, None] @ level.T
        own = (along[:, None] @ tracks.error @ along[..., None])[:, 0, 0]
        # Beside a slow camera, a creep that is too slow to measure would still spoil the parallax.
        is_still = parked / (1 + (np.hypot(*velocity.T) / (_CREEP * np.hypot(*ego_velocity) + 0.01)) ** 4)
        gain = is_still * own / (own + tracks.anchor_variance)
        farther = 1 + gain * (np.hypot(*tracks.anchor.T) / range_m - 1)
        # A vehicle that rolls slowly away has the parallax of a parked one further off. In our path, assume the nearer.
        is_in_path = np.abs(xy @ (ego_velocity[::-1] * (1, -1))) < _HALF_PATH_M * np.hypot(*ego_velocity)
        farther = np.where(is_in_path, np.minimum(farther, 1), farther)
        rise = ground.height + farther * (tracks.rise - ground.height)
        center = ground.to_camera(np.column_stack([xy * farther[:, None], rise]))
        undecided = (parked * (1 - parked))[:, None, None] * filters.outer(velocity)
        spread = tracks.speed_covariance(ego_velocity) + undecided
        spread = level @ spread @ level.T + 0.01 * np.outer(ground.normal, ground.normal)
        # Much of a position's error lasts, so its covariance stays a frame's, and grows while it is predicted.
        covariance = tracks.error + spread * tracks.unseen_s[:, None, None] ** 2
        (yaw, flip_chance), size = tracks.heading(), tracks.size[:, :3] / tracks.size[:, 3:]
        score = tracks.score * 0.5 ** (tracks.unseen_s / _SCORE_HALF_LIFE_S)
        heading_variance = _AXIS_ERROR_RAD**2 + np.pi**2 * flip_chance
        objects = Primitives(
            tracks.label, score, center, size, ground.rotations(yaw), covariance, box_2d, heading_variance
        )
        kind: Literal["over_ground", "relative"] = "over_ground" if is_over_ground else "relative"
        return objects, Motions(tracks.id, (1 - parked[:, None]) * velocity @ level.T, spread, kind, is_still)


def _outlined(objects: Primitives, camera: Camera) -> Primitives:
    """With each vehicle's 2D box drawn toward the outline of its filtered 3D box, which knows its hidden parts."""
    corners = boxes.corners(objects.center, objects.size, objects.rotation)
    pixels = camera.project(np.maximum(corners, (-np.inf, -np.inf, _NEAREST_M)))
    outline = boxes.clip(np.hstack([pixels.min(axis=1), pixels.max(axis=1)]), camera)
    is_fit = c.IS_VEHICLE[objects.label] & (corners[..., 2].min(axis=1) > _NEAREST_M)
    is_fit &= boxes.ious(outline, objects.box_2d).diagonal() > _MIN_OUTLINE_IOU
    return replace(objects, box_2d=objects.box_2d + _OUTLINE_SHARE * is_fit[:, None] * (outline - objects.box_2d))
