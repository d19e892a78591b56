"""Running the teachers over a mix, once. Their output is kept, a file for each frame."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import Progress

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.files import write_whole
from traffic3d_core.training.cut_outs import as_arrays
from traffic3d_core.training.mask_teacher import MaskTeacher
from traffic3d_core.training.examples import cut_outs_file, headings_file, teacher_files
from traffic3d_core.training.heading_teacher import HeadingTeacher
from traffic3d_core.training.mix import Mix
from traffic3d_core.training.recipe import Teachers
from traffic3d_core.training.teacher import BoxTeacher, DenseTeacher


def _keep(path: Path, buffer: io.BytesIO) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, buffer.getvalue())


def teach(mix: Mix, teachers: Teachers, device: torch.device, progress: Progress) -> None:
    """Label each frame that lacks labels or boxes, unless an earlier run did."""
    files = [(frame, *teacher_files(mix.teacher_folder / source.name, frame)) for source, frame in mix.pictured]
    if unlabelled := [(frame, path) for frame, path, _ in files if not frame.labels and not path.exists()]:
        real = [frame for source, frame in mix.pictured if source.layout != "simulation"]
        if not (any(frame.labels for frame in real) and any(frame.points for frame in real)):
            raise Traffic3DError(
                "the teacher learns from real frames: the recipe needs a source with labels, and one with LiDAR"
            )
        lessons = [frame for frame in real if frame.labels or frame.points]
        task = progress.add_task("fitting the teacher", total=len(lessons) + teachers.steps)
        dense = DenseTeacher(teachers.encoder, device)
        dense.fit(lessons, teachers.steps, np.random.default_rng(mix.recipe.seed), lambda: progress.advance(task))
        for frame, path in progress.track(unlabelled, description="model-labelling pixels"):
            labels, log_pixel_m = dense(frame)
            np.savez(buffer := io.BytesIO(), labels=labels, log_pixel_m=log_pixel_m)
            _keep(path, buffer)
    if unboxed := [(frame, path) for frame, _, path in files if frame.objects is None and not path.exists()]:
        detector = BoxTeacher(teachers.detector, device)
        for frame, path in progress.track(unboxed, description="model-labelling boxes"):
            np.save(buffer := io.BytesIO(), detector(frame.image()))
            _keep(path, buffer)
    _teach_headings(mix, teachers, device, progress)
    if teachers.masker:
        _cut_out(mix, teachers.masker, device, progress)


def _cut_out(mix: Mix, masker: str, device: torch.device, progress: Progress) -> None:
    files = {s: cut_outs_file(mix.teacher_folder / s.name) for s in mix.frames if s.share and s.layout != "simulation"}
    if wanted := {source: path for source, path in files.items() if not path.exists()}:
        teacher = MaskTeacher(masker, device)
        for source, path in wanted.items():
            frames = progress.track(mix.frames[source], description=f"cutting out of {source.name}")
            found = teacher(mix.example(source, frame) for frame in frames)
            if mix.frames[source][0].objects is None:  # most of the detector's trucks are vans
                found = [cut_out for cut_out in found if cut_out.label != c.TRUCK]
            arrays: dict[str, Any] = as_arrays(found)
            np.savez(buffer := io.BytesIO(), **arrays)
            _keep(path, buffer)


def _has_poses(frame: Frame) -> bool:
    return frame.objects is not None and frame.camera is not None and bool(np.isfinite(frame.objects.center).all())


def _teach_headings(mix: Mix, teachers: Teachers, device: torch.device, progress: Progress) -> None:
    lessons = [
        frame for source, frame in mix.pictured if source.layout != "simulation" and _has_poses(frame) and frame.objects
    ]
    files = [(source, frame, headings_file(mix.teacher_folder / source.name, frame)) for source, frame in mix.pictured]
    if lessons and (wanted := [row for row in files if not _has_poses(row[1]) and not row[2].exists()]):
        teacher = HeadingTeacher(teachers.encoder, device, progress.track(lessons, description="fitting headings"))
        for source, frame, path in progress.track(wanted, description="model-labelling headings"):
            example = mix.example(source, frame)
            assert example.objects is not None  # the detector has given every frame its boxes
            np.save(buffer := io.BytesIO(), teacher(example.rgb, example.objects))
            _keep(path, buffer)
        mix.example.cache_clear()
