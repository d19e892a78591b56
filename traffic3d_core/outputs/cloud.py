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
    is_underside = (patches.outward * primitives.rotation[patches.owner, :, 2]).sum(axis=1) < -1e-6
    is_turned_away = (patches.outward * patches.origin).sum(axis=1) > 0
    area = np.where(label == c.OBSTACLE, np.maximum(patches.area, _LEAST_THING_M2), patches.area)
    weights = area * _DENSITY[label] / (np.linalg.norm(patches.origin, axis=1) + 5) ** 1.5
    weights[is_underside | (is_turned_away & ~c.IS_OBJECT[label])] = 0

    candidates = _SPARE * budget
    for _ in range(3):
        xyz, owner = patches.sample(share_out(candidates, weights))
        if meshes:
            starts, ends = np.searchsorted(owner, (meshes.node, meshes.node + 1))
            up = primitives.rotation[meshes.node, :, 2]
            on_meshes = sample_meshes(meshes.vertices(primitives), meshes.faces, ends - starts, up)
            xyz[:, np.isin(owner, meshes.node)] = on_meshes
        keep = np.flatnonzero(_is_supported(xyz, primitives.label.take(owner), maps, ground))
        if len(keep) >= _MIN_POINTS or not len(keep):
            break
        candidates *= min(1.2 * _MIN_POINTS / len(keep), 5)
    if len(keep) > budget:
        keep = keep.take((np.arange(budget) * ((len(keep) - 1) / (budget - 1))).astype(np.int64))
    return np.stack([axis.take(keep) for axis in xyz], axis=1), owner.take(keep)


def _is_supported(xyz: Array, label: Array, maps: Maps, ground: Ground | None) -> Array:
    (x, y, z), cells = xyz, maps.cells
    scale = 1 / np.maximum(z, np.float32(1e-3))
    # One cell of unknown all round catches what falls outside the picture.
    column = np.clip(x * scale * np.float32(cells.fx) + np.float32(cells.cx + 1.5), 0, cells.width + 1).astype(np.int32)
    row = np.clip(y * scale * np.float32(cells.fy) + np.float32(cells.cy + 1.5), 0, cells.height + 1).astype(np.int32)
    padded = cv2.copyMakeBorder(maps.labels, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=c.UNLABELLED)
    seen = padded.take(row * (cells.width + 2) + column)
    fits = _FITS.take(label * 256 + seen)
    if ground is None:
        return fits
    nx, ny, nz = ground.normal.astype(np.float32)
    return fits & (x * nx + y * ny + z * nz > -ground.height - _BELOW_GROUND_M)
