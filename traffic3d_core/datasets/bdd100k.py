"""BDD100K's 2D boxes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.io.images import read_image

_CATEGORIES = {
    **{c.NAMES[label]: label for label in c.OBJECTS},
    "pedestrian": c.PERSON,
    "bike": c.BICYCLE,
    "motor": c.MOTORCYCLE,
    **dict.fromkeys(("other vehicle", "other person", "trailer"), c.UNLABELLED),
}


def bdd100k(root: Path, split: str) -> Iterator[Frame]:
    """`labels/det_SPLIT.json` and `images/100k/SPLIT`."""
    for entry in json.loads((root / f"labels/det_{split}.json").read_bytes()):
        found = [label for label in entry.get("labels") or () if label["category"] in _CATEGORIES]
        objects = Annotations.from_boxes(
            [_CATEGORIES[label["category"]] for label in found],
            [[label["box2d"][side] for side in ("x1", "y1", "x2", "y2")] for label in found],
        )
        image = root / "images/100k" / split / entry["name"]
        yield Frame(image.stem, partial(read_image, image), objects=objects)
