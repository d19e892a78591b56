"""The static scene as primitives: level pieces of ground, and upright pieces of everything else."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.terrain import Terrain
from traffic3d_core.outputs.things import place_things
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.refine import sight_axes, sight_covariance
from traffic3d_core.scene import Primitives

MAX_RANGE_M = 60.0
_SLAB_M = 0.3  # a camera cannot see how thick a facade is
_PLANE_M = 0.05
_DEVIATION = np.array([0.15, 0.02, 0.02])  # nominal shares of the range: along the ray, across it, and up
_GROUND_BANDS_M = (12.0, 25.0)
_LEAST_FLOOR_CELLS = 8
_LEAST_THING_CELLS, _MOST_THINGS = 2, 40
_THING_SIDES_M = (0.1, 0.5)  # the least side, and the most that is assumed for one that cannot be seen

_IS_SLENDER = c.any_of(c.POLE, c.LIGHT, c.SIGN)
_IS_UPRIGHT = _IS_SLENDER | c.any_of(c.BUILDING, c.WALL, c.FENCE, c.VEGETATION)
_IS_ROOTED = c.any_of(c.BUILDING, c.WALL, c.FENCE, c.POLE)


class _Groups:
    """Runs of rows, given by where each one starts."""

    def __init__(self, is_start: Array) -> None:
        self._is_start, self.starts = is_start, is_start.nonzero()[0]

    @cached_property
    def of_row(self) -> Array:
        return self._is_start.cumsum() - 1

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)

    def bounds(self, values: Array) -> tuple[Array, Array]:
        return np.minimum.reduceat(values, self.starts), np.maximum.reduceat(values, self.starts)


def _changes(values: Array) -> Array:
    is_new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return is_new


class _Footprints(NamedTuple):
    middle: Array
    sides: Array
    yaw: Array


def _complex(xy: Array) -> Array:
    return np.ascontiguousarray(xy, np.float64).view(np.complex128)[:, 0]


def _pairs(z: Array) -> Array:
    return z.view(np.float64).reshape(-1, 2)


def _principal_yaw(xy: Array, weight: Array, groups: _Groups) -> Array:
    """The direction in which each group of points spreads most."""
    z = _complex(xy)
    total, first = groups.sum(weight), groups.sum(weighted := weight * z)
    return np.angle(groups.sum(weighted * z) - first * first / total) / 2  # the mean of (z - mean)²


def _footprints(xy: Array, yaw: Array, groups: _Groups) -> _Footprints:
    """The rectangle at `yaw` around each group of points."""
    turn = np.exp(1j * yaw)
    low, high = groups.bounds(_pairs(_complex(xy) * turn.conj().take(groups.of_row)))
    return _Footprints(_pairs(_complex(low + high) * turn / 2), high - low, yaw)


def _primitives(
    maps: Maps, ground: Ground, label: Array, score: Array, footprints: _Footprints, heights: Array, cell_box: Array
) -> Primitives:
    center = ground.to_camera(np.column_stack([footprints.middle, heights @ (0.5, 0.5)]))
    size = np.column_stack([footprints.sides, heights[:, 1] - heights[:, 0]])
    covariance = sight_covariance(sight_axes(center, ground), _DEVIATION)
    box_2d = boxes.clip(cell_box * (maps.camera.width / maps.cells.width) - 0.5, maps.camera)
    rotation = ground.rotations(footprints.yaw)
    return Primitives(label.astype(np.int64), score.astype(np.float64), center, size, rotation, covariance, box_2d)


def add_static_scene(objects: Primitives, maps: Maps, ground: GroundEstimate) -> tuple[Primitives, Array]:
    """The road users, things of no known class and static pieces; and the row of the piece under each user, or -1."""
    floors, support = Primitives.none(), np.full(len(objects), -1)
    if ground.is_seen:
        floors, support = fit_floors(maps, ground.plane, objects.center)
    things = fit_things(maps, ground)
    everything = Primitives.join([objects, things, floors, fit_uprights(maps, ground.plane)])
    return everything, np.where(support < 0, -1, support + len(objects) + len(things))


def fit_things(maps: Maps, ground: GroundEstimate) -> Primitives:
    """A box on the ground for each region of cells labelled OBSTACLE, nearest first."""
    plane = ground.plane
    thing, row, column, depth_m = place_things(Terrain(maps, plane), ground.is_seen)
    if not len(thing):
        return Primitives.none()
    whole = _Groups(_changes(thing))
    cells, (x0, x1), (y0, y1) = np.diff(whole.starts, append=len(row)), whole.bounds(column), whole.bounds(row)
    score = whole.sum(maps.confidence(row, column)) / cells
    nearest_m, median_m = depth_m[whole.starts], depth_m[whole.starts + cells // 2]
    # The ground under a belly or a handle shows far behind the thing, and must not stretch its box.
    is_body = depth_m <= (2 * median_m - nearest_m + _THING_SIDES_M[1])[whole.of_row]
    thing, row, column, depth_m = (values[is_body] for values in (thing, row, column, depth_m))
    groups, tops = _Groups(_changes(thing)), plane.to_ground(maps.cell_rays(row - 0.5, column) * depth_m[:, None])
    xy, cell_m = tops[:, :2], nearest_m / maps.cells.fx
    middle = groups.sum(xy)
    bearing = np.arctan2(middle[:, 1], middle[:, 0])
    # A long thing lies along its own axis. A short one spreads along the ray only because its depth is noisy.
    yaw = np.where((x1 - x0) * cell_m > 1, _principal_yaw(xy, np.ones(len(row)), groups), bearing + np.pi / 2)
    seen = _footprints(xy, yaw, groups)
    length = np.maximum(seen.sides[:, 0] + cell_m, _THING_SIDES_M[0])
    thickness = np.maximum(seen.sides[:, 1], np.minimum(length, _THING_SIDES_M[1]))
    setback = ((thickness - seen.sides[:, 1]) / 2)[:, None] * np.column_stack([np.cos(bearing), np.sin(bearing)])
    footprints = _Footprints(seen.middle + setback, np.column_stack([length, thickness]), yaw)
    heights = np.column_stack([0 * cells, np.maximum(groups.bounds(tops[:, 2])[1], _THING_SIDES_M[0])])
    label = np.full(len(cells), c.OBSTACLE)
    found = _primitives(maps, plane, label, score, footprints, heights, np.column_stack([x0, y0, x1 + 1, y1 + 1]))
    kept = np.flatnonzero((cells >= _LEAST_THING_CELLS) & (nearest_m < MAX_RANGE_M))
    return found[kept[np.argsort(nearest_m[kept])][:_MOST_THINGS]]


def fit_uprights(maps: Maps, ground: Ground) -> Primitives:
    """Facades, hedges, trees, poles and signs.

    Each column of cells is cut into sticks of one label and depth. Sticks side by side at about one range
    make a piece, so a long facade becomes a chain of pieces that each fit.
    """
    rows = maps.cells.height
    labels, log_depth = maps.labels.T.ravel(), np.log(maps.depth_m.T).ravel()
    is_start = _changes(labels)
    is_start[1:] |= (np.abs(np.diff(log_depth)) > 0.12) & ~_IS_SLENDER[labels[1:]]
    is_start[::rows] = True
    starts = np.flatnonzero(is_start)
    length = np.diff(starts, append=len(labels))
    depth = np.exp(np.add.reduceat(log_depth, starts) / length)
    label, (column, top) = labels[starts], np.divmod(starts, rows)
    stick = np.flatnonzero(_IS_UPRIGHT[label] & (depth < MAX_RANGE_M) & (length >= 2))
    if not len(stick):
        return Primitives.none()

    band = np.floor(np.log(depth + 6) / np.where(_IS_SLENDER[label], 0.5, 0.2))
    stick = stick[np.lexsort((column[stick], band[stick], label[stick]))]
    label, band, column, top, length, depth = (a[stick] for a in (label, band, column, top, length, depth))
    is_start = _changes(label) | _changes(band)
    is_start[1:] |= np.diff(column) > np.where(_IS_SLENDER[label[1:]], 1, 3)
    runs = _Groups(is_start)
    first, last = (bound[runs.of_row] for bound in runs.bounds(column))
    width_m = (last - first + 1) * runs.bounds(depth)[1][runs.of_row] / maps.cells.fx
    parts = np.ceil(width_m / np.where(label == c.VEGETATION, 6, 10))
    pieces = _Groups(is_start | _changes(np.floor((column - first) / (last - first + 1) * parts)))

    rays = maps.cell_rays(np.array([top, top + length]) - 0.5, np.array([column, column]))
    head, foot = ground.to_ground(rays * depth[:, None])
    xy, cells = (head[:, :2] + foot[:, :2]) / 2, pieces.sum(length)
    mean = pieces.sum(np.column_stack([xy, depth]) * length[:, None]) / cells[:, None]
    (x0, x1), y0, y1 = pieces.bounds(column), pieces.bounds(top)[0], pieces.bounds(top + length)[1]
    heights = np.column_stack([pieces.bounds(foot[:, 2])[0], pieces.bounds(head[:, 2])[1]])
    piece_label = label[pieces.starts]
    heights[:, 0] = np.where(_IS_ROOTED[piece_label], 0, np.maximum(heights[:, 0], 0))
    footprints = _upright_footprints(
        piece_label, xy, length, pieces, mean[:, :2], (x1 - x0 + 1) * mean[:, 2] / maps.cells.fx
    )
    score = pieces.sum(maps.confidence(top + length // 2, column) * length) / cells
    found = _primitives(maps, ground, piece_label, score, footprints, heights, np.column_stack([x0, y0, x1 + 1, y1]))
    return found[(cells >= np.where(_IS_SLENDER[piece_label], 8, 40)) & (found.size[:, 2] > 0.2)]


def _upright_footprints(
    label: Array, xy: Array, weight: Array, pieces: _Groups, mean: Array, width_m: Array
) -> _Footprints:
    """Each piece's rectangle, set behind the surface that was seen. `width_m` is its width across the view."""
    bearing = np.arctan2(mean[:, 1], mean[:, 0])
    fitted = _footprints(xy, _principal_yaw(xy, weight, pieces), pieces)
    # A narrow piece spreads along the ray only because its depth is noisy. It faces the camera instead.
    faces_us = _IS_SLENDER[label] | (fitted.sides[:, 0] > 6 * width_m) | (fitted.sides[:, 0] < 0.5 * width_m)
    yaw = np.where(faces_us, bearing + np.pi / 2, fitted.yaw)
    length = np.where(faces_us, width_m, np.maximum(fitted.sides[:, 0], width_m))
    length = np.where(label == c.POLE, np.clip(0.6 * length, 0.1, 0.5), np.maximum(length, 0.1))
    thickness = np.where(label == c.POLE, length, np.where(label == c.SIGN, 0.1, _SLAB_M))
    setback = thickness / 2
    is_cone = label == c.VEGETATION  # a cone meets the seen surface part of the way up, so its base is wider
    length, thickness = np.where(is_cone, 1.4 * length, length), np.where(is_cone, np.minimum(length, 3), thickness)
    setback = np.where(is_cone, thickness / 5, setback)

    along = np.column_stack([np.cos(yaw), np.sin(yaw)])
    away = along[:, ::-1] * (-1, 1) * np.sign(np.sin(bearing - yaw))[:, None]
    slide = np.where(faces_us, 0, ((fitted.middle - mean) * along).sum(axis=1))
    return _Footprints(
        mean + slide[:, None] * along + setback[:, None] * away, np.column_stack([length, thickness]), yaw
    )


