"""Pictures of a scene: over the camera's image, and from above."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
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
from traffic3d_core.scene import Cloud, Node, Scene, graph_dict
from traffic3d_core.temporal.following import Following

_MAX_WIDTH = 1280
_FRONT = (boxes.BOX_EDGES >= 4).all(axis=1)
_VEHICLE, _PERSON, _NOSE, _GRID = (70, 220, 255), (255, 110, 110), (255, 225, 60), (70, 70, 76)
_OBSTACLE, _LEAD, _ALARM, _WHITE = (255, 150, 40), (130, 255, 130), (255, 90, 70), (255, 255, 255)
_IS_BOXED = c.any_of(*c.OBJECTS, c.OBSTACLE)
_FONT, _SURE_MPS, _ALARM_S = cv2.FONT_HERSHEY_SIMPLEX, 3.0, 3.0
_FROM_ABOVE = np.vstack([[24] * 3, 60 + c.COLOURS[:255] * 0.76]).astype(np.uint8)[:, None]  # by label + 1
_SHADES, _TO_SUN = 12, np.array([0.36, -0.8, -0.48])
_AHEAD_M, _BEHIND_M, _MIN_SIDE_PX = 55.0, 3.0, 480


def _line_colour(label: int) -> tuple[int, int, int]:
    return _OBSTACLE if label == c.OBSTACLE else _VEHICLE if c.IS_VEHICLE[label] else _PERSON


def _by_colour(labels: Array) -> Iterator[tuple[tuple[int, int, int], Array]]:
    """Each colour of line, and which of these labels have it."""
    colours = list(map(_line_colour, labels.tolist()))
    return ((colour, np.array([each == colour for each in colours])) for colour in sorted(set(colours)))


def _lines(picture: Array, polylines: Array, colour: tuple[int, int, int], thickness: int = 1) -> None:
    points = np.clip(polylines * 16, -1e6, 1e6).astype(np.int32, order="C")
    cv2.polylines(picture, list(points), False, colour, thickness, cv2.LINE_AA, shift=4)


@lru_cache(maxsize=1024)
def _text_width(text: str, scale: float, thickness: int) -> int:
    return cv2.getTextSize(text, _FONT, scale, thickness)[0][0]


class _Captions:
    """Text on dark plates. One that would cover an earlier one is left out."""

    def __init__(self, picture: Array, height_px: float) -> None:
        self._picture, self._taken = picture, list[tuple[int, int, int, int]]()
        self._line_px, self._thickness = round(1.5 * height_px), 1 + (height_px > 13)
        self._scale = cv2.getFontScaleFromHeight(_FONT, round(height_px * 1.2), self._thickness)

    def add(self, lines: Sequence[str], x: float, bottom: float, colour: tuple[int, int, int] = _WHITE) -> None:
        """Centred on x, and moved as far as it must be to lie in the picture."""
        width = 6 + max(_text_width(line, self._scale, self._thickness) for line in lines)
        height = self._line_px * len(lines) + 2
        x0 = max(0, min(int(x - width / 2), self._picture.shape[1] - width))
        y0 = max(0, min(int(bottom), len(self._picture)) - height)
        x1, y1 = x0 + width, y0 + height
        if any(x0 < right and left < x1 and y0 < below and top < y1 for left, top, right, below in self._taken):
            return
        self._taken.append((x0, y0, x1, y1))
        self._picture[y0:y1, x0:x1] >>= 2
        for index, line in enumerate(lines):
            at = x0 + 3, y0 + round((index + 0.8) * self._line_px)
            cv2.putText(self._picture, line, at, _FONT, self._scale, colour, self._thickness, cv2.LINE_AA)


def _speed(node: Node) -> str:
    """Not of a track that is too new to tell. Without odometry it is relative to us."""
    if not node.velocity or not node.velocity_covariance or sum(node.velocity_covariance[::4]) > _SURE_MPS**2:
        return ""
    return f"{math.hypot(*node.velocity):.0f} m/s{' rel' * (node.velocity_kind == 'relative')}"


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
    rows = np.flatnonzero(_IS_BOXED[scene.primitives.label])
    users, thickness = scene.primitives[rows], 1 + (rgb.shape[1] > 700)
    if not scene.is_metric or not len(users):
        return picture
    if scene.meshes:
        _draw_meshes(picture, camera, scene.mesh_vertices, scene.meshes.faces)
    ends, remains = boxes.visible_edges(boxes.corners(users.center, users.size, users.rotation))
    pixels, is_front = _project(camera, ends), _FRONT & (users.label != c.OBSTACLE)[:, None]
    for colour, has_it in _by_colour(users.label):
        _lines(picture, pixels[remains & ~is_front & has_it[:, None]], colour, thickness)
    _lines(picture, pixels[remains & is_front], _NOSE, thickness)
    captions, ranges_m = (
        _Captions(picture, max(9, rgb.shape[1] / 85)),
        np.hypot(*scene.ground_frame.to_ground(users.center).T[:2]),
    )
    for index in np.argsort(ranges_m):
        node, (x0, y0, x1, _) = scene.nodes[rows[index]], users.box_2d[index] * camera.width / scene.camera.width
        name = f"{node.label} {node.id}" if node.velocity else node.label
        captions.add([name, f"{ranges_m[index]:.0f} m  {_speed(node)}".strip()], (x0 + x1) / 2, y0 - 3)
    return picture


def draw_birds_eye(graph: dict[str, Any], cloud: Cloud, side_px: int) -> Array:
    """A square map of a scene's JSON and cloud, with the camera at the bottom and a ring every 10 m."""
    seen = graph["ground"]
    ground = Ground(np.array(seen["normal"]), seen["height"]) if seen else Ground.from_mounting(0)
    px_per_m = side_px / (_AHEAD_M + _BEHIND_M)
    eye = np.array([side_px / 2, _AHEAD_M * px_per_m])

    def pixels(xyz: Array) -> Array:
        return eye - xyz @ (px_per_m * ground.camera_from_ground[:, 1::-1])

    # Labels are painted, and then coloured. Where points meet the higher one wins, so road users lie over the ground.
    x, y = pixels(cloud.xyz).astype(np.int32).T
    inside = np.flatnonzero((x >= 0) & (x < side_px) & (y >= 0) & (y < side_px))
    inside = inside[np.argsort(cloud.label[inside].astype(np.uint8), kind="stable")]
    labels = np.zeros((side_px, side_px), np.uint8)
    labels[y[inside], x[inside]] = cloud.label[inside] + 1
    picture = cv2.applyColorMap(cv2.dilate(labels, np.ones((2, 2), np.uint8)), _FROM_ABOVE)
    for range_m in range(10, 70, 10):
        cv2.circle(picture, eye.astype(int).tolist(), round(range_m * px_per_m), _GRID, 1, cv2.LINE_AA)
        at = int(4 + max(0, eye[0] - 0.5 * range_m * px_per_m)), int(eye[1] - 0.87 * range_m * px_per_m)
        cv2.putText(picture, f"{range_m} m", at, _FONT, 0.4, (150,) * 3, 1, cv2.LINE_AA)
    if nodes := [node for node in graph["nodes"] if _IS_BOXED[c.LABEL_NAMES.index(node["label"])]]:
        center, size, xyzw = (np.array([node[key] for node in nodes]) for key in ("center", "size", "orientation_xyzw"))
        footprints = pixels(boxes.corners(center, size, Rotation.from_quat(xyzw).as_matrix()))
        kinds, captions = np.array([c.LABEL_NAMES.index(node["label"]) for node in nodes]), _Captions(picture, 8)
        for colour, has_it in _by_colour(kinds):
            _lines(picture, footprints[has_it][:, [4, 0, 2, 6, 4]], colour)
        _lines(picture, footprints[kinds != c.OBSTACLE][:, [4, 6]], _NOSE, 2)
        for node, label, (x, y) in zip(nodes, kinds, footprints.mean(axis=1).tolist(), strict=True):
            if "velocity" in node and 0 < x < side_px and 0 < y < side_px:  # beside it, away from our lane
                captions.add(
                    [str(node["id"])], x + math.copysign(20 + px_per_m, x - eye[0]), y + 7, _line_colour(label)
                )
    cv2.drawMarker(picture, eye.astype(int).tolist(), (255, 255, 255), cv2.MARKER_TRIANGLE_UP, 10)
    return picture


