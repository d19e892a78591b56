"""Points on the primitives."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.surfaces import Patches, sample_meshes, share_out
from traffic3d_core.perception.maps import Maps
from traffic3d_core.scene import Meshes, Primitives

_MIN_POINTS = 2_000
_SPARE = 1.7  # candidates for each point wanted, since static pieces are trimmed afterwards
_BELOW_GROUND_M = 0.05
_LEAST_THING_M2 = 1.0  # that a face of an obstacle counts as, or a small one would get no point

# Points to a square metre, relatively. By area alone, a person would get a handful.
_DENSITY = np.where(c.IS_VEHICLE, 4.0, np.where(c.IS_OBJECT | c.any_of(c.POLE, c.LIGHT, c.SIGN, c.OBSTACLE), 8.0, 1.0))
# Whether a point of a primitive (row) may lie where the picture has a label (column).
_FITS = np.eye(256, dtype=bool)
_FITS[c.IS_OBJECT] = True
_FITS[np.ix_(c.IS_GROUND, c.IS_OBJECT)] = True


def sample_cloud(
    primitives: Primitives, maps: Maps, ground: Ground | None, budget: int, meshes: Meshes | None = None
) -> tuple[Array, Array]:
    """Up to `budget` points, shared out by area and thinning with range, and the node of each.

    Road users are whole but for their undersides, and a mesh takes its cuboid's place. A static piece has only
    the faces turned to the camera, trimmed to where the picture shows its class, so a box around a facade
    does not fill the sky.
    """
    patches = Patches.of(c.SHAPES[primitives.label], primitives.center, primitives.size, primitives.rotation)
    label = primitives.label[patches.owner]
    is_underside = np.einsum("ij,ij->i", patches.outward, primitives.rotation[patches.owner, :, 2]) < -1e-6
    is_turned_away = np.einsum("ij,ij->i", patches.outward, patches.origin) > 0
    area = np.maximum(patches.area, _LEAST_THING_M2 * (label == c.OBSTACLE))
    weights = area * _DENSITY[label] / (np.sqrt(np.einsum("ij,ij->i", patches.origin, patches.origin)) + 5) ** 1.5
    weights[is_underside | (is_turned_away & ~c.IS_OBJECT[label])] = 0

    candidates = _SPARE * budget
    for _ in range(3):
        xyz, owner = patches.sample(counts := share_out(candidates, weights))
        if meshes:
            starts, ends = np.searchsorted(owner, (meshes.node, meshes.node + 1))
            up = primitives.rotation[meshes.node, :, 2]
            on_meshes = sample_meshes(meshes.vertices(primitives), meshes.faces, ends - starts, up)
            xyz[:, np.isin(owner, meshes.node)] = on_meshes
        keep = _is_supported(xyz, label.astype(np.int32).repeat(counts), maps, ground).nonzero()[0]
        if len(keep) >= _MIN_POINTS or not len(keep):
            break
        candidates *= min(1.2 * _MIN_POINTS / len(keep), 5)
    if len(keep) > budget:
        keep = keep.take((np.arange(budget) * ((len(keep) - 1) / (budget - 1))).astype(np.int64))
    return cv2.transpose(xyz.take(keep, axis=1)) if len(keep) else xyz.T[:0], owner.take(keep)


def _is_supported(xyz: Array, label: Array, maps: Maps, ground: Ground | None) -> Array:
    cells, plane = maps.cells, ground or Ground(np.zeros(3), 1.0)
    # One cell of unknown all round catches what falls outside the picture.
    matrix = [(cells.fx, 0, cells.cx + 1.5), (0, cells.fy, cells.cy + 1.5), plane.normal]
    seen = np.array(matrix, np.float32) @ xyz
    seen[:2] /= np.maximum(xyz[2], np.float32(1e-3))
    column, row = np.clip(seen[:2], 0, np.array([[cells.width + 1], [cells.height + 1]], np.float32)).astype(np.int32)
    padded = cv2.copyMakeBorder(maps.labels, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=c.UNLABELLED)
    fits = _FITS.take(label * 256 + padded.take(row * (cells.width + 2) + column))
    return fits & (seen[2] > -plane.height - _BELOW_GROUND_M)