def fit_floors(maps: Maps, ground: Ground, standing: Array) -> tuple[Primitives, Array]:
    """Pieces of road, sidewalk and terrain, and the piece under each centre in `standing`, or -1."""
    row, column = (2 * index for index in np.nonzero(c.IS_GROUND[maps.labels[::2, ::2]]))
    ahead, left, up = ground.camera_from_ground.T @ maps.cell_rays(row, column).T
    depth = ground.height / np.maximum(-up, 1e-6)
    level = (depth < MAX_RANGE_M) & (depth < 1.6 * maps.depth_m[row, column])  # a bank is nearer than the plane
    row, column, xy = row[level], column[level], _pairs((depth * (ahead + 1j * left))[level])
    label = maps.labels[row, column].astype(np.int64)
    key = (label * 2 + ((label != c.ROAD) & (xy[:, 1] > 0))) * 4 + np.searchsorted(_GROUND_BANDS_M, xy[:, 0])
    order = np.argsort(key.astype(np.uint8), kind="stable")  # bytes are sorted in linear time
    order = order[np.bincount(key)[key[order]] >= _LEAST_FLOOR_CELLS]
    if not len(order):
        return Primitives.none(), np.full(len(standing), -1)
    row, column, xy, label, pieces = (
        row[order],
        column[order],
        xy.take(order, axis=0),
        label[order],
        _Groups(_changes(key[order])),
    )

    # The ground under a thing is hidden by it: take the nearest that was seen, and stretch that piece to it.
    feet = ground.to_ground(standing)[:, :2]
    nearest = ((xy[:, 0] ** 2 + xy[:, 1] ** 2) - 2 * feet @ xy.T).argmin(axis=1)
    is_held = np.abs(_complex(feet - xy[nearest])) < 4 + 0.1 * feet[:, 0]
    support = np.where(is_held, pieces.of_row[nearest], -1)
    piece = np.concatenate([pieces.of_row, support[is_held]])
    by_piece = np.argsort(piece.astype(np.uint8), kind="stable")
    yaw = _principal_yaw(
        xy, (ahead := np.maximum(xy[:, 0], 1)) * ahead**2, pieces
    )  # the area of a cell grows with range cubed
    # A far cell is metres long. Taking its near and far ends in turn leaves no gap between one piece and the next.
    half_cell = np.minimum(np.abs(xy[:, 0]) / (ground.height * maps.cells.fy), 0.15)
    ends = np.concatenate([_complex(xy) * (1 + half_cell * ((column & 3) - 1)), _complex(feet[is_held])])
    fitted = _footprints(_pairs(ends[by_piece]), yaw, _Groups(_changes(piece[by_piece])))
    fitted = fitted._replace(sides=fitted.sides + 0.3)

    (x0, x1), (y0, y1) = pieces.bounds(column), pieces.bounds(row)
    some = _Groups(_changes(pieces.of_row[::_LEAST_FLOOR_CELLS]))  # every piece has one of these
    confidence = maps.confidence(row[::_LEAST_FLOOR_CELLS], column[::_LEAST_FLOOR_CELLS])
    score = some.sum(confidence) / some.sum(np.ones(len(confidence)))
    heights, cell_box = np.full((len(yaw), 2), (-_PLANE_M / 2, _PLANE_M / 2)), np.array([x0, y0, x1 + 2, y1 + 2]).T
    return _primitives(maps, ground, label[pieces.starts], score, fitted, heights, cell_box), support
