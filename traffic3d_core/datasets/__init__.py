"""Data sets, each read in its own layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from traffic3d_core.datasets.bdd100k import bdd100k
from traffic3d_core.datasets.camvid import camvid
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.kitti import kitti_object, kitti_semantics, kitti_tracking
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.images import IMAGE_SUFFIXES, read_image

Layout = Literal["kitti", "kitti-tracking", "kitti-semantics", "camvid", "bdd100k", "images"]


def _images(root: Path, split: str) -> Iterator[Frame]:
    """Image files at any depth, with no labels."""
    for path in sorted(root.rglob("*")):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            yield Frame("_".join(path.relative_to(root).with_suffix("").parts), partial(read_image, path))


_READERS: dict[Layout, Callable[[Path, str], Iterator[Frame]]] = {
    "kitti": kitti_object,
    "kitti-tracking": kitti_tracking,
    "kitti-semantics": kitti_semantics,
    "camvid": camvid,
    "bdd100k": bdd100k,
    "images": _images,
}


def load_frames(layout: Layout, root: Path, split: str) -> list[Frame]:
    """The frames of one split. A wrong root is an error that gives the layout expected."""
    reader = _READERS[layout]
    expected = f"the {layout} layout is: {reader.__doc__}"
    try:
        frames = list(reader(root, split))
    except FileNotFoundError as error:
        raise Traffic3DError(f"{error.filename} is missing; {expected}") from error
    if not frames:
        raise Traffic3DError(f"{root} has no {split} frames; {expected}")
    return frames
