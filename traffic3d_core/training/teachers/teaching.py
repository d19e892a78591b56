"""Running the teachers over a mix, once. Their output is kept, a file for each frame."""

from __future__ import annotations

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import Progress
from safetensors import safe_open
from safetensors.torch import load_file, save

from traffic3d_core.datasets.frame import Frame
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import TEACHERS
from traffic3d_core.io.files import write_whole
from traffic3d_core.training.augmentation.cut_outs import as_arrays
from traffic3d_core.training.examples import cut_outs_file, headings_file, teacher_files
from traffic3d_core.training.mix import Mix
from traffic3d_core.training.recipe import Teachers
from traffic3d_core.training.teachers.heading_teacher import HeadingTeacher
from traffic3d_core.training.teachers.mask_teacher import MaskTeacher
from traffic3d_core.training.teachers.teacher import BoxTeacher, DenseTeacher


def _keep(path: Path, write: Callable[..., None], *values: Any, **named: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write(buffer := io.BytesIO(), *values, **named)
    write_whole(path, buffer.getvalue())


class Teaching:
    """Labels each frame that lacks labels, boxes or headings, unless an earlier run did.

    What the teachers are fitted to is kept with the model, in `out`. A mix that has nothing to fit them on takes
    that of the model that it starts from.
    """

    def __init__(self, mix: Mix, teachers: Teachers, out: Path, device: torch.device, progress: Progress) -> None:
        self._mix, self._teachers, self._file, self._device, self._progress = (
            mix,
            teachers,
            out / TEACHERS,
            device,
            progress,
        )
        self._real = [frame for source, frame in mix.pictured if source.layout != "simulation"]

    def run(self, start_from: Path | None) -> None:
        """All of them, in the order in which they need each other."""
        if start_from and (start_from / TEACHERS).is_file() and not self._file.exists():
            with safe_open(start_from / TEACHERS, "pt") as file:
                if file.metadata()["encoder"] == self._teachers.encoder:
                    write_whole(self._file, (start_from / TEACHERS).read_bytes())
        self._label_pixels()
        self._label_boxes()
        self._label_headings()
        if self._teachers.masker:
            self._cut_out(self._teachers.masker)

    def _fitted(self) -> dict[str, torch.Tensor]:
        return load_file(self._file) if self._file.exists() else {}

    def _add_fitted(self, tensors: dict[str, torch.Tensor]) -> None:
        halved = {name: value.cpu().half().contiguous() for name, value in tensors.items()}
        write_whole(self._file, save(self._fitted() | halved, {"encoder": self._teachers.encoder}))

    def _wanted(
        self, lacks: Callable[[Frame], bool], file: Callable[[Path, Frame], Path]
    ) -> list[tuple[Any, Frame, Path]]:
        rows = (
            (s, frame, file(self._mix.teacher_folder / s.name, frame))
            for s, frame in self._mix.pictured
            if lacks(frame)
        )
        return [row for row in rows if not row[2].exists()]

    def _label_pixels(self) -> None:
        if not (wanted := self._wanted(lambda frame: not frame.labels, lambda *at: teacher_files(*at)[0])):
            return
        can_fit = any(frame.labels for frame in self._real) and any(frame.points for frame in self._real)
        head = {
            name.removeprefix("dense."): value for name, value in self._fitted().items() if name.startswith("dense.")
        }
        if not can_fit and not head:
            raise Traffic3DError(
                "the teacher learns from real frames: the recipe needs a source with labels and one with LiDAR, "
                "or --start-from a model that has a teacher"
            )
        teacher = DenseTeacher(self._teachers.encoder, self._device)
        if can_fit:
            lessons, rng = (
                [frame for frame in self._real if frame.labels or frame.points],
                np.random.default_rng(self._mix.recipe.seed),
            )
            task = self._progress.add_task("fitting the teacher", total=len(lessons) + self._teachers.steps)
            teacher.fit(lessons, self._teachers.steps, rng, lambda: self._progress.advance(task))
            self._add_fitted(teacher.head.state_dict(prefix="dense."))
        else:
            teacher.head.eval().load_state_dict(head)
        for _, frame, path in self._progress.track(wanted, description="model-labelling pixels"):
            labels, log_pixel_m = teacher(frame)
            _keep(path, np.savez, labels=labels, log_pixel_m=log_pixel_m)

    def _label_boxes(self) -> None:
        if wanted := self._wanted(lambda frame: frame.objects is None, lambda *at: teacher_files(*at)[1]):
            teacher = BoxTeacher(self._teachers.detector, self._device)
            for _, frame, path in self._progress.track(wanted, description="model-labelling boxes"):
                _keep(path, np.save, teacher(frame.image()))

    def _label_headings(self) -> None:
        lessons, fitted = (
            [frame for frame in self._real if frame.has_poses and frame.objects],
            self._fitted().get("headings"),
        )
        wanted = self._wanted(lambda frame: not frame.has_poses, headings_file)
        if not wanted or (not lessons and fitted is None):
            return
        teacher = HeadingTeacher(self._teachers.encoder, self._device)
        if lessons:
            teacher.fit(self._progress.track(lessons, description="fitting headings"))
            self._add_fitted({"headings": teacher.weights})
        elif fitted is not None:
            teacher.weights = fitted.double()
        for source, frame, path in self._progress.track(wanted, description="model-labelling headings"):
            example = self._mix.example(source, frame)
            assert example.objects is not None  # the detector has given every frame its boxes
            _keep(path, np.save, teacher(example.rgb, example.objects))
        self._mix.example.cache_clear()

    def _cut_out(self, masker: str) -> None:
        mix = self._mix
        files = {
            s: cut_outs_file(mix.teacher_folder / s.name) for s in mix.frames if s.share and s.layout != "simulation"
        }
        if wanted := {source: path for source, path in files.items() if not path.exists()}:
            teacher = MaskTeacher(masker, self._device)
            for source, path in wanted.items():
                frames = self._progress.track(mix.frames[source], description=f"cutting out of {source.name}")
                found = teacher(mix.example(source, frame) for frame in frames)
                _keep(path, np.savez, **as_arrays(found))
