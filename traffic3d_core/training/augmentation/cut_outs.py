"""Pasting rare road users into crops, standing on the ground and to scale."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import LABEL_SETS, Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.models.layout import CELL_PX
from traffic3d_core.training.examples import SHOWS_GROUND

_ODDS = {c.PERSON: 50, c.RIDER: 16, c.CAR: 7, c.TRUCK: 9, c.BUS: 10, c.TRAIN: 14, c.MOTORCYCLE: 7}
"""Bicycles are left out: the road shows through them, and their pictures painted on it would become bicycles too."""
PASTED = c.any_of(*_ODDS)
_TRIES = (0, 0, 0, 2, 3, 5)  # for one crop; about half find no free ground
_DECOY_SHARE = 0.45
_DECOY_ODDS = 30.0 * c.any_of(c.POLE, c.SIGN, c.LIGHT) + c.any_of(c.BUILDING, c.WALL, c.FENCE, c.VEGETATION, c.SIDEWALK)
_USUAL_MOUNT_M = 1.55
_TWO_WHEELED = LABEL_SETS.index((c.RIDER, c.MOTORCYCLE, c.BICYCLE))
_LEVEL = Ground.from_mounting(0)


@dataclass(frozen=True, eq=False)
class CutOut:
    """A whole road user, cropped to its mask."""

    rgba: Array
    label: int
    heading: float
    """From the ray through it. Like `size`, it is NaN where unknown."""
    size: Array


@dataclass(frozen=True, eq=False)
class Canvas:
    """A crop and its dense targets, which pasting changes in place."""

    camera: Camera
    rgb: Array
    labels: Array
    measured: Array
    taught: Array
    is_to_scale: bool

    def mount_height_m(self) -> float:
        """As the depth of its ground gives it."""
        row, column = np.nonzero(SHOWS_GROUND[self.labels[::2, ::2]])
        log_pixel_m = np.fmin(self.measured, self.taught)[2 * row, 2 * column]
        heights = np.exp(log_pixel_m) * (2 * CELL_PX * row + 1.5 - self.camera.cy)
        heights = heights[heights > 0.3]
        return float(np.median(heights)) if self.is_to_scale and len(heights) > 20 else _USUAL_MOUNT_M


def as_arrays(cut_outs: list[CutOut]) -> dict[str, Array]:
    """For an .npz file."""
    rows = np.array([(each.label, each.heading, *each.size) for each in cut_outs])
    return {"rows": rows} | {str(index): each.rgba for index, each in enumerate(cut_outs)}


class CutOuts:
    """Those in some .npz files, by class."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._by_label: dict[int, list[CutOut]] = {}
        for path in files:
            with np.load(path) as arrays:
                for index, row in enumerate(arrays["rows"]):
                    self._by_label.setdefault(int(row[0]), []).append(
                        CutOut(arrays[str(index)], int(row[0]), row[1], row[2:])
                    )
        # A class with few pictures is pasted less, or they would be learned by heart.
        self._odds = np.array([_ODDS[label] * min(len(found), 12) for label, found in self._by_label.items()], float)

    def paste(self, canvas: Canvas, objects: Annotations, rng: np.random.Generator) -> Annotations:
        """Paste a few or none, and return the objects with these added."""
        if not self._by_label or not (tries := rng.choice(_TRIES)):
            return objects
        mount_m = canvas.mount_height_m()
        for label in rng.choice(list(self._by_label), tries, p=self._odds / self._odds.sum()):
            cut_out = self._by_label[label][rng.integers(len(self._by_label[label]))]
            if rng.random() < 0.5:
                cut_out = replace(cut_out, rgba=cut_out.rgba[:, ::-1], heading=-cut_out.heading)
            height_m = np.nan_to_num(cut_out.size[2], nan=c.TYPICAL_SIZES_M[label, 2])
            if label == c.PERSON and rng.random() < _DECOY_SHARE:
                cut_out, height_m = _decoy(cut_out, canvas, rng), rng.uniform(0.9, 1.9)
            box = _place(cut_out, mount_m / height_m, canvas, objects, rng)
            if box is not None:
                _draw(cut_out, box, np.log(height_m / (box[3] - box[1])), canvas, rng)
            if box is not None and cut_out.label == label:
                azimuth = _LEVEL.azimuths(canvas.camera.rays((box[None, :2] + box[2:]) / 2))
                added = Annotations.from_boxes([label], box[None] - 0.5)
                added = replace(added, size=cut_out.size[None], rotation=_LEVEL.rotations(cut_out.heading + azimuth))
                objects = Annotations.join([objects, added])
        return objects


