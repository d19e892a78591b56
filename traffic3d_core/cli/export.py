"""`traffic3d export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import tyro

from traffic3d_core.cli.console import console, needs_extra
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.view import STRIDE
from traffic3d_core.inference.manifest import MANIFEST, SHIPPED_MODEL
from traffic3d_core.io.files import write_whole
from traffic3d_core.models.architecture import OperatingPoint


def export(
    out: Path,
    operating_point: OperatingPoint = "balanced",
    model: Path | None = None,
    size: Annotated[tuple[int, int] | None, tyro.conf.arg(metavar="WIDTH HEIGHT")] = None,
    overwrite: bool = False,
) -> None:
    """Write an operating point's networks as float32 ONNX with standard operators, for TensorRT or another runtime.

    Args:
        out: The folder to write to.
        operating_point: Whose image network and vehicle head to write, beside the graph network.
        model: A model folder. By default the shipped one.
        size: Fix the image network's input to this size, in multiples of 32. By default any such size will do.
        overwrite: Replace files of the same names.
    """
    if size and not all(2 * STRIDE <= side <= 256 * STRIDE and side % STRIDE == 0 for side in size):
        raise Traffic3DError(f"--size is {size[0]} {size[1]}, and each must be a multiple of {STRIDE} from 64 to 8192")
    if (out / MANIFEST).exists():
        raise Traffic3DError(f"{out} is a model folder, whose own files would be replaced: choose another --out")
    paths = [out / f"{name}.onnx" for name in (operating_point, "graph", f"{operating_point}_vehicles")]
    if not overwrite and (found := next(filter(Path.exists, paths), None)):
        raise Traffic3DError(f"{found} exists: pass --overwrite, or choose another --out")
    with needs_extra("gpu"):
        from traffic3d_core.inference.torch_model import load_model
        from traffic3d_core.models.export import export_graph_network, export_image_network, export_vehicle_head

    networks = load_model(model or SHIPPED_MODEL)
    if operating_point not in (exits := networks.architecture.exits_by_name):
        raise Traffic3DError(f"{model} has no operating point {operating_point}, only {', '.join(exits)}")
    protos = [export_image_network(networks.image, operating_point, size), export_graph_network(networks.graph)]
    if exits[operating_point].vertices:
        protos.append(export_vehicle_head(networks.vehicles[operating_point], networks.architecture.width))
    out.mkdir(parents=True, exist_ok=True)
    for path, proto in zip(paths, protos, strict=False):
        write_whole(path, proto.SerializeToString())
        console.print(f"wrote {path}")
