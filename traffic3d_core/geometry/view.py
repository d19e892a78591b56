"""The pinhole image that the network sees, and the way back to the user's pixels."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.boxes import clip, side_middles
from traffic3d_core.geometry.camera import Camera

STRIDE = 32  # the network halves its input five times
_AREA_RANGE = (
    0.583,
    1.2345,
)  # pixels over focal length squared: a long lens keeps its detail, and a wide one its speed
_MAX_ENLARGEMENT = 1.5
_MAX_ASPECT = 100
_MAX_SLOPES = (1.75, 1.2)  # a fisheye is cut to 120 by 100 degrees, beyond which a pinhole image is all smear


def _undistorted(camera: Camera) -> Camera:
    """The pinhole camera that reaches the middle of each side of this one's image."""
    if not camera.distortion:
        return camera
    # Walk out along the axes: inverting the lens at the border fails where a fisheye sees behind itself.
    slopes = np.linspace(0, 1, 1000)[:, None, None] * np.array([(-1, 0), (0, -1), (1, 0), (0, 1)]) * _MAX_SLOPES
    pixels = camera.project(np.concatenate([slopes, np.ones((*slopes.shape[:2], 1))], axis=-1))
    reach = np.linalg.norm(pixels - (camera.cx, camera.cy), axis=-1)
    usable = ((pixels >= -0.5) & (pixels <= (camera.width - 0.5, camera.height - 0.5))).all(axis=-1)
    usable &= np.diff(reach, axis=0, prepend=-1) > 0  # a polynomial folds back outside its calibrated field
    left, top, right, bottom = np.abs(slopes[usable.cumprod(axis=0).sum(axis=0) - 1, range(4)]).max(axis=1)
    if not usable[0].all() or min(left + right, top + bottom) < 0.02:
        raise Traffic3DError(f"the calibration does not describe a {camera.width}x{camera.height} image: {camera}")
    width, height = round((left + right) * camera.fx), round((top + bottom) * camera.fy)
    cx, cy = left * camera.fx - 0.5, top * camera.fy - 0.5
    return replace(camera, width=width, height=height, cx=cx, cy=cy, distortion=(), distortion_model="plumb_bob")


def halve(image: Array) -> Array:
    """Area reduction by two, so that a later resampling does not alias."""
    return cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)


class View:
    """An undistorted image of `source`, with square pixels and a focal length near `focal_px`."""

    def __init__(self, source: Camera, focal_px: float) -> None:
        self.source = source
        self._distortions: dict[tuple[int, ...], Array] = {}
        pinhole = _undistorted(source)
        across, down = pinhole.width / pinhole.fx, pinhole.height / pinhole.fy
        if not 1 / _MAX_ASPECT < across / down < _MAX_ASPECT:
            raise Traffic3DError(f"a {source.width}x{source.height} image is too narrow a strip to show a scene")
        shortest, longest = (focal_px * math.sqrt(area / (across * down)) for area in _AREA_RANGE)
        focal_px = min(max(focal_px, shortest), longest, _MAX_ENLARGEMENT * source.fy)
        self.camera = pinhole.resized(*(STRIDE * max(2, round(side * focal_px / STRIDE)) for side in (across, down)))
        self.halvings = max(0, int(math.log2(min(source.fx / self.camera.fx, source.fy / self.camera.fy) * 1.1)))

    @cached_property
    def coarse(self) -> View:
        """The same view, of a source that is 320 px wide."""
        return View(self.source.resized(320, round(320 * self.source.height / self.source.width)), self.camera.fx)

    def resample(self, rgb: Array) -> Array:
        """The view of one of the source's images."""
        for _ in range(self.halvings):
            rgb = halve(rgb)
        if self.source.distortion:
            return cv2.remap(rgb, *self._undistortion, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.resize(rgb, (self.camera.width, self.camera.height), interpolation=cv2.INTER_LINEAR)

    @property
    def reduced(self) -> Camera:
        """The source after its `halvings`."""
        return self.source.resized(self.source.width >> self.halvings, self.source.height >> self.halvings)

    def reduced_pixels(self) -> Array:
        """H×W×2 float32: where in the reduced source each of the view's pixels lies."""
        reduced, size = self.reduced, (self.camera.width, self.camera.height)
        lens = cv2.fisheye if reduced.distortion_model == "equidistant" else cv2
        maps = lens.initUndistortRectifyMap(
            reduced.matrix, np.array(reduced.distortion), np.eye(3), self.camera.matrix, size, cv2.CV_32FC1
        )
        return np.dstack(maps)

    @cached_property
    def _undistortion(self) -> tuple[Array, Array]:
        return cv2.convertMaps(self.reduced_pixels(), None, cv2.CV_16SC2)

    def _distortion(self, width: int, height: int) -> Array:
        """Each source pixel's place in a view of this size. The field is smooth, so a coarse grid gives it."""
        coarse = self.source.resized(max(2, self.source.width // 4), max(2, self.source.height // 4))
        rays = coarse.pixel_rays()
        pixels = np.stack(np.meshgrid(np.arange(coarse.width), np.arange(coarse.height)), axis=-1)
        inverted = np.abs(coarse.project(rays) - pixels).max(axis=-1, keepdims=True) < 1
        field = np.where(inverted, self.camera.resized(width, height).project(rays), -1e6).astype(np.float32)
        field = cv2.resize(field, (self.source.width, self.source.height), interpolation=cv2.INTER_LINEAR)
        return cv2.convertMaps(field, None, cv2.CV_16SC2, nninterpolation=True)[0]

    def to_source(self, image: Array, outside: float) -> Array:
        """An image that covers the view, at any resolution, in the source's pixels. Values are never blended."""
        if not self.source.distortion:
            return cv2.resize(image, (self.source.width, self.source.height), interpolation=cv2.INTER_NEAREST_EXACT)
        if (size := image.shape[1::-1]) not in self._distortions:
            self._distortions[size] = self._distortion(*size)
        return cv2.remap(image, self._distortions[size], None, cv2.INTER_NEAREST, borderValue=(outside,))

    def boxes_to_source(self, boxes: Array) -> Array:
        """2D boxes in the source's pixels, clipped."""
        if not self.source.distortion:
            scale = (self.source.width / self.camera.width, self.source.height / self.camera.height) * 2
            return clip((boxes + 0.5) * scale - 0.5, self.source)
        pixels = self.source.project(self.camera.rays(side_middles(boxes)))
        return clip(np.concatenate([pixels.min(axis=1), pixels.max(axis=1)], axis=1), self.source)
