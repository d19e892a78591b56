"""The road users that the cameras see, in the odometry's frame, and which of them are one and the same."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Table
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.world.evidence import Evidence

UNKNOWN_MPS = 10.0
_EDGE = 0.02  # of the picture's width: a box that comes so near its side is cut off
# What a cut and what nearness add to the centre's deviation, as shares of the length, and to the velocity's.
_CUT_SHARE, _NEAR_SHARE, _DOUBT_MPS = 0.18, 0.4, 10.0
_NEAR_SLOPE = 0.2  # the height of a 2D box from which it counts as near
_LEAST_ERROR_M = 0.15
# Deviations between two views of one thing: of a bearing, with a share of the width; of a range; of the top.
_BEARING_RAD, _BEARING_SHARE, _WIDTH_SHARE, _RANGE_SHARE, _TOP_RAD = 0.02, 0.2, 0.11, 0.07, 0.04
_GATE, _MERGE_GATE = 12.0, 6.0  # the second is for sightings that have different tracks
_TRACK_BITS = 40
_SLOPES = Camera(1, 1, 1, 1, 0, 0)
_CORNERS = [2, 2, 1, 1, 3, 3, 0, 0]  # of a footprint, in the order of `boxes.corners`


@dataclass(frozen=True, eq=False)
class Bodies(Table):
    """Boxes that move. Horizontal positions and velocities are complex numbers, x + iy."""

    label: Array
    score: Array
    xy: Array
    covariance: Array
    z: Array
    z_variance: Array
    size: Array
    yaw: Array
    yaw_variance: Array
    velocity: Array
    velocity_covariance: Array

    def footprints(self) -> Array:
        """N×4 corners, in order around each."""
        half = (self.size[:, :1] * (1, -1, -1, 1) + 1j * self.size[:, 1:2] * (1, 1, -1, -1)) / 2
        return self.xy[:, None] + half * np.exp(1j * self.yaw)[:, None]

    def overlap(self, other: Bodies) -> Array:
        """Whether each of these and each of the others, if of its kind, would stand in one place."""
        offset = other.xy - self.xy[:, None]
        is_inside = np.zeros(offset.shape, bool)
        for yaw, size in ((self.yaw[:, None], self.size[:, None]), (other.yaw, other.size)):
            own = offset * np.exp(-1j * yaw)
            is_inside |= (np.abs(own.real) < 0.55 * size[..., 0]) & (np.abs(own.imag) < 0.55 * size[..., 1])
        return is_inside & alike(self.label, other.label)


@dataclass(frozen=True, eq=False)
class Sightings(Bodies):
    """Road users as single cameras see them."""

    camera: Array
    key: Array
    """The camera and its track, as one number; negative if there is no track."""
    time_s: Array
    eye: Array
    sides: Array
    """N×2: the directions from the eye to the left and the right of its 2D box."""
    is_cut: Array
    """N×2: whether the picture ends at each of those."""
    top: Array
    """The angle up to the top of its 2D box; NaN if the picture ends there."""
    box_2d: Array
    view: Array
    odom_from_camera: Array

    @classmethod
    def of(cls, camera: int, evidence: Evidence, odom_from_camera: Array, is_over_ground: bool) -> Sightings:
        """From one frame. Velocities of the other kind are taken as unknown."""
        users, motions, count = evidence.users, evidence.motions, len(evidence.users)
        turn, eye = odom_from_camera[:3, :3], odom_from_camera[:3, 3]
        level, center, covariance = (
            turn[0] + 1j * turn[1],
            users.center @ turn.T + eye,
            turn @ users.covariance @ turn.T,
        )
        x0, y0, x1, y1 = users.box_2d.T
        rays = np.stack([[x0, x1, (x0 + x1) / 2], [(y0 + y1) / 2, (y0 + y1) / 2, y0], np.ones((3, count))]).T
        flat, margin = rays @ level, _EDGE * (evidence.view[2] - evidence.view[0])
        is_cut = np.column_stack([x0 < evidence.view[0] + margin, x1 > evidence.view[2] - margin])
        top = np.where(y0 < evidence.view[1] + margin, np.nan, np.arctan2(rays[:, 2] @ turn[2], np.abs(flat[:, 2])))
        # A network places a vehicle badly if it sees only a part, or sees it from so near that it fills the view.
        doubt = _CUT_SHARE * is_cut.any(axis=1) + _NEAR_SHARE * np.clip((y1 - y0 - _NEAR_SLOPE) / _NEAR_SLOPE, 0, 1)
        extra = _LEAST_ERROR_M**2 + (doubt * users.size[:, 0]) ** 2
        velocity, spread = np.zeros(count, complex), np.tile(UNKNOWN_MPS**2 * np.eye(2), (count, 1, 1))
        if motions and (motions.kind == "over_ground") == is_over_ground:
            velocity, spread = motions.velocity @ level, turn[:2] @ motions.covariance @ turn[:2].T + 1e-4 * np.eye(2)
            spread = spread + (_DOUBT_MPS * doubt[:, None, None]) ** 2 * np.eye(2)
        return cls(
            users.label,
            users.score,
            center[:, 0] + 1j * center[:, 1],
            covariance[:, :2, :2] + extra[:, None, None] * np.eye(2),
            center[:, 2],
            covariance[:, 2, 2],
            users.size,
            np.angle(users.rotation[:, :, 0] @ level),
            users.heading_variance,
            velocity,
            spread,
            np.full(count, camera),
            track_key(camera, motions.id.astype(np.int64)) if motions else np.full(count, -1),
            np.full(count, evidence.time_s),
            np.full(count, complex(eye[0], eye[1])),
            flat[:, :2] / np.abs(flat[:, :2]),
            is_cut,
            top,
            users.box_2d,
            np.broadcast_to(evidence.view, (count, 4)),
            np.broadcast_to(odom_from_camera, (count, 4, 4)),
        )

    def at(self, time_s: float) -> Sightings:
        """Carried on to one time. Each line of sight moves with its road user."""
        seconds = time_s - self.time_s
        step, spread = self.velocity * seconds, self.velocity_covariance * seconds[:, None, None] ** 2
        return replace(self, xy=self.xy + step, eye=self.eye + step, covariance=self.covariance + spread)

    def costs_to(self, bodies: Bodies, spread: Array) -> Array:
        """Squared deviations from each of these to each box, whose position has this covariance."""
        sight, way = bodies.xy - self.eye[:, None], self.sides.sum(axis=1)
        range_m, own_m = np.maximum(np.abs(sight), 0.5), np.abs(self.xy - self.eye)
        corners = np.angle((bodies.footprints() - self.eye[:, None, None]) * sight.conj()[..., None])
        expected = np.angle(sight * way.conj()[:, None])[..., None] + np.stack([corners.max(2), corners.min(2)], axis=2)
        seen = np.angle(self.sides * way.conj()[:, None])[:, None]
        beyond = (expected - seen) * (1, -1)
        miss = np.abs(np.where(self.is_cut[:, None], np.minimum(beyond, 0), beyond)).mean(axis=2)
        width = np.maximum(seen[..., 0] - seen[..., 1], 0.5 * (expected[..., 0] - expected[..., 1]))
        across = _variance(spread, 1j * sight / range_m) / range_m**2 + (_BEARING_RAD + _WIDTH_SHARE * width) ** 2
        along = _variance(self.covariance, (self.xy - self.eye) / np.maximum(own_m, 0.1)) + (_RANGE_SHARE * own_m) ** 2
        cost = miss**2 / across + (own_m[:, None] - range_m) ** 2 / (
            along[:, None] + _variance(spread, sight / range_m)
        )
        cost += np.log1p(np.trace(spread, axis1=1, axis2=2))  # or a track that could be anywhere would fit everything
        return np.where(alike(self.label, bodies.label), cost, np.inf)

    def outlines(self, bodies: Bodies) -> Array:
        """The 2D box that each of these boxes would have in the picture of our first row."""
        pose, view, flat = self.odom_from_camera[0], self.view[0], bodies.footprints()[:, _CORNERS]
        height = bodies.z[:, None] + bodies.size[:, 2:] * np.tile((-0.5, 0.5), 4)
        corners = (np.stack([flat.real, flat.imag, height], axis=2) - pose[:3, 3]) @ pose[:3, :3]
        return np.clip(boxes.outlines(corners, _SLOPES), np.tile(view[:2], 2), np.tile(view[2:], 2))

    def groups(self, track: Array, may_join: Array) -> Array:
        """A number for each, from 0, shared by those that are one road user. Those of one `track` are, unless -1."""
        cost = np.where(may_join, self._costs(), np.inf)
        cost[(track[:, None] == track) & (track >= 0)] = -1
        is_tracked = track >= 0
        first, second = np.nonzero(np.triu(cost < np.where(is_tracked[:, None] & is_tracked, _MERGE_GATE, _GATE)))
        group, cameras = list(range(len(self))), [{camera} for camera in self.camera.tolist()]
        order = np.argsort(cost[first, second])
        for one, other in zip(first[order].tolist(), second[order].tolist(), strict=True):
            kept, gone = group[one], group[other]
            if not cameras[kept] & cameras[gone]:
                cameras[kept] |= cameras[gone]
                group = [kept if each == gone else each for each in group]
        return np.unique(group, return_inverse=True)[1].astype(np.int64)

    def _costs(self) -> Array:
        """Squared deviations between each pair. A camera is far surer of a bearing than of a range."""
        sight, middle = self.xy - self.eye, self.eye.mean() if len(self) else 0
        range_m = np.maximum(np.abs(sight), 0.1)
        sides = self.eye[:, None] + self.sides * range_m[:, None] - middle
        width = np.abs(np.angle(sides[:, 0] * sides[:, 1].conj()))
        # How far the row's box reaches beyond the column's, on each side. Beyond a cut, that is no disagreement.
        beyond = np.angle(sides[:, None] * sides.conj()) * (1, -1)
        excess = np.where(self.is_cut, 0, np.maximum(beyond, 0)).sum(axis=2)
        bearing = (excess + excess.T) / (_BEARING_RAD + _BEARING_SHARE * np.maximum(width[:, None], width))
        gap = np.maximum(np.angle(sides[:, None, 1] * sides[:, 0].conj()), 0)  # between boxes that do not meet
        apart = np.abs(np.angle((self.xy - middle)[:, None] * (self.xy - middle).conj())) > np.pi / 2
        gap_m = np.where(apart, np.inf, np.maximum(gap, gap.T)) * np.minimum(range_m[:, None], range_m)
        variance = _variance(self.covariance, sight / range_m) + (_RANGE_SHARE * range_m) ** 2
        from_middle = np.abs(self.xy - middle)
        top = np.nan_to_num(self.top[:, None] - self.top) / (_TOP_RAD + 0.5 / np.minimum(range_m[:, None], range_m))
        cost = bearing**2 + (from_middle[:, None] - from_middle) ** 2 / (variance[:, None] + variance) + top**2
        cost += (gap_m / (0.25 * np.maximum(self.size[:, None, 0], self.size[:, 0]))) ** 2
        cost = np.where(self.overlap(self) & c.IS_VEHICLE[self.label], np.minimum(cost, 0.9 * _GATE), cost)
        return np.where(alike(self.label, self.label) & (self.camera[:, None] != self.camera), cost, np.inf)


def _variance(covariance: Array, way: Array) -> Array:
    """Along unit directions."""
    x, y = way.real, way.imag
    return covariance[..., 0, 0] * x * x + 2 * covariance[..., 0, 1] * x * y + covariance[..., 1, 1] * y * y


def track_key(camera: int, track: Any) -> Any:
    """One number for a camera's track, or for each of its tracks."""
    return track + (camera << _TRACK_BITS)


def alike(label: Array, other: Array) -> Array:
    """Whether each pair could be one road user: cameras differ about car and truck, but not about car and person."""
    return c.IS_VEHICLE[label][:, None] == c.IS_VEHICLE[other]
