"""The image network in torch, for CUDA."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import torch

from traffic3d_core.arrays import Array
from traffic3d_core.models.image_network import UpToExit
from traffic3d_core.models.model import load_model


class TorchNetwork:
    """The same inputs and outputs as the ONNX export, on any torch device."""

    def __init__(self, folder: Path, point: str, device: str) -> None:
        self._device = device
        self._network = UpToExit(load_model(folder).image, point).to(device)

    def __call__(self, without: Collection[str] = (), **inputs: Array) -> dict[str, Array]:
        with torch.inference_mode():
            outputs = self._network(**{name: torch.from_numpy(a).to(self._device) for name, a in inputs.items()})
        return {name: value.cpu().numpy() for name, value in outputs.items() if name not in without}
