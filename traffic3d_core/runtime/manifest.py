"""`model.json`: what a model folder holds, and how to build its networks."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from traffic3d_core.classes import NAMES
from traffic3d_core.errors import Traffic3DError

FORMAT_VERSION = 1
SHIPPED_MODEL = Path(__file__).parents[1] / "weights"
MANIFEST, WEIGHTS, IMAGE_ONNX, GRAPH_ONNX = "model.json", "weights.safetensors", "image.onnx", "graph.onnx"

Count = Annotated[int, Meta(gt=0)]
EdgeMethod = Literal["sobel", "canny"]
GraphKind = Literal["sage", "gatv2", "hybrid"]


class Architecture(Struct, frozen=True, forbid_unknown_fields=True):
    """The two networks. A recipe chooses this, and the model folder records it."""

    configuration: Literal["default", "paper"] = "default"
    """`paper` is the UNet, which gives labels only, and a graph network that gives embeddings only."""
    edges: EdgeMethod = "sobel"
    encoder: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    """A timm model. The UNet has its own."""
    width: Count = 64
    """Channels of the BiFPN, or the UNet's f."""
    blocks: Count = 3
    """BiFPN blocks."""
    graph: GraphKind = "hybrid"
    focal_px: Annotated[float, Meta(gt=0)] = 540.0
    """Images are resampled to about this focal length."""

    @property
    def is_paper(self) -> bool:
        """Whether this is the proposal as written."""
        return self.configuration == "paper"


class TrainingData(Struct, frozen=True):
    """One source that the weights learned from."""

    name: str
    frames: int
    terms: str


class Manifest(Struct, frozen=True):
    """The whole file."""

    architecture: Architecture
    training_data: tuple[TrainingData, ...]
    format_version: int = FORMAT_VERSION
    classes: tuple[str, ...] = NAMES


class _Versioned(Struct):
    format_version: int


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a model folder."""
    path = folder / MANIFEST
    if not path.is_file():
        raise Traffic3DError(f"{folder} is not a model folder: it has no {MANIFEST}")
    try:
        text = path.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Versioned).format_version
        manifest = msgspec.json.decode(text, type=Manifest) if version == FORMAT_VERSION else None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Traffic3DError(f"{path} is not a model manifest: {error}") from error
    if manifest is None:
        raise Traffic3DError(
            f"{path} has format version {version}, and this Traffic3D reads {FORMAT_VERSION}: upgrade it"
        )
    if manifest.classes != NAMES:
        raise Traffic3DError(f"{path} lists other classes than the 19 of Cityscapes")
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write the manifest into a model folder."""
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
