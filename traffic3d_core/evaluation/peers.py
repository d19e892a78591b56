"""What a user would run in Traffic3D's place, on the same ONNX Runtime. Untrained weights time the same."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from traffic3d_core.arrays import Array
from traffic3d_core.classes import NAMES
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.inference.networks import OnnxNetwork
from traffic3d_core.models.architecture import Architecture
from traffic3d_core.models.export import export_image_network, exported
from traffic3d_core.models.image_network import ImageNetwork

_SIZE = (832, 256)
_DEPTH_SIZE = (826, 252)  # in patches of 14


def paper_unet(threads: int) -> Callable[[], object]:
    """One pass of the paper's UNet alone."""
    proto = export_image_network(ImageNetwork(Architecture("paper", width=32)), "balanced")
    network, channels = OnnxNetwork(proto.SerializeToString(), threads), np.zeros((1, 5, *_SIZE[::-1]), np.float32)
    return lambda: network(channels=channels)


class _Head(nn.Module):
    def __init__(self, network: nn.Module, output: str) -> None:
        super().__init__()
        self.network, self._output = network, output

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        found = getattr(self.network(pixel_values=pixels), self._output)
        return {"found": found.argmax(1) if self._output == "logits" else found}


def _in_int8(proto: onnx.ModelProto, pixels: Array) -> bytes:
    """Convolutions by measured ranges, and matrix products by their own: the fastest of ONNX Runtime's ways here."""
    del proto.graph.value_info[:]
    frames = iter([{"pixels": pixels}])
    reader = SimpleNamespace(get_next=lambda: next(frames, None))
    with TemporaryDirectory() as folder:
        path, form = Path(folder, "peer.onnx"), quantization.QuantFormat.QOperator
        logging.disable(logging.WARNING)  # of its advice to simplify the model, which the export has done
        quantization.quantize_static(
            proto, path, reader, form, ["Conv", "Relu"], activation_type=quantization.QuantType.QUInt8
        )
        quantization.quantize_dynamic(path, path, ["MatMul"])
        logging.disable(logging.NOTSET)
        return path.read_bytes()


def segformer_and_depth_anything(threads: int, rgb: Array, camera: Camera) -> Callable[[], object]:
    """SegFormer-B0 and Depth Anything V2-Small in int8, and back-projection: a labelled cloud, and no objects."""
    import transformers

    labeller = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=len(NAMES)))
    ranger = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())
    networks = []
    for head, size in ((_Head(labeller, "logits"), _SIZE), (_Head(ranger, "predicted_depth"), _DEPTH_SIZE)):
        pixels = cv2.dnn.blobFromImage(rgb, 1 / 255, size)
        proto = exported(head, {"pixels": torch.from_numpy(pixels)}, None)
        networks.append((OnnxNetwork(_in_int8(proto, pixels), threads), size))
    rays = camera.resized(*_DEPTH_SIZE).pixel_rays().astype(np.float32)

    def cloud() -> tuple[Array, Array]:
        labels, depth = (net(pixels=cv2.dnn.blobFromImage(rgb, 1 / 255, size))["found"][0] for net, size in networks)
        labels = cv2.resize(labels.astype(np.uint8), _DEPTH_SIZE, interpolation=cv2.INTER_NEAREST)
        return rays * depth[..., None], labels

    return cloud
