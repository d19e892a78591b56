"""For a costmap: points on whatever was seen to stand on the ground."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.terrain import MAX_RANGE_M, Terrain
from traffic3d_core.outputs.things import place_things
from traffic3d_core.perception.maps import Maps
from traffic3d_core.scene import Primitives

_HEADROOM_M = 3.0
_BANK_M = 0.4  # terrain that is so high over the road cannot be driven onto
_EDGE_RATIO = 1.05
_UNSEEN_TILT = 0.2  # how wrong a plane that was only assumed may be, as a slope
_SPREAD = np.array([0, -0.5, 0.5], np.float32)  # standard deviations of depth, for neighbouring cells in turn
_OUTLINE_STEP_M, _OUTLINE_HEIGHT_M = 0.1, 0.5
_STANDS = c.any_of(*range(len(c.NAMES))) & ~c.IS_GROUND & ~c.any_of(c.SKY)


def _surfaces(terrain: Terrain, has_ground: bool) -> tuple[Array, Array, Array]:
    """The row, column and depth of every other cell that shows a known class standing, or a bank."""
    maps = terrain.maps
    labels, depth_m, rise = maps.labels[::2], maps.depth_m[::2], terrain.rise[::2]
    stands, least_m = _STANDS.take(labels), np.zeros_like(depth_m)
    # At a thing's edge the depth blends into what is behind, which would leave a streak of marks on open ground.
    nearest_m = cv2.erode(np.where(stands, depth_m, np.float32(np.inf)), np.ones((1, 3), np.uint8))
    stands &= depth_m / _EDGE_RATIO < nearest_m
    if has_ground:
        is_bank = labels == c.TERRAIN
        is_bank[is_bank] = terrain.heights(rise[is_bank], depth_m[is_bank]) > _BANK_M
        is_level = c.IS_GROUND.take(labels) & ~is_bank
        least_m[is_level] = np.minimum(terrain.ground_depths(rise[is_level]), depth_m[is_level])
        least_m = np.maximum.accumulate(least_m[::-1])[::-1]
        stands |= is_bank
    stands &= depth_m < 1.2 * MAX_RANGE_M
    row, column = np.nonzero(stands)
    spread = 1 + _SPREAD[(row + column) % len(_SPREAD)] * np.minimum(maps.depth_error[2 * row, column], 0.3)
    return 2 * row, column, np.maximum(depth_m[row, column] * spread, least_m[row, column])


def _near_sides(users: Primitives, maps: Maps, plane: Ground) -> tuple[Array, Array]:
    """Points along the sides of the road users' boxes that face the camera and are in view, and their labels."""
    corners = boxes.corners(users.center, users.size, users.rotation)[:, [0, 2, 6, 4]]
    corners += (_OUTLINE_HEIGHT_M - plane.height - corners @ plane.normal)[..., None] * plane.normal
    start, along = corners.reshape(-1, 3), (np.roll(corners, -1, axis=1) - corners).reshape(-1, 3)
    outward = (start + along / 2).reshape(-1, 4, 3) - corners.mean(axis=1, keepdims=True)
    faces_us = ((start + along / 2) * outward.reshape(-1, 3)).sum(axis=1) < 0
    # About two points to a cell, so that no bearing of free ground slips between them.
    step_m = np.clip(start[:, 2] / (2 * maps.cells.fx), _OUTLINE_STEP_M / 5, _OUTLINE_STEP_M)
    counts = np.ceil(np.linalg.norm(along, axis=1) / step_m).astype(np.int64) * faces_us * (start[:, 2] < MAX_RANGE_M)
    side = np.repeat(np.arange(len(start)), counts)
    share = (np.arange(len(side)) - (np.cumsum(counts) - counts)[side] + 0.5) / counts[side]
    xyz = start[side] + share[:, None] * along[side]
    column = maps.cells.fx * xyz[:, 0] / np.maximum(xyz[:, 2], 1e-6) + maps.cells.cx
    in_view = (column > -0.5) & (column < maps.cells.width - 0.5)
    return xyz[in_view], users.label[side[in_view] // 4]


def obstacles(terrain: Terrain, has_ground: bool, users: Primitives) -> tuple[Array, Array]:
    """N×3 points, and the label of each. Without `has_ground`, the terrain's plane is only assumed.

    They come from three sources, so that no one mistake hides a thing: the cells of classes that stand, the
    near sides of the road users' boxes, and things of no known class. A cell is never put in front of level
    ground that shows below it, so a wrong depth cannot wall off free road.
    """
    maps, plane = terrain.maps, terrain.plane
    surfaces, things = _surfaces(terrain, has_ground), place_things(terrain, has_ground)[1:]
    row, column, depth_m = (np.concatenate(pair) for pair in zip(surfaces, things, strict=True))
    headroom_m = _HEADROOM_M + (not has_ground) * _UNSEEN_TILT * depth_m
    keep = (terrain.heights(terrain.rise[row, column], depth_m) < headroom_m) & (depth_m < MAX_RANGE_M)
    row, column, depth_m = row[keep], column[keep], depth_m[keep]
    outline, outline_label = _near_sides(users, maps, plane)
    xyz = np.vstack([maps.cell_rays(row, column) * depth_m[:, None], outline])
    return xyz, np.concatenate([maps.labels[row, column], outline_label.astype(np.uint8)])
