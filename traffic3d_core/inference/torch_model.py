"""All the networks together, and the model folder that holds them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from msgspec import structs
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import GRAPH_ONNX, MANIFEST, WEIGHTS, Manifest, read_manifest, write_manifest
from traffic3d_core.inference.quantise import is_faithful, quantised
from traffic3d_core.models.architecture import Architecture
from traffic3d_core.models.export import (
    export_graph_network,
    export_image_network,
    export_vehicle_head,
    float16_weights,
)
from traffic3d_core.models.graph_network import GraphNetwork
from traffic3d_core.models.image_network import ImageNetwork
from traffic3d_core.models.layers import Separable
from traffic3d_core.models.vehicle_head import VehicleHead

_FORMAT_1_HEADS = re.compile(r"^image\.body\.(?=label_head|label_detail|classifier|object_head|depth_head)")
_VISIBILITY_HEAD = "image.body.visibility_head."
_DEPTH_BIAS = "depth_head.fine.1.bias"
_FORMAT_4_LAYERS = re.compile(r"\.(classifier|depth_head\.fine\.1|visibility_head\.2)\.(weight|bias)$")
_FORMAT_4_BIASES = {"classifier": -8.0, "depth_head": -5.0, "visibility_head": 3.0}


class Model(nn.Module):
    """The image network, the graph network, and each exit's vehicle head."""

    def __init__(self, architecture: Architecture, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.image = ImageNetwork(architecture, pretrained)
        self.graph = GraphNetwork(architecture)
        self.vehicles = nn.ModuleDict(
            {
                name: VehicleHead(architecture.width, each)
                for name, each in architecture.exits_by_name.items()
                if each.vertices
            }
        )

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """All its weights. Format 1 had one exit, whose heads lay directly in the body."""
        prefix = "image.body." if self.architecture.is_paper else "image.body.exits.balanced."
        renamed = {_FORMAT_1_HEADS.sub(prefix, name): value for name, value in weights.items()}
        self.load_state_dict(renamed if self.architecture.is_paper else self._with_format_4_outputs(renamed))

    def _with_format_4_outputs(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Formats 1 to 3 have no obstacle class, depth error or visibility. Those outputs become constants."""
        for name, ours in self.state_dict().items():
            if (found := _FORMAT_4_LAYERS.search(name)) and len(theirs := weights.get(name, ours[:0])) < len(ours):
                added = torch.zeros_like(ours[len(theirs) :], device="cpu")
                if found[2] == "bias":
                    added[0] = _FORMAT_4_BIASES[found[1].partition(".")[0]]
                weights[name] = torch.cat([theirs.to(added), added])
            elif name.startswith(_VISIBILITY_HEAD):
                weights.setdefault(name, ours)
        return weights

    def inherit(self, other: Model) -> None:
        """Take every weight that fits. An exit that the other lacks starts as its `balanced`, and a full
        convolution as the separable one in its place.
        """
        theirs, found, parts = other.state_dict(), {}, dict(self.named_modules())
        for name, layer in other.named_modules():
            if isinstance(layer, Separable) and name in parts and not isinstance(parts[name], Separable):
                theirs |= {f"{name}.{key}": value for key, value in layer.as_full().items()}
        for name, ours in self.state_dict().items():
            value = theirs.get(name, theirs.get(re.sub(r"\.exits\.\w+\.", ".exits.balanced.", name)))
            if value is not None and value.shape == ours.shape:
                found[name] = value
        if not theirs.get(f"{_VISIBILITY_HEAD}2.weight", torch.zeros(1)).any():  # from zeros, it learns one cause alone
            found = {name: value for name, value in found.items() if not name.startswith(_VISIBILITY_HEAD)}
        for name, ours in self.state_dict().items():
            if name.endswith(_DEPTH_BIAS) and name in found and not found[name.replace("bias", "weight")][1].any():
                found[name] = torch.stack([found[name][0], ours[1]])  # the constant error of a model that has none
        self.load_state_dict(found, strict=False)

    def blend(self, other: Model, share: float) -> None:
        """Move `share` of the way back to the model that this one inherited from, but for the graph network."""
        theirs = other.state_dict()
        for name, ours in self.state_dict().items():
            if name in theirs and theirs[name].shape == ours.shape and not name.startswith("graph"):
                ours.copy_(ours + share * (theirs[name].to(ours.device) - ours))


def load_weights(folder: Path, load: Callable[[dict[str, Tensor]], object]) -> None:
    """Hand a model folder's weights to `load`."""
    try:
        load(load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise Traffic3DError(f"{folder / WEIGHTS} cannot be loaded: {str(error).splitlines()[0]}") from error


def load_model(folder: Path) -> Model:
    """The trained networks of a model folder, on the CPU."""
    model = Model(read_manifest(folder).architecture)
    load_weights(folder, model.load)
    return model.eval()


def save_model(model: Model, manifest: Manifest, folder: Path, crops: Sequence[Array] = ()) -> None:
    """Write a model folder. The model is left on the CPU, with its filters rounded to the 16 bits that are stored.

    Given 5×H×W `crops` to measure on, the image networks are written in int8, unless that would change them much.
    """
    folder.mkdir(parents=True, exist_ok=True)
    weights = {
        name: value.half() if value.ndim == 4 else value for name, value in model.cpu().eval().state_dict().items()
    }
    model.load(weights)
    (folder / WEIGHTS).write_bytes(save({name: value.contiguous() for name, value in weights.items()}))
    floats = {
        name: float16_weights(export_image_network(model.image, name)).SerializeToString()
        for name in model.architecture.exits_by_name
    }
    integers = {name: quantised(network, crops) for name, network in floats.items() if len(crops)}
    is_quantised = bool(integers) and all(is_faithful(integers[name], floats[name], crops) for name in floats)
    for name, network in (integers if is_quantised else floats).items():
        (folder / manifest.image_file(name)).write_bytes(network)
    for name, head in model.vehicles.items():
        proto = float16_weights(export_vehicle_head(head, model.architecture.width))
        (folder / manifest.vehicles_file(name)).write_bytes(proto.SerializeToString())
    (folder / GRAPH_ONNX).write_bytes(export_graph_network(model.graph).SerializeToString())
    write_manifest(folder / MANIFEST, structs.replace(manifest, quantised=is_quantised))
