"""Label images."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError


def label_table(pairs: Iterable[tuple[int, int]]) -> Array:
    """From a file's values to ours. The rest are unlabelled."""
    table = np.full(256, c.UNLABELLED, np.uint8)
    for theirs, ours in pairs:
        table[theirs] = ours
    return table


TRAIN_IDS = label_table(enumerate(range(len(c.NAMES))))
CITYSCAPES_IDS = label_table(zip([7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33], range(len(c.NAMES)), strict=True))


def read_labels(path: Path, table: Array) -> Array:
    """A one-channel or palette image, through a table."""
    with Image.open(path) as image:
        if image.mode not in ("L", "P"):
            raise Traffic3DError(f"{path} is {image.mode}, and a label image must have one 8-bit channel")
        return table[np.asarray(image)]


def image_size(path: Path) -> tuple[int, int]:
    """Width and height, without decoding."""
    with Image.open(path) as image:
        return image.size
