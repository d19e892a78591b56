"""The road users of a crop, as the object head's loss takes them."""

from __future__ import annotations

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.models import layout

MOST_OBJECTS = 32
CORE = 0.35
"""The cells that learn a road user lie within this share of its sides from its middle."""
_FULL_WEIGHT_CELLS = 40
# Columns of a crop's `objects`. Unused rows have the class -1, and what is unknown is NaN.
CLASS, BOX, HEADING, SIZE = 0, slice(1, 5), 5, slice(6, 9)
_LEVEL = Ground.from_mounting(0)


def ray_headings(objects: Annotations, camera: Camera, ground: Ground = _LEVEL) -> Array:
    """Each object's heading, to the left of the ray through its box's middle."""
    middles = camera.rays((objects.box_2d[:, :2] + objects.box_2d[:, 2:]) / 2)
    return ground.azimuths(objects.rotation[:, :, 0]) - ground.azimuths(middles)


def object_targets(objects: Annotations | None, heading: Array, is_doubtful: Array) -> dict[str, Array]:
    """The largest `objects`; and `background`, how wrong a detection would be in each cell that learns none of them.

    `is_doubtful` has the cells where the labels show a road user. One with no box, such as a parked bicycle in
    KITTI, is no evidence against a detection.
    """
    rows = np.zeros((MOST_OBJECTS, SIZE.stop), np.float32)
    rows[:, CLASS] = -1
    if objects is None:
        return {"objects": rows, "background": np.zeros(is_doubtful.shape, np.float32)}
    order = np.argsort(-boxes.areas(objects.box_2d))
    kept = order[objects.label[order] != c.UNLABELLED][:MOST_OBJECTS]
    label = objects.label[kept]
    sizes = np.log(objects.size[kept] / c.TYPICAL_SIZES_M[label])
    rows[: len(kept)] = np.column_stack([label - c.OBJECTS[0], objects.box_2d[kept], heading[kept], sizes])

    background, cell_boxes = (~is_doubtful).astype(np.float32), objects.box_2d / layout.OBJECT_CELL_PX
    cells = np.maximum(cell_boxes + (-0.4, -0.4, 1.4, 1.4), 0).astype(int)
    inset = (0.5 - CORE) * (cell_boxes[:, [2, 3, 0, 1]] - cell_boxes)
    cores = np.maximum(np.rint(cell_boxes + inset), 0).astype(int)
    # Few of a large one's cells learn it. At full weight, the many that look the same would drown them.
    weights = _FULL_WEIGHT_CELLS / np.maximum(boxes.areas(cell_boxes), _FULL_WEIGHT_CELLS)
    for row in kept:
        for (x0, y0, x1, y1), weight in ((cells[row], weights[row]), (cores[row], 0)):
            background[y0:y1, x0:x1] = weight
    for x0, y0, x1, y1 in np.delete(cells, kept, axis=0).tolist():
        background[y0:y1, x0:x1] = 0
    return {"objects": rows, "background": background}
