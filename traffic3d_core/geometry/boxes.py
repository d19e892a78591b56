"""Boxes: x0, y0, x1, y1 in an image, and centre, size and rotation in space."""

from __future__ import annotations

import itertools

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera

_UNIT_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
BOX_EDGES = np.array([(a, b) for a, b in itertools.combinations(range(8), 2) if a ^ b in (1, 2, 4)])
"""The twelve edges, as pairs of indices into `corners`."""
_NEAR_M = 0.1
_SIDE_ENDS = np.array([[(0, 1), (0, 1), (2, 1), (0, 3)], [(0, 3), (2, 1), (2, 3), (2, 3)]])


def areas(boxes: Array) -> Array:
    """The area of each 2D box."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(a: Array, b: Array) -> Array:
    """The area that each 2D box of `a` shares with each of `b`."""
    a, b = a.T[..., None], np.ascontiguousarray(b.T)[:, None]  # NumPy is several times slower over rows of two
    width, height = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    return width * height


def covered(a: Array, b: Array) -> Array:
    """The share of each 2D box of `a` that lies in each of `b`."""
    return intersections(a, b) / np.maximum(areas(a), 1e-9)[:, None]


def ious(a: Array, b: Array) -> Array:
    """Intersection over union of each 2D box of `a` with each of `b`."""
    shared = intersections(a, b)
    return shared / np.maximum(areas(a)[:, None] + areas(b) - shared, 1e-9)


def clip(boxes: Array, camera: Camera) -> Array:
    """2D boxes cut to the image."""
    return np.minimum(np.maximum(boxes, 0), (camera.width - 1, camera.height - 1) * 2)


def side_middles(boxes: Array) -> Array:
    """N×4×2. A rounded thing touches its 2D box there, so these carry the box into another image."""
    return (boxes[:, _SIDE_ENDS[0]] + boxes[:, _SIDE_ENDS[1]]) / 2


def entry_depths(rays: Array, center: Array, size: Array, rotation: Array) -> Array:
    """The z at which N×K rays enter N boxes. For one that misses, it is a depth on the near side all the same."""
    ways = rays @ rotation + 1e-9
    entry = ((center[:, None] @ rotation - np.sign(ways) * size[:, None] / 2) / ways).max(axis=2)
    return np.clip(entry, 0.5, np.maximum(center[:, 2:] + size[:, :1] / 2, 0.5))


def corners(center: Array, size: Array, rotation: Array) -> Array:
    """The N×8×3 corners of N boxes. The columns of `rotation` are a box's own axes."""
    return center[:, None] + (_UNIT_CORNERS * size[:, None]) @ rotation.transpose(0, 2, 1)


def visible_edges(box_corners: Array) -> tuple[Array, Array]:
    """The N×12×2×3 ends of the edges, cut where they pass behind the camera, and which edges remain."""
    ends = box_corners[:, BOX_EDGES]
    other = ends[:, :, ::-1]
    rise = other[..., 2:] - ends[..., 2:]
    share = np.maximum(_NEAR_M - ends[..., 2:], 0) / np.where(rise > 1e-9, rise, np.inf)
    cut = ends + np.minimum(share, 1) * (other - ends)
    cut[..., 2] = np.maximum(cut[..., 2], _NEAR_M)
    return cut, ends[..., 2].max(axis=2) > _NEAR_M


def outlines(box_corners: Array, camera: Camera) -> Array:
    """The unclipped 2D box around each 3D box, for a pinhole camera; inverted for one wholly behind it."""
    ends, remains = visible_edges(box_corners)
    pixels, remains = camera.project(ends), remains[..., None, None]
    low = np.where(remains, pixels, 1e9).min(axis=(1, 2))
    high = np.where(remains, pixels, -1e9).max(axis=(1, 2))
    return np.concatenate([low, high], axis=1)


def wrap(angle: Array) -> Array:
    """Angles brought into [-π, π)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi
