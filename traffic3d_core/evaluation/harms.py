"""Frames made worse on purpose: a camera that cannot see, and one that is tilted up."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.evaluation.objects import GROUPS, Matching
from traffic3d_core.evaluation.statistics import Part, share
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.scene import Scene

LOW_HORIZON = 0.67
_BLUR, _COVERED = 0.012, 0.8  # shares of the picture's width, and of its area
_LEAST_PATCH_PX = 48
_IS_WALL = c.any_of(c.BUILDING, c.WALL)
See = Callable[[Array, Camera], Scene]


def _noisy(picture: Array, rng: np.random.Generator) -> Array:
    return np.clip(picture + 2 * rng.standard_normal(picture.shape, np.float32), 0, 255).astype(np.uint8)


def _covered(rgb: Array, rng: np.random.Generator) -> Array:
    """Something dark and out of focus, from any side."""
    (height, width), angle = rgb.shape[:2], rng.uniform(0, 2 * np.pi)
    along = np.cos(angle) * np.linspace(0, 1, width) + np.sin(angle) * np.linspace(0, 1, height)[:, None]
    opacity = np.clip(1 + (np.quantile(along[::4, ::4], _COVERED) - along) / 0.04, 0, 1)[..., None]
    cover = cv2.resize(rng.uniform(10, 70, 3) * rng.uniform(0.6, 1.4, (3, 4, 1)), (width, height))
    return _noisy(opacity * cover + (1 - opacity) * rgb, rng)


def _clock(rgb: Array, rng: np.random.Generator) -> Array:
    picture, (height, width) = _noisy(np.full_like(rgb, 3), rng), rgb.shape[:2]
    text = "2024/05/{:02d} {:02d}:{:02d}:{:02d}  {} km/h".format(*rng.integers(1, 24, 5))
    corner = (width // 40, round(height * rng.choice([0.08, 0.96])))
    cv2.putText(picture, text, corner, cv2.FONT_HERSHEY_SIMPLEX, width / 1280, (255, 255, 255), 2)
    return picture


def _filled(rgb: Array, is_surface: Array, rng: np.random.Generator) -> Array | None:
    """The largest patch of a surface that has the picture's shape, enlarged to fill it."""
    height, width = rgb.shape[:2]
    square = cv2.resize(is_surface.astype(np.uint8), (256, 256), interpolation=cv2.INTER_NEAREST)
    room = cv2.distanceTransform(np.pad(square, 1), cv2.DIST_C, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(room.argmax(), room.shape)
    half = (room.max() - 0.5) * np.array([-1, 1])
    (x0, x1), (y0, y1) = ((np.add(at, half) + 0.5) * side / 256 for at, side in ((column, width), (row, height)))
    if x1 - x0 < _LEAST_PATCH_PX:
        return None
    patch = rgb[round(y0) : round(y1), round(x0) : round(x1)]
    return _noisy(cv2.resize(patch, (width, height), interpolation=cv2.INTER_CUBIC), rng)


def harmed(rgb: Array, camera: Camera, labels: Array, seed: int) -> Iterator[tuple[str, Array, Camera]]:
    """Each harm's name, picture and camera. A wall or a bumper is left out where `labels` show none to enlarge."""
    rng = np.random.default_rng(seed)
    yield "blurred", _noisy(cv2.GaussianBlur(rgb, (0, 0), _BLUR * camera.width), rng), camera
    yield "upside_down", cv2.rotate(rgb, cv2.ROTATE_180), camera
    turned = Camera(camera.height, camera.width, camera.fy, camera.fx, (camera.height - 1) / 2, (camera.width - 1) / 2)
    yield "sideways", np.ascontiguousarray(np.rot90(rgb, rng.choice([1, 3]))), turned
    yield "mostly_covered", _covered(rgb, rng), camera
    yield "black_but_for_a_clock", _clock(rgb, rng), camera
    for name, is_surface in (("filled_by_a_wall", _IS_WALL), ("filled_by_a_bumper", c.IS_VEHICLE)):
        if (picture := _filled(rgb, is_surface[labels], rng)) is not None:
            yield name, picture, camera


def harm_parts(see: See, frame: Frame, rgb: Array, camera: Camera) -> dict[str, Part]:
    """Whether the frame clears any ground: as it is, and under each harm."""
    plain = see(rgb, camera)
    pictures = harmed(rgb, camera, plain.labels, zlib.crc32(frame.name.encode()))
    scenes = {"unharmed": plain} | {name: see(picture, lens) for name, picture, lens in pictures}
    return {f"frames_that_clear_ground/{name}": share(len(scene.free_ground) > 0, 1) for name, scene in scenes.items()}


def low_horizon_parts(see: See, frame: Frame, rgb: Array, camera: Camera) -> dict[str, Part]:
    """Recall of the cars that stay whole when the bottom is cut off until the principal point is 67% down."""
    if frame.objects is None:
        return {}
    rows = min(round((camera.cy + 0.5) / LOW_HORIZON), camera.height)
    is_cut = frame.objects.box_2d[:, 3] >= rows - 1
    truth = replace(frame.objects, truncation=np.where(is_cut, 1, frame.objects.truncation))
    scenes = {"uncropped": see(rgb, camera), "low_horizon": see(rgb[:rows], replace(camera, height=rows))}
    matchings = {name: Matching(scene.primitives, truth, GROUPS["car"]) for name, scene in scenes.items()}
    return {f"whole_car_recall/{name}": share(m.found, m.wanted) for name, m in matchings.items()}


TRIALS = {"harms": harm_parts, "low-horizon": low_horizon_parts}
