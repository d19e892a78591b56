"""Networks in torch: for CUDA, and for a model that has not been exported."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.view import View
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
    """Stages 1 and 2 on the device. The frame's bytes go up in one copy, and the maps come back in one."""

    def __init__(self, model: Model, exit_name: str, device: torch.device | str, dtype: torch.dtype) -> None:
        self._device, self._dtype, self._edges = torch.device(device), dtype, model.architecture.edges
        self._network = UpToExit(model.image, exit_name).eval().to(self._device, dtype)
        self._network.body.to(memory_format=torch.channels_last)
        self._grid = lru_cache(maxsize=4)(self._grid_for)

    def _grid_for(self, view: View) -> Tensor | None:
        grid = input_stage.sampling_grid(view)
        return None if grid is None else grid.to(self._device)

    def _staging(self, count: int, dtype: torch.dtype) -> Tensor:
        """Pinned memory, which torch keeps and hands out again."""
        return torch.empty(count, dtype=dtype, pin_memory=self._device.type == "cuda")

    @torch.inference_mode()
    def __call__(self, without: Collection[str], frame: Array, view: View, rows: Array) -> dict[str, Array]:
        staged = self._staging(rows.nbytes + frame.size, torch.uint8)
        staged.numpy()[: rows.nbytes] = rows.view(np.uint8)
        np.copyto(staged.numpy()[rows.nbytes :].reshape(frame.shape), frame)
        own_rows, pixels = staged.to(self._device, non_blocking=True).split([rows.nbytes, frame.size])

        image = input_stage.resampled(pixels.view(frame.shape), view, self._grid(view))
        thumbnail = grey = input_stage.greyed(image)
        for _ in range(3):
            thumbnail = input_stage.halve(thumbnail)
        channels = input_stage.five_channels(image, grey, own_rows.view(torch.float64).float(), self._edges)
        outputs = self._network(channels.to(self._dtype, memory_format=torch.channels_last))
        outputs = {name: value for name, value in outputs.items() if name not in without}
        outputs["thumbnail"] = thumbnail[:, 0].round()

        flat = torch.cat([value.float().flatten() for value in outputs.values()])
        parts = self._staging(len(flat), flat.dtype).copy_(flat).split([value.numel() for value in outputs.values()])
        found = {
            name: part.view(value.shape).numpy() for (name, value), part in zip(outputs.items(), parts, strict=True)
        }
        return found | {name: found[name].astype(np.uint8) for name in ("labels", "thumbnail")}


def torch_networks(model: Model, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Networks:
    """All of a model's. Only the image network takes `dtype`."""
    images = {name: FrameNetwork(model, name, device, dtype) for name in model.architecture.exits_by_name}
    heads = {name: TorchNetwork(head, device) for name, head in model.vehicles.items()}
    graph = TorchNetwork(model.graph, device)
    return Networks(model.architecture, images.__getitem__, "frame", heads.__getitem__, graph, f"torch on {device}")
