"""From a survey of a street, or a tile of a scan, to its buildings."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, KDTree

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.cloud import FEWEST_POINTS, OFF_GRID_M, BuildingCloud, grid_cells
from traffic3d_core.wireframes.roof_classes import Origin, Part, Thing

# Everything here is on a grid of 1 m cells.
_HOUSE_M = 40.0
_WIDE_GAP_M, _NARROW_GAP_M, _MARGIN_M, _CAMERA_M = 6.0, 2.3, 3.0, 60.0
_FEWEST_CELLS = 8


def split_into_buildings(cloud: BuildingCloud, longest_m: float = np.inf) -> list[BuildingCloud]:
    """Each building with what is close around it, from west to east. If none stands out, the cloud is one.

    Holes can cut a roof in two, so parts up to 6 m apart stay together, unless that makes more than a large house.
    What is longer than `longest_m`, such as a street's front, is cut where it has the fewest points.
    """
    cameras, points = cloud[cloud.origin == Origin.CAMERA], cloud[cloud.origin != Origin.CAMERA]
    if len(points) < FEWEST_POINTS:
        return [cloud]
    start = points.xyz[0]
    points, eyes = points[~_is_ground(points.xyz - start)], (cameras.xyz - start)[:, :2]
    cells, cell_of = grid_cells(points.xyz - start)
    counts = np.bincount(cell_of, (points.thing <= Thing.BUILDING) & (points.parts[:, 0] != Part.OTHER))
    # Walls pile points into few cells, so the typical cell is taken from among the emptier ones.
    solid = np.flatnonzero(counts >= max(1, 0.3 * np.percentile(counts[cell_of], 25)))
    groups = [
        solid[wide][narrow][piece]
        for wide in _linked(cells[solid], _WIDE_GAP_M)
        for own in [cells[solid[wide]]]
        for narrow in (_linked(own, _NARROW_GAP_M) if _length_m(own) > _HOUSE_M else [np.arange(len(own))])
        for piece in _cut(own[narrow], counts[solid[wide][narrow]], longest_m)
    ]
    rows_of_cell = _rows_by(cell_of)
    groups = [
        group
        for group in groups
        if len(group) >= _FEWEST_CELLS
        and counts[group].sum() >= FEWEST_POINTS / 2
        and _is_built(points[np.concatenate([rows_of_cell[cell] for cell in group])])
    ]
    if not groups:
        return [BuildingCloud.join([points, cameras])]
    groups.sort(key=lambda group: tuple(cells[group].mean(0)))
    apart, nearest = KDTree(cells[np.concatenate(groups)]).query(cells)
    owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])[nearest]
    owner[apart > (_MARGIN_M if len(groups) > 1 else _WIDE_GAP_M)] = len(groups)
    return [
        BuildingCloud.join([points[rows], cameras[np.hypot(*(eyes - cells[group[0]]).T) < _CAMERA_M]])
        for group, rows in zip(groups, _rows_by(owner[cell_of]), strict=False)
    ]


def _rows_by(group: Array) -> list[Array]:
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])


def _components(count: int, pairs: Array) -> Array:
    return connected_components(coo_array((np.ones(len(pairs), bool), pairs.T), (count, count)), directed=False)[1]


def _linked(cells: Array, gap_m: float) -> list[Array]:
    if not len(cells):
        return []
    return _rows_by(_components(len(cells), KDTree(cells).query_pairs(gap_m, output_type="ndarray")))


def _length_m(cells: Array) -> float:
    return float(np.ptp(cells, axis=0).max())


def _cut(cells: Array, counts: Array, longest_m: float) -> Iterator[Array]:
    if _length_m(cells) <= longest_m:
        yield np.arange(len(cells))
        return
    along = cells[:, np.ptp(cells, axis=0).argmax()]
    along = along - along.min()
    third = along.max() // 3
    place = third + np.bincount(along, counts)[third : 2 * third].argmin()
    for side in (np.flatnonzero(along <= place), np.flatnonzero(along > place)):
        yield from (side[piece] for piece in _cut(cells[side], counts[side], longest_m))


def _is_built(points: BuildingCloud) -> bool:
    """Labelled so; or made of surfaces, which a tree and stray points are not."""
    if ((points.thing == Thing.BUILDING) | (points.parts[:, 0] != Part.UNLABELLED)).mean() > 0.5:
        return np.mean((points.thing > Thing.BUILDING) | (points.parts[:, 0] == Part.OTHER)) < 0.5
    xyz = points.xyz[:: 1 + len(points) // 50_000] - points.xyz[0]
    xyz = xyz[np.unique((xyz + OFF_GRID_M) // 0.4, axis=0, return_index=True)[1]]
    near = xyz[KDTree(xyz).query(xyz[:: 1 + len(xyz) // 200], list(range(1, min(len(xyz), 24) + 1)))[1]]
    near = near - near.mean(1, keepdims=True)
    thin, middle, _ = np.linalg.eigvalsh(near.transpose(0, 2, 1) @ near).T
    return np.mean(thin < 0.15 * middle) > 0.25


def _is_ground(xyz: Array) -> Array:
    """Ground is a smooth surface that runs around most of the cloud, and from which something large stands up.
    A scan of a roof alone has none.
    """
    cells, cell_of = grid_cells(xyz)
    counts = np.bincount(cell_of)
    height = xyz[np.lexsort((xyz[:, 2], cell_of))[np.cumsum(counts) - 1 - counts // 2], 2]
    pairs = KDTree(cells).query_pairs(1.5, output_type="ndarray")
    none = np.zeros(len(xyz), bool)
    if len(cells) < 200 or not len(pairs):
        return none
    surface = _components(len(cells), pairs[np.abs(np.diff(height[pairs])[:, 0]) < 0.4])
    hull = ConvexHull(cells, qhull_options="QJ")
    rim = np.any([cells @ side[:2] + side[2] > -1.5 for side in hull.equations], axis=0)
    ground = surface == np.bincount(surface[rim]).argmax()
    level = height[ground][KDTree(cells[ground]).query(cells)[1]]
    border = pairs[ground[pairs[:, 0]] != ground[pairs[:, 1]]]
    if ground[rim].mean() < 0.65 or len(cells) < 0.85 * hull.volume or (height > level + 2.2).sum() < 30:
        return none
    has_walls = len(border) and np.percentile(np.abs(np.diff(height[border])), 75) > 1.8
    return xyz[:, 2] < level[cell_of] + 1.0 if has_walls else none
