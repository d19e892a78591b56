"""Calibration files: ROS and OpenCV YAML, and KITTI's text."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration import Calibration, FieldOfView
from traffic3d_core.io.kitti import parse_matrices

_MAX_BYTES = 1 << 20
# OpenCV has no fixed names. These are compared in lower case, without underscores.
_K = "cameramatrix|k|mtx|intrinsics?(matrix)?"
_D = "dist(ortion)?(coeff?(icient)?s?)?|d"
_ROS_KEYS = (
    "camera_matrix",
    "distortion_coefficients",
    "distortion_model",
    "projection_matrix",
    "image_width",
    "image_height",
)


@dataclass(frozen=True)
class CameraOptions:
    """What the user says about the camera."""

    calib: Path | None = None
    """ROS or OpenCV YAML, or a KITTI file; or for images, a folder with a KITTI file for each."""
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
            return read_calibration(self.calib, self.rectified)
        if self.fov is not None:
            return FieldOfView(self.fov)
        raise Traffic3DError(
            "metres need a calibration: give --calib FILE, or the horizontal field of view as --fov DEGREES"
        )


def read_calibration(path: Path, is_rectified: bool = False) -> Calibration:
    """A calibration file, for raw images unless `is_rectified`. KITTI's is always for its rectified colour camera."""
    if not path.is_file():
        raise Traffic3DError(f"the calibration file {path} {'is a folder' if path.is_dir() else 'does not exist'}")
    if path.stat().st_size > _MAX_BYTES:
        raise Traffic3DError(f"{path} is not a calibration file: it is over 1 MiB")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if re.search(r"^\s*(P2|P_rect_02)\b", text, re.MULTILINE) and "opencv-matrix" not in text:
            return _kitti(text, str(path))
        return _yaml(text, str(path), is_rectified)
    except Traffic3DError:
        raise
    except (yaml.YAMLError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise Traffic3DError(f"cannot read the calibration {path}: {' '.join(str(error).split())}") from error


def _kitti(text: str, source: str) -> Calibration:
    matrices = parse_matrices(text)
    width, height = matrices.get("S_rect_02", (0, 0))
    # Its last column is the way to KITTI's reference camera, whose frame these images do not name.
    p = tuple(
        0.0 if index % 4 == 3 else value
        for index, value in enumerate(matrices.get("P2", matrices.get("P_rect_02", ())))
    )
    return Calibration(source, (int(width), int(height)) if width else None, p=p, is_rectified=True)


def _yaml(text: str, source: str, is_rectified: bool) -> Calibration:
    # OpenCV's directive is not YAML. The base loader passes over its tags, and builds nothing but strings.
    document = next(yaml.load_all(re.sub(r"^%YAML.*$", "", text, flags=re.MULTILINE), yaml.BaseLoader), None)
    if not isinstance(document, dict):
        raise Traffic3DError(f"{source} is not a ROS or OpenCV YAML calibration, nor a KITTI one")
    entries = {key.lower().replace("_", ""): value for key, value in document.items()}
    for key in document:  # other keys are common, but a slip in one of ours would silently lose the lens
        absent = [name for name in _ROS_KEYS if name.replace("_", "") not in entries]
        is_known = key in _ROS_KEYS or re.fullmatch(f"{_K}|{_D}", key.lower().replace("_", ""))
        if not is_known and (meant := difflib.get_close_matches(key, absent, 1, cutoff=0.88)):
            raise Traffic3DError(f"{source} has the unknown key {key}: did you mean {meant[0]}?")

    def find(pattern: str) -> Any:
        return next((value for key, value in entries.items() if re.fullmatch(pattern, key)), [])

    def numbers(pattern: str) -> tuple[float, ...]:
        value = find(pattern)
        return tuple(np.array(value["data"] if isinstance(value, dict) else value, np.float64).ravel().tolist())

    size = numbers("(image)?width") + numbers("(image)?height") or numbers("imagesize|resolution")
    is_fisheye = find("fisheye(model)?") in ("1", "true", "True") or find("distortionmodel") == "fisheye"
    model = "equidistant" if is_fisheye else str(find("distortionmodel") or "plumb_bob")
    width, height = size or (0, 0)
    shape = (int(width), int(height)) if size else None
    return Calibration(source, shape, numbers(_K), numbers(_D), model, numbers("projectionmatrix|p"), is_rectified)
