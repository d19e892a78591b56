"""Pictures of a scene: over the camera's image, and from above."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.view import halve
from traffic3d_core.scene import Cloud, Scene

_MAX_WIDTH = 1280
_FRONT = (boxes.BOX_EDGES >= 4).all(axis=1)
_VEHICLE, _PERSON, _NOSE, _GRID = (70, 220, 255), (255, 110, 110), (255, 225, 60), (70, 70, 76)
_SHADES, _TO_SUN = 12, np.array([0.36, -0.8, -0.48])
_AHEAD_M, _BEHIND_M, _MIN_SIDE_PX = 55.0, 3.0, 480


def _line_colour(label: int) -> tuple[int, int, int]:
    return _VEHICLE if c.IS_VEHICLE[label] else _PERSON


def _lines(picture: Array, polylines: Array, colour: tuple[int, int, int], thickness: int = 1) -> None:
    points = np.clip(polylines * 16, -1e6, 1e6).astype(np.int32, order="C")
    cv2.polylines(picture, list(points), False, colour, thickness, cv2.LINE_AA, shift=4)


def _text(picture: Array, text: str, x: float, y: float, colour: tuple[int, int, int] = (255, 255, 255)) -> None:
    for offset, ink in ((1, (0, 0, 0)), (0, colour)):
        cv2.putText(
            picture, text, (int(x) + offset, int(y) + offset), cv2.FONT_HERSHEY_SIMPLEX, 0.4, ink, 1, cv2.LINE_AA
        )


def _project(camera: Camera, xyz: Array) -> Array:
    if camera.distortion:  # a lens model means nothing outside its picture
        limits = 1.2 * np.abs(camera.rays(np.array([[0, camera.cy], [camera.cx, 0]]))[:, :2]).max(axis=0) * xyz[..., 2:]
        xyz = np.concatenate([np.clip(xyz[..., :2], -limits, limits), xyz[..., 2:]], axis=-1)
    return camera.project(xyz)


def _draw_meshes(picture: Array, camera: Camera, all_vertices: Array, faces: Array) -> None:
    """Farthest first, each as its triangles that face the camera, in a few shades."""
    painted = picture.copy()
    for vertices in sorted(all_vertices, key=lambda vertices: -vertices[:, 2].mean()):
        a, b, other = corners = vertices[faces.T]
        normals = np.cross(b - a, other - a)
        is_shown = ((normals * a).sum(axis=1) < 0) & (corners[..., 2] > 0.3).all(axis=0)
        shade = np.rint(_SHADES / 2 * (1 + normals @ _TO_SUN / (np.linalg.norm(normals, axis=1) + 1e-12)))
        pixels = np.clip(16 * _project(camera, np.maximum(vertices, (-np.inf, -np.inf, 0.3))), -1e6, 1e6).astype(
            np.int32
        )
        for level in np.unique(shade[is_shown]):
            colour = (np.array(_VEHICLE) * level / _SHADES).tolist()
            cv2.fillPoly(painted, pixels[faces[is_shown & (shade == level)]], colour, shift=4)
    cv2.addWeighted(painted, 0.7, picture, 0.3, 0, picture)


def draw_overlay(rgb: Array, scene: Scene) -> Array:
    """The image, halved to 1280 px wide or less, with its labels and each road user's box. Fronts are yellow."""
    while rgb.shape[1] > _MAX_WIDTH:
        rgb = halve(rgb)
    camera = scene.camera.resized(rgb.shape[1], rgb.shape[0])
    tint = cv2.resize(c.COLOURS.take(scene.pictures.coarse_labels(), axis=0), rgb.shape[1::-1])
    picture = cv2.addWeighted(rgb, 0.65, tint, 0.35, 0)
    users = scene.primitives[c.IS_OBJECT[scene.primitives.label]]
    if not scene.is_metric or not len(users):
        return picture
    if scene.meshes:
        _draw_meshes(picture, camera, scene.mesh_vertices, scene.meshes.faces)
    ends, remains = boxes.visible_edges(boxes.corners(users.center, users.size, users.rotation))
    for index, pixels in enumerate(_project(camera, ends)):
        _lines(picture, pixels[remains[index] & ~_FRONT], _line_colour(users.label[index]))
        _lines(picture, pixels[remains[index] & _FRONT], _NOSE)
    for label, center, box in zip(
        users.label, users.center, users.box_2d * camera.width / scene.camera.width, strict=True
    ):
        if box[3] - box[1] >= 24:
            _text(picture, f"{c.NAMES[label]} {np.linalg.norm(center):.0f} m", box[0], max(box[1] - 5, 10))
    return picture


def draw_birds_eye(graph: dict[str, Any], cloud: Cloud, side_px: int) -> Array:
    """A square map of a scene's JSON and cloud, with the camera at the bottom and a ring every 10 m."""
    seen = graph["ground"]
    ground = Ground(np.array(seen["normal"]), seen["height"]) if seen else Ground.from_mounting(0)
    px_per_m = side_px / (_AHEAD_M + _BEHIND_M)
    eye = np.array([side_px / 2, _AHEAD_M * px_per_m])

    def pixels(xyz: Array) -> Array:
        return eye - ground.to_ground(xyz)[..., 1::-1] * px_per_m

    picture = np.full((side_px, side_px, 3), 24, np.uint8)
    for range_m in range(10, 70, 10):
        cv2.circle(picture, eye.astype(int).tolist(), round(range_m * px_per_m), _GRID, 1, cv2.LINE_AA)
        _text(
            picture,
            f"{range_m} m",
            4 + max(0, eye[0] - 0.5 * range_m * px_per_m),
            eye[1] - 0.87 * range_m * px_per_m,
            (150,) * 3,
        )
    order = np.argsort(cloud.label, kind="stable")  # ground first, road users on top
    x, y = pixels(cloud.xyz[order]).astype(np.int64).T
    inside = (x >= 0) & (x < side_px - 1) & (y >= 0) & (y < side_px - 1)
    x, y, colours = x[inside], y[inside], 60 + (cloud.rgb[order][inside] * 0.76).astype(np.uint8)
    for down, right in np.ndindex(2, 2):
        picture[y + down, x + right] = colours
    for node in graph["nodes"]:
        if c.IS_OBJECT[label := c.NAMES.index(node["label"])]:
            rotation = Rotation.from_quat([node["orientation_xyzw"]]).as_matrix()
            corners = pixels(boxes.corners(np.array([node["center"]]), np.array([node["size"]]), rotation))
            _lines(picture, corners[:, [4, 0, 2, 6]], _line_colour(label))
            _lines(picture, corners[:, [4, 6]], _NOSE, 2)
    cv2.drawMarker(picture, eye.astype(int).tolist(), (255, 255, 255), cv2.MARKER_TRIANGLE_UP, 10)
    return picture


def beside_birds_eye(overlay: Array, graph: dict[str, Any], cloud: Cloud) -> Array:
    """An overlay on the left, and the view from above on the right."""
    spare = max(0, _MIN_SIDE_PX - len(overlay))
    left = cv2.copyMakeBorder(overlay, spare // 2, spare - spare // 2, 0, 0, cv2.BORDER_CONSTANT, value=(24,) * 3)
    return np.hstack([left, draw_birds_eye(graph, cloud, len(left))])
