"""Meshes and keypoints against LiDAR, labelled boxes and true shapes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, Frame, pixels_in_view
from traffic3d_core.datasets.vehicle_labels import labelled_keypoints, with_bodies
from traffic3d_core.evaluation.a3dp import Cars, a3dp_parts
from traffic3d_core.evaluation.objects import GROUPS, Matching
from traffic3d_core.evaluation.statistics import Part, median, ratio
from traffic3d_core.scene import Scene
from traffic3d_core.vehicles.bodies import points_on, templates
from traffic3d_core.vehicles.pose_fit import fit_pose
from traffic3d_core.vehicles.sphere import faces

_MIN_POINTS, _MOST_POINTS, _NEAREST_FACES = 20, 300, 24


def mesh_distances(points: Array, triangles: Array) -> Array:
    """From each point to the surface of T×3×3 triangles."""
    from trimesh.triangles import closest_point

    near = KDTree(triangles.mean(axis=1)).query(points, min(_NEAREST_FACES, len(triangles)))[1]
    repeated = np.repeat(points, near.shape[1], axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):  # a triangle may have shrunk to a line
        gaps = np.linalg.norm(closest_point(triangles[near.ravel()], repeated) - repeated, axis=1)
    return np.nanmin(gaps.reshape(near.shape), axis=1)


def cuboid_distances(points: Array, size: Array) -> Array:
    """From each point to the surface of a box about the origin."""
    beyond = np.abs(points) - size / 2
    return np.linalg.norm(np.maximum(beyond, 0), axis=1) - np.minimum(beyond.max(axis=1), 0)


def _lidar_parts(shapes: Array, matching: Matching, lidar: Array) -> dict[str, Part]:
    """The mean over cars of their points' mean distance, with our mesh and its cuboid at the labelled pose."""
    gaps_m, true = [], matching.theirs
    for row, shape in enumerate(shapes):
        points = points_on(lidar, true.center[row], true.size[row], true.rotation[row])
        if len(points) >= _MIN_POINTS:
            points, sizes = points[:: 1 + len(points) // _MOST_POINTS], (matching.ours.size[row], true.size[row])
            to_mesh = [mesh_distances(points, (shape * size)[faces(len(shape))]).mean() for size in sizes]
            gaps_m.append([*to_mesh, *(cuboid_distances(points, size).mean() for size in sizes)])
    names = [f"lidar_to_{surface}_m{size}" for surface in ("mesh", "cuboid") for size in ("", "/labelled_size")]
    return {
        name: ratio(total, len(gaps_m))
        for name, total in zip(names, np.reshape(gaps_m, (-1, 4)).sum(axis=0), strict=True)
    }


def vehicle_parts(scene: Scene, truth: Annotations, lidar: Array) -> dict[str, Part]:
    """For a scene with meshes and a frame with 3D boxes."""
    assert scene.meshes is not None
    matching, lidar = Matching(scene.primitives, truth, GROUPS["car"]), lidar[pixels_in_view(lidar, scene.camera)[2]]
    meshes, true = scene.meshes[np.searchsorted(scene.meshes.node, matching.ids)], with_bodies(matching.theirs, lidar)
    wanted = labelled_keypoints(true, truth[truth.label != c.UNLABELLED], scene.camera)
    errors = np.linalg.norm(meshes.keypoints[..., :2] - wanted[..., :2], axis=2)
    errors /= np.sqrt((true.box_2d[:, 2:] - true.box_2d[:, :2]).prod(axis=1))[:, None]
    errors = errors[wanted[..., 2] > 0]
    parts = {
        "keypoint_median_error": median(errors),
        "keypoints_within_5_percent": ratio((errors < 0.05).sum(), len(errors)),
    }
    if len(lidar):
        parts |= _lidar_parts(meshes.shape, matching, lidar)
    if len(truth) and truth.has_body.all():
        ours = scene.primitives[scene.meshes.node]
        triangles = (scene.meshes.shape * ours.size[:, None])[:, scene.meshes.faces]
        parts |= a3dp_parts(Cars(ours.score, ours.center, ours.rotation, list(triangles)), truth)
    return parts


def fitted_parts(frames: Iterable[Frame]) -> list[dict[str, Part]]:
    """A3DP of our car templates, fitted to each frame's labelled keypoints. No picture is read."""
    bodies, found = [body for body in templates() if body.label == c.CAR], []
    for frame in frames:
        if frame.camera and frame.objects and np.isfinite(frame.objects.keypoints).all():
            pairs = [(fit_pose(row, frame.camera, bodies), row[:, 2].sum()) for row in frame.objects.keypoints]
            fits = [fit for fit, _ in pairs if fit]
            cars = Cars(
                np.array([seen / np.linalg.norm(fit.center) for fit, seen in pairs if fit]),
                np.reshape([fit.center for fit in fits], (-1, 3)),
                np.reshape([fit.rotation for fit in fits], (-1, 3, 3)),
                [fit.body.triangles * fit.body.size for fit in fits],
            )
            found.append(a3dp_parts(cars, frame.objects))
    return found
