"""`model.json`: what a model folder holds."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, structs

from traffic3d_core.classes import NAMES
from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.models.architecture import Architecture, upgraded
from traffic3d_core.perception.tuning import TUNING_OF_FORMATS_1_TO_3, Tuning

FORMAT_VERSION = 6
SHIPPED_MODEL = PipelineConfig().model_folder
MANIFEST, WEIGHTS, GRAPH_ONNX = "model.json", "weights.safetensors", "graph.onnx"
TEACHERS = "teachers.safetensors"
S = TypeVar("S", bound=Struct)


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
    quantised: bool = False
    """Whether the image networks' ONNX files are in int8, and take bytes."""
    tuning: Tuning = Tuning()

    def image_file(self, exit_name: str) -> str:
        """The image network, up to the exit of an operating point."""
        return "image.onnx" if self.format_version == 1 else f"{exit_name}.onnx"

    def vehicles_file(self, exit_name: str) -> str:
        """That exit's vehicle head."""
        return f"{exit_name}_vehicles.onnx"


class _Versioned(Struct):
    format_version: int


def read_versioned(path: Path, kind: type[S], newest: int) -> S:
    """A model's manifest, of any format version up to `newest`."""
    if not path.is_file():
        raise Traffic3DError(f"{path.parent} is not a model folder: it has no {path.name}")
    try:
        document = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        if 1 <= (version := msgspec.convert(document, _Versioned).format_version) <= newest:
            return msgspec.convert(upgraded(document) if kind is Manifest else document, kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Traffic3DError(f"{path} is not a model manifest: {error}") from error
    raise Traffic3DError(f"{path} has format version {version}, and this Traffic3D reads up to {newest}: upgrade it")


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a model folder."""
    manifest = read_versioned(folder / MANIFEST, Manifest, FORMAT_VERSION)
    if manifest.classes != NAMES:
        raise Traffic3DError(f"{folder / MANIFEST} lists other classes than the 19 of Cityscapes")
    return manifest if manifest.format_version > 3 else structs.replace(manifest, tuning=TUNING_OF_FORMATS_1_TO_3)


def write_manifest(path: Path, manifest: Struct) -> None:
    """As indented JSON."""
    path.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
