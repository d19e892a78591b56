"""Ray casting of a street through any camera."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, cut_off_share
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.solids import Solid
from traffic3d_core.simulation.street import LANE_M, SPEED_MPS, Street, Thing

_FAR_M = 130.0
_PINHOLE = Camera(1, 1, 1, 1, 0, 0)  # its pixels are the slopes of rays
_GRAIN = np.random.default_rng(0).normal(0, 1, (61, 67)).astype(np.float32)
_GRAIN_PER_M = (0.45, 1.9, 8.3, 31.0)


@dataclass(frozen=True, eq=False)
class Shot:
    """A picture and its exact ground truth."""

    rgb: Array
    labels: Array
    depth_m: Array
    objects: Annotations
    ground: Ground
    position: Array
    """Of the vehicle, on the ground, in the street's frame. It faces along the street."""


def _grain(u: Array, v: Array, pixel_m: Array) -> Array:
    """Noise that is fixed to a surface, at places in metres. Detail that is finer than a pixel fades, as in a lens."""
    total = np.zeros(u.shape, np.float32)
    for per_m in _GRAIN_PER_M:
        shown = np.nonzero(pixel_m * per_m < 0.7)
        noise = map_coordinates(_GRAIN, [per_m * u[shown], per_m * v[shown]], order=1, mode="grid-wrap")
        total[shown] += noise * np.minimum(2 - pixel_m[shown] * per_m / 0.35, 1)
    return total


class _Canvas:
    """The picture so far, and its depth buffer."""

    def __init__(self, street: Street, camera: Camera, ground: Ground, position: Array, yaw: float) -> None:
        self.street, self.camera, self.ground, self.position, self.yaw = street, camera, ground, position, yaw
        self.eye = position + (0, 0, ground.height)
        slopes = camera.pixel_rays()
        self._spans = [(slopes[..., axis].min(axis=axis), slopes[..., axis].max(axis=axis)) for axis in (0, 1)]
        self.rays = (slopes @ ground.rotations(np.array([-yaw]))[0]).astype(np.float32)
        self.instance = np.full(slopes.shape[:2], -1)

        rise = self.rays[..., 2]
        self.depth = np.where(rise < -1e-3, ground.height / np.maximum(-rise, 1e-3), np.inf).astype(np.float32)
        x, y = (self.eye[axis] + self.rays[..., axis] * np.minimum(self.depth, 1e3) for axis in (0, 1))
        zone = np.where(np.isinf(self.depth), 3, np.searchsorted((street.kerb_m, street.verge_m), np.abs(y)))
        self.labels = np.array([c.ROAD, c.SIDEWALK, c.TERRAIN, c.SKY], np.uint8)[zone]
        self.rgb = np.array([(street.asphalt,) * 3, (165, 158, 150), (85, 120, 55), (205, 220, 240)], np.float32)[zone]
        is_line = ((np.abs(y) < 0.07) & (x % 9 < 3)) | (np.abs(np.abs(y) - LANE_M) < 0.06)
        self.rgb[(zone < 3) & (is_line | (np.abs(np.abs(y) - street.kerb_m - 0.08) < 0.08))] = 215
        mottle = 1 + street.roughness * _grain(x, y, self.depth / camera.fy / np.sqrt(np.abs(rise) + 1e-3))
        self.rgb *= np.where(
            zone[..., None] < 3, mottle[..., None], 1 - np.clip(rise, 0, 0.5)[..., None] * (1.2, 0.7, 0.1)
        )

    def pose(self, thing: Thing) -> tuple[Array, Array]:
        """The thing's origin and rotation in the optical frame."""
        camera_from_street, rotation = self.ground.rotations(np.array([0, thing.yaw]) - self.yaw)
        return camera_from_street @ (thing.position - self.position) + self.ground.origin, rotation

    def _window(self, thing: Thing, low: Array, high: Array) -> tuple[slice, slice] | None:
        """The rows and columns that can see a box in the thing's frame."""
        origin, rotation = self.pose(thing)
        corners = boxes.corners((origin + rotation @ (low + high) / 2)[None], (high - low)[None], rotation[None])
        outline = boxes.outlines(corners, _PINHOLE)[0]
        columns, rows = (
            np.flatnonzero((most >= outline[axis]) & (least <= outline[axis + 2]))
            for axis, (least, most) in enumerate(self._spans)
        )
        return (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)) if len(rows) * len(columns) else None

    def _local(self, thing: Thing, window: tuple[slice, slice]) -> tuple[Array, Array, Array]:
        """The eye, the window's rays and the sun in the thing's frame."""
        cos, sin = np.cos(thing.yaw), np.sin(thing.yaw)
        turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], np.float32)
        return (self.eye - thing.position) @ turn, self.rays[window] @ turn, self.street.sun @ turn

    def shade(self, thing: Thing) -> None:
        """Darken the ground under a thing."""
        half = (thing.size / 2 + 0.2) * (1, 1, 0)
        if window := self._window(thing, -half, half):
            eye, rays, _ = self._local(thing, window)
            gap = np.abs(eye[:2] + rays[..., :2] * np.minimum(self.depth[window], 1e3)[..., None]) - half[:2]
            self.rgb[window] *= np.clip(1 + 2.5 * gap.max(axis=2), 0.25, 1)[..., None]

    def draw(self, thing: Thing, solid: Solid, instance: int) -> Array:
        """Draw one solid, and return the flat indices of the pixels that it would cover if nothing hid it."""
        window = self._window(thing, solid.vertices.min(axis=0), solid.vertices.max(axis=0))
        if window is None:
            return np.zeros(0, np.int64)
        eye, rays, sun = self._local(thing, window)
        normals = solid.planes[:, :3].astype(np.float32)
        approach = np.tensordot(normals, rays, (1, 2)) + np.float32(1e-9)
        crossing = -(normals @ eye + solid.planes[:, 3]).astype(np.float32)[:, None, None] / approach
        entries = np.where(approach < 0, crossing, -np.inf)
        entry = entries.max(axis=0)
        is_hit = (entry > 0) & (entry < np.where(approach > 0, crossing, np.inf).min(axis=0))
        shown = is_hit & (entry < self.depth[window])
        point, normal = eye + rays[shown] * entry[shown, None], normals[entries[:, shown].argmax(axis=0)]
        self.rgb[window][shown] = (
            _texture(solid, point, entry[shown] / self.camera.fy) * (0.72 + 0.33 * normal @ sun)[:, None]
        )
        self.depth[window][shown], self.labels[window][shown] = entry[shown], solid.label
        self.instance[window][shown] = instance
        row, column = np.nonzero(is_hit)
        return (row + window[0].start) * self.camera.width + column + window[1].start


