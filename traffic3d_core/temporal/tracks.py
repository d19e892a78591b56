"""What is known of each road user, in the ground frame of the latest picture."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Table
from traffic3d_core.geometry import boxes
from traffic3d_core.perception.observation import Observation
from traffic3d_core.temporal import filters
from traffic3d_core.temporal.filters import POSITION, VELOCITY

_JITTER = 0.7  # the share of a position's deviation that is new in each frame
_MIN_JITTER_M = 0.08
_GATE, _MIN_IOU, _SURE_IOU = 11.0, 0.25, 0.45
_OUTLIER = 6.0  # a squared distance past which a measurement counts for less
_HEADING_MEMORY, _FRONT_MEMORY, _SIZE_MEMORY = 0.75, 0.98, 0.9
_RANGE_ERROR = 0.07  # which lasts, and makes a parked car seem to move by that share of our own speed
_MIN_SPEED_ERROR_MPS = 0.15
_FLOW_ERROR, _MIN_FLOW_ERROR_MPS = 0.1, 0.25
_PARKED_ODDS, _MOVING_MPS = 5.0, 6.0
_CREEP_MPS = 0.65
_PARALLAX_ERROR, _PARALLAX_DRIFT = 0.04, 0.02
# Slow changes in a detection's error are no motion. As shares of its range, at rest and for each m/s of our own:
_WANDER, _PERSON_WANDER = (0.02, 0.004), (0.06, 0.012)
_BOX_S = 0.09  # how long a 2D box is remembered
_SENIORITY, _SENIOR_HITS, _SENIOR_S = 0.3, 8, 0.3  # or a short-lived second box would take over a vehicle's id
_FRESH_S = 0.1  # frames that come faster repeat each other's errors
_BIAS_S = 0.25
_WEAK_ERROR = 0.25  # weaker parallax is worse than its noise alone would make it
_UNKNOWN_M2 = 1e6
_MAY_PARK = c.IS_OBJECT & ~c.any_of(c.PERSON, c.RIDER)


@dataclass(frozen=True, eq=False)
class Tracks(Table):
    """Tracks, as columns. One frame's detections are tracks too, of one frame."""

    id: Array
    hits: Array
    unseen_s: Array
    score: Array
    state: Array
    covariance: Array
    """A detection has a velocity only from the flow on it."""
    error: Array
    """N×3×3: the last detection's covariance, in the optical frame."""
    rise: Array
    """Of the centre, over the ground."""
    range_bias: Array
    """The recent mean of the log of the detected range over the filter's."""
    anchor: Array
    anchor_variance: Array
    """Where parallax puts it if it is parked, and the variance of that range."""
    votes: Array
    """Summed scores, by class."""
    axis: Array
    """A running sum of e^(2i yaw), which does not tell the front from the back."""
    front: Array
    """A longer one of e^(i yaw), times the log odds that it is the front."""
    size: Array
    """The last column is the running sum of weights, and the others are of the weighted sides."""
    box_2d: Array
    """As the slopes of rays, which do not change with the operating point."""

    @classmethod
    def of(cls, seen: Observation) -> Tracks:
        """An observation's detections, with no ids and no velocity."""
        objects, ground, count = seen.objects, seen.ground.plane, len(seen.objects)
        level, weight, xyz = ground.camera_from_ground[:, :2], objects.score[:, None], ground.to_ground(objects.center)
        covariance = np.tile(np.diag([_MIN_JITTER_M**2] * 2 + [_UNKNOWN_M2] * 2), (count, 1, 1))
        covariance[:, :2, :2] += _JITTER**2 * level.T @ objects.covariance @ level
        heading = np.exp(1j * ground.azimuths(objects.rotation[:, :, 0]))
        flip_chance = np.clip(objects.heading_variance / np.pi**2, 0.05, 0.45)
        return cls(
            id=np.zeros(count, np.int64),
            hits=np.ones(count, np.int64),
            unseen_s=np.zeros(count),
            score=objects.score,
            state=np.hstack([xyz[:, :2], np.zeros((count, 2))]),
            covariance=covariance,
            error=objects.covariance,
            rise=xyz[:, 2],
            range_bias=np.zeros(count),
            anchor=xyz[:, :2],
            anchor_variance=np.full(count, _UNKNOWN_M2),
            votes=(objects.label[:, None] == np.arange(len(c.NAMES))) * weight,
            axis=objects.score * heading**2,
            front=np.log(1 / flip_chance - 1) * heading,
            size=np.hstack([objects.size * weight, weight]),
            box_2d=seen.view.camera.rays(objects.box_2d.reshape(-1, 2, 2))[..., :2].reshape(-1, 4),
        )

    def with_flow(self, shift: Array, information: Array, ego_shift: Array, seconds: float) -> Tracks:
        """Detections, with what `object_shifts` says: a velocity at this range, or a range if they are parked."""
        covariance, relative = self.covariance.copy(), shift - ego_shift
        floor_mps = _MIN_FLOW_ERROR_MPS + 0.4 * _FLOW_ERROR * np.hypot(*ego_shift) / seconds
        lasting = _FLOW_ERROR**2 * filters.outer(relative / seconds) + floor_mps**2 * np.eye(2)
        covariance[:, 2:, 2:] = np.linalg.inv(information) / seconds**2 + lasting * max(_FRESH_S / seconds, 1)
        along = information @ ego_shift
        certainty = np.maximum(along @ ego_shift, 1e-9)
        nearer = -(along * relative).sum(axis=1) / certainty
        factor, range_m = 1 / np.clip(nearer, 0.4, 2.5), np.hypot(*self.anchor.T)
        variance = ((1 + 1 / certainty / _WEAK_ERROR**2) / certainty + _PARALLAX_ERROR**2) * range_m**2
        surface_m = np.maximum(range_m - self.size[:, :2].mean(axis=1) / self.size[:, 3] / 2, 0.5)
        return replace(
            self,
            state=np.hstack([self.state[:, :2], shift / seconds]),
            covariance=covariance,
            anchor=self.anchor * (1 + (factor - 1) * surface_m / range_m)[:, None],
            anchor_variance=np.minimum(variance, _UNKNOWN_M2),
        )

    @property
    def label(self) -> Array:
        """The class with the most votes."""
        return self.votes.argmax(axis=1)

    def heading(self) -> tuple[Array, Array]:
        """Radians to the left of x, and the chance that this is the back."""
        along = np.exp(0.5j * np.angle(self.axis))
        log_odds = (along * self.front.conj()).real
        return np.angle(np.where(log_odds < 0, -along, along)), expit(-np.abs(log_odds) / np.sqrt(self.hits))

    def speed_covariance(self, ego_velocity: Array) -> Array:
        """N×2×2, with what a lasting error in range adds, which the filter cannot see."""
        lasting = _RANGE_ERROR**2 * filters.outer(self.state[:, 2:] - ego_velocity)
        return self.covariance[:, 2:, 2:] + lasting + _MIN_SPEED_ERROR_MPS**2 * np.eye(2)

    def parked_chance(self, ego_velocity: Array) -> Array:
        """By Bayes's rule, for vehicles. People move at any speed down to none, so theirs is left as measured."""
        velocity, standing = self.state[:, 2:], self.speed_covariance(ego_velocity)
        moving = standing + _MOVING_MPS**2 * np.eye(2)
        cost = [
            filters.squared_distances(velocity, each) + np.log(filters.determinants(each))
            for each in (standing, moving)
        ]
        # A queue creeps, at speeds that the wide prior on moving would put down to noise.
        excess = np.hypot(*velocity.T) / (_CREEP_MPS + 5 * _RANGE_ERROR * np.hypot(*ego_velocity))
        return _MAY_PARK[self.label] * expit(np.log(_PARKED_ODDS) + (cost[1] - cost[0]) / 2) / (1 + excess**8)

    def moved(self, turn: complex, shift: Array) -> Tracks:
        """In another frame, where a position p is `turn * p + shift`."""
        matrix = np.zeros((4, 4))
        matrix[:2, :2] = matrix[2:, 2:] = [[turn.real, -turn.imag], [turn.imag, turn.real]]
        return replace(
            self,
            state=self.state @ matrix.T + (*shift, 0, 0),
            covariance=matrix @ self.covariance @ matrix.T,
            anchor=self.anchor @ matrix[:2, :2].T + shift,
            axis=self.axis * turn**2,
            front=self.front * turn,
        )

    def with_velocity(self, velocity: Array, deviation_mps: Array) -> Tracks:
        """Forgetting the one that they had."""
        state, covariance = self.state.copy(), np.zeros_like(self.covariance)
        state[:, 2:], covariance[:, :2, :2] = velocity, self.covariance[:, :2, :2]
        covariance[:, [2, 3], [2, 3]] = deviation_mps[:, None] ** 2
        return replace(self, state=state, covariance=covariance)

    def match(self, found: Tracks) -> tuple[Array, Array]:
        """Rows of these with rows of `found`, one to one, by position and by 2D box."""
        spread = self.covariance[:, None, :2, :2] + found.covariance[:, :2, :2] / _JITTER**2
        distance = filters.squared_distances(found.state[:, :2] - self.state[:, None, :2], spread)
        iou = boxes.ious(self.box_2d, found.box_2d)
        is_recent = (self.unseen_s == self.unseen_s.min(initial=np.inf))[:, None]
        fits = ((distance < _GATE) & ((iou > _MIN_IOU) | (distance < _GATE / 4))) | ((iou > _SURE_IOU) & is_recent)
        fits &= c.IS_VEHICLE[self.label][:, None] == c.IS_VEHICLE[found.label]
        seniority = -_SENIORITY * np.expm1(-self.hits / _SENIOR_HITS) * np.exp(-self.unseen_s / _SENIOR_S)
        prior = 0.6 + 0.1 * is_recent + seniority[:, None]
        gain = np.where(fits, prior + iou - 0.4 * np.minimum(distance / _GATE, 1), 0)
        rows, columns = linear_sum_assignment(gain, maximize=True)
        return rows[fits[rows, columns]], columns[fits[rows, columns]]

    def with_measured_velocity(self, found: Tracks) -> Tracks:
        """With the velocity of one detection each."""
        value, noise = found.state[:, 2:], found.covariance[:, 2:, 2:]
        distance = filters.squared_distances(value - self.state[:, 2:], self.covariance[:, 2:, 2:] + noise)
        noise = noise * np.maximum(distance / _OUTLIER, 1)[:, None, None]
        state, covariance = filters.correct(self.state, self.covariance, VELOCITY, value, noise)
        return replace(self, state=state, covariance=covariance)

    def updated(self, found: Tracks, seconds: float, ego_mps: float) -> Tracks:
        """With all else of one detection each."""
        position, noise = found.state[:, :2], found.covariance[:, :2, :2]
        distance = filters.squared_distances(position - self.state[:, :2], self.covariance[:, :2, :2] + noise)
        # It is a bad detection or a sudden move. Both are allowed for, and the next frames tell.
        widening = np.sqrt(np.maximum(distance / _OUTLIER, 1))[:, None, None]
        is_person = (self.label == c.PERSON)[:, None, None]
        person_wander, wander = np.dot([_PERSON_WANDER, _WANDER], (1, ego_mps))
        lasting = np.where(is_person, person_wander, wander) ** 2 * filters.outer(position)
        noise = (noise * widening + lasting) * max(_FRESH_S / seconds, 1)
        state, covariance = filters.correct(
            self.state, self.covariance * np.where(is_person, 1, widening), POSITION, position, noise
        )
        bias = np.log(np.hypot(*position.T) / np.maximum(np.hypot(*state[:, :2].T), 0.1)).clip(-0.3, 0.3)
        bias += (self.range_bias - bias) * np.exp(-self.unseen_s / _BIAS_S)
        old_m, new_m = np.hypot(*self.anchor.T), np.hypot(*found.anchor.T)
        old = self.anchor_variance + (_PARALLAX_DRIFT * old_m) ** 2
        gain = old / (old + found.anchor_variance)  # on inverse ranges, in which the flow's noise is even
        box_memory = np.exp(-self.unseen_s / _BOX_S) * (self.hits > 2)
        return replace(
            found,
            id=self.id,
            hits=self.hits + 1,
            range_bias=bias,
            box_2d=found.box_2d + box_memory[:, None] * (self.box_2d - found.box_2d),
            state=state,
            covariance=covariance,
            anchor=found.anchor * (1 / (gain + (1 - gain) * new_m / old_m))[:, None],
            anchor_variance=gain * found.anchor_variance,
            votes=_SIZE_MEMORY * self.votes + found.votes,
            axis=_HEADING_MEMORY * self.axis + found.axis,
            front=_FRONT_MEMORY * self.front + found.front,
            size=_SIZE_MEMORY * self.size + found.size,
        )

    def facing_their_way(self, ego_velocity: Array) -> Tracks:
        """What clearly moves over the ground has its front that way."""
        velocity = self.state[:, 2:] @ (1, 1j)
        clarity = filters.squared_distances(self.state[:, 2:], self.speed_covariance(ego_velocity))
        is_person = self.label == c.PERSON  # who does not reverse, or slide sideways
        is_clear = np.where(is_person, clarity > 2.5, (clarity > 16) & (np.abs(velocity) > 2)) & (
            np.abs(velocity) > 0.6
        )
        way = is_clear * np.exp(1j * np.angle(velocity))
        return replace(self, front=self.front + 8 * way, axis=self.axis + way**2 * np.where(is_person, 1, 0.3))
