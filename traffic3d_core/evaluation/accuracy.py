"""A pipeline's figures on a data set, each with its frame count and a bootstrap interval."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.evaluation.objects import Tally, near_misses, tally
from traffic3d_core.evaluation.pixels import LabelScheme, class_ious, relative_depth_errors
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.pipeline import Pipeline

NOMINAL_FOV_DEG = 60.0
_RESAMPLES = 300
Statistic = Callable[[Sequence[Any]], float]


def _ratio(parts: Sequence[tuple[float, float]]) -> float:
    part, whole = np.sum(parts, axis=0)
    return part / whole if whole else np.nan


def _median(parts: Sequence[Any]) -> float:
    values = np.concatenate(parts)
    return float(np.median(values)) if len(values) else np.nan


def _mean_iou(confusions: Sequence[Any]) -> float:
    return float(np.nanmean(class_ious(np.sum(confusions, axis=0))))


def _object_parts(name: str, t: Tally) -> dict[tuple[str, Statistic], Any]:
    return {
        (f"{name}_recall", _ratio): (t.found, t.found + t.missed),
        (f"{name}_precision", _ratio): (t.found, t.found + t.invented),
        (f"{name}_median_centre_error_m", _median): t.centre_errors_m,
        (f"{name}_median_error_share_of_range", _median): t.centre_errors_m / t.ranges_m,
        (f"{name}_median_heading_error_deg", _median): t.heading_errors_deg,
    }


def _parts(pipeline: Pipeline, frame: Frame, scheme: LabelScheme) -> dict[tuple[str, Statistic], Any]:
    """What one frame adds to each figure that its ground truth allows."""
    rgb = frame.image()
    camera = frame.camera or Camera.from_fov(rgb.shape[1], rgb.shape[0], NOMINAL_FOV_DEG)
    scene = pipeline(rgb, camera)
    parts: dict[tuple[str, Statistic], Any] = {}
    if frame.objects is not None:
        parts |= _object_parts("car", tally(scene.primitives, frame.objects, [c.CAR], excused=[c.TRUCK]))
        parts |= _object_parts("people", tally(scene.primitives, frame.objects, [c.PERSON, c.RIDER]))
        misses = near_misses(scene.primitives, frame.objects)
        parts["near_miss_rate", _ratio] = (misses.sum(), len(misses))
    if frame.points:
        errors = relative_depth_errors(scene.depth, frame.points(), camera)
        parts["depth_abs_rel", _ratio] = (errors.sum(), len(errors))
    if frame.labels:
        parts["miou", _mean_iou] = scheme.confusion(scene.labels, frame.labels())
    return parts


def measure(pipeline: Pipeline, frames: Iterable[Frame], scheme: LabelScheme) -> dict[str, dict[str, Any]]:
    """By name: `value`, `interval_95` from resampling the frames, and `frames`."""
    gathered = defaultdict(list)
    for frame in frames:
        for key, part in _parts(pipeline, frame, scheme).items():
            gathered[key].append(part)
    figures: dict[str, dict[str, Any]] = {}
    for (name, statistic), parts in gathered.items():
        if np.isfinite(value := statistic(parts)):
            draws = np.random.default_rng(0).integers(len(parts), size=(_RESAMPLES, len(parts)))
            interval = np.nanpercentile([statistic([parts[index] for index in draw]) for draw in draws], (2.5, 97.5))
            figures[name] = {"value": float(value), "interval_95": interval.tolist(), "frames": len(parts)}
        if statistic is _mean_iou:
            ious = zip(scheme.names, class_ious(np.sum(parts, axis=0)).tolist(), strict=True)
            figures[name]["by_class"] = {label: iou for label, iou in ious if np.isfinite(iou)}
    return figures
