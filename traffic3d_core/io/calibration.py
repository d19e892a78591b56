"""What is known of a camera, and the `Camera` that follows for a given image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera

_LONGEST_BASELINE_M = 10.0
_KEPT = 4


@dataclass(frozen=True)
class FieldOfView:
    """A horizontal field of view, in place of a calibration."""

    degrees: float
    position = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        self.camera(100, 100)

    def camera(self, width: int, height: int) -> Camera:
        """For an image of this size."""
        return Camera.from_fov(width, height, self.degrees)


@dataclass(frozen=True)
class Calibration:
    """The contents of a calibration file or a CameraInfo. K and D describe the raw image, and P the rectified one."""

    source: str
    """The file or topic, for errors."""
    size: tuple[int, int] | None
    k: tuple[float, ...] = ()
    d: tuple[float, ...] = ()
    model: str = "plumb_bob"
    p: tuple[float, ...] = ()
    is_rectified: bool = False
    """Whether the images are."""
    roi: tuple[int, int, int, int] | None = None
    """x, y, width and height of the part of the sensor that is read, in unbinned pixels."""
    binning: tuple[int, int] = (1, 1)

    def __post_init__(self) -> None:
        self._intrinsics()
        if self.size:
            self.camera(*(self.roi[2:] if self.roi else self.size))
        if not math.hypot(*self.position) < _LONGEST_BASELINE_M:
            raise Traffic3DError(f"{self.source} has a stereo baseline of {math.hypot(*self.position):g} m in its P")

    @property
    def position(self) -> tuple[float, float, float]:
        """Of the camera in the frame that its images name. For the right one of a stereo pair, P has the baseline."""
        if _pinhole(self.p, 4) is None:
            return 0.0, 0.0, 0.0
        return 0.0 - float(self.p[3]) / float(self.p[0]), 0.0 - float(self.p[7]) / float(self.p[5]), 0.0

    def _intrinsics(self) -> tuple[tuple[float, float, float, float], tuple[float, ...]]:
        """fx, fy, cx and cy, and the distortion. One matrix stands in for the other only if no lens sets them apart."""
        raw, rectified = _pinhole(self.k, 3), _pinhole(self.p, 4)
        wanted, other = (rectified, raw) if self.is_rectified else (raw, rectified)
        chosen = wanted or (None if any(self.d) else other)
        if chosen is None:
            name = "projection matrix (P)" if self.is_rectified else "camera matrix (K)"
            raise Traffic3DError(f"{self.source} has no valid {name}: calibrate the camera, or give a field of view")
        return chosen, self.d if wanted and not self.is_rectified else ()

    def camera(self, width: int, height: int) -> Camera:
        """For an image of this size, which may be binned, cropped to the ROI, or scaled."""
        (fx, fy, cx, cy), distortion = self._intrinsics()
        if self.size is None and not (0.3 < cx / width < 0.7 and 0.15 < cy / height < 0.85):
            raise Traffic3DError(
                f"image is {width}x{height} but {self.source}, which gives no size, "
                f"has its centre at {cx:.0f}, {cy:.0f}"
            )
        try:
            camera = Camera(
                *(self.size or (width, height)), fx, fy, cx, cy, distortion, self.model if distortion else "plumb_bob"
            )
        except Traffic3DError as error:
            raise Traffic3DError(f"{self.source}: {error}") from error
        if self.roi:
            x, y, across, down = self.roi
            if self.size and (x + across > self.size[0] or y + down > self.size[1]):
                raise Traffic3DError(
                    f"{self.source} has a ROI that lies outside its {self.size[0]}x{self.size[1]} image"
                )
            camera = replace(camera, width=across, height=down, cx=cx - x, cy=cy - y)
        if (camera.width // self.binning[0], camera.height // self.binning[1]) == (width, height):
            return camera.resized(width, height)
        return camera.for_image(width, height, self.source)


@dataclass(frozen=True)
class Calibrations:
    """The latest valid ones of a camera, newest first, each for another size of image."""

    known: tuple[Calibration | FieldOfView, ...] = ()

    def adding(self, new: Calibration, in_use: tuple[int, int] | None = None) -> Calibrations:
        """With a newer one. However many come for other sizes, the one for images of the size `in_use` stays."""
        if self.known[:1] == (new,):
            return self
        others = [
            each
            for each in self.known
            if not isinstance(each, Calibration) or (each.size, each.roi) != (new.size, new.roi)
        ]
        needed = [each for each in others if in_use and _fits(each, *in_use)]
        return Calibrations(tuple(dict.fromkeys([new, *others[:_KEPT], *needed[:1]])))

    def fitting(self, width: int, height: int) -> tuple[Calibration | FieldOfView, Camera]:
        """The newest that fits an image of this size, and its camera. If none does, the error is the newest one's."""
        chosen = next((each for each in self.known if _fits(each, width, height)), self.known[0])
        return chosen, chosen.camera(width, height)


def _fits(calibration: Calibration | FieldOfView, width: int, height: int) -> bool:
    try:
        calibration.camera(width, height)
    except Traffic3DError:
        return False
    return True


def _pinhole(matrix: tuple[float, ...], columns: int) -> tuple[float, float, float, float] | None:
    if len(matrix) != 3 * columns or not all(map(math.isfinite, matrix)):
        return None
    fx, fy, cx, cy = (float(matrix[index]) for index in (0, columns + 1, 2, columns + 2))
    return (fx, fy, cx, cy) if min(fx, fy) > 1 and (cx or cy) else None  # an identity or transposed matrix is none
