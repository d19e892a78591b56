"""Cityscapes' fine labels."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.label_files import CITYSCAPES_IDS, image_size, read_labels
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.io.images import read_image


def cityscapes(root: Path, split: str) -> Iterator[Frame]:
    """`leftImg8bit/SPLIT/CITY`, `gtFine/SPLIT/CITY` and, if you have it, `camera/SPLIT/CITY`."""
    for image in sorted(root.glob(f"leftImg8bit/{split}/*/*_leftImg8bit.png")):
        name = image.stem.removesuffix("_leftImg8bit")
        place, camera = f"{split}/{image.parent.name}/{name}", None
        if (camera_file := root / f"camera/{place}_camera.json").exists():
            intrinsic = json.loads(camera_file.read_bytes())["intrinsic"]
            camera = Camera(*image_size(image), intrinsic["fx"], intrinsic["fy"], intrinsic["u0"], intrinsic["v0"])
        labels = (root / f"gtFine/{place}_gtFine_labelIds.png").resolve(strict=True)
        yield Frame(name, partial(read_image, image), camera, labels=partial(read_labels, labels, CITYSCAPES_IDS))
