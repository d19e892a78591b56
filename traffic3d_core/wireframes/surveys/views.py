"""The semantic point cloud of a COLMAP model: labels voted from its views, and more points from their depth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.roof_classes import CORNERS, LINES, Origin, Part, Thing
from traffic3d_core.wireframes.surveys.segmentations import SKY

_AROUND = np.array([(x, y) for x in (-2, 0, 2) for y in (-2, 0, 2)])
# Corners and lines are thin strokes, which a plain count would never choose. Unlabelled pixels have no say.
_SAY = np.array([0 if not part else 4 if part in CORNERS else 3 if part in LINES else 1 for part in Part])
_DEPTH_POINTS = 250  # of each view, from each of: corners, lines, the rest of the building, and anything else
_FEWEST_TO_FIT, _FARTHEST_RATIO = 5, 3.0


@dataclass(frozen=True, eq=False)
class View:
    """One image's roof classes, general classes and depth, each H×W at any size, or None."""

    parts: Array | None
    things: Array | None
    depth: Array | None


def _at(picture: Array, where: Array, around: Array | None = None) -> Array:
    """At N×2 shares of the width and height; with `around`, at each of those offsets in pixels."""
    size = np.array(picture.shape[::-1])
    pixel = (where * size).astype(np.int64)
    pixel = np.clip(pixel if around is None else pixel[:, None] + around, 0, size - 1)
    return picture[pixel[..., 1], pixel[..., 0]]


def semantic_cloud(model: Any, view_of: Callable[[str], View]) -> tuple[BuildingCloud, Array]:
    """From a pycolmap Reconstruction, and each image's view by its name. Also which way is up."""
    ids = np.array(sorted(model.point3D_ids()), np.int64)
    points = [model.points3D[number] for number in ids.tolist()]
    xyz = np.array([point.xyz for point in points]).reshape(-1, 3)
    error_px = np.array([max(point.error, 0) for point in points])
    part_votes, thing_votes = np.zeros((len(ids), len(Part))), np.zeros((len(ids), SKY + 1))
    images, from_depth = [model.images[number] for number in sorted(model.reg_image_ids())], []
    poses = np.array([image.cam_from_world().matrix() for image in images]).reshape(-1, 3, 4)
    rng = np.random.default_rng(0)
    for image, pose in zip(images, poses, strict=True):
        view, camera = view_of(image.name), model.cameras[image.camera_id]
        rows = np.searchsorted(ids, [seen.point3D_id for seen in image.points2D if seen.has_point3D()])
        local = xyz[rows] @ pose[:, :3].T + pose[:, 3]
        where = camera.img_from_cam(local).reshape(-1, 2) / (camera.width, camera.height)
        inside = ((where >= 0) & (where < 1)).all(1) & (local[:, 2] > 0)
        rows, where, z = rows[inside], where[inside], local[inside, 2]
        if view.parts is not None:
            found = _at(view.parts, where, _AROUND)
            np.add.at(part_votes, (rows[:, None], found), _SAY[found])
        if view.things is not None:
            np.add.at(thing_votes, (rows[:, None], _at(view.things, where, _AROUND)), 1)
        if view.depth is not None:
            lifted = _from_depth(view, view.depth, camera, where, z, rng)
            from_depth.append(replace(lifted, xyz=(lifted.xyz - pose[:, 3]) @ pose[:, :3]))

    best = np.argsort(-part_votes, axis=1, kind="stable")[:, :2]
    votes, total = np.take_along_axis(part_votes, best, 1), part_votes.sum(1)
    semantic = np.where(total > 0, 0.5 + 0.5 * votes[:, 0] / np.maximum(total, 1), 1)
    surveyed = replace(
        BuildingCloud.of(xyz, thing=thing_votes[:, :SKY].argmax(1)),
        parts=(best * (votes > 0)).astype(np.uint8),
        confidence=np.c_[0.5 + 0.5 / (1 + error_px), semantic].astype(np.float32),
    )
    centres = -np.einsum("nji,nj->ni", poses[:, :, :3], poses[:, :, 3])
    cloud = BuildingCloud.join([surveyed, *from_depth, BuildingCloud.of(centres, Origin.CAMERA)])
    return cloud, _up(poses[:, :, :3])


def _from_depth(
    view: View, depth: Array, camera: Any, where: Array, z: Array, rng: np.random.Generator
) -> BuildingCloud:
    """In the camera's frame, with the scale fitted to the triangulated points at `where`, whose depths are `z`."""
    depth = np.where(np.isfinite(depth) & (depth > 0), depth, np.inf).astype(np.float32)
    parts, things = (
        np.zeros(depth.shape, np.uint8)
        if picture is None
        else cv2.resize(picture, depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for picture in (view.parts, view.things)
    )
    is_stroke = _SAY[parts] > 1
    is_built = is_stroke | np.isin(parts, (Part.ROOF, Part.WALL)) | (things == Thing.BUILDING)
    usable = np.isfinite(_at(depth, where))
    fitted = usable & _at(is_built, where) if (usable & _at(is_built, where)).sum() >= _FEWEST_TO_FIT else usable
    if fitted.sum() < _FEWEST_TO_FIT:
        return BuildingCloud.of(np.zeros((0, 3)))
    scale = np.median(z[fitted] / _at(depth, where[fitted]))
    # A stroke on the outline is half over what lies behind it.
    nearest = cv2.erode(depth, np.ones((7, 7), np.uint8))
    depth = scale * np.where(is_stroke & (depth / 1.1 > nearest), nearest, depth)
    things = np.where(is_stroke & (things == SKY), np.uint8(Thing.BUILDING), things)
    stratum = np.where(is_stroke, _SAY[parts], is_built + 1) * (things != SKY)
    stratum[depth > _FARTHEST_RATIO * np.median(z[fitted])] = 0
    pools = [np.flatnonzero(stratum == number) for number in range(1, _SAY.max() + 1)]
    shares = (0.2, 3, 1.5, 0.3)
    chosen = np.concatenate(
        [rng.permutation(pool)[: int(share * _DEPTH_POINTS)] for pool, share in zip(pools, shares, strict=True)]
    )
    row, column = np.divmod(chosen, depth.shape[1])
    pixels = (np.c_[column, row] + 0.5) / depth.shape[::-1] * (camera.width, camera.height)
    rays = np.c_[camera.cam_from_img(pixels).reshape(-1, 2), np.ones(len(pixels))]
    return BuildingCloud.of(rays * depth[row, column, None], Origin.DEPTH, parts[row, column], things[row, column])


def _up(rotations: Array) -> Array:
    """z, if the cameras fit that; or else square to their x axes, since people hold cameras level."""
    right, down, ahead = rotations.transpose(1, 0, 2)
    if not len(right) or (np.abs(right[:, 2]).mean() < 0.08 and down[:, 2].mean() < 0.3 and ahead[:, 2].mean() < 0.7):
        return np.array([0.0, 0, 1])
    # Where all look one way, their x axes leave the pitch open.
    up = np.linalg.eigh(right.T @ right + 0.002 * ahead.T @ ahead)[1][:, 0]
    return up * (-1 if (down + 0.2 * ahead).sum(0) @ up > 0 else 1)
