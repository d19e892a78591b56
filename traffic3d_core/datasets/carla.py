"""Captures from CARLA's RGB, semantic and depth cameras."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import LABEL_SETS, Frame, points_from_depth
from traffic3d_core.datasets.label_files import image_size, label_table
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.io.images import read_image
from traffic3d_core.io.inputs import images_in

OLD_CARLA_CLASSES: dict[str, tuple[int, ...]] = {name: (label,) for label, name in enumerate(c.NAMES[: c.RIDER])} | {
    "vehicle": (c.CAR, c.TRUCK, c.BUS, c.TRAIN)
}
_VEHICLE = LABEL_SETS.index(OLD_CARLA_CLASSES["vehicle"])
# Road markings have a tag of their own. Since 0.9.14 the tags from 1 are Cityscapes' classes, in order.
_NEW_TAGS = label_table([*enumerate(range(len(c.NAMES)), start=1), (24, c.ROAD)])
_OLD_TAGS = label_table(
    {1: c.BUILDING, 2: c.FENCE, 4: c.PERSON, 5: c.POLE, 6: c.ROAD, 7: c.ROAD, 8: c.SIDEWALK, 9: c.VEGETATION}.items()
    | {10: _VEHICLE, 11: c.WALL, 12: c.SIGN, 13: c.SKY, 18: c.LIGHT, 22: c.TERRAIN}.items()
)
_PALETTE = {tuple(c.COLOURS[label].tolist()): label for label in range(len(c.NAMES))}
_PALETTE |= {(157, 234, 50): c.ROAD, (100, 40, 40): c.FENCE, (145, 170, 100): c.TERRAIN}
_FAR_PLANE_M = 1000.0


def _labels(path: Path, tags: Array) -> Array:
    """Raw tags are in the red channel alone. CARLA's palette converter fills all three."""
    rgb = read_image(path)
    if not rgb[..., 1:].any():
        return tags[rgb[..., 0]]
    packed, labels = rgb @ np.array([1 << 16, 1 << 8, 1]), np.full(rgb.shape[:2], c.UNLABELLED, np.uint8)
    for (red, green, blue), label in _PALETTE.items():
        labels[packed == red << 16 | green << 8 | blue] = _VEHICLE if label == c.CAR and tags is _OLD_TAGS else label
    return labels


def _points(path: Path, camera: Camera) -> Array:
    return points_from_depth(read_image(path) @ np.array([1, 1 << 8, 1 << 16]) * (_FAR_PLANE_M / (2**24 - 1)), camera)


def _frames(root: Path, tags: Array) -> Iterator[Frame]:
    has_camera = (root / "depth").is_dir() or (root / "fov.txt").exists()
    fov_deg = float((root / "fov.txt").read_text(encoding="utf-8-sig")) if has_camera else None
    for image in images_in(root / "rgb"):
        camera = Camera.from_fov(*image_size(image), fov_deg) if fov_deg else None
        labels, depth = (root / folder / f"{image.stem}.png" for folder in ("semantic", "depth"))
        yield Frame(
            image.stem,
            partial(read_image, image),
            camera,
            labels=partial(_labels, labels, tags) if labels.exists() else None,
            points=partial(_points, depth, camera) if camera and depth.exists() else None,
        )


def carla(root: Path, split: str) -> Iterator[Frame]:
    """`rgb/NAME.*`, `semantic/NAME.png`, and `depth/NAME.png` with the sensor's fov in `fov.txt`; from 0.9.14 on."""
    return _frames(root, _NEW_TAGS)


def old_carla(root: Path, split: str) -> Iterator[Frame]:
    """`rgb/NAME.*`, `semantic/NAME.png`, and `depth/NAME.png` with the sensor's fov in `fov.txt`; before 0.9.14."""
    return _frames(root, _OLD_TAGS)