def _decoy(person: CutOut, canvas: Canvas, rng: np.random.Generator) -> CutOut:
    """A banded post of about a person's size. Without these, every bollard on the road would become a person."""
    rows, columns = person.rgba.shape[0], max(3, round(person.rgba.shape[0] * rng.uniform(0.12, 0.35)))
    odds = _DECOY_ODDS[canvas.labels].ravel() + 1e-9
    row, column = divmod(int(rng.choice(len(odds), p=odds / odds.sum())), canvas.labels.shape[1])
    rgb = cv2.getRectSubPix(canvas.rgb, (columns, rows), (CELL_PX * column + 1.5, CELL_PX * row + 1.5))
    shades = rng.uniform(0.3, 1.8, (rng.integers(1, 8), 1, 1)) * np.exp(rng.normal(0, 0.15, 3))
    half_widths = np.where(rng.random(6) < 0.25, rng.uniform(0.15, 0.6, 6), 1)
    along = np.arange(rows) / rows
    alpha = np.abs(np.linspace(-1, 1, columns)) <= half_widths[(6 * along).astype(int), None]
    rgba = np.dstack([np.minimum(rgb * shades[(len(shades) * along).astype(int)], 255), 255 * alpha]).astype(np.uint8)
    return replace(person, rgba=rgba, label=c.POLE)


def _place(
    cut_out: CutOut, drop: float, canvas: Canvas, objects: Annotations, rng: np.random.Generator
) -> Array | None:
    """A box with its foot on the ground, `drop` times its height below the horizon; None if the place is taken."""
    (rows, columns), camera = cut_out.rgba.shape[:2], canvas.camera
    shortest = {c.CAR: 110, c.TRUCK: 36, c.BUS: 36, c.TRAIN: 36}.get(cut_out.label, 22)
    tallest = np.clip(2.5 * rows, shortest + 1, 330 if c.IS_VEHICLE[cut_out.label] else 170)
    height = round(np.exp(rng.uniform(np.log(shortest), np.log(tallest))))
    width, foot = max(4, round(height * columns / rows * rng.uniform(0.9, 1.1))), round(camera.cy + drop * height)
    free = np.flatnonzero(SHOWS_GROUND[canvas.labels[np.clip(foot // CELL_PX, 0, len(canvas.labels) - 1)]])
    if not len(free) or foot < height / 2 or foot - 0.6 * height > camera.height:
        return None
    left = CELL_PX * rng.choice(free) - width // 2
    box = np.array([[left, foot - height, left + width, foot]])
    others = objects.box_2d[objects.label != c.UNLABELLED]
    if c.IS_VEHICLE[cut_out.label]:  # what it hides for the most part is judged no longer
        is_clash = (boxes.covered(others, box)[:, 0] > 0.6) & (boxes.covered(others, box)[:, 0] <= 0.9)
    else:
        is_clash = boxes.covered(others, box)[:, 0] > 0.5
    is_behind = (boxes.covered(box, others)[0] > 0.05) & (others[:, 3] > foot)
    return None if (is_clash | is_behind).any() else box[0]


def _draw(cut_out: CutOut, box: Array, log_pixel_m: float, canvas: Canvas, rng: np.random.Generator) -> None:
    x0, y0, x1, y1 = box.tolist()
    shrinks = y1 - y0 < len(cut_out.rgba)
    patch = cv2.resize(cut_out.rgba, (x1 - x0, y1 - y0), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    top, left = max(y0, 0), max(x0, 0)
    behind = canvas.rgb[top:y1, left:x1]
    patch = patch[top - y0 :, left - x0 :][: behind.shape[0], : behind.shape[1]]
    brighter = 0.8 * canvas.rgb[::16, ::16].mean() / max(cut_out.rgba[::4, ::4, :3].mean(), 1)
    gain = np.exp(rng.normal(0, 0.25)) * np.clip(brighter, 0.3, 4) ** 0.7
    gain *= 0.4 if c.IS_VEHICLE[cut_out.label] and rng.random() < 0.15 else 1  # dark ones are the easiest to miss
    alpha = patch[..., 3] * np.float32(1 / 255)
    behind[:] = cv2.blendLinear(cv2.convertScaleAbs(patch[..., :3], alpha=gain), behind, alpha, 1 - alpha)

    row, column = np.nonzero(alpha[(2 - top) % CELL_PX :: CELL_PX, (2 - left) % CELL_PX :: CELL_PX] > 0.5)
    row, column = row + (top + 1) // CELL_PX, column + (left + 1) // CELL_PX
    is_wheels = (cut_out.label == c.RIDER) & (CELL_PX * row > (y0 + y1) / 2)
    canvas.labels[row, column] = np.where(is_wheels, _TWO_WHEELED, cut_out.label)
    canvas.measured[row, column] = np.nan
    canvas.taught[row, column] = log_pixel_m if canvas.is_to_scale else np.nan
