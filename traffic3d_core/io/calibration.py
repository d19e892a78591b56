"""What is known of a camera, and the `Camera` that follows for a given image."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera

_LONGEST_BASELINE_M = 10.0
_KEPT = 4
_DEFAULT_SIZES = ((320, 240), (640, 480), (800, 600), (1280, 720), (1280, 960), (1920, 1080))  # of simulators

Pinhole = tuple[float, float, float, float]
"""fx, fy, cx and cy."""

FISHEYE = "equidistant"
_SPELLINGS = {
    "": "pinhole perspective rectified none",
    "plumb_bob": "plumbbob plumbob radtan radialtangential pinholeradtan brown brownconrady opencv",
    "rational_polynomial": "rationalpolynomial rational radtan8 pinholeradtan8 fullopencv",
    FISHEYE: "equidistant equi fisheye opencvfisheye fisheye4 kannalabrandt kannalabrandt4 kannalabrandt8 kb4 kb8 "
    "pinholeequi pinholeequidistant equidistantfisheye",
    "unsupported": "omni omnidir omnidirectional omniradtan mei scaramuzza ocam ucm eucm ds doublesphere fov ftheta "
    "equirectangular equisolid stereographic thinprismfisheye fisheye62 fisheye624",
}
LENS_MODELS = {spelling: model for model, spellings in _SPELLINGS.items() for spelling in spellings.split()}
"""Each model, by the `plain_name` of what tools call it. It is empty for the names that leave the lens open."""


def plain_name(name: str) -> str:
    """In lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())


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
        self._intrinsics(self.size)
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

    def _lens(self) -> tuple[tuple[float, ...], str]:
        """D and the model, as `Camera` takes them. Drivers pad a fisheye's four coefficients with zeros."""
        model = LENS_MODELS.get(plain_name(self.model), self.model) or "plumb_bob"
        if model == FISHEYE and not any(self.d[4:]):
            return self.d[:4] or (0.0,) * 4, model
        return self.d, self.model if model == "unsupported" else model

    def _intrinsics(self, size: tuple[int, int] | None) -> tuple[Pinhole, bool]:
        """Those that describe images of this size, and whether the lens applies to them.

        One matrix stands in for the other only if no lens sets them apart, or the images are seen to be rectified.
        """
        raw, rectified = _pinhole(self.k, 3), _pinhole(self.p, 4)
        if size and raw and rectified and _is_rectified_crop(raw, rectified, size):
            return rectified, False
        wanted, other = (rectified, raw) if self.is_rectified else (raw, rectified)
        # A file that gives no lens, as for a simulator or a rectified data set, may give only one of the two.
        for choice in (wanted, None if any(self.d) else other):
            if choice and not (size and _is_for_another_size(choice, size)):
                return choice, choice is wanted and not self.is_rectified
        name, matrix = ("projection matrix (P)", self.p) if self.is_rectified else ("camera matrix (K)", self.k)
        if size and (misfit := wanted or (None if any(self.d) else other)):
            can_use_p = rectified and not _is_for_another_size(rectified, size)
            raise Traffic3DError(
                f"{self.source} has its centre at {misfit[2]:.0f}, {misfit[3]:.0f}, as for an image of about "
                f"{2 * misfit[2]:.0f}x{2 * misfit[3]:.0f}, not of {size[0]}x{size[1]}: "
                + ("if the images are rectified, give --rectified; else " if can_use_p else "")
                + "give the size that it was made for, and a crop as its roi"
            )
        found = f"[{', '.join(f'{value:g}' for value in matrix)}]" if any(matrix) else "empty"
        hint = "; for images that are not rectified, leave out --rectified" if self.is_rectified and raw else ""
        raise Traffic3DError(
            f"{self.source} has no valid {name}: it is {found}, "
            f"and must have focal lengths and a centre in pixels, and no skew{hint}"
        )

    def camera(self, width: int, height: int) -> Camera:
        """For an image of this size, which may be binned, cropped to the ROI, or scaled."""
        (fx, fy, cx, cy), has_lens = self._intrinsics(self.size)
        if self.size is None and (
            _is_for_another_size((fx, fy, cx, cy), (width, height))
            or not (0.3 < cx / width < 0.7 and 0.15 < cy / height < 0.85)
        ):
            raise Traffic3DError(
                f"image is {width}x{height} but {self.source}, which gives no size, "
                f"has its centre at {cx:.0f}, {cy:.0f}"
            )
        distortion, model = self._lens() if has_lens else ((), "plumb_bob")
        try:
            camera = Camera(*(self.size or (width, height)), fx, fy, cx, cy, distortion, model)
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


def _pinhole(matrix: tuple[float, ...], columns: int) -> Pinhole | None:
    if len(matrix) != 3 * columns or not all(map(math.isfinite, matrix)):
        return None
    fx, fy, cx, cy = (float(matrix[index]) for index in (0, columns + 1, 2, columns + 2))
    is_valid = min(fx, fy) > 1 and (cx or cy) and abs(matrix[1]) < 0.02 * fx  # an identity or transposed one is not
    return (fx, fy, cx, cy) if is_valid else None


def _off_centre(pinhole: Pinhole, size: tuple[int, int]) -> tuple[float, float]:
    """How far the principal point is from the middle, as shares of the width and the height."""
    return pinhole[2] / size[0] - 0.5, pinhole[3] / size[1] - 0.5


def _is_for_another_size(pinhole: Pinhole, size: tuple[int, int]) -> bool:
    """A crop moves the centre along one axis, and a real lens a little along both. Another size moves it along both."""
    across, down = _off_centre(pinhole, size)
    least = min(abs(across), abs(down))
    is_scaled = abs(across - down) < 0.025
    is_default = any(max(abs(2 * pinhole[2] - w), abs(2 * pinhole[3] - h)) <= 1 for w, h in _DEFAULT_SIZES)
    return least > (0.03 if is_default else 0.075 if is_scaled else 0.125)


def _is_rectified_crop(raw: Pinhole, rectified: Pinhole, size: tuple[int, int]) -> bool:
    """Whether P fits the size, and K a larger sensor of another shape, as KITTI's converters publish."""
    across, down = _off_centre(raw, size)
    is_centred = max(map(abs, _off_centre(rectified, size))) < 0.045
    return is_centred and min(across, down) > 0.05 and abs(across - down) > 0.025 and raw[0] > 1.1 * rectified[0]
