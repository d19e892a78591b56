"""A frame with all that is known about it, from its data set and from the teachers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, Frame, points_in_view
from traffic3d_core.datasets.vehicle_labels import with_bodies
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.training import model_labels
from traffic3d_core.training.model_labels import LabelledCells

LEVEL = Ground.from_mounting(0)
_VAN_LARGENESS = 0.2
_SUFFIXES = {"dense": "dense.npz", "boxes": "boxes.npy", "headings": "vehicles.npy", "masks": "masks.npz"}
TeacherOutput = Literal["dense", "boxes", "headings", "masks"]


@dataclass(frozen=True, eq=False)
class Example:
    """Coordinates are in the pixels of `camera`. Each image spans its picture, at a resolution of its own."""

    rgb: Array
    camera: Camera
    """Nominal, if the frame has none."""
    labels: Array
    objects: Annotations | None
    lidar: Array
    """Rows of x, y and log_pixel_m, farthest first."""
    ground: Ground = LEVEL
    """Headings are measured on it. Unless the data set has one, the camera is taken as level."""
    log_pixel_m: Array | None = None
    """Model-labelled."""
    is_to_scale: bool = False
    """Whether `log_pixel_m` is right as it stands, or only up to a constant."""
    road: Ground | None = None
    """The plane of the ground in `log_pixel_m`."""


def teacher_file(folder: Path, frame: Frame, output: TeacherOutput) -> Path:
    """Where a teacher's output for a frame is kept."""
    return folder / f"{frame.name}.{_SUFFIXES[output]}"


def cut_outs_file(folder: Path) -> Path:
    """Where the road users that were cut out of a source's frames are kept."""
    return folder / "cut_outs.npz"


def camera_of(frame: Frame, rgb: Array, nominal_focal_px: float) -> Camera:
    """Its own, or a nominal one."""
    height, width = rgb.shape[:2]
    return frame.camera or Camera(width, height, nominal_focal_px, nominal_focal_px, width / 2, height / 2)


def _with_headings(objects: Annotations, camera: Camera, path: Path) -> Annotations:
    if not path.exists():
        return objects
    heading, largeness, *sides = np.load(path).T
    middles = camera.rays((objects.box_2d[:, :2] + objects.box_2d[:, 2:]) / 2)
    label = np.where((objects.label == c.TRUCK) & (largeness < _VAN_LARGENESS), c.CAR, objects.label)
    size = np.where(label[:, None] == c.CAR, np.transpose(sides), objects.size) if sides else objects.size
    return replace(objects, label=label, size=size, rotation=LEVEL.rotations(heading + LEVEL.azimuths(middles)))


def load_example(
    frame: Frame, nominal_focal_px: float, folder: Path | None, scale_by_cars: bool = True, for_teacher: bool = False
) -> Example:
    """Read a frame, and fill its gaps with what the teachers have so far left in `folder`.

    `for_teacher` keeps only the depth that geometry gives, which the dense teacher can itself learn from.
    """
    rgb = frame.image()
    height, width = rgb.shape[:2]
    camera = camera_of(frame, rgb, nominal_focal_px)
    labels = frame.labels() if frame.labels else np.full((height // 4, width // 4), c.UNLABELLED, np.uint8)
    points = frame.points() if frame.points else np.zeros((0, 3))
    objects = None if frame.objects is None else with_bodies(frame.objects, points)
    row, column, depth_m = points_in_view(points, camera)
    lidar = np.column_stack([column, row, np.log(depth_m / camera.fy)])[np.argsort(-depth_m)].astype(np.float32)
    example = Example(rgb, camera, labels, objects, lidar, frame.ground or LEVEL)
    if folder is None:
        return example
    if not teacher_file(folder, frame, "dense").exists():
        return replace(
            example, objects=objects and _with_headings(objects, camera, teacher_file(folder, frame, "headings"))
        )

    with np.load(teacher_file(folder, frame, "dense")) as dense:
        cells = LabelledCells.of(camera, dense["labels"], dense["log_pixel_m"], labels if frame.labels else None)
    if objects is None:
        objects = model_labels.trusted_boxes(np.load(teacher_file(folder, frame, "boxes")), cells, bool(frame.labels))
    given, objects = objects.label, _with_headings(objects, camera, teacher_file(folder, frame, "headings"))
    is_measured = frame.has_poses or frame.points is not None or not scale_by_cars
    is_to_scale = is_measured or model_labels.scale_by_cars(cells, objects)
    ground = model_labels.fitted_ground(cells) if is_measured else None
    if is_to_scale and not is_measured:
        ground = model_labels.ground_by_cars(cells, objects)
        objects = replace(
            objects, label=np.where(model_labels.tall_trucks(cells, objects, ground), given, objects.label)
        )
    if not frame.labels:
        if (path := teacher_file(folder, frame, "masks")).exists():
            with np.load(path) as masks:
                model_labels.label_by_masks(cells, masks["labels"])
        model_labels.label_by_boxes(cells, objects)
        if frame.objects is not None:
            model_labels.forget_unboxed(cells, objects)
        model_labels.complete_bonnet(cells, objects)
        if ground:
            model_labels.label_by_lidar(cells, points, ground)
    if ground and not is_measured:
        taught = cells.log_pixel_m.copy()
        model_labels.depth_by_feet(cells, ground)
        if not for_teacher:  # a foot can be misread, and a tree leans over the road, so the teacher keeps a say
            cells.log_pixel_m[:] = np.where(np.isfinite(cells.log_pixel_m), (cells.log_pixel_m + taught) / 2, taught)
            model_labels.depth_by_ground(cells, ground)
    elif for_teacher:
        cells.log_pixel_m[:] = np.nan
    if is_to_scale:
        model_labels.depth_by_objects(cells, objects)
    return replace(
        example,
        labels=labels if frame.labels else cells.labels,
        objects=objects,
        log_pixel_m=cv2.resize(cells.log_pixel_m, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_NEAREST_EXACT),
        is_to_scale=is_to_scale,
        road=ground,
    )
