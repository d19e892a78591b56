"""KITTI's object, tracking and semantics layouts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, Frame, cut_off_share
from traffic3d_core.datasets.label_files import CITYSCAPES_IDS, image_size, read_labels
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.images import read_image
from traffic3d_core.io.kitti import read_matrices

TYPES = {
    "Car": c.CAR,
    "Van": c.CAR,
    "Truck": c.TRUCK,
    "Bus": c.BUS,
    "Tram": c.TRAIN,
    "Pedestrian": c.PERSON,
    "Cyclist": c.RIDER,
}
_USUAL_SIZE = (1242, 375)  # for frames that have labels but no picture


def _rigid(rows: Array) -> Array:
    return np.vstack([rows.reshape(3, 4), (0, 0, 0, 1)])


@dataclass(frozen=True, eq=False)
class Rig:
    """KITTI's sensors, as the left colour camera sees them."""

    projection: Array
    rectification: Array
    reference_from_lidar: Array
    lidar_from_imu: Array

    @classmethod
    def read(cls, path: Path) -> Rig:
        """From an object or tracking file, which spell the same matrices differently."""
        found = {name.replace("_to_", "_").replace("R0", "R"): value for name, value in read_matrices(path).items()}
        return cls(found["P2"], found["R_rect"], found["Tr_velo_cam"], found.get("Tr_imu_velo", np.eye(3, 4)))

    @property
    def offset_m(self) -> Array:
        """Labels are in the reference camera's frame, which is this far from the colour camera's."""
        p = self.projection.reshape(3, 4)
        return np.linalg.solve(p[:, :3], p[:, 3])

    @property
    def camera_from_lidar(self) -> Array:
        """4×4."""
        return _rigid(np.column_stack([self.rectification.reshape(3, 3), self.offset_m])) @ _rigid(
            self.reference_from_lidar
        )

    @property
    def imu_from_camera(self) -> Array:
        """4×4."""
        return np.linalg.inv(self.camera_from_lidar @ _rigid(self.lidar_from_imu))

    def _points(self, scan: Path) -> Array:
        matrix = self.camera_from_lidar
        return np.fromfile(scan, np.float32).reshape(-1, 4)[:, :3] @ matrix[:3, :3].T + matrix[:3, 3]

    def frame(self, name: str, image: Path, scan: Path) -> Frame:
        """A frame with its camera and, if the scan exists, its points."""
        fx, cx, fy, cy = self.projection[[0, 2, 5, 6]].tolist()
        camera = Camera(*(image_size(image) if image.exists() else _USUAL_SIZE), fx, fy, cx, cy)
        return Frame(
            name, partial(read_image, image), camera, points=partial(self._points, scan) if scan.exists() else None
        )


def _ids(root: Path, split: str, pattern: str) -> list[str]:
    """The official download has no `ImageSets`, and is then one split."""
    if (root / "ImageSets").is_dir():
        return (root / f"ImageSets/{split}.txt").read_text(encoding="utf-8-sig").split()
    return sorted(path.stem for path in root.glob(f"training/{pattern}"))


def _rows(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def _annotations(rows: list[list[str]], tracks: Iterable[int], rig: Rig) -> Annotations:
    values = np.array([row[1:15] for row in rows], np.float64).reshape(len(rows), 14)
    size = values[:, [9, 8, 7]]
    center = values[:, 10:13] + rig.offset_m
    center[:, 1] -= size[:, 2] / 2  # KITTI gives the middle of the bottom face
    rotation = Ground.from_mounting(0).rotations(-values[:, 13] - np.pi / 2)
    label = np.array([TYPES.get(row[0], c.UNLABELLED) for row in rows], np.int64)
    return Annotations(
        label, values[:, 3:7], center, size, rotation, values[:, 0], values[:, 1], np.fromiter(tracks, int)
    )


def kitti_object(root: Path, split: str) -> Iterator[Frame]:
    """`training/{image_2,calib,label_2,velodyne}`, and `ImageSets/SPLIT.txt` if it has splits."""
    data = root / "training"
    for name in _ids(root, split, "label_2/*.txt"):
        image, calibration = data / f"image_2/{name}.png", data / f"calib/{name}.txt"
        rows = _rows(data / f"label_2/{name}.txt")
        if not image.exists() and not calibration.exists():  # a stray label file costs only its own frame
            yield Frame(name, partial(read_image, image), objects=Annotations.from_boxes([], []))
            continue
        rig = Rig.read(calibration)
        frame = rig.frame(name, image, data / f"velodyne/{name}.bin")
        yield replace(frame, objects=_annotations(rows, range(len(rows)), rig))


def tracking_sequence(root: Path, sequence: str) -> Iterator[Frame]:
    """The frames of one tracking sequence, named SEQUENCE_NUMBER."""
    data, by_frame = root / "training", defaultdict(list)
    rig = Rig.read(data / f"calib/{sequence}.txt")
    for row in _rows(data / f"label_02/{sequence}.txt"):
        by_frame[int(row[0])].append(row)
    for image in sorted(data.glob(f"image_02/{sequence}/*.png")):
        frame = rig.frame(f"{sequence}_{image.stem}", image, data / f"velodyne/{sequence}/{image.stem}.bin")
        rows = by_frame[int(image.stem)]
        found = _annotations([row[2:] for row in rows], (int(row[1]) for row in rows), rig)
        assert frame.camera is not None
        # These labels give truncation as a level, where the others give a share.
        yield replace(
            frame,
            objects=replace(found, truncation=cut_off_share(found.center, found.size, found.rotation, frame.camera)),
        )


def kitti_tracking(root: Path, split: str) -> Iterator[Frame]:
    """`training/{image_02,calib,label_02,velodyne}`, and `ImageSets/SPLIT.txt` if it has splits."""
    for sequence in _ids(root, split, "label_02/*.txt"):
        yield from tracking_sequence(root, sequence)


def kitti_semantics(root: Path, split: str) -> Iterator[Frame]:
    """`training/{image_2,semantic}`, and `ImageSets/SPLIT.txt` if it has splits."""
    for name in _ids(root, split, "semantic/*.png"):
        image, labels = (root / f"training/{folder}/{name}.png" for folder in ("image_2", "semantic"))
        yield Frame(name, partial(read_image, image), labels=partial(read_labels, labels, CITYSCAPES_IDS))
