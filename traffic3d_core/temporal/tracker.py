"""Stable ids, filtered poses and velocities, and a steady ground."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.observation import Observation
from traffic3d_core.scene import Motions, Primitives
from traffic3d_core.temporal import filters
from traffic3d_core.temporal.tracks import Tracks

FIRST_ID = 1000  # above any row, which is a static node's id
_UNSEEN_S = 1.2  # a track waits so long to be seen again
_LONGEST_GAP_S = 2.0
_TILT_S, _HEIGHT_S = 0.25, 2.0  # time constants: a vehicle really pitches, but its camera keeps its height
_ACCELERATION, _RELATIVE_ACCELERATION = 1.5, 3.0  # without odometry, our own braking and turning add to theirs
_WALKING_MPS, _DRIVING_MPS, _ANY_RELATIVE_MPS = 2.0, 6.0, 10.0  # deviations of a new track's velocity
_SETTLED_MPS = 3.0
_STANDING_SIGMAS = 2.0


class Tracker:
    """Follows one camera's road users. Only those that a frame shows are in its scene."""

    def __init__(self) -> None:
        self._next_id = FIRST_ID
        self._tracks: Tracks | None = None
        self._time_s = -np.inf
        self._camera: Camera | None = None
        self._ground: Ground | None = None
        self._grounds = 0  # seen so far: at first their plain mean is the better estimate
        self._pose: tuple[complex, complex] | None = None
        """The turn and the shift from the last ground frame to the odometry's."""

    def update(self, seen: Observation, time_s: float, odom_from_camera: Array | None = None) -> Observation:
        """The observation, filtered. Given the camera's 4×4 pose, with z up, velocity is over the ground.

        It starts afresh, with new ids, when time does not advance or jumps, or the camera changes.
        """
        if not seen.is_metric:
            return seen
        seconds = time_s - self._time_s
        if not 0 < seconds <= _LONGEST_GAP_S or seen.view.source != self._camera:
            self._tracks = self._ground = None
        self._time_s, self._camera = time_s, seen.view.source
        ground = self._steadied(seen.ground, seconds)
        pose = None if odom_from_camera is None else _level_pose(odom_from_camera, ground.plane)
        turn, shift = pose or (1, 0)
        objects = seen.objects
        found = _detections(objects, seen.view.camera, ground.plane, time_s).moved(turn, shift)
        known = found[:0] if self._tracks is None else self._predicted(self._tracks, seconds, pose, ground.plane)
        shown = self._follow(known, found, is_over_ground=pose is not None).moved(1 / turn, -shift / turn)
        self._pose = pose
        motions = _motions(shown, ground.plane, is_over_ground=pose is not None)
        return replace(seen.on_ground(ground), objects=_filtered(objects, shown, ground.plane), motions=motions)

    def _steadied(self, ground: GroundEstimate, seconds: float) -> GroundEstimate:
        if not ground.is_seen:
            return replace(ground, plane=self._ground or ground.plane)
        plane = ground.plane
        self._grounds = self._grounds + 1 if self._ground else 1
        if self._ground:
            tilt, rise = np.maximum(1 - np.exp(-seconds / np.array([_TILT_S, _HEIGHT_S])), 1 / self._grounds)
            normal = self._ground.normal + tilt * (plane.normal - self._ground.normal)
            plane = Ground(
                normal / np.linalg.norm(normal), self._ground.height + rise * (plane.height - self._ground.height)
            )
        self._ground = plane
        return replace(ground, plane=plane)

    def _predicted(
        self, tracks: Tracks, seconds: float, pose: tuple[complex, complex] | None, ground: Ground
    ) -> Tracks:
        """The tracks now, in the frame of `pose`, with their 2D boxes moved along."""
        tracks = tracks[self._time_s - seconds - tracks.seen_at_s <= _UNSEEN_S]
        (old_turn, old_shift), (turn, shift) = self._pose or (1, 0), pose or (1, 0)
        before = (tracks.state[:, :2] @ (1, 1j) - old_shift) / old_turn
        if (pose is None) != (self._pose is None):  # odometry came or went
            tracks = tracks.moved(turn / old_turn, shift - turn * old_shift / old_turn)
            tracks = tracks.with_velocity(np.zeros(2), np.full(len(tracks), _ANY_RELATIVE_MPS))
        acceleration = _RELATIVE_ACCELERATION if pose is None else _ACCELERATION
        state, covariance = filters.predict(tracks.state, tracks.covariance, seconds, acceleration)
        after = (state[:, :2] @ (1, 1j) - shift) / turn
        old, new = (ground.to_camera(np.column_stack([p.real, p.imag, np.full(len(p), 0.8)])) for p in (before, after))
        old[:, 2], new[:, 2] = np.maximum(old[:, 2], 2), np.maximum(new[:, 2], 2)
        # A box keeps its size in metres, and its place about the centre.
        box_2d = (tracks.box_2d * old[:, 2:] + np.tile((new - old)[:, :2], 2)) / new[:, 2:]
        return replace(tracks, state=state, covariance=covariance, box_2d=box_2d)

    def _follow(self, known: Tracks, found: Tracks, is_over_ground: bool) -> Tracks:
        """Match, update and begin tracks. Returns those of `found`, in its order."""
        rows, columns = known.match(found)
        kept = known[rows].updated(found[columns], is_over_ground)
        fresh = np.delete(np.arange(len(found)), columns)
        begun = replace(found[fresh], id=self._next_id + np.arange(len(fresh)))
        self._next_id += len(fresh)
        # Most things stand, or move with the traffic: without odometry, the others tell what that looks like.
        settled = kept.state[kept.covariance[:, 2, 2] + kept.covariance[:, 3, 3] < _SETTLED_MPS**2, 2:]
        usual = np.median(settled, axis=0) if len(settled) and not is_over_ground else np.zeros(2)
        deviation = np.where(begun.label == c.PERSON, _WALKING_MPS, _DRIVING_MPS)
        begun = begun.with_velocity(
            usual, deviation if is_over_ground or len(settled) else np.full(len(begun), _ANY_RELATIVE_MPS)
        )
        self._tracks = Tracks.join([kept, begun, known[np.delete(np.arange(len(known)), rows)]])
        return self._tracks[np.argsort(np.concatenate([columns, fresh]))]


