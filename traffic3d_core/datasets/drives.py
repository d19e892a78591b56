"""Frames in time, with the vehicle's motion: what `traffic3d bag` records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.kitti import Rig, tracking_sequence
from traffic3d_core.datasets.kitti_raw import raw_drive, raw_rig
from traffic3d_core.io.calibration import Calibration, FieldOfView
from traffic3d_core.io.video import read_video

START_NS, PERIOD_NS = 10**9, 10**8  # for sources with no clock. ROS takes time zero to mean "unset"
_EARTH_RADIUS_M = 6_378_137


@dataclass(frozen=True, eq=False)
class Motion:
    """Of the vehicle's `base_link`, whose axes are forward, left and up."""

    position: Array
    orientation_xyzw: Array
    """These two are in the `odom` frame."""
    linear: Array
    angular: Array
    """These two are along its own axes."""
    base_from_camera: Array


@dataclass(frozen=True, eq=False)
class Moment:
    """A frame, when it was taken, and how the vehicle then moved."""

    time_ns: int
    frame: Frame
    motion: Motion | None = None
    camera: str = "camera"
    """Which of a rig's took it."""


def _motions(oxts: Array, rig: Rig) -> list[Motion]:
    """From rows of the GPS unit's values. `odom` is east, north and up from the first."""
    latitude, longitude = np.radians(oxts[:, :2].T)
    mercator = np.column_stack([longitude, np.log(np.tan(np.pi / 4 + latitude / 2))])
    position = np.column_stack([_EARTH_RADIUS_M * np.cos(latitude[0]) * mercator, oxts[:, 2]])
    rows = zip(
        position - position[0],
        Rotation.from_euler("xyz", oxts[:, 3:6]).as_quat(),
        oxts[:, 8:11],
        oxts[:, 20:23],
        strict=True,
    )
    return [Motion(*row, rig.imu_from_camera) for row in rows]


def _moments(frames: Iterable[Frame], times_ns: list[int] | None, motions: dict[int, Motion]) -> Iterator[Moment]:
    for frame in frames:
        index = int(frame.name.rpartition("_")[2])
        yield Moment(times_ns[index] if times_ns else START_NS + index * PERIOD_NS, frame, motions.get(index))


def raw_moments(drive: Path) -> Iterator[Moment]:
    """A KITTI raw drive."""
    clock, oxts = drive / "image_02/timestamps.txt", sorted(drive.glob("oxts/data/*.txt"))
    times_ns = (
        np.array(clock.read_text().strip().splitlines(), "datetime64[ns]").astype(np.int64).tolist()
        if clock.exists()
        else None
    )
    motions = _motions(np.array([np.loadtxt(path) for path in oxts]), raw_rig(drive)) if oxts else []
    return _moments(
        raw_drive(drive), times_ns, {int(path.stem): motion for path, motion in zip(oxts, motions, strict=True)}
    )


def tracking_moments(root: Path, sequence: str) -> Iterator[Moment]:
    """A KITTI tracking sequence, at its nominal 10 Hz."""
    oxts, rig = root / f"training/oxts/{sequence}.txt", Rig.read(root / f"training/calib/{sequence}.txt")
    motions = _motions(np.loadtxt(oxts, ndmin=2), rig) if oxts.exists() else []
    return _moments(tracking_sequence(root, sequence), None, dict(enumerate(motions)))


def video_moments(path: Path, calibration: Calibration | FieldOfView) -> Iterator[Moment]:
    """A video."""
    for frame in read_video(path):
        yield Moment(
            START_NS + round(frame.time_s * 1e9), Frame(str(frame.number), frame.rgb.view, frame.camera(calibration))
        )
