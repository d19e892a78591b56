"""Pasting rare road users into crops, standing on the ground and to scale."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.training.augmentation.canvas import Canvas
from traffic3d_core.training.augmentation.weather import brightness
from traffic3d_core.training.model_labels import TWO_WHEELED

_ODDS = {c.PERSON: 45, c.RIDER: 20, c.CAR: 8, c.TRUCK: 8, c.BUS: 8, c.TRAIN: 8, c.MOTORCYCLE: 6}
"""Bicycles are left out: the road shows through them, and their pictures painted on it would become bicycles too."""
PASTED = c.any_of(*_ODDS)
_TRIES = (0, 0, 0, 0, 0, 1, 2, 4)  # for one crop; some find no free ground


@dataclass(frozen=True, eq=False)
class CutOut:
    """A whole road user, cropped to its mask."""

    rgba: Array
    label: int
    heading: float
    """From the ray through it. Like `size`, it is NaN where unknown."""
    size: Array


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

    def __bool__(self) -> bool:
        return bool(self._by_label)

    def choose(self, rng: np.random.Generator) -> CutOut:
        """One of them, mirrored half of the time."""
        found = list(self._by_label.values())[rng.choice(len(self._odds), p=self._odds / self._odds.sum())]
        cut_out = found[rng.integers(len(found))]
        return replace(cut_out, rgba=cut_out.rgba[:, ::-1], heading=-cut_out.heading) if rng.random() < 0.5 else cut_out

    def paste(self, canvas: Canvas, objects: Annotations, rng: np.random.Generator) -> Annotations:
        """Paste a few or none, and return the objects with these added."""
        for _ in range(rng.choice(_TRIES) if self else 0):
            cut_out = self.choose(rng)
            height_m = np.nan_to_num(cut_out.size[2], nan=c.TYPICAL_SIZES_M[cut_out.label, 2])
            if (box := _place(cut_out, height_m, canvas, objects, rng)) is None:
                continue
            _draw(cut_out, box, np.log(height_m / (box[3] - box[1])), canvas, rng)
            azimuth = canvas.ground.azimuths(canvas.camera.rays((box[None, :2] + box[2:]) / 2))
            added = Annotations.from_boxes([cut_out.label], box[None] - 0.5)
            added = replace(added, size=cut_out.size[None], rotation=canvas.ground.rotations(cut_out.heading + azimuth))
            is_hidden = boxes.covered(objects.box_2d, box[None])[:, 0] > (0.6 if c.IS_VEHICLE[cut_out.label] else 0.8)
            objects = Annotations.join(
                [replace(objects, label=np.where(is_hidden, c.UNLABELLED, objects.label)), added]
            )
        return objects


def _place(
    cut_out: CutOut, height_m: float, canvas: Canvas, objects: Annotations, rng: np.random.Generator
) -> Array | None:
    """A box with its foot on the ground, to scale; None if there is no such place, or something nearer has it."""
    rows, columns = cut_out.rgba.shape[:2]
    shortest = {c.CAR: 90, c.TRUCK: 36, c.BUS: 36, c.TRAIN: 36}.get(cut_out.label, 22)
    wanted = np.exp(rng.uniform(*np.log([shortest, np.clip(2.5 * rows, shortest + 1, 330)])))
    if (spot := canvas.spot(rng, height_m / wanted)) is None:
        return None
    x, foot, pixel_m = spot
    height = round(height_m / pixel_m)
    width = max(4, round(height * columns / rows * rng.uniform(0.9, 1.1)))
    box = np.array([[x - width // 2, foot - height, x - width // 2 + width, foot]])
    others = objects.box_2d[objects.label != c.UNLABELLED]
    is_behind = (boxes.covered(box, others)[0] > 0.05) & (others[:, 3] > foot)
    return None if foot < height / 2 or is_behind.any() else box[0]


def _draw(cut_out: CutOut, box: Array, log_pixel_m: float, canvas: Canvas, rng: np.random.Generator) -> None:
    x0, y0, x1, y1 = box.tolist()
    shrinks = y1 - y0 < len(cut_out.rgba)
    rgba = cv2.resize(cut_out.rgba, (x1 - x0, y1 - y0), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    brighter = 0.8 * brightness(canvas.rgb) / max(cut_out.rgba[::4, ::4, :3].mean(), 1)
    gain = np.exp(rng.normal(0, 0.25)) * np.clip(brighter, 0.2, 4) ** 0.7
    gain *= 0.4 if c.IS_VEHICLE[cut_out.label] and rng.random() < 0.15 else 1  # dark ones are the easiest to miss
    canvas.shade((x0 + x1) / 2, y1, (x1 - x0) / 2, rng)
    row, column = canvas.blend(cv2.convertScaleAbs(rgba[..., :3], alpha=gain), rgba[..., 3], x0, y0)
    is_wheels = (cut_out.label == c.RIDER) & (canvas.cell_px * row > (y0 + y1) / 2)
    canvas.mark((row, column), np.where(is_wheels, TWO_WHEELED, cut_out.label), log_pixel_m)
