"""A sphere of fixed topology, and its deformation onto a vehicle's mesh.

The poles go to the tail and the nose, and each ring of latitude shrinks onto one cross-section. So a
vertex means the same place on every vehicle, and a blend of two vehicles is a vehicle.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from traffic3d_core.arrays import Array

# By the number of vertices: the rings, and where half a ring's vertices come in from. From below and from
# above, that is a share of the section's half-width; from the side, a share of its height.
_SPHERES = {
    488: (27, (0.66, 0.73, 0.95), (0.2, 0.45, 0.68, 0.9), (0.66, 0.3)),
    828: (59, (0.66, 0.73, 0.95), (0.3, 0.62, 0.92), (0.5,)),
    1352: (45, (0.3, 0.68, 0.72, 0.95), (0.08, 0.2, 0.34, 0.48, 0.6, 0.7, 0.84, 0.96), (0.66, 0.45, 0.15)),
}
# The share of the rings that lie behind the tail's face, each edge of each wheel, and the nose's face.
_RING_SHARES = (0, 0.08, 0.2, 0.38, 0.63, 0.81, 0.92, 1)


@cache
def faces(vertices: int) -> Array:
    """The triangles, anticlockwise seen from outside."""
    rings = _SPHERES[vertices][0]
    here = 1 + np.arange(vertices - 2).reshape(rings, -1)
    beside = np.roll(here, -1, axis=1)
    bands = [(here[:-1], beside[:-1], beside[1:]), (here[:-1], beside[1:], here[1:])]
    caps = [(0 * here[0], beside[0], here[0]), (0 * here[0] + vertices - 1, here[-1], beside[-1])]
    triangles = np.vstack([np.stack(corners, axis=-1).reshape(-1, 3) for corners in bands + caps])
    triangles.flags.writeable = False
    return triangles


def _cut(corners: Array, at: Array | float) -> tuple[Array, Array]:
    """Where the edges of polygons (…×K×D) cross `at` on the first axis: the other coordinates, and which edges do."""
    start, end = corners, np.roll(corners, -1, axis=-2)
    crosses = (start[..., 0] <= at) != (end[..., 0] <= at)
    share = (at - start[..., 0]) / np.where(crosses, end[..., 0] - start[..., 0], 1)
    return start[..., 1:] + share[..., None] * (end - start)[..., 1:], crosses


def _outermost(segments: Array, at: Array, sign: int) -> Array:
    """The first hit on 2D segments of rays that run along the second axis, in from the side of `sign`.

    A ray that slips past them all gets the end that it passed most closely.
    """
    hits, crosses = _cut(segments, at[:, None, None])
    first = sign * np.where(crosses, sign * hits[..., 0], -np.inf).max(axis=(1, 2))
    ends = segments.reshape(-1, 2)
    return np.where(np.isfinite(first), first, ends[np.abs(ends[:, 0] - at[:, None]).argmin(axis=1), 1])


def wrap(triangles: Array, wheel_edges: Array, vertices: int) -> Array:
    """The sphere shrunk onto a symmetric mesh of T×3×3 corners in the unit box, with x forward and z up.

    `wheel_edges` are the four values of x where its wheels begin and end, from the rear.
    """
    rings, below, beside, above = _SPHERES[vertices]
    stations = np.interp(np.linspace(0, 1, rings), _RING_SHARES, [-0.494, -0.465, *wheel_edges, 0.465, 0.494])
    sections = []
    for x in stations:
        points, crosses = _cut(triangles, x)
        segments = points[crosses].reshape(-1, 2, 2)  # a triangle that is cut has two edges that cross
        low_y, high_y = (segments[..., 0].max() * np.array(shares) for shares in (below, above))
        low_z, high_z = _outermost(segments, low_y, -1), _outermost(segments, high_y, 1)
        side_z = low_z[-1] + np.array(beside) * (high_z[0] - low_z[-1])
        y = np.concatenate([low_y, _outermost(segments[..., ::-1], side_z, 1), high_y])
        z = np.concatenate([low_z, side_z, high_z])
        sections.append(np.column_stack([np.full(2 * len(y), x), np.append(y, -y[::-1]), np.append(z, z[::-1])]))
    tail, nose = ((x, 0, sections[ring][:, 2].mean()) for x, ring in ((-0.5, 0), (0.5, -1)))
    return np.vstack([tail, *sections, nose]).astype(np.float32)
