"""CamVid, in the 11-class layout."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import LABEL_SETS, Frame
from traffic3d_core.datasets.label_files import label_table, read_labels
from traffic3d_core.io.images import read_image

CAMVID_CLASSES = {
    "sky": (c.SKY,),
    "building": (c.BUILDING, c.WALL),
    "pole": (c.POLE,),
    "road": (c.ROAD,),
    "pavement": (c.SIDEWALK, c.TERRAIN),
    "tree": (c.VEGETATION, c.TERRAIN),
    "sign": (c.SIGN, c.LIGHT),
    "fence": (c.FENCE,),
    "car": (c.CAR, c.TRUCK, c.BUS, c.TRAIN),
    "pedestrian": (c.PERSON,),
    "bicyclist": (c.RIDER, c.MOTORCYCLE, c.BICYCLE),
}


_TABLE = label_table(enumerate(map(LABEL_SETS.index, CAMVID_CLASSES.values())))


def camvid(root: Path, split: str) -> Iterator[Frame]:
    """`SPLIT/*.png` and `SPLITannot/*.png`."""
    for image in sorted((root / split).glob("*.png")):
        labels = root / f"{split}annot" / image.name
        yield Frame(image.stem, partial(read_image, image), labels=partial(read_labels, labels, _TABLE))
