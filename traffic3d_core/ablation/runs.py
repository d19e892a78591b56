"""Training and scoring the short runs."""

from __future__ import annotations

import dataclasses
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from msgspec.structs import replace
from rich.progress import Progress

from traffic3d_core.config import PipelineConfig
from traffic3d_core.datasets import Layout, load_frames
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.evaluation.accuracy import frame_parts, with_camera
from traffic3d_core.evaluation.pixels import CITYSCAPES, SCHEMES, LabelScheme
from traffic3d_core.evaluation.statistics import values
from traffic3d_core.inference.networks import Networks, onnx_networks
from traffic3d_core.inference.torch_model import Model, load_model
from traffic3d_core.inference.torch_network import torch_networks
from traffic3d_core.pipeline import Pipeline
from traffic3d_core.scene import Scene
from traffic3d_core.simulation.frames import simulated_frames
from traffic3d_core.training.dataset import TrainingSet
from traffic3d_core.training.recipe import Phase, Phases, Recipe
from traffic3d_core.training.trainer import Trainer

Figures = dict[str, float]


@dataclass(frozen=True)
class Validation:
    """A data set to score on."""

    frames: list[Frame]
    scheme: LabelScheme

    @classmethod
    def read(cls, layout: Layout | None, root: Path) -> Validation:
        """Its `val` split; or with no layout, a few simulated frames."""
        frames = load_frames(layout, root, "val") if layout else list(simulated_frames("val", 3))
        return cls(frames, SCHEMES.get(layout or "", CITYSCAPES))

    def score(self, scenes: Iterable[tuple[Frame, Scene]], names: Iterable[str]) -> Figures:
        """These figures of `traffic3d eval`, where the frames define them."""
        found = values(frame_parts(scene, frame, self.scheme)[0] for frame, scene in scenes)
        return {name: found[name] for name in names if name in found}

    def scenes(self, pipeline: Pipeline, keep: Callable[[Frame], Frame | None]) -> Iterable[tuple[Frame, Scene]]:
        """Of the frames, with the ground truth that `keep` leaves."""
        for frame in filter(None, map(keep, self.frames)):
            yield frame, pipeline(*with_camera(frame))


@dataclass(frozen=True)
class Bench:
    """What all the studies share."""

    recipe: Recipe
    data: Path | None
    model: Path
    """The trained model that a study takes the parts from which it does not train."""
    labels: Validation
    objects: Validation
    steps: int
    device: torch.device
    scratch: Path
    """A folder for the cache of examples."""

    @cached_property
    def training_set(self) -> TrainingSet:
        """With no teachers."""
        return TrainingSet(replace(self.recipe, teachers=None), self.data, self.scratch)

    @cached_property
    def networks(self) -> Networks:
        """Of `model`."""
        return onnx_networks(self.model, 0)

    def sources(self, is_useful: Callable[[Frame], object]) -> list[Any]:
        """The recipe's pictured sources whose first frame is useful: real ones, if there are any."""
        found = [source for source, frames in self.training_set.frames.items() if source.share and is_useful(frames[0])]
        return [source for source in found if source.layout != "simulation"] or found

    def train(
        self, seed: int, name: str, phase: Phase, inherit: str | None = None, **changes: Any
    ) -> tuple[Model, float]:
        """One phase of the recipe with these changes, and its seconds. `inherit` names a part to take from `model`."""
        phases = replace(Phases(*[Phase(lr=1.0)] * 4), **{name: phase})
        pretrained = self.recipe.pretrained and not inherit
        recipe = replace(self.recipe, seed=seed, phases=phases, teachers=None, pretrained=pretrained, **changes)
        with TemporaryDirectory() as folder:
            trainer = Trainer(
                recipe, self.data, Path(folder), self.device, training_set=self.training_set.following(recipe)
            )
            if inherit:
                trainer.model.get_submodule(inherit).load_state_dict(
                    load_model(self.model).get_submodule(inherit).state_dict()
                )
            start_s = time.perf_counter()
            deque(trainer.steps(Progress(disable=True)), maxlen=0)
            return trainer.model.eval(), time.perf_counter() - start_s

    def pipeline(self, model: Model, **settings: Any) -> Pipeline:
        """On a model as it is in memory."""
        return Pipeline(
            PipelineConfig(**settings),
            dataclasses.replace(torch_networks(model, self.device), tuning=self.networks.tuning),
        )
