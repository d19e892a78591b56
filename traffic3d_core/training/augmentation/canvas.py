"""A crop and its dense targets, which augmentation changes in place."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.training.model_labels import SHOWS_GROUND

_USUAL_MOUNT_M = 1.5
_SAME_SCALE = 0.2  # in log_pixel_m


@dataclass(frozen=True, eq=False)
class Canvas:
    """`measured` and `taught` are log_pixel_m, on the cells of `labels`."""

    camera: Camera
    ground: Ground
    """Only its direction is known."""
    rgb: Array
    labels: Array
    measured: Array
    taught: Array
    is_to_scale: bool

    @property
    def cell_px(self) -> int:
        """The side of a cell."""
        return len(self.rgb) // len(self.labels)

    def spot(self, rng: np.random.Generator, pixel_m: float | None = None) -> tuple[int, int, float] | None:
        """x, y and the metres that a pixel spans, at a random place on the ground; if given, about `pixel_m`."""
        known = np.fmin(self.measured, self.taught) if self.is_to_scale else self.measured
        if np.isnan(known).all():  # a frame with labels alone: a usual mount will do
            drop = (np.arange(len(known))[:, None] + 0.5) * self.cell_px - self.camera.cy
            known = np.broadcast_to(np.log(_USUAL_MOUNT_M / np.maximum(drop, 12)), known.shape)
        fits = np.isfinite(known) if pixel_m is None else np.abs(known - np.log(pixel_m)) < _SAME_SCALE
        if not len(cells := np.flatnonzero(SHOWS_GROUND[self.labels] & fits)):
            return None
        row, column = divmod(int(cells[rng.integers(len(cells))]), self.labels.shape[1])
        x, y = (self.cell_px * np.array([column, row]) + rng.integers(self.cell_px, size=2)).tolist()
        return x, y, float(np.exp(known[row, column]))

    def _overlap(self, patch: Array, x: int, y: int) -> tuple[Array, tuple[slice, slice]]:
        behind = self.rgb[max(y, 0) : max(y + len(patch), 0), max(x, 0) : max(x + patch.shape[1], 0)]
        return behind, (slice(max(-y, 0), max(-y, 0) + len(behind)), slice(max(-x, 0), max(-x, 0) + behind.shape[1]))

    def blend(self, rgb: Array, alpha: Array, x: int, y: int) -> tuple[Array, Array]:
        """Draw bytes with their top left corner here. Returns the rows and columns of the cells that they cover."""
        behind, part = self._overlap(rgb, x, y)
        opacity, step, top, left = alpha[part] * np.float32(1 / 255), self.cell_px, max(y, 0), max(x, 0)
        if behind.size:
            behind[:] = cv2.blendLinear(rgb[part], behind, opacity, 1 - opacity)
        row, column = np.nonzero(opacity[(step // 2 - top) % step :: step, (step // 2 - left) % step :: step] > 0.5)
        return row + (top + step // 2 - 1) // step, column + (left + step // 2 - 1) // step

    def light(self, gain: Array, x: int, y: int) -> None:
        """Multiply the picture by an H×W patch of gains."""
        behind, part = self._overlap(gain, x, y)
        behind[:] = np.minimum(behind * gain[part][..., None], 255)

    def shade(self, x: float, y: float, radius: float, rng: np.random.Generator) -> None:
        """Mostly, darken the ground around the foot of a thing."""
        if rng.random() < 0.7:
            across = max(2, round(radius * rng.uniform(0.9, 1.8)))
            down = max(1, round(radius * rng.uniform(0.08, 0.3)))
            reach = np.add.outer(*(np.linspace(-1, 1, 2 * side + 1, dtype=np.float32) ** 2 for side in (down, across)))
            gain = 1 - np.clip(rng.uniform(1, 5) * (1 - reach), 0, 1) * rng.uniform(0.2, 0.75)
            self.light(gain, round(x + rng.uniform(-1, 1) * (across - radius)) - across, round(y - 1.2 * down))

    def mark(self, cells: Array | tuple[Array, Array], label: Array | int, log_pixel_m: float) -> None:
        """The cells of a mask, or of rows and columns, now show something else."""
        self.labels[cells], self.measured[cells], self.taught[cells] = label, np.nan, log_pixel_m
