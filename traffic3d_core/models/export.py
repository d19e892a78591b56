"""The networks as ONNX."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from traffic3d_core.classes import CAR
from traffic3d_core.geometry.view import STRIDE
from traffic3d_core.models import layout
from traffic3d_core.models.graph_network import GraphNetwork
from traffic3d_core.models.image_network import ImageNetwork, UpToExit


def export_image_network(network: ImageNetwork, exit_name: str, size: tuple[int, int] | None = None) -> onnx.ModelProto:
    """For one image, of this width and height or else of any multiples of 32."""
    down, across = (STRIDE * torch.export.Dim(name, min=2, max=256) for name in ("down", "across"))
    example = {"channels": torch.zeros(1, 5, *(size or (128, 96))[::-1])}
    return exported(UpToExit(network, exit_name), example, None if size else {"channels": {2: down, 3: across}})


def export_vehicle_head(head: nn.Module, width: int) -> onnx.ModelProto:
    """For any number of vehicles in one image."""
    example = {
        "features": torch.zeros(1, width, 12, 16),
        "boxes": torch.tensor([[0.0, 0, 30, 20]] * 3),
        "label": torch.full((3,), CAR),
        "intrinsics": torch.ones(3, 4),
    }
    count, down, across = (torch.export.Dim(name) for name in ("vehicles", "down", "across"))
    shapes = {name: {0: count} for name in example} | {"features": {2: down, 3: across}}
    return exported(head, example, shapes)


def export_graph_network(network: GraphNetwork) -> onnx.ModelProto:
    """For any numbers of nodes and edges."""
    nodes, edges = torch.export.Dim("nodes"), torch.export.Dim("edges")
    example = {
        "label": torch.zeros(3, dtype=torch.int64),
        "nodes": torch.zeros(3, layout.GEOMETRY_COLUMNS + layout.CUE_COLUMNS),
        "edge_index": torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]),
        "edge_attr": torch.zeros(4, layout.EDGE_COLUMNS),
    }
    shapes = {"label": {0: nodes}, "nodes": {0: nodes}, "edge_index": {1: edges}, "edge_attr": {0: edges}}
    return exported(network, example, shapes)


def exported(network: nn.Module, example: Mapping[str, Tensor], shapes: dict[str, Any] | None) -> onnx.ModelProto:
    """Any network whose outputs are named, with the dimensions in `shapes` left free."""
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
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
    return proto


def float16_weights(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Store large weights in 16 bits. They are widened again on loading."""
    for weight in proto.graph.initializer:
        values = onnx.numpy_helper.to_array(weight)
        if values.dtype == np.float32 and values.size > 1024 and np.abs(values).max() < np.finfo(np.float16).max:
            name = weight.name
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            proto.graph.node.insert(0, onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))
    return proto
