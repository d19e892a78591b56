"""The static scene as primitives: level pieces of ground, and upright pieces of everything else."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.terrain import Terrain
from traffic3d_core.outputs.things import place_things
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.refine import RANGE_OFFSET_M
from traffic3d_core.scene import Primitives

MAX_RANGE_M = 60.0
_SLAB_M = 0.3  # a camera cannot see how thick a facade is
_PLANE_M = 0.05
_ALONG, _ACROSS = 0.15, 0.02  # nominal deviations about the ray, as shares of the range
_GROUND_BANDS_M = np.array([12.0, 25.0])
_LEAST_FLOOR_CELLS = 8
_LEAST_THING_CELLS, _MOST_THINGS = 2, 40
_THING_SIDES_M = (0.1, 0.5)  # the least side, and the most that is assumed for one that cannot be seen

_IS_SLENDER = c.any_of(c.POLE, c.LIGHT, c.SIGN)
_IS_UPRIGHT = _IS_SLENDER | c.any_of(c.BUILDING, c.WALL, c.FENCE, c.VEGETATION)
_IS_ROOTED = c.any_of(c.BUILDING, c.WALL, c.FENCE, c.POLE)
# By label: the step in log depth that ends a stick; the depth band, gap in columns and width that end a piece.
_STEP, _BAND = np.where(_IS_SLENDER, np.float32(np.inf), np.float32(0.12)), np.where(_IS_SLENDER, 0.5, 0.2)
_GAP, _WIDTH_M = np.where(_IS_SLENDER, 1, 3), np.where(c.any_of(c.VEGETATION), 6, 10)
_LEAST_CELLS, _THICKNESS_M = np.where(_IS_SLENDER, 8, 40), np.where(c.any_of(c.SIGN), 0.1, _SLAB_M)
_NO_PIECES = np.zeros((13, 0))


def _pieces(label: Array, score: Array, xy: Array, size: tuple[Array, ...], bottom: Array, *rest: Array) -> Array:
    """A column for each piece. Places on the ground are complex, and the `rest` is the yaw and the box in cells."""
    return np.array([label, score, xy.real, xy.imag, bottom + size[2] / 2, *size, *rest])


class _Groups:
    """Runs of rows, given by where each one starts."""

    def __init__(self, is_start: Array) -> None:
        self._is_start, self.starts = is_start, is_start.nonzero()[0]

    @cached_property
    def of_row(self) -> Array:
        return self._is_start.cumsum() - 1

    @property
    def lengths(self) -> Array:
        return np.concatenate([self.starts[1:], [len(self._is_start)]]) - self.starts

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)

    def least(self, values: Array) -> Array:
        return np.minimum.reduceat(values, self.starts)

    def most(self, values: Array) -> Array:
        return np.maximum.reduceat(values, self.starts)


def _changes(values: Array) -> Array:
    is_new = np.empty(len(values), bool)
    is_new[:1] = True
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return is_new


def _level_rays(maps: Maps, ground: Ground, row: Array, column: Array) -> tuple[Array, Array]:
    """How far the rays of cells go over the ground, and how far they rise, in a metre of depth."""
    ahead, left, up = (ground.camera_from_ground.T @ maps.cells.inverse_matrix).tolist()
    across, down, start = map(complex, ahead, left)
    return across * column + down * row + start, up[0] * column + up[1] * row + up[2]


def _principal_axes(xy: Array, weight: Array, groups: _Groups) -> Array:
    """The unit direction in which each group of points spreads most."""
    total, first = groups.sum(weight), groups.sum(weighted := weight * xy)
    return np.exp(0.5j * np.angle(groups.sum(weighted * xy) - first * first / total))  # the mean of (xy - mean)²


def _rectangles(xy: Array, axis: Array, groups: _Groups) -> tuple[Array, Array, Array]:
    """The middle, length and width of the rectangle along `axis` around each group of points."""
    turned = xy * axis.conj().take(groups.of_row)
    low, high = (bound(turned.real) + 1j * bound(turned.imag) for bound in (groups.least, groups.most))
    return (low + high) * axis / 2, (sides := high - low).real, sides.imag


def add_static_scene(objects: Primitives, maps: Maps, ground: GroundEstimate) -> tuple[Primitives, Array]:
    """The road users, things of no known class and static pieces; and the row of the piece under each user, or -1."""
    plane, floors, support = ground.plane, _NO_PIECES, np.full(len(objects), -1)
    if ground.is_seen:
        floors, support = _floors(maps, plane, objects.center)
    things = _things(maps, ground)
    rows = np.concatenate([things, floors, _uprights(maps, plane)], axis=1).T
    center = plane.to_camera(rows[:, 2:5])
    outer = center[:, :, None] * center[:, None]
    squared = outer.trace(axis1=1, axis2=2)[:, None, None] + 1e-12
    shape = outer * ((_ALONG**2 - _ACROSS**2) / squared) + _ACROSS**2 * np.identity(3)
    static = Primitives(
        rows[:, 0].astype(np.int64),
        rows[:, 1],
        center,
        rows[:, 5:8],
        plane.rotations(rows[:, 8]),
        shape * (np.sqrt(squared) + RANGE_OFFSET_M) ** 2,
        boxes.clip(rows[:, 9:] * (maps.camera.width / maps.cells.width) - 0.5, maps.camera),
    )
    return Primitives.join([objects, static]), np.where(support < 0, -1, support + (len(objects) + things.shape[1]))


def _things(maps: Maps, ground: GroundEstimate) -> Array:
    """A box on the ground for each region of cells labelled OBSTACLE, nearest first."""
    plane, (least_m, unseen_m) = ground.plane, _THING_SIDES_M
    thing, row, column, depth_m = place_things(Terrain(maps, plane), ground.is_seen)
    if len(thing) < _LEAST_THING_CELLS:
        return _NO_PIECES
    whole = _Groups(_changes(thing))
    cells, x0, y0, x1, y1 = whole.lengths, whole.least(column), whole.least(row), whole.most(column), whole.most(row)
    score = whole.sum(maps.confidence(row, column)) / cells
    nearest_m, median_m = depth_m[whole.starts], depth_m[whole.starts + cells // 2]
    # The ground under a belly or a handle shows far behind the thing, and must not stretch its box.
    is_body = depth_m <= (2 * median_m - nearest_m + unseen_m)[whole.of_row]
    groups, depth_m, cell_m = _Groups(_changes(thing[is_body])), depth_m[is_body], nearest_m / maps.cells.fx
    xy, rise = (part * depth_m for part in _level_rays(maps, plane, row[is_body] - 0.5, column[is_body]))
    away = np.exp(1j * np.angle(groups.sum(xy)))
    # A long thing lies along its own axis. A short one spreads along the ray only because its depth is noisy.
    axis = np.where((x1 - x0) * cell_m > 1, _principal_axes(xy, np.ones(len(xy)), groups), 1j * away)
    middle, length, width = _rectangles(xy, axis, groups)
    length = np.maximum(length + cell_m, least_m)
    thickness = np.maximum(width, np.minimum(length, unseen_m))
    size = length, thickness, np.maximum(groups.most(rise) + plane.height, least_m)
    middle += (thickness - width) / 2 * away
    found = _pieces(0 * x0 + c.OBSTACLE, score, middle, size, 0 * x0, np.angle(axis), x0, y0, x1 + 1, y1 + 1)
    order = nearest_m.argsort()
    return found[:, order[((cells >= _LEAST_THING_CELLS) & (nearest_m < MAX_RANGE_M))[order]][:_MOST_THINGS]]


def _sticks(maps: Maps) -> tuple[Array, Array, Array, Array, Array]:
    """The label, column, top row, length and depth of each run of upright cells down a column."""
    rows = maps.cells.height
    labels, log_depth = cv2.transpose(maps.labels).ravel(), np.log(cv2.transpose(maps.depth_m)).ravel()
    is_start = _changes(labels)
    is_start[1:] |= np.abs(log_depth[1:] - log_depth[:-1]) > cv2.LUT(labels[None, 1:], _STEP)[0]
    is_start[::rows] = True
    runs = _Groups(is_start)
    label, length = labels.take(runs.starts), runs.lengths
    depth = np.exp(runs.sum(log_depth) / length)
    kept = (_IS_UPRIGHT.take(label) & (depth < MAX_RANGE_M) & (length >= 2)).nonzero()[0]
    column, top = np.divmod(runs.starts[kept], rows)
    return label[kept].astype(np.intp), column, top, length[kept], depth[kept]


def _uprights(maps: Maps, ground: Ground) -> Array:
    """Facades, hedges, trees, poles and signs.

    Each column of cells is cut into sticks of one label and depth. Sticks side by side at about one range
    make a piece, so a long facade becomes a chain of pieces that each fit.
    """
    label, _, _, _, depth = sticks = _sticks(maps)
    if not len(label):
        return _NO_PIECES
    kind = (32 * label + np.log(depth + 6) / _BAND[label]).astype(np.uint16)  # which is sorted in linear time
    order = kind.argsort(kind="stable")
    label, column, top, length, depth = (values[order] for values in sticks)
    is_start = _changes(kind[order])
    is_start[1:] |= column[1:] - column[:-1] > _GAP[label[1:]]
    runs = _Groups(is_start)
    first = column[runs.starts]
    span = runs.most(column) - first + 1
    parts = np.ceil(span * runs.most(depth) / maps.cells.fx / _WIDTH_M[label[runs.starts]])
    pieces = _Groups(is_start | _changes((column - first[runs.of_row]) * parts[runs.of_row] // span[runs.of_row]))

    xy, rise = (part * depth for part in _level_rays(maps, ground, top + (length - 1) / 2, column))
    half = length * depth * (-ground.normal[1] / maps.cells.fy / 2)
    label, cells, x0, x1 = label[pieces.starts], pieces.sum(length), column[pieces.starts], pieces.most(column) + 1
    bottom = np.maximum(pieces.least(rise - half) + ground.height, 0) * ~_IS_ROOTED[label]
    height = pieces.most(rise + half) + ground.height - bottom
    width_m = (x1 - x0) * pieces.sum(depth * length) / cells / maps.cells.fx
    middle, axis, *sides = _footprints(label, xy, length, pieces, pieces.sum(xy * length) / cells, width_m)
    score = pieces.sum(maps.confidence(top + length // 2, column) * length) / cells
    cell_box = x0, pieces.least(top), x1, pieces.most(top + length)
    found = _pieces(label, score, middle, (*sides, height), bottom, np.angle(axis), *cell_box)
    return found[:, (cells >= _LEAST_CELLS[label]) & (height > 0.2)]


def _footprints(
    label: Array, xy: Array, weight: Array, pieces: _Groups, mean: Array, width_m: Array
) -> tuple[Array, Array, Array, Array]:
    """Each piece's middle, axis, length and thickness, behind the surface seen. `width_m` is that across the view."""
    axis = _principal_axes(xy, weight, pieces)
    along = (xy * axis.conj().take(pieces.of_row)).real
    start, end = pieces.least(along), pieces.most(along)
    # A narrow piece spreads along the ray only because its depth is noisy. It faces the camera instead.
    faces_us = _IS_SLENDER[label] | (end - start > 6 * width_m) | (end - start < 0.5 * width_m)
    axis = np.where(faces_us, 1j * np.exp(1j * np.angle(mean)), axis)
    length, is_pole = np.maximum((end - start) * ~faces_us, width_m), label == c.POLE
    length = np.maximum(np.where(is_pole, np.minimum(0.6 * length, 0.5), length), 0.1)
    is_cone = label == c.VEGETATION  # a cone meets the seen surface part of the way up, so its base is wider
    thickness = np.where(is_pole | is_cone, np.minimum(length, 3), _THICKNESS_M[label])
    own = mean * axis.conj()
    shift = ((start + end) / 2 - own.real) * ~faces_us + 1j * np.sign(own.imag) * thickness * (0.5 - 0.3 * is_cone)
    return mean + shift * axis, axis, length * (1 + 0.4 * is_cone), thickness


