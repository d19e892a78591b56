"""Less work at the end of a quantised image network. `OnnxNetwork` reads such a file as it does any other."""

from __future__ import annotations

import onnx
from onnx import TensorProto, helper

from traffic3d_core.inference.networks import CHANNELS_LAST, IS_WANTED


def with_lean_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same network, changed in place."""
    _leave_channels_last(model.graph, "logits")
    _make_optional(model.graph, "features")
    return model


def _producer(graph: onnx.GraphProto, name: str, kind: str) -> onnx.NodeProto | None:
    return next((node for node in graph.node if name in node.output and node.op_type == kind), None)


def _readers(graph: onnx.GraphProto, name: str) -> list[onnx.NodeProto]:
    return [node for node in graph.node if name in node.input]


def _leave_channels_last(graph: onnx.GraphProto, name: str) -> None:
    """The integer layers give it that way, and each cell's values are then read from one place in memory."""
    turn, readers = _producer(graph, name, "Transpose"), _readers(graph, name)
    if turn is None or [reader.op_type for reader in readers] != ["ArgMax"]:
        return
    product = next(node for node in graph.node if turn.input[0] in node.output)
    product.output[0] = next(value for value in graph.output if value.name == name).name = name + CHANNELS_LAST
    readers[0].CopyFrom(helper.make_node("ArgMax", product.output, readers[0].output, axis=3, keepdims=0))
    graph.node.remove(turn)


def _make_optional(graph: onnx.GraphProto, name: str) -> None:
    """ONNX Runtime runs every node, whichever outputs are asked for, unless it is in a branch."""
    scale = _producer(graph, name, "Mul")
    widen = scale and _producer(graph, scale.input[0], "DequantizeLinear")
    if scale is None or widen is None or _readers(graph, name):
        return
    stored, turned, scaled, nothing = (f"{name}.{step}" for step in ("stored", "turned", "scaled", "nothing"))
    steps = [
        helper.make_node("Transpose", [stored], [turned], perm=(0, 3, 1, 2)),
        helper.make_node("DequantizeLinear", [turned, *widen.input[1:]], widen.output),
        helper.make_node("Mul", scale.input, [scaled]),
    ]
    empty = helper.make_node("Constant", [], [nothing], value=helper.make_tensor("", TensorProto.FLOAT, [0] * 4, []))
    branches = {"then_branch": _branch(steps), "else_branch": _branch([empty])}
    widen.CopyFrom(helper.make_node("Transpose", widen.input[:1], [stored], perm=(0, 2, 3, 1)))
    scale.CopyFrom(helper.make_node("If", [name + IS_WANTED], [name], **branches))
    graph.input.append(helper.make_tensor_value_info(name + IS_WANTED, TensorProto.BOOL, ()))


def _branch(nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
    name = nodes[-1].output[0]
    return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])
