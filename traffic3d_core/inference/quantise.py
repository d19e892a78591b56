"""An exported image network in 8-bit integers, which a CPU runs about twice as fast.

ONNX Runtime's own quantiser gives a whole tensor one step size, which cost 4% of the centre error, and leaves
the input and the upsampling in layouts that take a third of the time.
"""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from traffic3d_core.arrays import Array
from traffic3d_core.inference.lean_outputs import with_lean_outputs
from traffic3d_core.inference.networks import OnnxNetwork
from traffic3d_core.models.layout import CHANNELS_FROM_BYTES, bytes_from_channels

_KEEPS_STEPS = ("Resize", "MaxPool", "Slice")
_SAMPLES = 400  # pixels of each tensor, from each crop
_LEAST_SAME_LABELS, _MOST_DEPTH_ERROR = 0.98, 0.05
_TIE_LOGITS = 0.5  # either label will do
_FEWEST_LEVELS = 4.0
_BALANCE = 0.75  # 1 gives every channel all 256 levels, at the cost of the next layer's weights


class _Bytes(NamedTuple):
    """A tensor whose channels are (byte − zero) · step · gains."""

    name: str
    step: float
    zero: int
    gains: Array


def quantised(exported: bytes, crops: Iterable[Array]) -> bytes:
    """It takes `pixels` in place of `channels`. Each crop is 5×H×W channels, to measure ranges on."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:  # with its constants folded
        options.optimized_model_filepath = str(Path(folder, "plain.onnx"))
        onnxruntime.InferenceSession(exported, options, providers=["CPUExecutionProvider"])
        model = onnx.load(options.optimized_model_filepath)
    return with_lean_outputs(_Rewriter(model, _sampled(model, crops)).model()).SerializeToString()


def is_faithful(integers: bytes, floats: bytes, crops: Iterable[Array]) -> bool:
    """Whether the quantised network gives the other's labels and depth."""
    ours, theirs, same, errors = OnnxNetwork(integers, 0), OnnxNetwork(floats, 0), [], []
    for crop in crops:
        pixels = np.rint(255 * bytes_from_channels(crop.transpose(1, 2, 0))).astype(np.uint8)
        one, other = ours(pixels=pixels[None]), theirs(channels=crop[None])
        second, best = np.sort(other["logits"], axis=1).swapaxes(0, 1)[-2:]
        same.append(((one["labels"] == other["labels"]) | (best - second < _TIE_LOGITS)).mean())
        errors.append(np.abs(one["log_pixel_m"] - other["log_pixel_m"]).mean())
    return bool(np.mean(same) > _LEAST_SAME_LABELS and np.mean(errors) < _MOST_DEPTH_ERROR)


def _sampled(model: onnx.ModelProto, crops: Iterable[Array]) -> dict[str, Array]:
    """N×C values of each map."""
    probed = onnx.ModelProto.FromString(model.SerializeToString())
    outputs = {value.name for value in probed.graph.output}
    names = [node.output[0] for node in probed.graph.node]
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    session = onnxruntime.InferenceSession(probed.SerializeToString(), providers=["CPUExecutionProvider"])
    rng, found = np.random.default_rng(0), defaultdict(list)
    for crop in crops:
        for name, value in zip(
            ["channels", *names], [crop[None], *session.run(names, {"channels": crop[None]})], strict=True
        ):
            if value.ndim == 4 and value.dtype == np.float32:
                flat = value[0].reshape(value.shape[1], -1)
                found[name].append(flat[:, rng.permutation(flat.shape[1])[:_SAMPLES]].T)
    return {name: np.concatenate(values) for name, values in found.items()}


