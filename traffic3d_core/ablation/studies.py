"""The studies. Each gives its variants by name; a variant is a function from a seed to its figures."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from traffic3d_core import classes as c
from traffic3d_core.ablation.runs import Bench, Figures
from traffic3d_core.config import PipelineConfig
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.inference.torch_network import TorchNetwork
from traffic3d_core.models.architecture import Architecture
from traffic3d_core.models.layout import CORRECTION_COLUMNS
from traffic3d_core.paper.pipeline import paper_cloud
from traffic3d_core.pipeline import Pipeline
from traffic3d_core.scene import Scene
from traffic3d_core.training.recipe import Phase

Study = Literal["labels", "graph", "points", "keypoints"]
Variants = dict[str, Callable[[int], Figures]]
_BOUNDARY_WEIGHTS = (0.0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
_GRAPH_STEPS, _GRAPHS = 10, 50  # for each step of an image network: they are that much cheaper
_PLACING = ("car_median_centre_error_m", "car_ap3d_at_0.5", "car_edge_f1")


def _only(frame: Frame, *kept: str) -> Frame | None:
    """The frame with only this ground truth, if it has it. The rest would be slow to score."""
    dropped: dict[str, Any] = dict.fromkeys({"labels", "points", "objects"} - set(kept))
    return dataclasses.replace(frame, **dropped) if getattr(frame, kept[0]) is not None else None


def _labels(bench: Bench) -> Variants:
    """From the pretrained encoder, on labels alone: the boundary weight, the kind of edges, none, and the UNet."""
    base = replace(
        bench.recipe.architecture, exits=(replace(bench.recipe.architecture.exits_by_name["balanced"], vertices=0),)
    )
    usual = replace(bench.recipe.weights, overlap=0.0, objects=0.0, depth=0.0)

    def train(seed: int, architecture: Architecture, boundary: float, steps: int) -> tuple[Any, float]:
        changes: dict[str, Any] = {"architecture": architecture, "sources": bench.sources(lambda frame: frame.labels)}
        changes |= {"encoder_lr_share": 1.0} if architecture.is_paper else {}
        return bench.train(
            seed, "edges", Phase(lr=2e-3, steps=steps), weights=replace(usual, boundary=boundary), **changes
        )

    def run(architecture: Architecture, boundary: float, seed: int) -> Figures:
        steps = bench.steps
        if architecture.is_paper:  # as many as take the same time
            ours_s, its_s = (min(train(seed, each, boundary, 3)[1] for _ in range(2)) for each in (base, architecture))
            steps = max(1, round(steps * ours_s / its_s))
        model, seconds = train(seed, architecture, boundary, steps)
        scenes = bench.labels.scenes(bench.pipeline(model), lambda frame: _only(frame, "labels"))
        return bench.labels.score(scenes, ("miou", "boundary_iou")) | {"steps": steps, "seconds": seconds}

    variants: Variants = {f"Sobel, λ = {w}": partial(run, replace(base, edges="sobel"), w) for w in _BOUNDARY_WEIGHTS}
    return variants | {
        f"Canny, λ = {usual.boundary}": partial(run, replace(base, edges="canny"), usual.boundary),
        "no edge channel, weighting or loss": partial(run, replace(base, edges="none"), 0.0),
        "the UNet, in the same time": partial(run, Architecture("paper", width=32, exits=base.exits), usual.boundary),
    }


def _graph(bench: Bench) -> Variants:
    """Each network on the trained model's detections."""

    def scenes(
        network: TorchNetwork | None, seconds: list[float], gaps: list[tuple[float, bool]]
    ) -> Iterable[tuple[Frame, Scene]]:
        def timed(**graph: Any) -> Any:
            if network is None:
                return {"corrections": np.zeros((len(graph["label"]), 2 * CORRECTION_COLUMNS))}
            start_s, out, (source, target) = time.perf_counter(), network(**graph), graph["edge_index"]
            seconds.append(time.perf_counter() - start_s)
            apart = np.linalg.norm(out["features"][source] - out["features"][target], axis=1)
            gaps.extend(zip(apart, graph["label"][source] == graph["label"][target], strict=True))
            return out

        pipeline = Pipeline(PipelineConfig(), dataclasses.replace(bench.networks, graph=timed))
        return bench.objects.scenes(pipeline, lambda frame: _only(frame, "objects"))

    def run(kind: Any, seed: int) -> Figures:
        if kind is None:
            return bench.objects.score(scenes(None, [], []), _PLACING)
        phase, architecture = (
            Phase(lr=2e-3, steps=_GRAPH_STEPS * bench.steps, batch=4),
            replace(bench.networks.architecture, graph=kind),
        )
        model, _ = bench.train(
            seed, "graph", phase, "image", architecture=architecture, virtual_graphs=_GRAPHS * bench.steps
        )
        seconds: list[float] = []
        gaps: list[tuple[float, bool]] = []
        figures = bench.objects.score(scenes(TorchNetwork(model.graph, bench.device), seconds, gaps), _PLACING)
        apart, is_same = np.reshape(gaps, (-1, 2)).T
        return figures | {
            "same_class_told_by_features": float(((apart < 0.5) == is_same).sum() / max(len(apart), 1)),
            "ms_in_torch": 1000 * float(np.median(seconds)),
            "parameters": sum(parameter.numel() for parameter in model.graph.parameters()),
        }

    kinds = {
        "no graph network": None,
        "per-node MLP": "mlp",
        "EdgeAwareSAGE": "sage",
        "GATv2": "gatv2",
        "Hybrid": "hybrid",
    }
    return {name: partial(run, kind) for name, kind in kinds.items()}


