"""One track for each road user, whichever cameras see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.temporal import filters
from traffic3d_core.world.sightings import Bodies, Sightings

_FIRST_ID = 1000
_KEPT_S, _SHOWN_S, _SETTLED_S = 3.0, 2.0, 0.25  # for one out of view: its id, its node, and how long it was seen before
_ACCELERATION, _RELATIVE_ACCELERATION = 0.5, 3.0
_SHARED_FRAMES = 2.0  # a camera's errors last, so this many of its frames count as one
_VELOCITY_FRAMES = 8.0  # and its velocities are already filtered
_SURPRISE = 5.0  # a squared distance past which a measurement counts for less
_GATE, _OWN_GATE, _LEAST_IOU = 10.0, 25.0, 0.3  # a camera's track keeps its fused one more readily
_IOU_BONUS, _OWN_BONUS, _AGE_BONUS, _MATURE_S = 20.0, 6.0, 6.0, 1.4
# A second box is part of a near vehicle if so much of it lies on that one, and it is nearly as tall.
_PART_SHARE, _PART_TALL, _PART_SLOPE = 0.57, 0.68, 0.22
_HIDDEN_COST, _BEHIND_M = 7.0, 1.5
_SAME_MPS, _YOUNG_S = 3.6, 1.0
_CUT_WEIGHT, _SHAPE_RATE, _SURE_M = 0.2, 0.5, 0.4
_LEAST_CROSSING = 0.4  # the sine of the angle between a vehicle's side and a ray that is to show where it ends


@dataclass(frozen=True, eq=False)
class Tracks(Bodies):
    """Fused road users. Their `covariance` is that of the last sighting, since most of its error does not average."""

    id: Array
    first_seen_s: Array
    last_seen_s: Array
    filter_covariance: Array
    """N×4×4, of the position and the velocity."""

    @property
    def state(self) -> Array:
        """N×4."""
        return np.column_stack([self.xy, self.velocity]).view(np.float64)


class Fusion:
    """Fuses the cameras' tracks, and passes each id on from camera to camera, also across a blind spot."""

    def __init__(self) -> None:
        self._next_id = _FIRST_ID
        self.forget()

    def forget(self) -> None:
        """Start afresh, with new ids."""
        self._tracks: Tracks | None = None
        self.ids: dict[int, int] = {}
        """For the key of each of the cameras' tracks, the id of the fused one."""
        self._time_s = 0.0

    def update(
        self, sightings: Sightings, time_s: float, is_over_ground: bool, is_in_view: Callable[[Array], Array]
    ) -> Tracks:
        """Those that are seen, and for a short while those that have gone where no camera looks."""
        seen, known = sightings.at(time_s), self._tracks
        if known is None:
            known = _begun(seen[:0], time_s)
        known = known[time_s - known.last_seen_s < _KEPT_S]
        known = _predicted(known, time_s - self._time_s, _ACCELERATION if is_over_ground else _RELATIVE_ACCELERATION)
        last_id = np.array([self.ids.get(key, -1) for key in seen.key.tolist()], np.int64)
        may_join = _may_join(known)
        track, is_part = _assigned(seen, known, last_id, may_join)
        parts = zip(seen.key[is_part].tolist(), known.id[track[is_part]].tolist(), strict=True)
        seen, track = seen[~is_part], track[~is_part]
        group = seen.groups(track, may_join[track[:, None], track])
        is_member = group == np.arange(group.max(initial=-1) + 1)[:, None]
        found = _begun(_fused(seen, is_member), time_s)
        # Tracks are in the order of their ids, so of two that turn out to be one, the older stays.
        row = np.where(is_member & (track >= 0), track, len(known)).min(axis=1, initial=len(known))
        old, fresh = np.flatnonzero(row < len(known)), np.flatnonzero(row == len(known))
        found.id[old], found.id[fresh] = known.id[row[old]], self._next_id + np.arange(len(fresh))
        is_whole = (is_member & ~seen.is_cut.any(axis=1)).any(axis=1) | (is_member.sum(axis=1) > 1)
        current = Tracks.join([_corrected(known[row[old]], found[old], is_whole[old]), found[fresh]])
        lost = known[np.delete(np.arange(len(known)), track[track >= 0])]
        tracks = Tracks.join([current, lost])
        self._tracks, self._time_s, self._next_id = tracks[np.argsort(tracks.id)], time_s, self._next_id + len(fresh)
        self.ids = {key: id for key, id in zip(seen.key.tolist(), found.id[group].tolist(), strict=True) if key >= 0}
        self.ids |= {key: id for key, id in parts if key >= 0 and id in found.id}
        return Tracks.join([current, _remembered(lost, current, time_s, is_in_view)]) if len(lost) else current


