"""Dense optical flow from a frame back to the one before, with its uncertainty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.view import halve
from traffic3d_core.perception.observation import Observation

_WINDOW = (3, 3)  # cells
_SENSOR_NOISE = 1.5  # grey levels
_BEST_CELLS = 0.05  # the standard deviation of a perfect match
_MIN_SHIFT = 0.7  # cells
_UNSURE_GAIN, _SURE_GAIN = 1.25, 3.5  # the squared error in place, over that along the flow
_SAMPLES = 12.0  # how many of a window's 36 pixels count as independent


@dataclass(frozen=True, eq=False)
class Flow:
    """For each cell of the maps, the slopes x / z and y / z of the ray on which the previous frame saw it."""

    cells: Camera
    x: Array
    y: Array
    xx: Array
    xy: Array
    yy: Array
    """The inverse covariance of those. An edge fixes only the direction across it, and a bare wall none."""
    has_moved: Array
    """From 0 to 1. It is low where a cell that should have moved matches as well in place, like a streak."""

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        return self.x * self.cells.fx + self.cells.cx, self.y * self.cells.fy + self.cells.cy

    def carried(self, values: Array) -> Array:
        """The previous frame's values, at this frame's cells. They are zero for what has just come into view."""
        return cv2.remap(values, *self._places, cv2.INTER_LINEAR)


class Mover(NamedTuple):
    """Cells that are expected to have moved over the ground since the previous frame."""

    window: tuple[slice, slice]
    is_own: Array
    """For each cell of the window."""
    shift: Array
    """In metres, along the previous optical frame's axes."""


def grey_picture(seen: Observation) -> Array:
    """The view in grey, at two pixels to a cell."""
    return halve(seen.view.resample(cv2.cvtColor(seen.frame.rgb, cv2.COLOR_RGB2GRAY)))


@lru_cache(maxsize=24)
def cell_slopes(cells: Camera) -> tuple[Array, Array]:
    """x / z and y / z of each cell's ray."""
    x, y = np.moveaxis(cells.pixel_rays()[..., :2], -1, 0)
    return np.ascontiguousarray(x, np.float32), np.ascontiguousarray(y, np.float32)


@lru_cache(maxsize=24)
def _pixel_grid(height: int, width: int) -> Array:
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)


def rotated_rays(cells: Camera, rotation: Array) -> list[Array]:
    """The x, y and z of each cell's ray, after a rotation."""
    x, y = cell_slopes(cells)
    return [cv2.addWeighted(x, along_x, y, along_y, along_z) for along_x, along_y, along_z in rotation.tolist()]


def reproject(cells: Camera, inverse_depth: Array, step: Array, movers: Sequence[Mover] = ()) -> tuple[Array, Array]:
    """The slopes at which the previous frame saw each cell. `step` is previous_from_current, and only `movers` move."""
    rays = rotated_rays(cells, step[:3, :3])
    x, y, z = (cv2.scaleAdd(inverse_depth, shift, ray) for shift, ray in zip(step[:3, 3].tolist(), rays, strict=True))
    for window, is_own, shift in movers:
        own = inverse_depth[window] * is_own
        for values, along in zip((x, y, z), shift.tolist(), strict=True):
            values[window] -= along * own
    z = np.maximum(z, 0.2)
    return x / z, y / z


def _local_mean(image: Array) -> Array:
    """Of a float image at two pixels to a cell, around each cell."""
    return cv2.blur(halve(image), _WINDOW)


def _sample(image: Array, places: Array) -> Array:
    return cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _warp(picture: Array, shift: Array) -> Array:
    """A picture at two pixels to a cell, read at each cell's own place plus a shift in cells."""
    places = cv2.scaleAdd(cv2.resize(shift, picture.shape[::-1]), 2, _pixel_grid(*picture.shape))
    return _sample(picture, places)


def _lucas_kanade(grey: Array, warped: Array) -> tuple[Array, tuple[Array, Array, Array], Array]:
    """For each cell: the shift that is left, the structure tensor, and the squared error after that shift."""
    gx, gy = (cv2.Sobel(grey, cv2.CV_32F, *order, ksize=1) for order in ((1, 0), (0, 1)))  # for a shift of a cell
    mean_x, mean_y = _local_mean(gx), _local_mean(gy)  # means are taken out, since the exposure may have changed
    xx, xy = _local_mean(gx * gx) - mean_x * mean_x, _local_mean(gx * gy) - mean_x * mean_y
    yy = _local_mean(gy * gy) - mean_y * mean_y
    difference = cv2.subtract(grey, warped, dtype=cv2.CV_32F)
    mean = _local_mean(difference)
    bx, by = _local_mean(gx * difference) - mean_x * mean, _local_mean(gy * difference) - mean_y * mean
    noise = np.maximum(_local_mean(difference * difference) - mean * mean, 0) + _SENSOR_NOISE**2
    ax, ay = xx + noise, yy + noise  # a prior of one cell holds it where there is no texture
    scale = 1 / (ax * ay - xy * xy)
    dx, dy = (ay * bx - xy * by) * scale, (ax * by - xy * bx) * scale
    return cv2.merge([dx, dy]), (xx, xy, yy), np.maximum(noise - dx * bx - dy * by, _SENSOR_NOISE**2)


class FlowMatcher:
    """Warps the previous picture by the flow that is expected, and measures what is left.

    DIS finds it at the resolution of the cells. A Lucas-Kanade step refines it at twice that, for a fifth of what
    DIS would cost there, and its normal equations are the uncertainty.
    """

    def __init__(self) -> None:
        self._dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._dis.setFinestScale(0)
        self._dis.setGradientDescentIterations(5)

    def __call__(self, grey: Array, previous: Array, cells: Camera, expected: tuple[Array, Array]) -> Flow:
        """`expected` has slopes, like a `Flow`."""
        (x, y), fx, fy = cell_slopes(cells), cells.fx, cells.fy
        shift = cv2.merge([(expected[0] - x) * fx, (expected[1] - y) * fy])
        grid, should_move = _pixel_grid(*x.shape), cv2.transform(shift * shift, np.ones((1, 2))) > _MIN_SHIFT**2
        rest = self._dis.calc(halve(grey), _sample(halve(previous), grid + shift), None)
        shift = rest + _sample(shift, grid + rest)

        correction, (xx, xy, yy), noise = _lucas_kanade(grey, _warp(previous, shift))
        shift += correction
        in_place = cv2.subtract(grey, previous, dtype=cv2.CV_32F)
        gain = (_local_mean(in_place * in_place) - _local_mean(in_place) ** 2) / (noise - _SENSOR_NOISE**2 + 0.3)
        has_moved = np.maximum(np.clip((gain - _UNSURE_GAIN) / (_SURE_GAIN - _UNSURE_GAIN), 0, 1), ~should_move)

        dx, dy = cv2.split(shift)
        was_in_view = cv2.inRange(shift + grid, (0.5, 0.5), (cells.width - 1.5, cells.height - 1.5))
        weight = was_in_view * np.float32(fx * fy / 255) / (noise / _SAMPLES + _BEST_CELLS**2 * (xx + yy))
        return Flow(cells, x + dx / fx, y + dy / fy, xx * weight, xy * weight, yy * weight, has_moved)
