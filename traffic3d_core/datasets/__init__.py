"""Data sets, each read in its own layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from traffic3d_core.datasets.apollocar3d import apollocar3d
from traffic3d_core.datasets.bdd100k import bdd100k, bdd100k_masks
from traffic3d_core.datasets.camvid import camvid
from traffic3d_core.datasets.carla import carla, old_carla
from traffic3d_core.datasets.cityscapes import cityscapes
from traffic3d_core.datasets.folder import folder, images
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.kitti import kitti_object, kitti_semantics, kitti_tracking
from traffic3d_core.datasets.kitti_odometry import kitti_odometry
from traffic3d_core.datasets.kitti_raw import kitti_raw
from traffic3d_core.datasets.obstacles import obstacles
from traffic3d_core.datasets.rigs import rigs
from traffic3d_core.errors import Traffic3DError

Layout = Literal[
    "kitti",
    "kitti-tracking",
    "kitti-raw",
    "kitti-odometry",
    "kitti-semantics",
    "cityscapes",
    "camvid",
    "bdd100k",
    "bdd100k-masks",
    "carla",
    "carla-old",
    "apollocar3d",
    "obstacles",
    "rigs",
    "folder",
    "images",
]

_READERS: dict[Layout, Callable[[Path, str], Iterator[Frame]]] = {
    "kitti": kitti_object,
    "kitti-tracking": kitti_tracking,
    "kitti-raw": kitti_raw,
    "kitti-odometry": kitti_odometry,
    "kitti-semantics": kitti_semantics,
    "cityscapes": cityscapes,
    "camvid": camvid,
    "bdd100k": bdd100k,
    "bdd100k-masks": bdd100k_masks,
    "carla": carla,
    "carla-old": old_carla,
    "apollocar3d": apollocar3d,
    "obstacles": obstacles,
    "rigs": rigs,
    "folder": folder,
    "images": images,
}


@contextmanager
def expecting(layout: Layout, root: Path) -> Iterator[None]:
    """Around the reading of a data set: a missing or malformed file is an error that gives the layout."""
    expected = f"the {layout} layout is {_READERS[layout].__doc__}"
    try:
        yield
    except Traffic3DError:
        raise
    except (FileNotFoundError, NotADirectoryError) as error:
        raise Traffic3DError(f"{error.filename or root} is missing; {expected}") from error
    except (ValueError, LookupError, SyntaxError) as error:
        raise Traffic3DError(f"{root} has a malformed file ({type(error).__name__}: {error}); {expected}") from error


def load_frames(layout: Layout, root: Path, split: str) -> list[Frame]:
    """The frames of one split, for layouts that have splits."""
    with expecting(layout, root):
        if not (frames := list(_READERS[layout](root, split))):
            raise FileNotFoundError(0, "", f"{root}: every {split} frame")
    return frames
