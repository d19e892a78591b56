"""KITTI's odometry layout."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.datasets.drives import PERIOD_NS, START_NS, Moment, Motion
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.label_files import image_size
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.io.images import read_image
from traffic3d_core.io.kitti import read_matrices


def odometry_moments(root: Path, sequence: str) -> Iterator[Moment]:
    """`sequences/SEQUENCE/{image_0,calib.txt}` and `poses/SEQUENCE.txt`, at 10 Hz. The base is at the camera."""
    fx, cx, fy, cy = read_matrices(root / f"sequences/{sequence}/calib.txt")["P0"][[0, 2, 5, 6]].tolist()
    poses, mount = np.loadtxt(root / f"poses/{sequence}.txt").reshape(-1, 3, 4), Ground.from_mounting(0).pose
    for image in sorted(root.glob(f"sequences/{sequence}/image_0/*.png")):
        index = int(image.stem)
        base = mount @ rigid(poses[index, :, :3], poses[index, :, 3]) @ mount.T
        motion = Motion(base[:3, 3], Rotation.from_matrix(base[:3, :3]).as_quat(), np.zeros(3), np.zeros(3), mount)
        frame = Frame(
            f"{sequence}_{image.stem}", partial(read_image, image), Camera(*image_size(image), fx, fy, cx, cy)
        )
        yield Moment(START_NS + index * PERIOD_NS, frame, motion)


def kitti_odometry(root: Path, split: str) -> Iterator[Frame]:
    """`sequences/SEQUENCE/{image_0,calib.txt}` and `poses/SEQUENCE.txt`."""
    for poses in sorted(root.glob("poses/*.txt")):
        if (root / "sequences" / poses.stem).is_dir():
            yield from (moment.frame for moment in odometry_moments(root, poses.stem))