def _remembered(lost: Tracks, seen: Tracks, time_s: float, is_in_view: Callable[[Array], Array]) -> Tracks:
    """Those of the unseen that are still reported, with a falling score and a growing covariance."""
    unseen_s = time_s - lost.last_seen_s
    is_shown = (unseen_s < _SHOWN_S) & (lost.last_seen_s - lost.first_seen_s > _SETTLED_S) & ~is_in_view(lost.xy)
    covariance = lost.covariance + lost.filter_covariance[:, :2, :2]
    lost = replace(lost, score=lost.score * (1 - unseen_s / _KEPT_S), covariance=covariance)
    return lost[is_shown & ~lost.overlap(seen).any(axis=1)]


def _may_join(known: Tracks) -> Array:
    """Whether each two tracks could be one, unlike a car that passes a parked one. The last index is for no track."""
    spread, age_s = np.trace(known.velocity_covariance, axis1=1, axis2=2), known.last_seen_s - known.first_seen_s
    is_alike = np.abs(known.velocity[:, None] - known.velocity) ** 2 < _SAME_MPS**2 + 2 * (spread[:, None] + spread)
    is_young = np.minimum(age_s[:, None], age_s) < _YOUNG_S
    return np.pad(is_alike | is_young | known.overlap(known), (0, 1), constant_values=True)


def _assigned(seen: Sightings, known: Tracks, last_id: Array, may_join: Array) -> tuple[Array, Array]:
    """The row of each sighting's track, or -1; and whether it is only a second box on a vehicle that has one."""
    cost, is_own = seen.costs_to(known, known.filter_covariance[:, :2, :2]), last_id[:, None] == known.id
    age = np.minimum((known.last_seen_s - known.first_seen_s) / _MATURE_S, 1)
    track, is_part = np.full(len(seen), -1), np.zeros(len(seen), bool)
    for camera in np.unique(seen.camera) if len(known) else ():
        own = np.flatnonzero(seen.camera == camera)
        box_2d, expected = seen.box_2d[own], seen[own[:1]].outlines(known)
        # A 2D box is right even where its range is far off.
        iou = boxes.ious(box_2d, expected) * np.isfinite(cost[own])
        fits = (cost[own] < np.where(is_own[own], _OWN_GATE, _GATE)) | (iou > _LEAST_IOU)
        gain = np.maximum(_GATE - cost[own], 0.1) + _IOU_BONUS * iou + _OWN_BONUS * is_own[own] + _AGE_BONUS * age
        # A near vehicle is placed too far away, and would then be taken for the one that it hides.
        range_m = np.abs(known.xy - seen.eye[own[0]])
        hidden = (boxes.covered(expected, expected) * (range_m < range_m[:, None] - _BEHIND_M) * age).max(axis=1)
        gain = np.maximum(gain - _HIDDEN_COST * hidden, 0.1)
        rows, columns = linear_sum_assignment(fits * gain, maximize=True)
        rows, columns = rows[fits[rows, columns]], columns[fits[rows, columns]]
        track[own[rows]] = columns
        tall, whole = box_2d[:, 3] - box_2d[:, 1], expected[columns, 3] - expected[columns, 1]
        is_on = (boxes.covered(box_2d, expected[columns]) > _PART_SHARE) & (tall[:, None] > _PART_TALL * whole)
        is_on &= (whole > _PART_SLOPE) & c.IS_VEHICLE[known.label[columns]] & np.isfinite(cost[own][:, columns])
        is_on &= (track[own, None] < 0) | (track[own, None] > columns)
        is_on &= may_join[track[own, None], columns]
        for row in np.flatnonzero(is_on.any(axis=1)):
            track[own[row]], is_part[own[row]] = columns[is_on[row]].min(), True
    return track, is_part


def _begun(bodies: Bodies, time_s: float) -> Tracks:
    """Tracks of one sighting each, with no ids yet."""
    covariance, now = np.zeros((len(bodies), 4, 4)), np.full(len(bodies), time_s)
    covariance[:, :2, :2], covariance[:, 2:, 2:] = bodies.covariance, bodies.velocity_covariance
    columns = (getattr(bodies, column.name) for column in fields(Bodies))
    return Tracks(*columns, np.full(len(bodies), -1), now, now, covariance)  # type: ignore[call-arg]


def _predicted(tracks: Tracks, seconds: float, acceleration: float) -> Tracks:
    state, covariance = filters.predict(tracks.state, tracks.filter_covariance, seconds, acceleration)
    return replace(tracks, xy=state[:, :2] @ (1, 1j), filter_covariance=covariance)


