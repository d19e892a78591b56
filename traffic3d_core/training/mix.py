"""The recipe's data sets, as one seeded stream of batches."""

from __future__ import annotations

import copy
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import asdict
from torch import Tensor

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets import load_frames
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.unlabelled import spread_frames
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.simulation.frames import simulated_frames
from traffic3d_core.training.augmentation.cut_outs import CutOuts
from traffic3d_core.training.crops import make_crop
from traffic3d_core.training.examples import Example, cut_outs_file, load_example
from traffic3d_core.training.recipe import Recipe, Source
from traffic3d_core.training.supervision.vehicle_targets import PREFIX

_CACHED_EXAMPLES = 2000  # about 4 GB
_LEAST_RARE_PX = 18
_VAN_M = 2.1  # a car that is taller is as rare as a truck


def _frames(source: Source, data: Path | None) -> list[Frame]:
    if source.layout == "simulation":
        return list(simulated_frames(source.split, source.frames))
    if source.layout == "recording":
        folder, described = data or Path(), asdict(source.camera)
        described["calib"] = folder / source.camera.calib if source.camera.calib else None
        return spread_frames(folder / source.root, CameraOptions(**described), source.frames)
    if data is None:
        raise Traffic3DError(
            f"the recipe reads {source.name} from {source.root}: give --data, the folder that holds it"
        )
    return load_frames(source.layout, data / source.root, source.split)[:: source.every]


class Mix:
    """Frames by source. A batch depends only on its generator, so a resumed run sees what an unbroken one does."""

    def __init__(self, recipe: Recipe, data: Path | None, teacher_folder: Path) -> None:
        self.teacher_folder = teacher_folder
        self.frames = {source: _frames(source, data) for source in recipe.sources}
        self.example = lru_cache(_CACHED_EXAMPLES)(self._load)
        self._follow(recipe)

    def _follow(self, recipe: Recipe) -> None:
        self.recipe, self.frames = recipe, {source: self.frames[source] for source in recipe.sources}
        self.pictured = [(source, frame) for source in recipe.sources if source.share for frame in self.frames[source]]
        odds = np.array([source.share / len(self.frames[source]) for source, _ in self.pictured])
        self._odds = odds / odds.sum()
        self._rare_odds: Array | None = None

    def following(self, recipe: Recipe) -> Mix:
        """For a recipe with some of the same sources, without reading them again."""
        other = copy.copy(self)
        other._follow(recipe)
        return other

    def _load(self, source: Source, frame: Frame) -> Example:
        folder = self.teacher_folder / source.name if self.recipe.teachers else None
        return load_example(frame, self.recipe.architecture.focal_px / source.zoom, folder)

    @cached_property
    def _cut_outs(self) -> CutOuts:
        files = (cut_outs_file(self.teacher_folder / source.name) for source in self.recipe.sources)
        return CutOuts(filter(Path.exists, files) if self.recipe.teachers and self.recipe.teachers.masker else ())

    def _odds_by_class(self) -> Array:
        """For each class, each frame's odds: its usual ones, by how tall the tallest of that class is."""
        if self._rare_odds is None:
            heights = np.zeros((256, len(self.pictured)))
            for index, pair in enumerate(self.pictured):
                if (found := self.example(*pair).objects) is not None and pair[0].layout != "simulation":
                    found = found[np.where(found.label == c.CAR, found.size[:, 2] > _VAN_M, c.IS_OBJECT[found.label])]
                    np.maximum.at(heights[:, index], found.label, found.box_2d[:, 3] - found.box_2d[:, 1])
            self._rare_odds = self._odds * np.sqrt(np.clip(heights - _LEAST_RARE_PX, 0, 100))
        return self._rare_odds

    def _crop(self, rng: np.random.Generator, plain: bool) -> dict[str, Array]:
        odds, aim = self._odds, None
        if rng.random() < self.recipe.rare_share and (by_class := self._odds_by_class()).any():
            rooted = np.sqrt(by_class.sum(axis=1))
            odds = by_class[aim := int(rng.choice(len(rooted), p=rooted / rooted.sum()))]
        example = self.example(*self.pictured[rng.choice(len(odds), p=odds / odds.sum())])
        return make_crop(example, self.recipe, None if plain else self._cut_outs, rng, aim)

    def batch(self, size: int, rng: np.random.Generator, plain: bool = False) -> dict[str, Tensor]:
        """Crops and their targets, stacked. Their vehicles are one list, and `vehicle_image` has the crop of each."""
        crops = [self._crop(rng, plain) for _ in range(size)]
        arrays = {
            name: (np.concatenate if name.startswith(PREFIX) else np.stack)([crop[name] for crop in crops])
            for name in crops[0]
        }
        arrays[f"{PREFIX}image"] = np.repeat(np.arange(size), [len(crop.get(f"{PREFIX}label", ())) for crop in crops])
        return {name: torch.from_numpy(values) for name, values in arrays.items()}

    @cached_property
    def _label_frequencies(self) -> Tensor:
        rng, counts = np.random.default_rng(self.recipe.seed), torch.ones(256)
        for _ in range(30 if self.recipe.class_balance else 0):
            counts += torch.bincount(self.batch(8, rng)["labels"].flatten(), minlength=256)
        counts[c.UNLABELLED] = 0
        return counts / counts.sum()

    def label_weights(self, plain: bool) -> Tensor:
        """A weight for each label value, whose mean over labelled pixels is 1."""
        weights = (self._label_frequencies + 0.002) ** -(self.recipe.class_balance / (1 + plain))
        return weights / (weights * self._label_frequencies).sum()
