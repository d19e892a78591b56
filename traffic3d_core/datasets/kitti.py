"""KITTI's object, tracking and semantics layouts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.images import read_image
from traffic3d_core.io.kitti import read_matrices

_TYPES = {
    "Car": c.CAR,
    "Van": c.CAR,
    "Truck": c.TRUCK,
    "Bus": c.BUS,
    "Tram": c.TRAIN,
    "Pedestrian": c.PERSON,
    "Cyclist": c.RIDER,
}
_CITYSCAPES_LABEL_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]
_USUAL_SIZE = (1242, 375)  # for frames that have labels but no picture


def _ids(root: Path, split: str) -> list[str]:
    return (root / "ImageSets" / f"{split}.txt").read_text().split()


def _annotations(rows: list[list[str]], offset_m: Array) -> Annotations:
    values = np.array([row[1:15] for row in rows], np.float64).reshape(-1, 14)
    size = values[:, [9, 8, 7]]
    center = values[:, 10:13] + offset_m
    center[:, 1] -= size[:, 2] / 2  # KITTI gives the middle of the bottom face
    rotation = Ground.from_mounting(0).rotations(-values[:, 13] - np.pi / 2)
    label = np.array([_TYPES.get(row[0], c.UNLABELLED) for row in rows], np.int64)
    return Annotations(label, values[:, 3:7], center, size, rotation, values[:, 0], values[:, 1])


def _scan(path: Path, matrices: dict[str, Array], offset_m: Array) -> Array:
    rectify = matrices.get("R0_rect", matrices.get("R_rect", np.eye(3))).reshape(3, 3)
    camera_from_lidar = rectify @ matrices["Tr_velo_to_cam" if "Tr_velo_to_cam" in matrices else "Tr_velo_cam"].reshape(
        3, 4
    )
    xyz = np.fromfile(path, np.float32).reshape(-1, 4)[:, :3]
    return xyz @ camera_from_lidar[:, :3].T + camera_from_lidar[:, 3] + offset_m


def _frame(name: str, image: Path, calibration: Path, rows: list[list[str]], scan: Path) -> Frame:
    matrices = read_matrices(calibration)
    p = matrices["P2"].reshape(3, 4)
    offset_m = np.linalg.solve(p[:, :3], p[:, 3])  # labels are in camera 0's frame, and pictures are camera 2's
    width, height = _USUAL_SIZE
    if image.exists():
        with Image.open(image) as header:
            width, height = header.size
    return Frame(
        name,
        partial(read_image, image),
        Camera(width, height, p[0, 0], p[1, 1], p[0, 2], p[1, 2]),
        _annotations(rows, offset_m),
        points=partial(_scan, scan, matrices, offset_m) if scan.exists() else None,
    )


def _rows(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines() if line.strip()]


def kitti_object(root: Path, split: str) -> Iterator[Frame]:
    """`ImageSets/SPLIT.txt` and `training/{image_2,calib,label_2,velodyne}`."""
    data = root / "training"
    for name in _ids(root, split):
        rows = _rows(data / f"label_2/{name}.txt")
        yield _frame(
            name, data / f"image_2/{name}.png", data / f"calib/{name}.txt", rows, data / f"velodyne/{name}.bin"
        )


def kitti_tracking(root: Path, split: str) -> Iterator[Frame]:
    """`ImageSets/SPLIT.txt` and `training/{image_02,calib,label_02,velodyne}`."""
    data = root / "training"
    for drive in _ids(root, split):
        rows = defaultdict(list)
        for row in _rows(data / f"label_02/{drive}.txt"):
            rows[int(row[0])].append(row[2:])
        for image in sorted(data.glob(f"image_02/{drive}/*.png")):
            scan = data / f"velodyne/{drive}/{image.stem}.bin"
            yield _frame(f"{drive}_{image.stem}", image, data / f"calib/{drive}.txt", rows[int(image.stem)], scan)


def _train_ids(path: Path) -> Array:
    table = np.full(256, c.UNLABELLED, np.uint8)
    table[_CITYSCAPES_LABEL_IDS] = range(len(c.NAMES))
    return table[np.asarray(Image.open(path))]


def kitti_semantics(root: Path, split: str) -> Iterator[Frame]:
    """`ImageSets/SPLIT.txt` and `training/{image_2,semantic}`."""
    for name in _ids(root, split):
        image, labels = (root / f"training/{folder}/{name}.png" for folder in ("image_2", "semantic"))
        yield Frame(name, partial(read_image, image), labels=partial(_train_ids, labels))
