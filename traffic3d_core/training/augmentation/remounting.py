"""A real frame as a camera on a lower or a higher mount would see it, by its model-labelled depth."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.training.examples import Example
from traffic3d_core.training.model_labels import SHOWS_GROUND, SHOWS_OBJECT, LabelledCells, depth_by_ground

HEIGHTS_M = (0.4, 3.0)  # from higher still, too much would show that the picture hides
_FINER = 3  # samples down a cell, so that ground which is stretched has no gaps
_FOCAL_PX = 560
_NOWHERE = -1e4


def remounted(example: Example, height_m: float) -> Example:
    """Each pixel moves down its column by the change of height over the metres that it spans.

    Where nothing lands, the picture's own ground stands in if it has any there, and otherwise nothing is judged.
    """
    assert example.log_pixel_m is not None
    assert example.road is not None
    assert example.objects is not None
    source, rise_m, (rows, columns) = example.camera, height_m - example.road.height, example.log_pixel_m.shape
    labels = cv2.resize(example.labels, (columns, rows), interpolation=cv2.INTER_NEAREST_EXACT)
    # The teacher's small errors would tear the picture: the ground moves as its plane, and the rest is smoothed.
    cells = LabelledCells(source, labels, cv2.blur(np.minimum(example.log_pixel_m, np.float32(-2)), (9, 5)))
    depth_by_ground(cells, example.road)
    drops_px = _flatten_objects(cells, example.log_pixel_m, example.objects.box_2d) * rise_m
    drop = np.float32(rise_m * rows / source.height) * np.exp(-cells.log_pixel_m)
    drop[labels == c.BONNET] = np.nan
    from_row = _inverted(drop, rows * 9 // 8 if rise_m > 0 else rows)
    is_same = np.isnan(from_row[:rows]) & SHOWS_GROUND[labels] & (rise_m < 0)
    np.copyto(from_row[:rows], np.arange(rows, dtype=np.float32)[:, None], where=is_same)
    from_row = from_row[: max(rows // 2, np.flatnonzero(np.isfinite(from_row).mean(axis=1) > 0.5).max(initial=0))]

    log_pixel_m = _moved(example.log_pixel_m, from_row, rows, columns, np.nan)
    log_pixel_m[:rows][is_same[: len(from_row)]] += np.log(height_m / example.road.height)
    road = example.rgb[len(example.rgb) * 3 // 4, ::16].mean(axis=0).tolist()
    width = round(source.width * min(_FOCAL_PX / source.fy, 1))
    box_2d = example.objects.box_2d + np.outer(drops_px, (0, 1, 0, 1))
    in_front = example.objects.box_2d[:, 3] > example.objects.box_2d[:, None, 3]
    is_hidden = (boxes.covered(box_2d, box_2d) * in_front > 0.5).any(axis=1)
    objects = replace(
        example.objects,
        label=np.where(is_hidden, c.UNLABELLED, example.objects.label),
        box_2d=box_2d,
        body=np.full(len(box_2d), None),  # they are not seen from the angle that their place implies
    )
    return replace(
        example,
        rgb=_moved(example.rgb, from_row, rows, width, road),
        camera=replace(source, height=round(source.height * len(from_row) / rows)),
        labels=_moved(example.labels, from_row, rows, columns, c.UNLABELLED),
        objects=objects,
        lidar=example.lidar[:0],
        log_pixel_m=log_pixel_m,
        road=replace(example.road, height=height_m),
    )


def _flatten_objects(cells: LabelledCells, original: Array, box_2d: Array) -> Array:
    """Give each road user one depth, so that it moves as its box does. Returns their pixels to the metre."""
    pixels_per_m = np.zeros(len(box_2d))
    for index in np.argsort(box_2d[:, 3]):
        window = cells.window(box_2d[index])
        if (own := original[window][is_own := SHOWS_OBJECT[cells.labels[window]]]).size:
            cells.log_pixel_m[window][is_own] = usual = np.sort(own)[own.size // 2]
            pixels_per_m[index] = np.exp(-usual)
        elif original[window].size:
            pixels_per_m[index] = np.exp(-original[window].mean())
    return pixels_per_m


def _inverted(drop: Array, rows: int) -> Array:
    """The row that each cell comes from, or NaN. Of several, the lowest is the nearest."""
    fine = cv2.resize(drop, None, fx=1, fy=_FINER)
    start = np.broadcast_to((np.arange(len(fine), dtype=np.float32)[:, None] + 0.5) / _FINER - 0.5, fine.shape)
    end = np.rint(start + fine)
    lands = (end >= 0) & (end < rows) & (np.abs(np.diff(fine, axis=0, prepend=fine[:1])) < 0.8)
    from_row = np.full((rows, drop.shape[1]), np.nan, np.float32)
    from_row[end[lands].astype(np.intp), np.nonzero(lands)[1]] = (end - fine)[lands]
    return from_row


def _moved(image: Array, from_row: Array, rows: int, width: int, outside: float | list[float]) -> Array:
    """An image that spans `rows` rows of cells, moved and `width` wide. Only colours are blended."""
    size = (width, round(len(from_row) * width / from_row.shape[1]))
    y = (cv2.resize(from_row, size) + 0.5 if size[0] != from_row.shape[1] else from_row + 0.5) * (
        len(image) / rows
    ) - 0.5
    x = np.tile((np.arange(width, dtype=np.float32) + 0.5) * (image.shape[1] / width) - 0.5, (size[1], 1))
    method = cv2.INTER_LINEAR if image.ndim == 3 else cv2.INTER_NEAREST
    return cv2.remap(image, x, cv2.patchNaNs(y, _NOWHERE), method, borderValue=outside)
