"""Calibration files: which one to read, and KITTI's text."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import yaml

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration import Calibration, FieldOfView
from traffic3d_core.io.calibration_keys import calibration_from_entries, parse_entries
from traffic3d_core.io.kitti import parse_matrices

_MAX_BYTES = 1 << 20
_FORMATS = "ROS, OpenCV, Kalibr, ORB-SLAM, Autoware and KITTI files"


@dataclass(frozen=True)
class CameraOptions:
    """What the user says about the camera."""

    calib: Path | None = None
    """A calibration file, or FILE#NAME for one of its cameras; or for images, a folder with a KITTI file for each."""
    fov: float | None = None
    """The horizontal field of view in degrees, if there is no calibration."""
    rectified: bool = False
    """The images are already undistorted, so the projection matrix describes them."""
    mount_height: float | None = None
    """Of the camera above the road, in metres. Without it, scale comes from the scene."""
    image_topic: str | None = None
    """In a bag with several cameras."""
    camera_info_topic: str | None = None
    """In a bag, if it is not beside the image topic."""
    odom_topic: str | None = None
    """In a bag with several Odometry topics."""
    mount_pose: tuple[float, float, float] | None = None
    """The camera's x and y in metres and its yaw in degrees, in the odometry's child frame, in place of /tf_static."""

    def __post_init__(self) -> None:
        if self.mount_pose and not np.isfinite(self.mount_pose).all():
            raise Traffic3DError(f"mount_pose must be three finite numbers, not {self.mount_pose}")

    def calibration(self) -> Calibration | FieldOfView:
        """From the file or the field of view, whichever was given."""
        if self.calib is not None and self.fov is not None:
            raise Traffic3DError("give a calibration file or a field of view, not both")
        if self.calib is not None:
            return read_calibration(self.calib, self.rectified, self.image_topic)
        if self.fov is not None:
            return FieldOfView(self.fov)
        raise Traffic3DError(
            "metres need a calibration: give --calib FILE, or the horizontal field of view as --fov DEGREES"
        )


def file_and_camera(path: Path) -> tuple[Path, str]:
    """`camchain.yaml#cam1` names one camera of a file."""
    name, _, camera = path.name.rpartition("#")
    return (path.with_name(name), camera) if name and not path.exists() else (path, "")


def read_calibration(path: Path, is_rectified: bool = False, topic: str | None = None) -> Calibration:
    """A calibration file, for raw images unless `is_rectified`. KITTI's is always for its rectified colour camera."""
    path, camera = file_and_camera(path)
    if not path.is_file():
        raise Traffic3DError(f"the calibration file {path} {'is a folder' if path.is_dir() else 'does not exist'}")
    if path.stat().st_size > _MAX_BYTES:
        raise Traffic3DError(f"{path} is not a calibration file: it is over 1 MiB")
    try:
        if "\0" in (text := path.read_text(encoding="utf-8-sig", errors="replace")):
            raise ValueError("it is not UTF-8 text")
        matrices = parse_matrices(text := unicodedata.normalize("NFKC", text))  # as pasted from a web page
        if any(len(matrices.get(name, ())) > 1 for name in ("P2", "P_rect_02")):
            return _kitti(matrices, str(path))
        return calibration_from_entries(parse_entries(text), str(path), is_rectified, camera, topic)
    except Traffic3DError:
        raise
    except (yaml.YAMLError, ParseError, ValueError, OverflowError, RecursionError) as error:
        cause = "it is nested without end" if isinstance(error, RecursionError) else " ".join(str(error).split())
        raise Traffic3DError(f"cannot read the calibration {path}: {cause}. {_FORMATS} are read") from error


def _kitti(matrices: dict[str, Array], source: str) -> Calibration:
    width, height = matrices.get("S_rect_02", (0, 0))
    # Its last column is the way to KITTI's reference camera, whose frame these images do not name.
    p = tuple(
        0.0 if index % 4 == 3 else value
        for index, value in enumerate(matrices.get("P2", matrices.get("P_rect_02", ())))
    )
    return Calibration(source, (int(width), int(height)) if width else None, p=p, is_rectified=True)