def _level_pose(odom_from_camera: Array, ground: Ground) -> tuple[complex, complex]:
    forward, origin = (
        odom_from_camera[:2, :3] @ ground.camera_from_ground[:, 0],
        odom_from_camera[:2] @ (*ground.origin, 1),
    )
    return np.exp(1j * np.arctan2(forward[1], forward[0])), complex(*origin)


def _detections(objects: Primitives, camera: Camera, ground: Ground, time_s: float) -> Tracks:
    level = ground.camera_from_ground[:, :2]
    xy, error, yaw = (
        ground.to_ground(objects.center)[:, :2],
        level.T @ objects.covariance @ level,
        ground.azimuths(objects.rotation[:, :, 0]),
    )
    slopes = camera.rays(objects.box_2d.reshape(-1, 2, 2))[..., :2].reshape(-1, 4)
    return Tracks.of(time_s, xy, error, yaw, objects.label, objects.score, objects.size, slopes)


def _filtered(objects: Primitives, tracks: Tracks, ground: Ground) -> Primitives:
    """Each slides along its ray to its track's range. The covariance stays a frame's, since much of the error does."""
    measured = ground.to_ground(objects.center)
    farther = np.clip(
        np.linalg.norm(tracks.state[:, :2], axis=1) / np.maximum(np.linalg.norm(measured[:, :2], axis=1), 0.1), 0.5, 2
    )
    center = ground.to_camera(
        np.column_stack([tracks.state[:, :2], ground.height + farther * (measured[:, 2] - ground.height)])
    )
    size = tracks.size[:, :3] / tracks.size[:, 3:]
    return replace(objects, label=tracks.label, center=center, size=size, rotation=ground.rotations(tracks.yaw))


def _motions(tracks: Tracks, ground: Ground, is_over_ground: bool) -> Motions:
    velocity, covariance, level = tracks.state[:, 2:], tracks.covariance[:, 2:, 2:], ground.camera_from_ground[:, :2]
    if is_over_ground:  # many things are parked, so a speed that noise could explain is drawn toward zero
        evidence = (filters.squared_distances(velocity, covariance) / _STANDING_SIGMAS**2) ** 2
        velocity = velocity * (evidence / (1 + evidence))[:, None]
    up = np.outer(ground.normal, ground.normal) * 0.01
    return Motions(
        tracks.id,
        velocity @ level.T,
        level @ covariance @ level.T + up,
        "over_ground" if is_over_ground else "relative",
    )
