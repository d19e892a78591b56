"""A user's own data."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Frame, points_from_depth
from traffic3d_core.datasets.label_files import TRAIN_IDS, image_size, read_labels
from traffic3d_core.datasets.truth_nodes import annotations_from_graph
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.io.calibration_files import read_calibration
from traffic3d_core.io.images import read_image
from traffic3d_core.io.inputs import images_in


def _points(path: Path, camera: Camera) -> Array:
    depth_m = np.load(path)
    if depth_m.shape != (camera.height, camera.width):
        raise Traffic3DError(f"{path} has the shape {depth_m.shape}, but its image is {camera.width}x{camera.height}")
    return points_from_depth(depth_m, camera)


def folder(root: Path, split: str) -> Iterator[Frame]:
    """`images/NAME.*`, with any of `calibration.yaml`, `labels/NAME.png`, `boxes/NAME.json` and `depth/NAME.npy`."""
    is_calibrated = (root / "calibration.yaml").exists() or (root / "depth").is_dir()
    calibration = read_calibration(root / "calibration.yaml") if is_calibrated else None
    for image in images_in(root / "images"):
        camera = calibration.camera(*image_size(image)) if calibration else None
        labels, boxes, depth = (
            root / part.format(image.stem) for part in ("labels/{}.png", "boxes/{}.json", "depth/{}.npy")
        )
        try:
            graph = msgspec.json.decode(boxes.read_text(encoding="utf-8-sig")) if boxes.exists() else None
            objects = None if graph is None else annotations_from_graph(graph, camera)
        except (msgspec.DecodeError, ValueError) as error:
            raise Traffic3DError(f"{boxes}: {error}") from error
        yield Frame(
            image.stem,
            partial(read_image, image),
            camera,
            objects,
            partial(read_labels, labels, TRAIN_IDS) if labels.exists() else None,
            partial(_points, depth, camera) if camera and depth.exists() else None,
        )


def images(root: Path, split: str) -> Iterator[Frame]:
    """Image files at any depth, with no labels."""
    for directory in [root, *sorted(path for path in root.rglob("*") if path.is_dir())]:
        for path in images_in(directory):
            yield Frame("_".join(path.relative_to(root).with_suffix("").parts), partial(read_image, path))
