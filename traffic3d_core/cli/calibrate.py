"""`traffic3d calibrate`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tyro
import yaml

from traffic3d_core.arrays import Array
from traffic3d_core.cli.console import console, errors, needs_extra
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.files import check_replaceable, claimed, write_whole
from traffic3d_core.io.images import read_image
from traffic3d_core.io.inputs import images_in
from traffic3d_core.io.video import read_video

if TYPE_CHECKING:
    from traffic3d_core.offline.self_calibration import SelfCalibration

_MARK = "# Estimated by traffic3d calibrate"


def calibrate(video: tyro.conf.Positional[Path], out: Path) -> None:
    """Find a camera's focal length and distortion from a drive with turns, and write a ROS calibration file.

    Args:
        video: A video, or a folder of its frames.
        out: The YAML file to write, for --calib.
    """
    if not video.exists():
        raise Traffic3DError(f"{video} does not exist")
    with needs_extra("colmap"):
        from traffic3d_core.offline.self_calibration import self_calibrate
    with claimed(out):
        check_replaceable(out, _MARK.encode())
        try:
            with errors.status("finding the turns, and reconstructing them"):
                found = self_calibrate(lambda: _pictures(video))
        except Traffic3DError as error:
            raise Traffic3DError(f"cannot calibrate from {video}: {error}") from error
        write_whole(out, _ros_file(found).encode())
    console.print(f"wrote {out}: {_summary(found)}")


def _pictures(path: Path) -> Iterator[Array]:
    first = None
    for rgb in map(read_image, images_in(path)) if path.is_dir() else (frame.rgb for frame in read_video(path)):
        if (size := f"{rgb.shape[1]}x{rgb.shape[0]}") != (first := first or size):
            raise Traffic3DError(f"its frames are {first} and also {size}, and must be one camera's")
        yield rgb
    if first is None:
        raise Traffic3DError("it holds no image: give a video, or a folder of its frames")


def _summary(found: SelfCalibration) -> str:
    camera = found.camera
    return (
        f"focal length {camera.fx:.0f} ± {found.focal_deviation_px:.0f} px, "
        f"{camera.distortion_model} k1 {camera.distortion[0]:.3f} ± {found.k1_deviation:.3f}, "
        f"from {found.solutions} solutions"
    )


def _ros_file(found: SelfCalibration) -> str:
    """The uncertainty is a comment, since ROS's format has no key for it."""
    camera = found.camera
    matrices = {
        "camera_matrix": camera.matrix,
        "distortion_coefficients": np.array([camera.distortion]),
        "rectification_matrix": np.eye(3),
        "projection_matrix": np.column_stack([camera.matrix, np.zeros(3)]),
    }
    entries: dict[str, object] = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": "camera",
        "distortion_model": camera.distortion_model,
    }
    for name, matrix in matrices.items():
        entries[name] = {"rows": len(matrix), "cols": matrix.shape[1], "data": matrix.round(5).ravel().tolist()}
    header = f"{_MARK}, with one standard deviation:\n# {_summary(found).replace('±', '+-')}\n"
    return header + yaml.safe_dump(entries, default_flow_style=None, sort_keys=False, width=200)