def _corrected(known: Tracks, found: Tracks, is_whole: Array) -> Tracks:
    """A Kalman update with the fused position and velocity. Shapes are averaged, and a part says little of one."""
    noise = found.filter_covariance * np.repeat([_SHARED_FRAMES, _VELOCITY_FRAMES], 2)
    offset, prior = found.state - known.state, known.filter_covariance
    surprise = filters.squared_distances(offset[:, :2], (prior + noise)[:, :2, :2]) / _SURPRISE
    gain = prior @ np.linalg.inv(prior + noise * np.maximum(surprise, 1)[:, None, None])
    state, kept = known.state + (gain @ offset[..., None])[..., 0], np.eye(4) - gain
    covariance = kept @ prior @ kept.transpose(0, 2, 1) + gain @ noise @ gain.transpose(0, 2, 1)
    # The smaller variance is across the line of sight, and is large only where the sighting is in doubt.
    doubt = np.linalg.eigvalsh(found.covariance)[:, 0] / _SURE_M**2
    rate = _SHAPE_RATE / np.maximum(doubt, np.where(is_whole, 1, 1 / _CUT_WEIGHT))
    turn = np.angle(np.exp(2j * (known.yaw - found.yaw))) / 2
    return replace(
        found,
        label=np.where(is_whole, found.label, known.label),
        xy=state[:, :2] @ (1, 1j),
        velocity=state[:, 2:] @ (1, 1j),
        velocity_covariance=covariance[:, 2:, 2:],
        size=known.size + rate[:, None] * (found.size - known.size),
        yaw=boxes.wrap(found.yaw + (1 - rate) * turn),
        first_seen_s=known.first_seen_s,
        filter_covariance=covariance,
    )


def _mean(values: Array, covariance: Array, is_member: Array) -> tuple[Array, Array]:
    """Of complex values, by their inverse covariances. Cameras share their errors, so more of them are no surer."""
    information = np.linalg.inv(covariance)
    total = np.linalg.inv(np.tensordot(is_member, information, 1))
    first = values[is_member.argmax(axis=1)] if is_member.size else values
    offset = is_member * (values - first[:, None])
    pull = np.einsum("nij,jgn->gi", information, np.stack([offset.real, offset.imag]))
    # Covariance intersection, with each one's weight in proportion to its information.
    weight = is_member * np.sqrt(np.linalg.det(information))
    spread = np.linalg.inv(np.tensordot(weight / weight.sum(axis=1, keepdims=True), information, 1))
    return first + np.einsum("gij,gj->gi", total, pull) @ (1, 1j), spread


def _fused(seen: Sightings, is_member: Array) -> Bodies:
    weight = is_member * seen.score * np.where(seen.is_cut.any(axis=1), _CUT_WEIGHT, 1)
    weight /= weight.sum(axis=1, keepdims=True)
    label = (weight @ np.eye(len(c.LABEL_NAMES))[seen.label]).argmax(axis=1)
    named = weight * (seen.label == label[:, None])
    sure = weight / np.maximum(seen.yaw_variance, 0.01)
    axis, front = np.sqrt(sure @ np.exp(2j * seen.yaw)), sure @ np.exp(1j * seen.yaw)
    bodies = Bodies(
        label,
        (is_member * seen.score).max(axis=1, initial=0),
        *_mean(seen.xy, seen.covariance, is_member),
        weight @ seen.z,
        weight @ seen.z_variance,
        named @ seen.size / named.sum(axis=1, keepdims=True),
        np.angle(np.where((axis * front.conj()).real < 0, -axis, axis)),
        1 / sure.sum(axis=1),
        *_mean(seen.velocity, seen.velocity_covariance, is_member),
    )
    is_split = (is_member.sum(axis=1) > 1) & ~(is_member & ~seen.is_cut.any(axis=1)).any(axis=1) & c.IS_VEHICLE[label]
    for row in np.flatnonzero(is_split).tolist():
        _span(bodies, row, seen[is_member[row]])
    return bodies


def _span(bodies: Bodies, row: int, parts: Sightings) -> None:
    """No camera sees this vehicle whole. If two see its ends, it is made to reach from the one to the other."""
    if parts.is_cut.all(axis=0).any():
        return
    ends, heading = parts.is_cut.argmin(axis=0), np.exp(1j * bodies.yaw[row])
    eyes, rays = (parts.eye[ends] - bodies.xy[row]) / heading, parts.sides[ends, (0, 1)] / heading
    near_side = np.sign(eyes.imag) * bodies.size[row, 1] / 2
    if (np.abs(rays.imag) < _LEAST_CROSSING).any() or ((near_side - eyes.imag) * rays.imag <= 0).any():
        return
    along = eyes.real + rays.real * (near_side - eyes.imag) / rays.imag
    bodies.xy[row] += heading * along.mean()
    bodies.size[row, 0] = np.clip(np.ptp(along), 0.8 * bodies.size[row, 0], 2 * bodies.size[row, 0])
