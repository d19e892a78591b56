"""Running the teachers over a training set, once. Their output is kept, a file for each frame."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from rich.progress import Progress
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import SHIPPED_MODEL, TEACHERS
from traffic3d_core.io.files import write_whole
from traffic3d_core.training.augmentation.cut_outs import CutOut, as_arrays
from traffic3d_core.training.dataset import TrainingSet
from traffic3d_core.training.examples import (
    Example,
    TeacherOutput,
    camera_of,
    cut_outs_file,
    load_example,
    teacher_file,
)
from traffic3d_core.training.recipe import Teachers
from traffic3d_core.training.supervision.object_targets import ray_headings
from traffic3d_core.training.teachers import mask_teacher
from traffic3d_core.training.teachers.box_teacher import BoxTeacher, detector_picture
from traffic3d_core.training.teachers.dense_teacher import DenseTeacher
from traffic3d_core.training.teachers.heading_teacher import HeadingTeacher, clear_rows
from traffic3d_core.training.teachers.start_teacher import StartTeacher
from traffic3d_core.training.workers import batches_by_shape, echoed, in_workers

R = TypeVar("R")
_FORMAT = "2"  # of the fitted heads
_FINE_TUNING_CROPS, _FINE_TUNING_BATCH = ((1024, 320), (800, 448)), 12


class _Item(NamedTuple):
    """A real frame, and the folder for what the teachers say of it."""

    frame: Frame
    folder: Path
    nominal_focal_px: float
    scale_by_cars: bool

    def file(self, output: TeacherOutput) -> Path:
        return teacher_file(self.folder, self.frame, output)

    def example(self, for_teacher: bool = False) -> Example:
        return load_example(self.frame, self.nominal_focal_px, self.folder, self.scale_by_cars, for_teacher)


def _keep(path: Path, write: Callable[..., None], *values: Any, **named: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write(buffer := io.BytesIO(), *values, **named)
    write_whole(path, buffer.getvalue())


class Teaching:
    """Gives each frame the labels, depth, boxes and headings that it lacks, unless an earlier run did.

    What the teachers are fitted to is kept with the model, in `out`. A training set that has nothing to fit them on
    takes that of the model that it starts from, or of the shipped one.
    """

    def __init__(
        self, data: TrainingSet, teachers: Teachers, out: Path, device: torch.device, progress: Progress
    ) -> None:
        self._teachers, self._file, self._device, self._progress = teachers, out / TEACHERS, device, progress
        self._data, self._with_objects = data, data.recipe.weights.objects > 0
        self._seed, focal_px = data.recipe.seed, data.recipe.architecture.focal_px
        self._cut_out = {source.name for source in data.frames if source.cut_out}
        self._items = [
            _Item(frame, data.teacher_folder / source.name, focal_px / source.zoom, source.scale_by_cars)
            for source, frames in data.frames.items()
            if source.share and source.is_taught
            for frame in frames
        ]

    def run(self, start_from: Path | None) -> None:
        """All of them, in the order in which they need each other."""
        for path in (start_from / TEACHERS, SHIPPED_MODEL / TEACHERS) if start_from else ():
            if path.is_file() and not self._file.exists():
                with safe_open(path, "pt") as file:
                    if file.metadata()["encoder"] == self._teachers.encoder:
                        write_whole(self._file, path.read_bytes())
        boxed = [item for item in self._items if item.frame.objects is not None]
        unboxed = [item for item in self._items if item.frame.objects is None]
        if self._teachers.self_training:
            self._label_by_start(start_from, self._items, "dense")
        if self._teachers.detector:
            self._label_boxes(self._teachers.detector, unboxed)
        self._label_by_start(start_from, unboxed, "boxes")
        self._label_headings(boxed if self._with_objects else [])
        if self._teachers.masker:
            self._label_masks(self._teachers.masker, [item for item in boxed if item.folder.name in self._cut_out])
        self._label_pixels()
        if self._with_objects and not self._teachers.self_training:
            self._label_headings(self._items)  # the detector's boxes are trusted only once there are labels

    @property
    def _metadata(self) -> dict[str, str]:
        return {"encoder": self._teachers.encoder, "format": _FORMAT}

    def _fitted(self, prefix: str) -> dict[str, Tensor]:
        found = load_file(self._file) if self._file.exists() else {}
        return {name.removeprefix(prefix): value for name, value in found.items() if name.startswith(prefix)}

    def _add_fitted(self, tensors: dict[str, Tensor]) -> None:
        stored = {name: value.cpu().half().contiguous() for name, value in tensors.items()}
        write_whole(self._file, save(self._fitted("") | stored, self._metadata))

    def _each(self, function: Callable[[Any], R], items: Sequence[Any], description: str) -> Iterator[R]:
        return iter(
            self._progress.track(in_workers(function, items, self._device), len(items), description=description)
        )

    def _pictures(
        self, items: Sequence[_Item], picture: Callable[[Array], Tensor], description: str
    ) -> Iterator[tuple[list[_Item], list[tuple[int, int]], Tensor]]:
        """Batches of frames, their widths and heights, and their pictures."""
        read = self._each(lambda item: ((rgb := item.frame.image()).shape[1::-1], picture(rgb)), items, description)
        pairs = (((item, size), pixels) for item, (size, pixels) in zip(items, read, strict=True))
        for found, pictures in batches_by_shape(pairs, self._device):
            yield [item for item, _ in found], [size for _, size in found], pictures

    def _label_by_start(self, start_from: Path | None, items: list[_Item], output: TeacherOutput) -> None:
        if not (wanted := [item for item in items if not item.file(output).exists()]):
            return
        if start_from is None:
            raise Traffic3DError(
                "the recipe has self_training or no detector: give --start-from, the model that labels its frames"
            )
        teacher = StartTeacher(start_from)
        for item in self._progress.track(wanted, description="model-labelling frames"):
            rgb = item.frame.image()
            labels, log_pixel_m, boxes = teacher(rgb, camera_of(item.frame, rgb, item.nominal_focal_px))
            if item.frame.objects is None:
                _keep(item.file("boxes"), np.save, boxes)
            if output == "dense":
                _keep(item.file("dense"), np.savez, labels=labels, log_pixel_m=log_pixel_m)

    def _label_boxes(self, detector: str, items: list[_Item]) -> None:
        if wanted := [item for item in items if not item.file("boxes").exists()]:
            teacher = BoxTeacher(detector, self._device)
            for some, sizes, pictures in self._pictures(wanted, detector_picture, "model-labelling boxes"):
                for item, found in zip(some, teacher(pictures, sizes), strict=True):
                    _keep(item.file("boxes"), np.save, found)

    @cached_property
    def _heading_teacher(self) -> HeadingTeacher | None:
        lessons = [item.frame for item in self._items if item.frame.has_poses and item.frame.objects]
        lessons = [] if self._teachers.self_training else lessons
        if not lessons and not self._fitted("headings"):
            return None
        teacher = HeadingTeacher(self._teachers.encoder, self._device)

        def lesson(frame: Frame) -> list[Tensor]:
            assert frame.objects is not None
            assert frame.camera is not None
            known = frame.objects[clear_rows(frame.objects)]
            numbers = map(torch.from_numpy, (known.label, ray_headings(known, frame.camera), known.size))
            return [teacher.crops(frame.image, known.box_2d), *numbers]

        if lessons:
            teacher.fit([part.clone() for part in parts] for parts in self._each(lesson, lessons, "fitting headings"))
            self._add_fitted({"headings": teacher.weights})
        weights = self._fitted("headings")[""].to(self._device)
        teacher.weights = weights if weights.ndim == 3 else torch.stack([0 * weights, weights])  # once only vehicles'
        return teacher

    def _label_headings(self, items: list[_Item]) -> None:
        wanted = [item for item in items if not item.frame.has_poses and not item.file("headings").exists()]
        if not wanted or not (teacher := self._heading_teacher):
            return

        counts: dict[Path, Array] = defaultdict(lambda: np.zeros(len(c.IS_OBJECT)))
        for item in items:
            if (given := item.frame.objects) is not None:
                np.add.at(counts[item.folder], given.label[clear_rows(given)], 1)

        def read(item: _Item) -> tuple[Array, Array, Tensor]:
            objects = item.example().objects if item.frame.objects is None else item.frame.objects
            assert objects is not None  # the detector has given every frame its boxes
            rows, rng = clear_rows(objects), np.random.default_rng(list(item.frame.name.encode()))
            is_drawn = rng.random(len(rows)) * counts[item.folder][objects.label[rows]] < self._teachers.headings
            rows = rows[is_drawn & teacher.knows(objects.label[rows])]
            return objects.label, rows, teacher.crops(item.frame.image, objects.box_2d[rows])

        frames = zip(wanted, self._each(read, wanted, "model-labelling headings"), strict=True)
        while some := list(islice(frames, 32)):
            labels = np.concatenate([label[rows] for _, (label, rows, _) in some])
            said = teacher(torch.cat([crops for _, (_, _, crops) in some]), labels)
            for item, (label, rows, _) in some:
                found = np.full((len(label), said.shape[1]), np.nan)
                found[rows], said = said[: len(rows)], said[len(rows) :]
                _keep(item.file("headings"), np.save, found)

    def _label_masks(self, masker: str, boxed: list[_Item]) -> None:
        by_folder = {folder: list(items) for folder, items in groupby(boxed, lambda item: item.folder)}
        if wanted := {folder: items for folder, items in by_folder.items() if not cut_outs_file(folder).exists()}:
            teacher = mask_teacher.MaskTeacher(masker, self._device)
            for folder, items in wanted.items():
                cut_outs: list[CutOut] = []
                for index, tiles in groupby(teacher(self._tiles(items)), lambda tile: tile.frame):
                    masked = list(tiles)
                    _keep(items[index].file("masks"), np.savez_compressed, labels=mask_teacher.mask_labels(masked))
                    cut_outs += filter(None, (tile.cut_out() for tile in masked))
                _keep(cut_outs_file(folder), np.savez, **as_arrays(cut_outs))

    def _tiles(self, items: list[_Item]) -> Iterator[mask_teacher.Tile]:
        objects = [item.frame.objects for item in items if item.frame.objects is not None]
        least_px = mask_teacher.least_heights(objects, self._teachers.masks)
        rows = [np.flatnonzero(mask_teacher.is_wanted(each, least_px)) for each in objects]
        return chain.from_iterable(
            self._each(
                lambda index: list(
                    mask_teacher.tiles(index, items[index].example(), rows[index], objects[index].label)
                ),
                [index for index, own in enumerate(rows) if len(own)],
                f"cutting out of {items[0].folder.name}",
            )
        )

    def _label_pixels(self) -> None:
        if not (wanted := [item for item in self._items if not item.file("dense").exists()]):
            return
        can_fit = any(item.frame.labels for item in self._items) and any(item.frame.points for item in self._items)
        if not can_fit and not self._fitted("dense."):
            raise Traffic3DError(
                "the teacher learns from real frames: the recipe needs a source with labels and one with LiDAR, "
                "or --start-from a model that has a teacher"
            )
        teacher = DenseTeacher(self._teachers.encoder, self._device)
        if can_fit:
            self._fit_dense(teacher)
            self._fine_tune(teacher)
            wanted = self._items
        else:
            teacher.load(self._fitted("dense."))
        self._write_dense(teacher, wanted)

    def _fit_dense(self, teacher: DenseTeacher) -> None:
        """First on labels and LiDAR. Then also on its own answers for other frames, as their boxes correct them."""
        rng, count = np.random.default_rng(self._seed), self._teachers.lessons

        def fit(lessons: list[_Item], load: Callable[[_Item], Example], steps: int) -> None:
            def lesson(index: int) -> tuple[list[Array], Tensor]:
                return teacher.lesson(load(lessons[index]), np.random.default_rng([self._seed, steps, index]))

            teacher.add_lessons(self._each(lesson, range(len(lessons)), "showing the teacher"))
            task = self._progress.add_task("fitting the teacher", total=steps)
            teacher.fit(steps, rng, lambda: self._progress.advance(task))

        measured = [item for item in self._items if item.frame.labels or item.frame.points]
        repeated = [measured[index % len(measured)] for index in rng.permutation(max(count, len(measured)))[:count]]
        fit(repeated, lambda item: load_example(item.frame, item.nominal_focal_px, None), 1 + self._teachers.steps // 2)
        # Frames with masks have the rare classes, and those with labels get their first depth.
        others = [self._items[index] for index in rng.permutation(len(self._items))]
        others.sort(key=lambda item: rng.random() - 0.35 * (item.file("masks").exists() or bool(item.frame.labels)))
        self._write_dense(teacher, others[:count])
        fit(others[:count], lambda item: item.example(for_teacher=True), self._teachers.steps)
        self._add_fitted(teacher.head.state_dict(prefix="dense."))

    def _fine_tune(self, teacher: DenseTeacher) -> None:
        if not (steps := self._teachers.fine_tuning_steps):
            return
        self._data.warm_up(with_vehicles=False)
        sets = [self._data.for_teacher(crop) for crop in _FINE_TUNING_CROPS]

        def batch(step: int) -> dict[str, Tensor]:
            return sets[step % len(sets)].batch(_FINE_TUNING_BATCH, np.random.default_rng([self._seed, step]))

        teacher.fine_tune(echoed(self._each(batch, range(steps), "fine-tuning the teacher"), 1, self._device), steps)

    def _write_dense(self, teacher: DenseTeacher, items: list[_Item]) -> None:
        for some, sizes, pictures in self._pictures(items, teacher.picture, "model-labelling pixels"):
            for item, (labels, log_pixel_m) in zip(some, teacher(pictures, [size[1] for size in sizes]), strict=True):
                if item.frame.objects is None:  # which of the detector's boxes are kept follows from the labels
                    item.file("headings").unlink(missing_ok=True)
                _keep(item.file("dense"), np.savez, labels=labels, log_pixel_m=log_pixel_m)
