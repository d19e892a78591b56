"""Both networks together, and the model folder that holds them."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.view import STRIDE
from traffic3d_core.models.graph_network import GraphNetwork
from traffic3d_core.models.image_network import ImageNetwork
from traffic3d_core.runtime import layout
from traffic3d_core.runtime.manifest import (
    GRAPH_ONNX,
    IMAGE_ONNX,
    WEIGHTS,
    Architecture,
    Manifest,
    read_manifest,
    write_manifest,
)


class Model(nn.Module):
    """The image network and the graph network."""

    def __init__(self, architecture: Architecture, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.image = ImageNetwork(architecture, pretrained)
        self.graph = GraphNetwork(architecture)


def load_model(folder: Path) -> Model:
    """The trained networks of a model folder, on the CPU."""
    model = Model(read_manifest(folder).architecture)
    try:
        model.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise Traffic3DError(f"{folder / WEIGHTS} cannot be loaded: {str(error).splitlines()[0]}") from error
    return model.eval()


def save_model(model: Model, manifest: Manifest, folder: Path) -> None:
    """Write a model folder. The model is left on the CPU."""
    folder.mkdir(parents=True, exist_ok=True)
    model.cpu().eval()
    (folder / WEIGHTS).write_bytes(save({name: value.contiguous() for name, value in model.state_dict().items()}))
    (folder / IMAGE_ONNX).write_bytes(export_image_network(model.image))
    (folder / GRAPH_ONNX).write_bytes(_export_graph_network(model.graph))
    write_manifest(folder, manifest)


def export_image_network(network: ImageNetwork) -> bytes:
    """ONNX for one image, with sides that are any multiples of 32."""
    height, width = (STRIDE * torch.export.Dim(name, min=2, max=256) for name in ("down", "across"))
    return _export(network, {"channels": torch.zeros(1, 5, 96, 128)}, {"channels": {2: height, 3: width}})


def _export_graph_network(network: GraphNetwork) -> bytes:
    nodes, edges = torch.export.Dim("nodes"), torch.export.Dim("edges")
    example = {
        "label": torch.zeros(3, dtype=torch.int64),
        "nodes": torch.zeros(3, layout.GEOMETRY_COLUMNS + layout.CUE_COLUMNS),
        "edge_index": torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]),
        "edge_attr": torch.zeros(4, layout.EDGE_COLUMNS),
    }
    shapes = {"label": {0: nodes}, "nodes": {0: nodes}, "edge_index": {1: edges}, "edge_attr": {0: edges}}
    return _export(network, example, shapes)


def _export(network: nn.Module, example: Mapping[str, Tensor], shapes: dict[str, Any]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    inputs = tuple(example.values())
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network.eval(),
            inputs,
            input_names=list(example),
            output_names=list(network(*inputs)),
            dynamic_shapes=shapes,
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    proto: onnx.ModelProto = program.model_proto
    graph = proto.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of the machine that trained it
    return proto.SerializeToString()