def beside_birds_eye(overlay: Array, graph: dict[str, Any], cloud: Cloud) -> Array:
    """An overlay on the left, and the view from above on the right."""
    (height, width), side_px = overlay.shape[:2], max(_MIN_SIDE_PX, len(overlay))
    picture, top = np.empty((side_px, width + side_px, 3), np.uint8), (side_px - height) // 2
    picture[:top, :width] = picture[top + height :, :width] = 24
    picture[top : top + height, :width], picture[:, width:] = overlay, draw_birds_eye(graph, cloud, side_px)
    return picture


def draw_both(overlay: Array, scene: Scene) -> Array:
    """`beside_birds_eye`, for a scene whose whole JSON nothing else needs."""
    return beside_birds_eye(overlay, graph_dict(scene.nodes, (), scene.ground, scene.is_metric), scene.cloud)


def draw_following(picture: Array, scene: Scene, following: Following) -> None:
    """At the foot of the image in a `beside_birds_eye` picture: the time, our speed, and the vehicle in our path."""
    speed_mps, lead_id, gap_m, headway_s, collision_s = following
    parts: dict[str, Any] = {
        "{:.1f} s": scene.time_s,
        "our speed {:.1f} m/s": speed_mps,
        "ahead: {}": lead_id,
        "gap {:.1f} m": gap_m,
    }
    parts |= {"headway {:.1f} s": headway_s, "collision in {:.1f} s": collision_s}
    parts["cannot see: {}"] = None if scene.health == "ok" else scene.health
    text = "   ".join(form.format(value) for form, value in parts.items() if value is not None)
    is_alarm = scene.health != "ok" or (collision_s is not None and collision_s < _ALARM_S)
    colour = _ALARM if is_alarm else _WHITE if lead_id is None else _LEAD
    _Captions(picture, picture.shape[1] / 120).add([text], 0, len(picture), colour)
