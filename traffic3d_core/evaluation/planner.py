"""What a planner is told, against LiDAR and against things that lie on the road."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter
from scipy.spatial import KDTree

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, pixels_in_view
from traffic3d_core.evaluation.statistics import Part, ratio, share
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.scene import Scene

CELL_M = 0.2
_AHEAD_M, _ASIDE_M, _LEVEL_ASIDE_M = 20.0, 6.0, 3.0
_STANDING_M, _LEVEL_M, _MIRRORED_M = (0.4, 2.0), 0.15, -0.3  # heights
_LEAST_POINTS, _CLEARANCE_M = 3, 1.0
_MISSED_M, _CLEARED_M, _FREE_M, _BLOCKED_M = 1.0, 0.3, 0.5, 0.2
_PLANE_TRIES, _ON_PLANE_M, _LEAST_TILES = 300, 0.08, 12
_LEAST_THING_PX, _BOX_MARGIN = 30, 0.2


def _distances(xy: Array, to: Array) -> Array:
    return KDTree(to[:, :2]).query(xy)[0] if len(to) and len(xy) else np.full(len(xy), np.inf)


def _cells(xy: Array, side_m: float) -> tuple[Array, Array]:
    """The whole coordinates of each cell that has a point, and the cell of each point."""
    cells, of_point = np.unique(np.floor(xy / side_m).astype(np.int64), axis=0, return_inverse=True)
    return cells, of_point.ravel()


def lidar_ground(points: Array) -> Ground | None:
    """The plane that most of the ground ahead lies on, by RANSAC on the lowest point of each square metre."""
    near = points[(np.abs(points[:, 0]) < _ASIDE_M) & (points[:, 2] > 0) & (points[:, 2] < _AHEAD_M)]
    near = near[np.argsort(-near[:, 1])]
    lowest = near[np.unique(_cells(near[:, ::2], 1.0)[1], return_index=True)[1]]
    if len(lowest) < _LEAST_TILES:
        return None
    design, y = np.column_stack([lowest[:, ::2], np.ones(len(lowest))]), lowest[:, 1]
    picks = np.random.default_rng(0).integers(len(lowest), size=(_PLANE_TRIES, 3))
    planes = (np.linalg.pinv(design[picks]) @ y[picks, None])[..., 0]
    is_on = (np.abs(planes @ design.T - y) < _ON_PLANE_M) & (planes[:, 2:] > 0)
    if (best := is_on[is_on.sum(axis=1).argmax()]).sum() < _LEAST_TILES:
        return None
    across, along, below = np.linalg.lstsq(design[best], y[best], rcond=None)[0]
    length = np.linalg.norm([across, 1, along])
    return Ground(np.array([across, -1, along]) / length, float(below / length))


def _over_local_ground(xyz: Array) -> Array:
    """Heights over the lowest return in the 3 m square around each point."""
    tile = tuple(np.floor(xyz[:, :2] - xyz[:, :2].min(axis=0)).astype(np.int64).T)
    lowest = np.full(np.max(tile, axis=1) + 1, np.inf)
    np.minimum.at(lowest, tile, xyz[:, 2])
    return xyz[:, 2] - minimum_filter(lowest, 3, mode="nearest")[tile]


@dataclass(frozen=True, eq=False)
class Cells:
    """The middles (N×2) of the 20 cm cells where LiDAR shows something standing, and of those where it is level."""

    standing: Array
    level: Array

    @classmethod
    def of(cls, xyz: Array) -> Cells:
        """From LiDAR in a ground frame: x ahead, y left, z up, and the road near z = 0. Only what is ahead counts."""
        x, y, z = xyz.T
        xyz = xyz[(x > 0) & (x < _AHEAD_M + 2) & (np.abs(y) < _ASIDE_M + 2) & (z > _MIRRORED_M)]
        if not len(xyz):
            return cls(np.zeros((0, 2)), np.zeros((0, 2)))
        height_m, (cells, of_point) = _over_local_ground(xyz), _cells(xyz[:, :2], CELL_M)
        middles, is_low = (cells + 0.5) * CELL_M, height_m < _STANDING_M[1]
        stands = np.bincount(of_point, is_low & (height_m > _STANDING_M[0])) >= _LEAST_POINTS
        is_level = np.bincount(of_point, is_low & (height_m >= _LEVEL_M)) == 0
        is_level &= np.bincount(of_point, is_low) > 0
        is_near, aside_m = middles[:, 0] < _AHEAD_M, np.abs(middles[:, 1])
        level = middles[is_level & is_near & (aside_m < _LEVEL_ASIDE_M)]
        return cls(
            middles[stands & is_near & (aside_m < _ASIDE_M)], level[_distances(level, middles[stands]) > _CLEARANCE_M]
        )

    def outcomes(self, obstacles: Array, free: Array) -> dict[str, Array]:
        """Which cells are missed, cleared, free and blocked, given points (N×2 or N×3) in the same frame."""
        is_missed = _distances(self.standing, obstacles) > _MISSED_M
        return {
            "standing_cells_missed": is_missed,
            "standing_cells_cleared": is_missed & (_distances(self.standing, free) <= _CLEARED_M),
            "level_cells_free": _distances(self.level, free) <= _FREE_M,
            "level_cells_blocked": _distances(self.level, obstacles) <= _BLOCKED_M,
        }

    def parts(self, obstacles: Array, free: Array) -> dict[str, Part]:
        """The same, as parts of figures."""
        return {name: ratio(cells.sum(), len(cells)) for name, cells in self.outcomes(obstacles, free).items()}


def cells_in_view(lidar: Array, camera: Camera) -> tuple[Cells, Ground] | None:
    """From LiDAR in the optical frame: the cells in the picture, and their ground. None if the scan shows none."""
    seen = lidar[pixels_in_view(lidar, camera)[2]]
    ground = lidar_ground(seen)
    return (Cells.of(ground.to_ground(seen)), ground) if ground else None


def cell_parts(scene: Scene, lidar: Array) -> dict[str, Part]:
    """What a scene adds to the figures of standing and level cells. The LiDAR is in its optical frame."""
    if (found := cells_in_view(lidar, scene.camera)) is None:
        return {}
    cells, ground = found
    return cells.parts(ground.to_ground(scene.obstacles), ground.to_ground(scene.free_ground))


def _has_point(box_2d: Array, factor: float, xyz: Array, camera: Camera) -> Array:
    middle, half = (box_2d[:, :2] + box_2d[:, 2:]) / 2, factor * (box_2d[:, 2:] - box_2d[:, :2]) / 2
    return (np.abs(camera.project(xyz[xyz[:, 2] > 0]) - middle[:, None]) <= half[:, None]).all(axis=2).any(axis=1)


def thing_parts(scene: Scene, truth: Annotations, sequence: str) -> dict[str, Part]:
    """What a scene adds to the shares of things on the road that are marked, and that are cleared."""
    things = truth[(truth.label == c.OBSTACLE) & (truth.box_2d[:, 3] - truth.box_2d[:, 1] >= _LEAST_THING_PX)]
    is_marked = _has_point(things.box_2d, 1 + _BOX_MARGIN, scene.obstacles, scene.camera)
    is_cleared = ~is_marked & _has_point(things.box_2d, 1 - _BOX_MARGIN, scene.free_ground, scene.camera)
    names = [f"{sequence} {track}" for track in things.track]
    return {
        "things_marked": share(is_marked.sum(), len(things), names),
        "things_cleared": share(is_cleared.sum(), len(things), names),
    }
