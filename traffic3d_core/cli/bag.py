"""`traffic3d bag`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import tyro

from traffic3d_core.cli.console import console, progress_bars
from traffic3d_core.datasets import drives, expecting
from traffic3d_core.datasets.recorded import record
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.simulation.drives import RigName, make_rig, simulated_drive

Source = Literal["kitti-raw", "kitti-tracking", "video", "simulation"]


def bag(
    source: tyro.conf.Positional[Source],
    out: Path,
    path: tyro.conf.Positional[Path | None] = None,
    sequence: str = "0000",
    calib: Path | None = None,
    fov: float | None = None,
    frames: int = 50,
    seed: int = 0,
    rig: RigName = "one",
    mount_heights: tuple[float, ...] = (),
    pitches: tuple[float, ...] = (),
) -> None:
    """Make a ROS 2 bag, with whatever odometry and ground truth the source has.

    Args:
        source: What to make it from.
        path: A raw drive's folder, the tracking set's root, or the video.
        out: The bag's folder, which must not exist.
        sequence: Of the tracking set.
        calib: The video's calibration.
        fov: Or its horizontal field of view, in degrees.
        frames: How many to simulate, for each camera.
        seed: Which street to simulate.
        rig: How many cameras to simulate around the vehicle.
        mount_heights: Theirs in metres, anticlockwise from the front, or one for all. By default 1.6.
        pitches: How far they look down in degrees, likewise. By default 0.
    """

    def moments() -> Iterator[drives.Moment]:
        if source == "simulation":
            yield from simulated_drive(seed, frames, make_rig(rig, mount_heights, pitches))
        elif rig != "one" or mount_heights or pitches:
            raise Traffic3DError("--rig, --mount-heights and --pitches are for the source simulation")
        elif path is None:
            raise Traffic3DError(f"give the path of the {source} source")
        elif source == "video":
            yield from drives.video_moments(path, CameraOptions(calib, fov).calibration())
        else:
            with expecting(source, path):
                yield from (
                    drives.raw_moments(path)
                    if source == "kitti-raw"
                    else drives.tracking_moments(path, sequence.zfill(4))
                )

    with progress_bars() as progress:
        count = record(progress.track(moments(), description="frames"), out)
    console.print(f"wrote {count} frames to {out}")
