"""Networks in torch: for CUDA, and for a model that has not been exported."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import nn

from traffic3d_core.arrays import Array
from traffic3d_core.models.image_network import UpToExit
from traffic3d_core.models.model import Model
from traffic3d_core.runtime.networks import Networks


class TorchNetwork:
    """The same inputs and outputs as the ONNX export, on any torch device."""

    def __init__(self, network: nn.Module, device: torch.device | str) -> None:
        self._network, self._device = network.eval().to(device), device

    def __call__(self, without: Collection[str] = (), **inputs: Array) -> dict[str, Array]:
        with torch.inference_mode():
            outputs = self._network(**{name: torch.from_numpy(a).to(self._device) for name, a in inputs.items()})
        return {name: value.cpu().numpy() for name, value in outputs.items() if name not in without}


def torch_networks(model: Model, device: torch.device | str) -> Networks:
    """All of a model's."""
    images = {name: TorchNetwork(UpToExit(model.image, name), device) for name in model.architecture.points}
    heads = {name: TorchNetwork(head, device) for name, head in model.vehicles.items()}
    return Networks(
        model.architecture,
        images.__getitem__,
        heads.__getitem__,
        TorchNetwork(model.graph, device),
        f"torch on {device}",
    )