def _floors(maps: Maps, ground: Ground, standing: Array) -> tuple[Array, Array]:
    """Pieces of road, sidewalk and terrain, and the piece under each centre in `standing`, or -1."""
    labels = maps.labels[::2, ::2].ravel()
    cell = c.IS_GROUND.take(labels).nonzero()[0]
    row, column = (2 * index for index in np.divmod(cell, (maps.cells.width + 1) // 2))
    xy, rise = _level_rays(maps, ground, row, column)
    depth, label = ground.height / np.maximum(-rise, 1e-6), labels.take(cell)
    xy *= depth
    key = (label * 2 + ((label != c.ROAD) & (xy.imag > 0))) * 4 + _GROUND_BANDS_M.searchsorted(xy.real) + 1
    key *= depth < np.minimum(1.6 * maps.depth_m[row, column], MAX_RANGE_M)  # a bank is nearer than the plane
    is_kept = np.bincount(key, minlength=1) >= _LEAST_FLOOR_CELLS
    is_kept[0] = False
    order = key.astype(np.uint8).argsort(kind="stable")  # bytes are sorted in linear time
    order = order[is_kept[key[order]]]
    if not len(order):
        return _NO_PIECES, np.full(len(standing), -1)
    row, column, xy, pieces = row[order], column[order], xy[order], _Groups(_changes(key[order]))

    # The ground under a thing is hidden by it: take the nearest that was seen, and stretch that piece to it.
    level, pairs = standing @ ground.camera_from_ground[:, :2], xy.view(np.float64).reshape(-1, 2)
    nearest, feet = (2 * level @ pairs.T - (xy * xy.conj()).real).argmax(axis=1), level @ (1, 1j)
    is_held = np.abs(feet - xy[nearest]) < 4 + 0.1 * feet.real
    support = np.where(is_held, pieces.of_row[nearest], -1)
    piece = np.concatenate([pieces.of_row, support[is_held]]).astype(np.uint8)
    by_piece, ahead = piece.argsort(kind="stable"), np.maximum(xy.real, 1)
    axis = _principal_axes(xy, ahead * ahead * ahead, pieces)  # the area of a cell grows with range cubed
    # A far cell is metres long. Taking its near and far ends in turn leaves no gap between one piece and the next.
    half_cell = np.minimum(np.abs(xy.real) / (ground.height * maps.cells.fy), 0.15)
    ends = np.concatenate([xy * (1 + half_cell * ((column & 3) - 1)), feet[is_held]])
    middle, length, width = _rectangles(ends[by_piece], axis, _Groups(_changes(piece[by_piece])))

    some = _Groups(_changes(pieces.of_row[::_LEAST_FLOOR_CELLS]))  # every piece has one of these
    score = some.sum(maps.confidence(row[::_LEAST_FLOOR_CELLS], column[::_LEAST_FLOOR_CELLS])) / some.lengths
    cell_box = pieces.least(column), row[pieces.starts], pieces.most(column) + 2, pieces.most(row) + 2
    size = length + 0.3, width + 0.3, (thin := np.full(len(axis), _PLANE_M))
    return _pieces(label[order[pieces.starts]], score, middle, size, -thin / 2, np.angle(axis), *cell_box), support
