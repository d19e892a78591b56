"""`wireframes.json`: what a wireframe model's folder holds."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from traffic3d_core.inference.manifest import SHIPPED_MODEL, TrainingData, read_versioned
from traffic3d_core.models.architecture import Count

FORMAT_VERSION = 1
SHIPPED_WIREFRAME_MODEL = SHIPPED_MODEL / "wireframes"
WIREFRAME_MANIFEST = "wireframes.json"

RADIUS = 8.0
"""Of the normalised cloud, so that a unit is about a metre on a house."""
PATCH_POINTS, PATCH_COLUMNS, VALUE_COLUMNS = 12, 7, 13


class WireframeArchitecture(Struct, frozen=True, forbid_unknown_fields=True):
    """The sizes of the scene encoder and the vertex denoiser."""

    width: Count = 96
    heads: Count = 4
    expansion: Count = 2
    """Of the feed-forward layers."""
    blocks: Count = 4
    points: tuple[Annotated[int, Meta(ge=64)], Annotated[int, Meta(ge=64)]] = (384, 576)
    """The budget of each stage."""
    tokens: Count = 96
    slots: Count = 64
    shared: bool = True
    """One network serves both stages."""
    steps: Count = 2
    """Euler steps in each stage."""

    def __post_init__(self) -> None:
        if self.width % self.heads or not self.slots <= self.tokens <= min(self.points):
            raise ValueError("heads must divide width, and slots ≤ tokens ≤ points")

    @property
    def stages(self) -> tuple[int, int]:
        """Which network each stage uses."""
        return (0, 0) if self.shared else (0, 1)


class WireframeManifest(Struct, frozen=True):
    """The whole file."""

    architecture: WireframeArchitecture
    training_data: tuple[TrainingData, ...]
    format_version: int = FORMAT_VERSION


def network_file(part: str, network: int) -> str:
    """The ONNX file of an `encoder` or a `denoiser`."""
    return f"{part}_{network + 1}.onnx"


def read_wireframe_manifest(folder: Path) -> WireframeManifest:
    """The manifest of a wireframe model's folder."""
    return read_versioned(folder / WIREFRAME_MANIFEST, WireframeManifest, FORMAT_VERSION)
