"""Both stages' networks, and the folder that holds them."""

from __future__ import annotations

from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn

from traffic3d_core.inference.manifest import WEIGHTS, write_manifest
from traffic3d_core.inference.torch_model import load_weights
from traffic3d_core.models.export import exported, float16_weights
from traffic3d_core.wireframes.manifest import (
    PATCH_COLUMNS,
    PATCH_POINTS,
    VALUE_COLUMNS,
    WIREFRAME_MANIFEST,
    WireframeArchitecture,
    WireframeManifest,
    network_file,
    read_wireframe_manifest,
)
from traffic3d_core.wireframes.models.denoiser import VertexDenoiser
from traffic3d_core.wireframes.models.encoder import SceneEncoder


class WireframeModel(nn.Module):
    """`architecture.stages` says which encoder and denoiser each stage uses."""

    def __init__(self, architecture: WireframeArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoders = nn.ModuleList(SceneEncoder(architecture) for _ in set(architecture.stages))
        self.denoisers = nn.ModuleList(VertexDenoiser(architecture) for _ in set(architecture.stages))


def load_wireframe_model(folder: Path) -> WireframeModel:
    """On the CPU."""
    model = WireframeModel(read_wireframe_manifest(folder).architecture)
    load_weights(folder, model.load_state_dict)
    return model.eval()


def save_wireframe_model(model: WireframeModel, manifest: WireframeManifest, folder: Path) -> None:
    """Write a model folder. The model is left on the CPU, rounded to the 16 bits that are stored."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: value.half() for name, value in model.cpu().state_dict().items()}
    model.load_state_dict(weights)
    (folder / WEIGHTS).write_bytes(save(weights))
    sizes, count = model.architecture, model.architecture.points[0]
    scene = {
        "xyz": torch.zeros(1, count, 3),
        "kinds": torch.zeros(1, count, 4, dtype=torch.int64),
        "values": torch.zeros(1, count, VALUE_COLUMNS),
        "patches": torch.zeros(1, count, PATCH_POINTS, PATCH_COLUMNS),
        "anchors": torch.zeros(1, sizes.tokens, dtype=torch.int64),
    }
    flow = {
        "slots": torch.zeros(2, sizes.slots, 3),
        "time": torch.zeros(2),
        "tokens": torch.zeros(2, sizes.tokens, sizes.width),
        "tokens_at": torch.zeros(2, sizes.tokens, 3),
    }
    points, samples = torch.export.Dim("points"), torch.export.Dim("samples")
    for number, (encoder, denoiser) in enumerate(zip(model.encoders, model.denoisers, strict=True)):
        for part, proto in (
            ("encoder", exported(encoder, scene, {name: {} if name == "anchors" else {1: points} for name in scene})),
            ("denoiser", exported(denoiser, flow, {name: {0: samples} for name in flow})),
        ):
            (folder / network_file(part, number)).write_bytes(float16_weights(proto).SerializeToString())
    write_manifest(folder / WIREFRAME_MANIFEST, manifest)
