"""`model.json`: what a model folder holds."""

from __future__ import annotations

from pathlib import Path

import msgspec
from msgspec import Struct

from traffic3d_core.classes import NAMES
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.runtime.architecture import Architecture, upgraded

FORMAT_VERSION = 2
SHIPPED_MODEL = Path(__file__).parents[1] / "weights"
MANIFEST, WEIGHTS, GRAPH_ONNX = "model.json", "weights.safetensors", "graph.onnx"
TEACHERS = "teachers.safetensors"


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

    def image_file(self, point: str) -> str:
        """The image network, up to the exit of an operating point."""
        return "image.onnx" if self.format_version == 1 else f"{point}.onnx"

    def vehicles_file(self, point: str) -> str:
        """That exit's vehicle head."""
        return f"{point}_vehicles.onnx"


class _Versioned(Struct):
    format_version: int


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a model folder."""
    path = folder / MANIFEST
    if not path.is_file():
        raise Traffic3DError(f"{folder} is not a model folder: it has no {MANIFEST}")
    try:
        document = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        version = msgspec.convert(document, _Versioned).format_version
        manifest = msgspec.convert(upgraded(document), Manifest) if 1 <= version <= FORMAT_VERSION else None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Traffic3DError(f"{path} is not a model manifest: {error}") from error
    if manifest is None:
        raise Traffic3DError(
            f"{path} has format version {version}, and this Traffic3D reads up to {FORMAT_VERSION}: upgrade it"
        )
    if manifest.classes != NAMES:
        raise Traffic3DError(f"{path} lists other classes than the 19 of Cityscapes")
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write the manifest into a model folder."""
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