def _texture(solid: Solid, point: Array, pixel_m: Array) -> Array:
    along, up = point[:, 0] + point[:, 1], point[:, 2]
    grain = _grain(along, up + 0.3 * point[:, 1], pixel_m)
    if solid.label == c.VEGETATION:
        return solid.colour * (1 + 0.22 * grain)[:, None]
    if solid.label == c.BUILDING:
        is_window = (along % 2.6 < 1.2) & (np.abs(up % 3 - 1.8) < 0.75)
        return np.where(is_window[:, None], (55, 65, 80), solid.colour * (1 + 0.035 * grain)[:, None])
    return solid.colour * (0.85 + 0.15 * np.minimum(up, 1.5) + 0.015 * grain)[:, None]


def render(
    street: Street,
    camera: Camera,
    ground: Ground,
    seconds: float = 0.0,
    yaw: float = 0.0,
    offset_m: tuple[float, float] = (0.0, 0.0),
) -> Shot:
    """What a camera mounted over `ground` sees, after driving down the right lane for so long.

    It is turned left by `yaw` radians, and lies `offset_m` ahead and to the left of the vehicle's origin.
    """
    position = np.array([SPEED_MPS * seconds, -LANE_M / 2, 0])
    canvas = _Canvas(street, camera, ground, position + (*offset_m, 0), yaw)
    moved = enumerate(thing.after(seconds) for thing in street.things)
    forward = np.array([np.cos(yaw), np.sin(yaw), 0])
    things = {track: thing for track, thing in moved if -10 < (thing.position - canvas.position) @ forward < _FAR_M}
    users = {track: thing for track, thing in things.items() if c.IS_OBJECT[thing.label]}
    for thing in users.values():
        canvas.shade(thing)
    covers = {track: [canvas.draw(thing, solid, track) for solid in thing.solids] for track, thing in things.items()}
    shown = np.bincount(canvas.instance.ravel() + 1, minlength=len(street.things) + 1)[1:]
    objects = [
        _annotation(canvas, thing, track, np.unique(np.concatenate(covers[track])), shown[track])
        for track, thing in users.items()
        if shown[track] >= 12
    ]
    rgb = cv2.GaussianBlur(np.clip(canvas.rgb, 0, 255).astype(np.uint8), (3, 3), 0.6)
    annotations = Annotations.join([Annotations.from_boxes([], []), *objects])
    return Shot(rgb, canvas.labels, canvas.depth, annotations, ground, position)


def _annotation(canvas: _Canvas, thing: Thing, track: int, pixels: Array, shown: int) -> Annotations:
    row, column = np.divmod(pixels, canvas.camera.width)
    box = np.array([[column.min(), row.min(), column.max(), row.max()]], np.float64)
    origin, rotation = canvas.pose(thing)
    center, size = (origin + rotation[:, 2] * thing.size[2] / 2)[None], thing.size[None]
    truncation = cut_off_share(center, size, rotation[None], canvas.camera)
    occlusion = np.searchsorted((0.1, 0.5), [1 - shown / len(pixels)])
    return Annotations(
        np.array([thing.label]),
        box,
        center,
        size,
        rotation[None],
        truncation,
        occlusion,
        np.array([track]),
        np.array([thing.body]),
    )
