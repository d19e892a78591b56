"""Networks in torch: for CUDA, and for a model that has not been exported."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from functools import lru_cache, partial

import torch
from torch import Tensor, nn

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.view import View
from traffic3d_core.inference.cuda_graphs import GraphedStep, Tensors
from traffic3d_core.inference.networks import Networks
from traffic3d_core.inference.torch_model import Model
from traffic3d_core.models import input_stage
from traffic3d_core.models.image_network import UpToExit


class TorchNetwork:
    """The same inputs and outputs as the ONNX export, on any torch device."""

    def __init__(self, network: nn.Module, device: torch.device | str) -> None:
        self._network, self._device = network.eval().to(device), device

    def __call__(self, without: Collection[str] = (), **inputs: Array) -> dict[str, Array]:
        with torch.inference_mode():
            outputs = self._network(**{name: torch.from_numpy(a).to(self._device) for name, a in inputs.items()})
        return {name: value.cpu().numpy() for name, value in outputs.items() if name not in without}


class FrameNetwork:
    """Stages 1 and 2 on the device. After a camera's first few frames, a GPU replays them as one CUDA graph."""

    def __init__(self, model: Model, exit_name: str, device: torch.device | str, dtype: torch.dtype) -> None:
        self._device, self._dtype, self._edges = torch.device(device), dtype, model.architecture.edges
        self._network = UpToExit(model.image, exit_name).eval().to(self._device, dtype)
        self._network.body.to(memory_format=torch.channels_last)
        self._step, self._lock = lru_cache(maxsize=8)(self._step_for), threading.Lock()

    def _step_for(self, view: View) -> Callable[[Tensors, tuple[str, ...]], Tensors]:
        grid = input_stage.sampling_grid(view)
        step = partial(self._on_device, view, None if grid is None else grid.to(self._device))
        return GraphedStep(step, self._device) if self._device.type == "cuda" else step

    def _on_device(self, view: View, grid: Tensor | None, inputs: Tensors, without: tuple[str, ...]) -> Tensors:
        image = input_stage.resampled(inputs["frame"], view, grid)
        thumbnail = grey = input_stage.greyed(image)
        for _ in range(3):
            thumbnail = input_stage.halve(thumbnail)
        channels = input_stage.five_channels(image, grey, inputs["rows"], self._edges)
        outputs = self._network(channels.to(self._dtype, memory_format=torch.channels_last))
        outputs["thumbnail"] = thumbnail[:, 0].round().to(torch.uint8)
        return {
            name: (value.float() if value.is_floating_point() else value).contiguous()
            for name, value in outputs.items()
            if name not in without
        }

    def _staging(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Pinned memory, which torch keeps and hands out again."""
        return torch.empty(shape, dtype=dtype, pin_memory=self._device.type == "cuda")

    @torch.inference_mode()
    def __call__(self, without: Collection[str], frame: Array, view: View, rows: Array) -> dict[str, Array]:
        inputs = {"frame": self._staging(frame.shape, torch.uint8), "rows": self._staging(rows.shape, torch.float32)}
        inputs["frame"].numpy()[:], inputs["rows"].numpy()[:] = frame, rows
        with self._lock:
            outputs = {
                name: self._staging(value.shape, value.dtype).copy_(value, non_blocking=True)
                for name, value in self._step(view)(inputs, tuple(without)).items()
            }
            if self._device.type == "cuda":
                torch.cuda.current_stream(self._device).synchronize()
        return {name: value.numpy() for name, value in outputs.items()}


def torch_networks(model: Model, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Networks:
    """All of a model's. Only the image network takes `dtype`."""
    images = {name: FrameNetwork(model, name, device, dtype) for name in model.architecture.exits_by_name}
    heads = {name: TorchNetwork(head, device) for name, head in model.vehicles.items()}
    graph = TorchNetwork(model.graph, device)
    return Networks(model.architecture, images.__getitem__, "frame", heads.__getitem__, graph, f"torch on {device}")
