"""A calibrated camera. Pixel centres lie at whole coordinates, as in OpenCV and ROS."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError

_COEFFICIENT_COUNTS = {"plumb_bob": (4, 5, 8, 12, 14), "rational_polynomial": (4, 5, 8, 12, 14), "equidistant": (4,)}


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels, for images of `width` by `height`."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """Coefficients in OpenCV's order; none for a rectified image."""
    distortion_model: str = "plumb_bob"
    """plumb_bob, rational_polynomial or equidistant."""
    mount_height_m: float | None = None
    """Height above the road. Without it, scale comes from the scene."""

    def __post_init__(self) -> None:
        distortion = () if self.distortion is None else tuple(np.ravel(self.distortion).astype(float).tolist())
        for name, kind in zip(("width", "height", "fx", "fy", "cx", "cy"), (int, int, *[float] * 4), strict=True):
            object.__setattr__(self, name, kind(getattr(self, name)))
        # All zeros is a pinhole, except under the fisheye model, where it is the ideal equidistant lens.
        is_pinhole = not any(distortion) and self.distortion_model != "equidistant"
        object.__setattr__(self, "distortion", () if is_pinhole else distortion)
        if not (self.width > 0 and self.height > 0):
            raise Traffic3DError(f"a camera needs a positive image size, not {self.width}x{self.height}")
        if not (0 < self.fx < math.inf and 0 < self.fy < math.inf):
            raise Traffic3DError(f"a camera needs positive focal lengths in pixels, not fx={self.fx}, fy={self.fy}")
        if not all(map(math.isfinite, (self.cx, self.cy, *distortion))):
            raise Traffic3DError(f"a camera needs finite values, not cx={self.cx}, cy={self.cy}, D={distortion}")
        if min(self.fx, self.fy) < 0.05 * self.width:
            raise Traffic3DError(
                f"fx={self.fx:g}, fy={self.fy:g} is too short for a {self.width}x{self.height} image: "
                "give focal lengths in pixels"
            )
        side = max(self.width, self.height)
        if (
            max(self.fx, self.fy) > min(500 * side, 8 * min(self.fx, self.fy))
            or max(abs(self.cx), abs(self.cy)) > 50 * side
        ):
            raise Traffic3DError(
                f"fx={self.fx:g}, fy={self.fy:g}, cx={self.cx:g}, cy={self.cy:g} "
                f"is no camera of a {self.width}x{self.height} image"
            )
        if self.mount_height_m is not None and not 0.05 <= self.mount_height_m <= 30:
            raise Traffic3DError(f"the mount height must be 0.05 to 30 metres, not {self.mount_height_m}")
        if not is_pinhole:
            self._check_lens()

    def _check_lens(self) -> None:
        counts = _COEFFICIENT_COUNTS.get(self.distortion_model)
        if counts is None:
            known = ", ".join(_COEFFICIENT_COUNTS)
            raise Traffic3DError(f"unknown distortion model {self.distortion_model!r}: use one of {known}")
        if len(self.distortion) not in counts:
            raise Traffic3DError(
                f"{self.distortion_model} takes {' or '.join(map(str, counts))} coefficients, "
                f"not {len(self.distortion)}"
            )

    @classmethod
    def from_fov(cls, width: int, height: int, fov_deg: float) -> Camera:
        """A centred pinhole camera with this horizontal field of view."""
        if not 5 <= fov_deg <= 160:
            raise Traffic3DError(f"the horizontal field of view must be 5 to 160 degrees, not {fov_deg:g}")
        focal = width / 2 / math.tan(math.radians(fov_deg) / 2)
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @property
    def matrix(self) -> Array:
        """The 3×3 matrix K."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    @cached_property
    def inverse_matrix(self) -> Array:
        """From pixels to rays, if there is no distortion."""
        return np.linalg.inv(self.matrix)

    @lru_cache(maxsize=64)  # noqa: B019 (cameras are small, and equal by value)
    def resized(self, width: int, height: int) -> Camera:
        """The same camera, after its whole image is scaled to this size."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)

    def for_image(self, width: int, height: int, source: str = "the calibration") -> Camera:
        """This camera for an image that may have been scaled. Another shape is an error that names `source`."""
        if (width, height) == (self.width, self.height):
            return self
        if abs(height - self.height * width / self.width) > 1:
            raise Traffic3DError(f"image is {width}x{height} but {source} is for {self.width}x{self.height}")
        return self.resized(width, height)

    def project(self, xyz: Array) -> Array:
        """Pixels (…×2) of points (…×3) that lie in front of the camera."""
        if not self.distortion or xyz.size == 0:
            return xyz[..., :2] / xyz[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy)
        lens = cv2.fisheye if self.distortion_model == "equidistant" else cv2
        points = np.ascontiguousarray(xyz.reshape(-1, 1, 3), np.float64)
        pixels = lens.projectPoints(points, np.zeros(3), np.zeros(3), self.matrix, np.array(self.distortion))[0]
        return np.reshape(pixels, (*xyz.shape[:-1], 2))

    def rays(self, pixels: Array) -> Array:
        """The points at z = 1 (…×3) that pixels (…×2) see."""
        rays = np.ones((*pixels.shape[:-1], 3))
        if not self.distortion or pixels.size == 0:
            # An axis at a time: NumPy is several times slower over rows of two.
            rays[..., 0], rays[..., 1] = (pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy
            return rays
        lens = cv2.fisheye if self.distortion_model == "equidistant" else cv2
        points = np.ascontiguousarray(pixels.reshape(-1, 1, 2), np.float64)
        # Strong barrel lenses need more than OpenCV's default five iterations. OpenCV 5 merged the two functions.
        undistort = getattr(lens, "undistortPointsIter", lens.undistortPoints)
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-6)
        flat = undistort(points, self.matrix, np.array(self.distortion), R=np.eye(3), P=np.eye(3), criteria=criteria)
        rays[..., :2] = flat.reshape(pixels.shape)
        return rays

    def pixel_rays(self) -> Array:
        """The ray of every pixel, H×W×3."""
        return self.rays(np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), axis=-1))
