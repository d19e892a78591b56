"""`metrics.json`."""

from __future__ import annotations

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors import safe_open

from traffic3d_core.arrays import Array
from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.evaluation.accuracy import Scores
from traffic3d_core.evaluation.statistics import Figure, confusion_of, figures
from traffic3d_core.inference.manifest import WEIGHTS

_STATISTICS_OF_BATCH_NORM = ("running_mean", "running_var", "num_batches_tracked")


class Metrics(msgspec.Struct):
    """The whole file."""

    source: str
    settings: dict[str, Any]
    frames: int
    nominal_fov_deg: float | None
    """What frames with no calibration were given."""
    metrics: dict[str, Figure]
    classes: list[str]
    confusion: list[list[int]]
    """Pixels by true class (row) and given class; the last column is for those given none."""
    fps: float
    parameters: int
    format_version: int = 1
    skipped: list[str] = []
    """Why each frame that could not be read was left out."""


def _parameters(folder: Path) -> int:
    with safe_open(folder / WEIGHTS, "numpy") as weights:
        names = [name for name in weights.keys() if not name.endswith(_STATISTICS_OF_BATCH_NORM)]  # noqa: SIM118 (not a dict)
        return sum(math.prod(weights.get_slice(name).get_shape()) for name in names)


def summarise(source: str, scores: Scores, config: PipelineConfig) -> Metrics:
    """The figures of these frames. Classes that the ground truth never has are left out."""
    if not scores.frames and scores.skipped:
        raise Traffic3DError(f"no frame of {source} can be read: {scores.skipped[0]}")
    if not any(scores.frames):
        raise Traffic3DError(f"{source} has no ground truth to score against")
    cells = [row for frame in scores.frames if "miou" in frame for row in frame["miou"].rows]
    count = len(scores.classes)
    confusion: Array = (
        confusion_of(np.array(cells), classes=count + 1)[:count, : count + 1].astype(np.int64)
        if cells
        else np.zeros((0, 0))
    )
    absent = {f"iou/{name}" for name, row in zip(scores.classes, confusion, strict=False) if not row.any()}
    found = {name: figure for name, figure in figures(scores.frames).items() if name not in absent}
    # A precision with no recall is of a class that the data set does not label.
    found = {name: figure for name, figure in found.items() if name.replace("_precision", "_recall") in found}
    settings = asdict(config) | {"model": config.model and str(config.model)}
    fps = 1 / float(np.median(scores.seconds)) if scores.seconds else 0.0
    return Metrics(
        source,
        settings,
        len(scores.frames),
        scores.nominal_fov_deg,
        found,
        scores.classes,
        confusion.tolist(),
        fps,
        _parameters(config.model_folder),
        skipped=scores.skipped,
    )


def read_metrics(path: Path) -> Metrics:
    """An earlier run's file, or the folder that holds it."""
    path = path / "metrics.json" if path.is_dir() else path
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Metrics)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Traffic3DError(f"{path} is not a metrics.json of `traffic3d eval`: {error}") from error
