"""KITTI's raw layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, Frame, cut_off_share
from traffic3d_core.datasets.kitti import TYPES, Rig
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.kitti import read_matrices


def raw_rig(drive: Path) -> Rig:
    """From the calibration of the drive's day, which lies beside it."""
    names = ("cam_to_cam", "velo_to_cam", "imu_to_velo")
    cameras, lidar, imu = (read_matrices(drive.resolve().parent / f"calib_{name}.txt") for name in names)
    links = (np.column_stack([link["R"].reshape(3, 3), link["T"]]) for link in (lidar, imu))
    return Rig(cameras["P_rect_02"], cameras["R_rect_00"], *links)


def _tracklets(path: Path) -> dict[int, list[list[float]]]:
    """By frame, rows of track, label, size, the bottom's middle and the yaw in the LiDAR's frame, and occlusion."""
    by_frame = defaultdict(list)
    for track, item in enumerate(ElementTree.parse(path).iterfind("tracklets/item")):
        label = TYPES.get(item.findtext("objectType", ""), c.UNLABELLED)
        size = [float(item.findtext(name, "")) for name in "lwh"]
        for index, pose in enumerate(item.iterfind("poses/item"), start=int(item.findtext("first_frame", ""))):
            by_frame[index].append(
                [track, label, *size, *(float(pose.findtext(k, "")) for k in ("tx", "ty", "tz", "rz", "occlusion"))]
            )
    return by_frame


def _annotations(rows: Array, rig: Rig, camera: Camera) -> Annotations:
    size, yaw, (turn, shift) = rows[:, 2:5], rows[:, 8], np.split(rig.camera_from_lidar[:3], [3], axis=1)
    center = (rows[:, 5:8] + size * (0, 0, 0.5)) @ turn.T + shift[:, 0]
    level = Ground.from_mounting(0)
    rotation = level.rotations(level.azimuths(np.column_stack([np.cos(yaw), np.sin(yaw), 0 * yaw]) @ turn.T))
    box_2d = boxes.clip(boxes.outlines(boxes.corners(center, size, rotation), camera), camera)
    truncation, (track, label) = cut_off_share(center, size, rotation, camera), rows[:, :2].T.astype(np.int64)
    return Annotations(label, box_2d, center, size, rotation, truncation, rows[:, 9], track)[truncation < 1]


def raw_drive(drive: Path) -> Iterator[Frame]:
    """The frames of one drive, named DRIVE_NUMBER."""
    rig, tracklets = raw_rig(drive), drive / "tracklet_labels.xml"
    by_frame = _tracklets(tracklets) if tracklets.exists() else None
    for image in sorted(drive.glob("image_02/data/*.png")):
        frame = rig.frame(f"{drive.name}_{image.stem}", image, drive / f"velodyne_points/data/{image.stem}.bin")
        if by_frame is not None and frame.camera:
            frame = replace(
                frame, objects=_annotations(np.reshape(by_frame[int(image.stem)], (-1, 10)), rig, frame.camera)
            )
        yield frame


def raw_drives(root: Path) -> list[Path]:
    """The drives' folders in the whole set, a date or a drive."""
    return sorted(path.parent for depth in ("", "*/", "*/*/") for path in root.resolve().glob(f"{depth}image_02"))


def kitti_raw(root: Path, split: str) -> Iterator[Frame]:
    """`DATE/calib_*.txt` and `DATE/DRIVE_sync/{image_02,velodyne_points,tracklet_labels.xml}`; or a date or drive."""
    for drive in raw_drives(root):
        yield from raw_drive(drive)
