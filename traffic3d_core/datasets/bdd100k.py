"""BDD100K's 2D boxes and masks."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.datasets.label_files import TRAIN_IDS, read_labels
from traffic3d_core.io.images import read_image

_CATEGORIES = {
    **{c.NAMES[label]: label for label in c.OBJECTS},
    "pedestrian": c.PERSON,
    "bike": c.BICYCLE,
    "motor": c.MOTORCYCLE,
    **dict.fromkeys(("other vehicle", "other person", "trailer"), c.UNLABELLED),
}


def bdd100k(root: Path, split: str) -> Iterator[Frame]:
    """`images/100k/SPLIT`, and `labels/det_20/det_SPLIT.json` or `labels/det_SPLIT.json`."""
    labels = root / "labels/det_20" if (root / "labels/det_20").is_dir() else root / "labels"
    for entry in json.loads((labels / f"det_{split}.json").read_bytes()):
        found = [label for label in entry.get("labels") or () if label["category"] in _CATEGORIES]
        objects = Annotations.from_boxes(
            [_CATEGORIES[label["category"]] for label in found],
            [[label["box2d"][side] for side in ("x1", "y1", "x2", "y2")] for label in found],
        )
        image = root / "images/100k" / split / entry["name"]
        yield Frame(image.stem, partial(read_image, image), objects=objects)


def bdd100k_masks(root: Path, split: str) -> Iterator[Frame]:
    """`images/10k/SPLIT` and `labels/sem_seg/masks/SPLIT`."""
    for mask in sorted(root.glob(f"labels/sem_seg/masks/{split}/*.png")):
        image = root / f"images/10k/{split}/{mask.stem}.jpg"
        yield Frame(mask.stem, partial(read_image, image), labels=partial(read_labels, mask, TRAIN_IDS))