def _rounded_filters(weight: Array, inputs: Array) -> tuple[Array, Array]:
    """As int8, and each filter's step. `inputs` is N×C samples of what it reads."""
    largest = np.abs(weight).reshape(len(weight), -1).max(1)
    step = np.maximum(largest, 1e-3 * largest.max() + 1e-12) / 126
    if weight.shape[1] == 1:
        return np.rint(weight / step[:, None, None, None]).astype(np.int8), step
    # Without VNNI, x86 adds the products of two neighbouring channels in 16 bits, which must not overflow.
    pairs = np.abs(np.add.reduceat(weight, np.arange(0, weight.shape[1], 2), axis=1))
    step = np.maximum(step, pairs.reshape(len(weight), -1).max(1) / 126)
    levels = np.ascontiguousarray((weight / step[:, None, None, None]).transpose(1, 0, 2, 3))
    # As in GPTQ (Frantar et al.), later channels make up for the rounding of earlier ones that they resemble.
    likeness = np.cov(inputs.T) if inputs.shape[1] == len(levels) else np.eye(len(levels))
    spread = np.linalg.cholesky(
        np.linalg.inv(likeness + (0.01 * likeness.diagonal().mean() + 1e-9) * np.eye(len(levels)))
    )
    for channel in range(len(levels)):
        partner = levels[channel - 1] * (channel % 2)
        rounded = np.rint(levels[channel]).clip(-127 - np.minimum(partner, 0), 127 - np.maximum(partner, 0))
        levels[channel:] -= np.multiply.outer(
            spread[channel:, channel] / spread[channel, channel], levels[channel] - rounded
        )
        levels[channel] = rounded
    return levels.transpose(1, 0, 2, 3).astype(np.int8), step


