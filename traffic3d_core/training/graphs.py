"""Batches of graphs, for phases 3 and 4."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from traffic3d_core.arrays import Array
from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.inference.torch_model import Model
from traffic3d_core.inference.torch_network import TorchNetwork
from traffic3d_core.models.graph_network import GraphNetwork
from traffic3d_core.outputs.static_scene import add_static_scene
from traffic3d_core.paper.pipeline import paper_graph
from traffic3d_core.paper.primitives import paper_primitives
from traffic3d_core.perception.graph import Graph, metric_graph
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.road_users import locate_road_users
from traffic3d_core.perception.tuning import Tuning
from traffic3d_core.training.dataset import TrainingSet
from traffic3d_core.training.supervision import losses
from traffic3d_core.training.supervision.objective import input_channels
from traffic3d_core.training.virtual_cameras import layouts, virtual_graph
from traffic3d_core.training.workers import in_workers

_MAX_EXTRACTED = 400
_VIRTUAL_BATCH = 64
_SIMULATED_LAYOUTS = 60  # each must be rendered
_GRAPHS_A_JOB = 500


def graphs_of_crops(outputs: dict[str, Tensor], batch: dict[str, Tensor], network: GraphNetwork) -> list[Graph]:
    """The graph that the pipeline builds from each crop's outputs. No gradient passes through it."""
    arrays = {name: value.detach().float().cpu().numpy() for name, value in outputs.items()}
    arrays["labels"] = arrays["logits"].argmax(axis=1).astype(np.uint8)
    height, width = batch["rgb"].shape[1:3]
    was_training = network.training
    graphs, tuning, corrector = [], Tuning(), TorchNetwork(network, outputs["logits"].device)
    for index, intrinsics in enumerate(batch["intrinsics"].tolist()):
        camera = Camera(width, height, *intrinsics)
        maps = Maps.from_network({name: a[index] for name, a in arrays.items()}, camera, tuning)
        if "objects" in outputs:
            maps, ground, objects, cues = locate_road_users(maps, corrector, PipelineConfig.min_score, tuning)
            graphs.append(metric_graph(add_static_scene(objects, maps, ground)[0], cues, ground))
        else:
            graphs.append(paper_graph(paper_primitives(maps.labels)))
    network.train(was_training)
    return graphs


def _stack(graphs: Sequence[Graph], device: torch.device) -> dict[str, Tensor]:
    """Many graphs as one, with no edges between them."""
    first_node = np.cumsum([0, *(len(graph.label) for graph in graphs[:-1])])
    joined = {name: np.concatenate([vars(graph)[name] for graph in graphs]) for name in ("label", "nodes", "edge_attr")}
    joined["edge_index"] = np.hstack(
        [graph.edge_index + first for graph, first in zip(graphs, first_node, strict=True)]
    )
    return {name: torch.from_numpy(value).to(device) for name, value in joined.items()}


def _virtual_graphs(data: TrainingSet, device: torch.device) -> list[tuple[Graph, Array]]:
    recipe = data.recipe
    known = [
        layout
        for source, frames in data.frames.items()
        for layout in layouts(frames[: _SIMULATED_LAYOUTS if source.layout == "simulation" else None])
    ]

    def some(first: int) -> list[tuple[Graph, Array]]:
        rng = np.random.default_rng([recipe.seed, first])
        chosen = rng.integers(len(known), size=min(_GRAPHS_A_JOB, recipe.virtual_graphs - first))
        return list(filter(None, (virtual_graph(known[index], recipe.architecture.focal_px, rng) for index in chosen)))

    firsts = range(0, recipe.virtual_graphs if known else 0, _GRAPHS_A_JOB)
    if not (found := [pair for pairs in in_workers(some, firsts, device) for pair in pairs]):
        raise Traffic3DError("the graph network needs 3D boxes: add a kitti or simulation source to the recipe")
    return found


class GraphPool:
    """Graphs extracted by the frozen image network, and virtual ones whose ideal corrections are known."""

    def __init__(self, data: TrainingSet, model: Model, device: torch.device) -> None:
        recipe, rng = data.recipe, np.random.default_rng(data.recipe.seed)
        self._extracted: list[Graph] = []
        while len(self._extracted) < min(_MAX_EXTRACTED, len(data.pictured)):
            batch = {name: value.to(device) for name, value in data.batch(4, rng).items()}
            with torch.no_grad():
                outputs = model.image.eval()(input_channels(batch, recipe.architecture.edges), ["balanced"])
            self._extracted += graphs_of_crops(outputs["balanced"], batch, model.graph)
        self._virtual = [] if recipe.architecture.is_paper else _virtual_graphs(data, device)

    def extracted(self, count: int, rng: np.random.Generator) -> list[Graph]:
        """Some of the extracted graphs."""
        return [self._extracted[index] for index in rng.integers(len(self._extracted), size=count)]

    def terms(
        self,
        network: GraphNetwork,
        extracted: list[Graph],
        rng: np.random.Generator,
        weight: float,
        device: torch.device,
    ) -> dict[str, Tensor]:
        """The relational loss on `extracted`, at `weight`, and the correction loss on some virtual graphs."""
        inputs = _stack(extracted, device)
        features = network(**inputs)["features"]
        terms = {
            "relational": weight * losses.relational_consistency_loss(features, inputs["label"], inputs["edge_index"])
        }
        if self._virtual:
            pairs = [self._virtual[index] for index in rng.integers(len(self._virtual), size=_VIRTUAL_BATCH)]
            outputs = network(**_stack([graph for graph, _ in pairs], device))["corrections"]
            ideal = torch.from_numpy(np.concatenate([ideal for _, ideal in pairs])).to(device)
            terms["corrections"] = losses.correction_loss(outputs, ideal)
        return terms
