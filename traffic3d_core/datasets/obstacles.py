"""Things on the road, as RoadObstacle21 and RoadAnomaly mark them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.datasets.label_files import label_table, read_labels
from traffic3d_core.io.images import read_image
from traffic3d_core.io.inputs import images_in

_THINGS = label_table((value, c.OBSTACLE) for value in range(1, 255))


def obstacles(root: Path, split: str) -> Iterator[Frame]:
    """`images/NAME.*` and `masks/NAME.png`, in which a thing is any value but 0 and 255."""
    for image in images_in(root / "images"):
        is_thing = read_labels(root / f"masks/{image.stem}.png", _THINGS) == c.OBSTACLE
        regions = cv2.connectedComponentsWithStats(is_thing.view(np.uint8))[2][1:]
        box_2d = np.hstack([regions[:, :2], regions[:, :2] + regions[:, 2:4]]) - 0.5
        things = Annotations.from_boxes([c.OBSTACLE] * len(regions), box_2d)
        yield Frame(image.stem, partial(read_image, image), objects=things)
