"""ApolloCar3D, as GSNet lays it out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import Annotations, Frame, cut_off_share
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.io.images import read_image
from traffic3d_core.vehicles.bodies import Body, catalogue

_METRES = 2.73  # to a unit of the meshes: at this scale they fill their labelled 2D boxes


def _body(path: Path) -> Body:
    """The meshes have x right, y down and z forward. They mark no wheels or keypoints, so these are a saloon's."""
    import trimesh

    with path.open("rb") as file:
        mesh: Any = trimesh.load_mesh(file, "obj", process=False)
    corners = _METRES * np.asarray(mesh.triangles)[..., [2, 0, 1]] * (1, -1, -1)
    low, high, saloon = corners.min(axis=(0, 1)), corners.max(axis=(0, 1)), catalogue()["saloon"][0]
    return Body(c.CAR, high - low, (corners - (low + high) / 2) / (high - low), saloon.wheel_edges, saloon.keypoints)


def _annotations(cars: list[dict[str, Any]], bodies: list[Body], camera: Camera) -> Annotations:
    if not cars:
        return Annotations.from_boxes([], [])
    pose, box = (np.array([car[key] for car in cars], np.float64) for key in ("pose", "bbox"))
    rotation = Rotation.from_euler("xyz", pose[:, :3]).as_matrix()[..., [2, 0, 1]]  # from left, up and forward
    keypoints = np.array([car["keypoints"] for car in cars], np.float64).reshape(len(cars), -1, 3)
    keypoints[..., 2] = keypoints[..., 2] > 0
    center, size = pose[:, 3:], np.array([body.size for body in bodies])
    found = Annotations.from_boxes([c.CAR] * len(cars), np.hstack([box[:, :2], box[:, :2] + box[:, 2:]]))
    found = replace(found, center=center, size=size, rotation=rotation, body=np.array(bodies), keypoints=keypoints)
    return replace(found, truncation=cut_off_share(center, size, rotation, camera))


def apollocar3d(root: Path, split: str) -> Iterator[Frame]:
    """`apollo_SPLIT.json`, `images/`, `car_deform_result/N.obj` and `camera_intrinsic/camera_intrinsic.npy`."""
    root = root / "gsnet" if (root / "gsnet").is_dir() else root
    listing = msgspec.json.decode((root / f"apollo_{split}.json").read_text(encoding="utf-8-sig"))
    fx, cx, fy, cy = np.load(root / "camera_intrinsic/camera_intrinsic.npy").ravel()[[0, 2, 4, 5]].tolist()
    by_image, body = defaultdict(list), cache(lambda model: _body(root / f"car_deform_result/{model}.obj"))
    for car in listing["annotations"]:
        by_image[car["image_id"]].append(car)
    for image in listing["images"]:
        path, cars = root / "images" / image["file_name"], by_image[image["id"]]
        camera = Camera(image["width"], image["height"], fx, fy, cx, cy)
        objects = _annotations(cars, [body(car["category_id"]) for car in cars], camera)
        yield Frame(path.stem, partial(read_image, path), camera, objects)