def _points(bench: Bench) -> Variants:
    """The trained model's cloud: the same number on every primitive, as in the proposal, or shared out by area."""

    def run(budget: int, each: int | None, _: int) -> Figures:
        pipeline, scenes = Pipeline(PipelineConfig(points=budget), bench.networks), []
        for frame, scene in bench.objects.scenes(pipeline, lambda frame: _only(frame, "points")):
            if each:
                xyz, owner = paper_cloud(scene.primitives, each)
                cloud = dataclasses.replace(scene.cloud, xyz=xyz, label=scene.primitives.label[owner], instance=owner)
                scene = dataclasses.replace(scene, cloud=cloud)
            scenes.append((frame, scene))
        points = float(np.mean([len(scene.cloud) for _, scene in scenes]))
        return bench.objects.score(scenes, ("cloud_f_score", "cloud_chamfer_m")) | {"points": points}

    variants: Variants = {
        f"{each} on each primitive": partial(run, 2_000, each) for each in (128, 256, 512, 1024, 2048)
    }
    return variants | {f"up to {budget:,} by area": partial(run, budget, None) for budget in (2_000, 10_000, 20_000)}


def _keypoints(bench: Bench) -> Variants:
    """New vehicle heads of one kind on every exit of the trained model, whose trunk is frozen."""

    @cache
    def trained(kind: Any, seed: int) -> Any:
        base = bench.networks.architecture
        architecture = replace(base, exits=tuple(replace(each, keypoints=kind) for each in base.exits))
        sources = bench.sources(lambda frame: frame.has_poses)
        phase, weights = (
            Phase(lr=3e-3, steps=2 * bench.steps, frozen=("*",)),
            replace(bench.recipe.weights, objects=0.0, depth=0.0),
        )
        return bench.train(seed, "edges", phase, "image", architecture=architecture, sources=sources, weights=weights)[
            0
        ]

    def run(exit_name: str, kind: str, seed: int) -> Figures:
        head, milliseconds = TorchNetwork(trained(kind, seed).vehicles[exit_name], bench.device), []

        def timed(**inputs: Any) -> Any:
            start_s, out = time.perf_counter(), head(**inputs)
            milliseconds.append(1000 * (time.perf_counter() - start_s))
            return out

        settings: dict[str, Any] = {"operating_point": exit_name, "meshes": True}
        pipeline = Pipeline(PipelineConfig(**settings), dataclasses.replace(bench.networks, vehicles=lambda _: timed))
        scenes = bench.objects.scenes(
            pipeline, lambda frame: _only(frame, "objects") if frame.objects and c.CAR in frame.objects.label else None
        )
        figures = bench.objects.score(scenes, ("keypoint_median_error", "keypoints_within_5_percent"))
        return figures | {"head_ms_in_torch": float(np.median(milliseconds or [0]))}

    names = [name for name, each in bench.networks.architecture.exits_by_name.items() if each.vertices]
    return {f"{name}, {kind}": partial(run, name, kind) for name in names for kind in ("coordinates", "heatmaps")}


STUDIES: dict[Study, Callable[[Bench], Variants]] = {
    "labels": _labels,
    "graph": _graph,
    "points": _points,
    "keypoints": _keypoints,
}
UNSEEDED: tuple[Study, ...] = ("points",)
