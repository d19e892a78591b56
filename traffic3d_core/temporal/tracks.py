"""What is known of each road user, in a level frame that stays put if there is odometry."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Table
from traffic3d_core.geometry import boxes
from traffic3d_core.temporal import filters

# Much of a position's error is the same from frame to frame. This share of its deviation is not.
_JITTER = 0.7
_LEAST_JITTER_M = 0.08
_GATE, _LEAST_IOU, _SURE_IOU = 14.0, 0.1, 0.45
_SURPRISE = 6.0  # a squared distance past which a measurement counts for less
_HEADING_MEMORY, _FRONT_MEMORY, _SIZE_MEMORY = 0.6, 0.92, 0.9
_SPEED_SHOWS_FRONT_MPS = 2.5


@dataclass(frozen=True, eq=False)
class Tracks(Table):
    """Tracks, as columns. One frame's detections are tracks too, of one frame."""

    id: Array
    seen_at_s: Array
    state: Array
    covariance: Array
    votes: Array
    """N×19: summed scores, by class."""
    axis: Array
    """A running mean of e^(2i yaw), which does not tell the front from the back."""
    front: Array
    """A longer one of e^(i yaw), which only does that."""
    size: Array
    """The last column is the running sum of weights, and the others are of the weighted sides."""
    box_2d: Array
    """As the slopes of rays, which do not change with the operating point."""

    @classmethod
    def of(
        cls, time_s: float, xy: Array, error: Array, yaw: Array, label: Array, score: Array, size: Array, box_2d: Array
    ) -> Tracks:
        """Detections, with no ids and no velocity. `error` is the N×2×2 covariance of `xy`."""
        covariance, weight = np.zeros((len(xy), 4, 4)), score[:, None]
        covariance[:, :2, :2] = _JITTER**2 * error + _LEAST_JITTER_M**2 * np.eye(2)
        state, votes = np.hstack([xy, np.zeros_like(xy)]), np.eye(len(c.NAMES))[label] * weight
        axis, front, sizes = score * np.exp(2j * yaw), score * np.exp(1j * yaw), np.hstack([size * weight, weight])
        return cls(
            np.zeros(len(xy), np.int64),
            np.full(len(xy), 1.0 * time_s),
            state,
            covariance,
            votes,
            axis,
            front,
            sizes,
            box_2d,
        )

    @property
    def label(self) -> Array:
        """The class with the most votes."""
        return self.votes.argmax(axis=1)

    @property
    def yaw(self) -> Array:
        """Radians to the left of x."""
        along = np.sqrt(self.axis)
        return np.angle(np.where((along * self.front.conj()).real < 0, -along, along))

    def moved(self, turn: complex, shift: complex) -> Tracks:
        """In another frame, where a position p is `turn * p + shift`."""
        matrix = np.kron(np.eye(2), [[turn.real, -turn.imag], [turn.imag, turn.real]])
        state, covariance = self.state @ matrix.T + (shift.real, shift.imag, 0, 0), matrix @ self.covariance @ matrix.T
        return replace(self, state=state, covariance=covariance, axis=self.axis * turn**2, front=self.front * turn)

    def with_velocity(self, velocity: Array, deviation_mps: Array) -> Tracks:
        """Forgetting the one that they had."""
        covariance = self.covariance * np.kron([[1, 0], [0, 0]], np.ones((2, 2)))
        covariance[:, [2, 3], [2, 3]] = deviation_mps[:, None] ** 2
        return replace(
            self, state=np.hstack([self.state[:, :2], np.broadcast_to(velocity, (len(self), 2))]), covariance=covariance
        )

    def match(self, found: Tracks) -> tuple[Array, Array]:
        """Rows of these with rows of `found`, one to one, by position and by 2D box."""
        spread = self.covariance[:, None, :2, :2] + found.covariance[:, :2, :2] / _JITTER**2
        distance = filters.squared_distances(found.state[:, :2] - self.state[:, None, :2], spread)
        iou = boxes.ious(self.box_2d, found.box_2d)
        is_recent = self.seen_at_s == self.seen_at_s.max(initial=-np.inf)
        fits = ((distance < _GATE) & ((iou > _LEAST_IOU) | (distance < _GATE / 4))) | (
            (iou > _SURE_IOU) & is_recent[:, None]
        )
        fits &= c.IS_VEHICLE[self.label][:, None] == c.IS_VEHICLE[found.label]
        gain = np.where(fits, 0.6 + iou - 0.4 * np.minimum(distance / _GATE, 1) + 0.1 * is_recent[:, None], 0)
        rows, columns = linear_sum_assignment(gain, maximize=True)
        return rows[fits[rows, columns]], columns[fits[rows, columns]]

    def updated(self, found: Tracks, is_over_ground: bool) -> Tracks:
        """With one detection each."""
        position, noise = found.state[:, :2], found.covariance[:, :2, :2]
        surprise = (
            filters.squared_distances(position - self.state[:, :2], self.covariance[:, :2, :2] + noise) / _SURPRISE
        )
        # It is a bad detection or a sudden move. Both are allowed for, and the next frames tell.
        doubt = np.sqrt(np.maximum(surprise, 1))[:, None, None]
        state, covariance = filters.correct(self.state, self.covariance * doubt, position, noise * doubt)
        velocity = state[:, 2:] @ (1, 1j)
        is_driving = is_over_ground & (
            np.abs(velocity) > _SPEED_SHOWS_FRONT_MPS + 2 * np.sqrt(covariance[:, 2, 2] + covariance[:, 3, 3])
        )
        return Tracks(
            self.id,
            found.seen_at_s,
            state,
            covariance,
            _SIZE_MEMORY * self.votes + found.votes,
            _HEADING_MEMORY * self.axis + found.axis,
            _FRONT_MEMORY * self.front + found.front + 1.5 * is_driving * np.exp(1j * np.angle(velocity)),
            _SIZE_MEMORY * self.size + found.size,
            found.box_2d,
        )
