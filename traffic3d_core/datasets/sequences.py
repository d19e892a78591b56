"""The drives of the layouts that have them, with their times and odometry."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from traffic3d_core.datasets import Layout, expecting
from traffic3d_core.datasets.drives import Moment, raw_moments, tracking_moments
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.kitti_odometry import odometry_moments
from traffic3d_core.datasets.kitti_raw import raw_drives


def _raw_moments(root: Path, sequence: str) -> Iterator[Moment]:
    return raw_moments(next(drive for drive in raw_drives(root) if drive.name == sequence))


SEQUENCES = {"kitti-tracking": tracking_moments, "kitti-raw": _raw_moments, "kitti-odometry": odometry_moments}
"""Their frames are named SEQUENCE_NUMBER, and their objects keep their tracks from frame to frame."""


def sequence_of(frame: Frame) -> str:
    """For a frame of one of those layouts."""
    return frame.name.rpartition("_")[0]


def load_drives(layout: Layout, root: Path, frames: Sequence[Frame]) -> dict[str, list[Moment]]:
    """The moments of these frames, by sequence."""
    names = {frame.name for frame in frames}
    with expecting(layout, root):
        return {
            sequence: [moment for moment in SEQUENCES[layout](root, sequence) if moment.frame.name in names]
            for sequence in dict.fromkeys(map(sequence_of, frames))
        }
