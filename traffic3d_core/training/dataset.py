"""The recipe's sources, as one seeded stream of batches."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from msgspec.structs import asdict
from msgspec.structs import replace as amended
from torch import Tensor

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets import load_frames
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.unlabelled import spread_frames
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.simulation.frames import simulated_frame
from traffic3d_core.training.augmentation.cut_outs import CutOuts
from traffic3d_core.training.crops import CropMaker
from traffic3d_core.training.example_cache import ExampleCache
from traffic3d_core.training.examples import Example, cut_outs_file, load_example, teacher_file
from traffic3d_core.training.recipe import Recipe, Source
from traffic3d_core.training.supervision.vehicle_targets import PREFIX
from traffic3d_core.training.workers import in_workers
from traffic3d_core.vehicles.bodies import catalogue

_LEAST_RARE_PX = 18
_VAN_M = 2.1  # a car that is taller is as rare as a truck
_TRUE_SHARE = 0.65  # of the dense teacher's crops, which are of frames with their own labels or depth
_STORED_ZOOM = 1.35  # a picture is kept at no more than this many times `balanced`'s focal length


class _SimulatedFrames(Sequence[Frame]):
    """Each is rendered when it is asked for."""

    def __init__(self, split: str, count: int) -> None:
        self._split, self._numbers = split, range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in self._numbers[index]]
        return simulated_frame(self._split, self._numbers[index])


def _frames(source: Source, data: Path | None) -> Sequence[Frame]:
    if source.layout == "simulation":
        return _SimulatedFrames(source.split, source.frames)
    if source.layout == "recording":
        folder, described = data or Path(), asdict(source.camera)
        described["calib"] = folder / source.camera.calib if source.camera.calib else None
        return spread_frames(folder / source.root, CameraOptions(**described), source.frames)
    if data is None:
        raise Traffic3DError(
            f"the recipe reads {source.name} from {source.root}: give --data, the folder that holds it"
        )
    return load_frames(source.layout, data / source.root, source.split)[:: source.every]


class TrainingSet:
    """Frames by source. A batch depends only on its generator, so a resumed run sees what an unbroken one does.

    The teachers' output and the cache of examples are kept under `folder`.
    """

    def __init__(self, recipe: Recipe, data: Path | None, folder: Path) -> None:
        self.teacher_folder = folder / "teacher"
        self.frames = {source: _frames(source, data) for source in recipe.sources}
        real = (frames for source, frames in self.frames.items() if source.layout != "simulation")
        given = [b for frames in real for frame in frames if frame.objects is not None for b in frame.objects.body if b]
        self._bodies = [*(body for kind in catalogue().values() for body in kind), *dict.fromkeys(given)]
        self._cache = ExampleCache(folder / "examples", self._bodies)
        self._is_for_teacher = False
        self._follow(recipe)

    def _follow(self, recipe: Recipe) -> None:
        self.recipe, self.frames = recipe, {source: self.frames[source] for source in recipe.sources}
        self.pictured = [(s, index) for s in recipe.sources if s.share for index in range(len(self.frames[s]))]
        """The source and the index of each frame that crops are taken from."""
        odds = np.array([source.share / len(self.frames[source]) for source, _ in self.pictured])
        if self._is_for_teacher:
            odds = self._teacher_odds(odds)
        rare = odds * np.sqrt(np.clip(self._rare_heights() - _LEAST_RARE_PX, 0, 100))
        self._class_sums, self._sums = np.sqrt(rare.sum(axis=1)).cumsum(), np.vstack([rare, odds]).cumsum(axis=1)

    def following(self, recipe: Recipe) -> TrainingSet:
        """For a recipe with some of the same sources, without reading them again."""
        other = copy.copy(self)
        other._follow(recipe)
        return other

    def for_teacher(self, crop: tuple[int, int]) -> TrainingSet:
        """For the dense teacher to learn from: mostly frames with some truth, and no depth that it gave itself."""
        other = copy.copy(self)
        other._is_for_teacher = True
        other._follow(
            amended(self.recipe, crop=crop, zoom_range=(0.85, 1.5), rare_share=0.15, remounted_share=0, blinded_share=0)
        )
        return other

    def _teacher_odds(self, odds: Array) -> Array:
        has_truth, is_labelled = np.ones((2, len(odds)), bool)
        for column, (source, index) in enumerate(self.pictured):
            if source.layout != "simulation":
                frame = self.frames[source][index]
                has_truth[column] = bool(frame.labels or frame.points)
                is_labelled[column] = teacher_file(self.teacher_folder / source.name, frame, "dense").exists()
        true, other = odds * has_truth, odds * (is_labelled & ~has_truth)
        return _TRUE_SHARE * true / true.sum() + (1 - _TRUE_SHARE) * other / (other.sum() or 1)

    def _rare_heights(self) -> Array:
        """For each class and frame, the pixels of its tallest labelled road user other than an ordinary car."""
        heights = np.zeros((len(c.NAMES), len(self.pictured)))
        for column, (source, index) in enumerate(self.pictured if self.recipe.rare_share else ()):
            if source.layout != "simulation" and (found := self.frames[source][index].objects) is not None:
                is_rare = np.where(found.label == c.CAR, found.size[:, 2] > _VAN_M, c.IS_OBJECT[found.label])
                np.maximum.at(heights[:, column], found.label[is_rare], np.diff(found.box_2d[is_rare, 1::2])[:, 0])
        return heights

    def example(self, source: Source, index: int) -> Example:
        """With all that the teachers add."""

        def load() -> Example:
            is_taught, focal_px = (
                self.recipe.teachers and source.is_taught,
                self.recipe.architecture.focal_px,
            )
            folder = self.teacher_folder / source.name if is_taught else None
            frame = self.frames[source][index]
            example = load_example(frame, focal_px / source.zoom, folder, source.scale_by_cars, self._is_for_teacher)
            if (scale := _STORED_ZOOM * focal_px / example.camera.fy) < 1:
                return replace(
                    example, rgb=cv2.resize(example.rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
                )
            return example

        suffix = "_for_teacher" if self._is_for_teacher and source.is_taught else ""
        return self._cache.get(f"{source.name}/{index}{suffix}", load)

    def clear_cache(self) -> None:
        """Give back its room on the disk."""
        self._cache.clear()

    @cached_property
    def _cut_outs(self) -> CutOuts:
        files = (cut_outs_file(self.teacher_folder / source.name) for source in self.recipe.sources)
        return CutOuts(filter(Path.exists, files) if self.recipe.teachers and self.recipe.teachers.masker else ())

    def warm_up(self, with_vehicles: bool) -> None:
        """Make what all workers share, so that each need not."""
        _ = self._cut_outs
        for count in {each.vertices for each in self.recipe.architecture.exits_by_name.values() if with_vehicles} - {0}:
            for body in self._bodies:
                body.wrapped(count)

    def _sample(self, rng: np.random.Generator, aim: int | None = None) -> Example:
        return self.example(*self.pictured[_drawn(self._sums[-1 if aim is None else aim], rng)])

    def batch(
        self, size: int, rng: np.random.Generator, plain: bool = False, with_vehicles: bool = False
    ) -> dict[str, Tensor]:
        """Crops and their targets, stacked. If they have vehicles to learn, `size` of those make one list, in which
        `vehicle_image` has the crop of each.
        """
        make = CropMaker(self.recipe, self._cut_outs, lambda rng: self._sample(rng).rgb, plain, with_vehicles)
        is_aimed = (rng.random(size) < self.recipe.rare_share) & (self._class_sums[-1] > 0)
        aims = [_drawn(self._class_sums, rng) if each else None for each in is_aimed]
        crops = [make(self._sample(rng, aim), rng, aim) for aim in aims]
        image = np.repeat(np.arange(size), [len(crop.get(f"{PREFIX}label", ())) for crop in crops])
        chosen = np.resize(rng.permutation(len(image)), size) if len(image) else image
        arrays = {f"{PREFIX}image": image[chosen]}
        for name in crops[0]:
            parts = [crop[name] for crop in crops]
            arrays[name] = np.concatenate(parts)[chosen] if name.startswith(PREFIX) else np.stack(parts)
        return {name: torch.from_numpy(values) for name, values in arrays.items()}

    def label_frequencies(self, device: torch.device) -> Tensor:
        """The share of labelled cells that have each label value."""
        seeds, counts = range(30 if self.recipe.class_balance else 0), torch.ones(256)
        self.warm_up(with_vehicles=False)
        for batch in in_workers(
            lambda seed: self.batch(8, np.random.default_rng([self.recipe.seed, seed])), seeds, device
        ):
            counts += torch.bincount(batch["labels"].flatten(), minlength=256)
        counts[c.UNLABELLED] = 0
        return counts / counts.sum()


def _drawn(running_sums: Array, rng: np.random.Generator) -> int:
    return int(np.searchsorted(running_sums, rng.random() * running_sums[-1], side="right"))