class _Rewriter:
    """Convolutions that feed other convolutions become integer, with the sums and resampling between them."""

    def __init__(self, source: onnx.ModelProto, samples: dict[str, Array]) -> None:
        self._source, self._samples = source, samples
        self._weights = {value.name: numpy_helper.to_array(value) for value in source.graph.initializer}
        self._readers: dict[str, list[Any]] = defaultdict(list)
        for node in source.graph.node:
            for name in node.input:
                self._readers[name].append(node)
        self._nodes: list[onnx.NodeProto] = []
        self._bytes: dict[str, _Bytes] = {}
        self._floats = set(self._weights) | {""}
        self._is_input = {"channels"}

        self._inner: set[str] = set()
        for node in reversed(source.graph.node):
            if any(r.op_type == "Conv" or r.output[0] in self._inner for r in self._readers[node.output[0]]):
                self._inner.add(node.output[0])
        # Tensors that are added, or only moved or scaled, share their channels' gains.
        self._family = {name: [name] for name in samples}
        for node in source.graph.node:
            if node.op_type in ("Add", *_KEEPS_STEPS) or self._factor(node):
                related = [name for name in (*node.input[:2], node.output[0]) if name in samples]
                if len({samples[name].shape[1] for name in related}) == 1:
                    family = sorted({member for name in related for member in self._family[name]})
                    self._family |= dict.fromkeys(family, family)

    def model(self) -> onnx.ModelProto:
        channels_first = self._add("Transpose", ["pixels"], perm=(0, 3, 1, 2))
        self._bytes["channels"] = _Bytes(channels_first, 1 / 255, 0, np.ones(CHANNELS_FROM_BYTES.shape[1]))
        for node in self._source.graph.node:
            if node.output[0] in self._bytes or (node.output[0] in self._inner and self._in_bytes(node)):
                continue
            if node.op_type == "Conv" and node.input[0] in self._bytes and self._is_pointwise(node):
                self._project(node)
            else:
                for name in node.input:
                    self._need_float(name)
                self._nodes.append(node)
            self._floats.update(node.output)
        for value in self._source.graph.output:
            self._need_float(value.name)
        used = sorted({name for node in self._nodes for name in node.input} & set(self._weights))
        pixels = helper.make_tensor_value_info("pixels", onnx.TensorProto.UINT8, (1, "height", "width", 8))
        outputs = [
            helper.make_tensor_value_info(v.name, v.type.tensor_type.elem_type, None) for v in self._source.graph.output
        ]
        constants = [numpy_helper.from_array(self._weights[name], name) for name in used]
        versions = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self._nodes, "image", [pixels], outputs, constants)
        return helper.make_model(graph, opset_imports=versions, ir_version=9)

    def _add(
        self, kind: str, inputs: Sequence[str | Array], output: str = "", like: Any = None, **attributes: Any
    ) -> str:
        names = [each if isinstance(each, str) else f"c{len(self._nodes)}.{n}" for n, each in enumerate(inputs)]
        self._weights |= {name: each for name, each in zip(names, inputs, strict=True) if not isinstance(each, str)}
        self._nodes.append(node := helper.make_node(kind, names, [output or f"n{len(self._nodes)}"], **attributes))
        node.attribute.extend(like.attribute if like else ())
        return node.output[0]

    def _factor(self, node: Any) -> float | None:
        """Of a convolution that only multiplies by one positive number."""
        weight = self._weights.get(node.input[1]) if node.op_type == "Conv" else None
        if weight is None or weight.shape[1:] != (1, 1, 1) or np.ptp(weight) or weight.min() <= 0:
            return None
        return None if len(node.input) > 2 and self._weights[node.input[2]].any() else float(weight.max())

    def _coding(self, name: str) -> _Bytes:
        reaches = [np.abs(self._samples[member]).max(0) for member in self._family[name]]
        reach = np.max([each / max(each.max(), 1e-9) for each in reaches], axis=0)
        gains = np.maximum(reach, 0.02) ** _BALANCE
        values = self._samples[name]
        low, high = min((values.min(0) / gains).min(), 0), max((values.max(0) / gains).max(), 1e-6)
        return _Bytes("", float(high - low) / 255, round(-255 * low / (high - low)), gains)

    def _is_coarse(self, name: str) -> bool:
        """A few huge values leave the rest only a few levels. Such tensors are rare and small, and stay floats."""
        if name not in self._samples or name in self._is_input or self._samples[name].min() >= 0:
            return False
        own = self._coding(name)
        return bool(np.median(self._samples[name].std(0) / own.gains) < _FEWEST_LEVELS * own.step)

    def _need_float(self, name: str) -> None:
        if name not in self._floats:
            own = self._bytes[name]
            stored = self._add("DequantizeLinear", _operands(own))
            self._add("Mul", [stored, own.gains.astype(np.float32)[:, None, None]], name)
            self._floats.add(name)

    def _need_bytes(self, name: str) -> _Bytes:
        if name not in self._bytes:
            own = self._coding(name)
            evened = self._add("Mul", [name, (1 / own.gains).astype(np.float32)[:, None, None]])
            self._bytes[name] = own._replace(name=self._add("QuantizeLinear", [evened, *_operands(own)[1:]]))
        return self._bytes[name]

    def _in_bytes(self, node: Any) -> bool:
        """Rewrite a node, if it is of a kind that can be."""
        output, first = node.output[0], self._bytes.get(node.input[0])
        feeds_relu = [reader.op_type for reader in self._readers[output]] == ["Relu"]
        if (not first and self._is_coarse(node.input[0])) or (not feeds_relu and self._is_coarse(output)):
            return False
        if first and (factor := self._factor(node)):
            self._bytes[output] = first._replace(step=first.step * factor)
        elif node.op_type == "Conv":
            self._convolve(node)
        elif first and node.op_type in _KEEPS_STEPS:
            self._is_input |= {output} if node.input[0] in self._is_input else set()
            for name in node.input[1:]:
                self._need_float(name)
            is_nearest = any(attribute.s == b"nearest" and attribute.name == "mode" for attribute in node.attribute)
            is_doubling = is_nearest and list(self._weights.get(node.input[2], ())) == [1, 1, 2, 2]
            moved = (
                self._doubled(first.name)
                if is_doubling
                else self._add(node.op_type, [first.name, *node.input[1:]], like=node)
            )
            self._bytes[output] = first._replace(name=moved)
        elif node.op_type == "Add" and all(name in self._bytes and name in self._family[output] for name in node.input):
            own, terms = self._coding(output), [part for name in node.input for part in _operands(self._bytes[name])]
            self._bytes[output] = own._replace(
                name=self._add("QLinearAdd", [*terms, *_operands(own)[1:]], domain="com.microsoft")
            )
        else:
            return False
        return True

    def _doubled(self, name: str) -> str:
        """Nearest-neighbour upsampling as two block copies, channels last: Resize goes byte by byte."""
        last = self._add("Transpose", [name], perm=(0, 2, 3, 1))
        shape = self._add("Mul", [self._add("Shape", [last]), np.array([1, 2, 2, 1])])
        wider = self._add("Concat", [last, last], axis=3)
        taller = self._add("Concat", [wider, wider], axis=2)
        return self._add("Transpose", [self._add("Reshape", [taller, shape])], perm=(0, 3, 1, 2))

    def _is_pointwise(self, node: Any) -> bool:
        same_size = all(attribute.ints == [1, 1] for attribute in node.attribute if attribute.name == "strides")
        return same_size and self._weights[node.input[1]].shape[1:] == (self._samples[node.input[0]].shape[1], 1, 1)

    def _filters(self, node: Any, source: _Bytes, gains: Array) -> tuple[Array, Array, Array]:
        """A convolution's int8 weights, their steps, and a bias that makes up for their mean error."""
        weight, inputs = self._weights[node.input[1]].astype(np.float64), self._samples[node.input[0]]
        bias = self._weights[node.input[2]] if len(node.input) > 2 else 0
        if node.input[0] in self._is_input:
            weight = np.einsum("oihw,ib->obhw", weight, CHANNELS_FROM_BYTES)
            inputs = bytes_from_channels(inputs)
        groups = len(source.gains) // weight.shape[1]
        by_filter = np.repeat(np.arange(len(source.gains)).reshape(groups, -1), len(weight) // groups, axis=0)
        weight, inputs = weight * (source.gains[by_filter] / gains[:, None])[..., None, None], inputs / source.gains
        levels, step = _rounded_filters(weight, inputs)
        lost = ((weight - levels * step[:, None, None, None]).sum((2, 3)) * inputs.mean(0)[by_filter]).sum(1)
        return levels, step.astype(np.float32), (bias / gains + lost).astype(np.float32)

    def _convolve(self, node: Any) -> None:
        """With the ReLU after it, which a range that starts at zero does."""
        source, readers = self._need_bytes(node.input[0]), self._readers[node.output[0]]
        output = (readers[0] if [reader.op_type for reader in readers] == ["Relu"] else node).output[0]
        levels, step, bias = self._filters(node, source, (own := self._coding(output)).gains)
        offset = np.rint(bias / (source.step * step)).clip(-(2**30), 2**30).astype(np.int32)
        filters = [levels, step, np.zeros(len(step), np.int8)]
        name = self._add("QLinearConv", [*_operands(source), *filters, *_operands(own)[1:], offset], like=node)
        self._bytes[output] = self._bytes[node.output[0]] = own._replace(name=name)

    def _project(self, node: Any) -> None:
        """A head's last layer, whose sums come out as floats."""
        source = self._bytes[node.input[0]]
        levels, step, bias = self._filters(node, source, np.ones(len(self._weights[node.input[1]])))
        _, own_step, zero = _operands(source)
        last = self._add("Transpose", [source.name], perm=(0, 2, 3, 1))
        operands = [last, levels[:, :, 0, 0].T, own_step, step, zero, np.zeros(len(step), np.int8), bias]
        product = self._add("MatMulIntegerToFloat", operands, domain="com.microsoft")
        self._add("Transpose", [product], node.output[0], perm=(0, 3, 1, 2))


def _operands(tensor: _Bytes) -> list[str | Array]:
    return [tensor.name, np.array(tensor.step, np.float32), np.array(tensor.zero, np.uint8)]
