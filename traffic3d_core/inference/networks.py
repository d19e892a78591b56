"""A model folder's networks, ready to run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime

from traffic3d_core.arrays import Array, Network
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import GRAPH_ONNX, read_manifest
from traffic3d_core.models.architecture import Architecture
from traffic3d_core.perception.tuning import Tuning

CHANNELS_LAST = ".channels_last"
"""Ends the name of an output that is stored as B×H×W×C. It is handed on as a B×C×H×W view, under its plain name."""
IS_WANTED = ".is_wanted"
"""Ends the name of an input that says whether to compute the output of that name."""


def default_threads() -> int:
    """One for each core that we may use, up to four, past which a network this small gains little."""
    return min(4, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)


class OnnxNetwork:
    """An exported network on the CPU. If `takes` is given, it must have that input."""

    def __init__(self, model: Path | bytes, threads: int, takes: str = "") -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores idle between frames
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise Traffic3DError(f"{model!s:.200} is not a readable network: {str(error).splitlines()[0]}") from error
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = {value.name.removesuffix(CHANNELS_LAST): value.name for value in self._session.get_outputs()}
        if takes and takes not in self._inputs:
            raise Traffic3DError(f"{model!s} is another network: it takes {', '.join(self._inputs)}, and not {takes}")

    def __call__(self, without: Collection[str] = (), **inputs: Array) -> dict[str, Array]:
        wanted = {name: stored for name, stored in self._outputs.items() if name not in without}
        given = {
            name: np.array(name.removesuffix(IS_WANTED) in wanted) if name.endswith(IS_WANTED) else inputs[name]
            for name in self._inputs
        }
        found = zip(wanted.items(), self._session.run(list(wanted.values()), given), strict=True)
        return {name: value if name == stored else value.transpose(0, 3, 1, 2) for (name, stored), value in found}


@dataclass(frozen=True)
class Networks:
    """`image` and `vehicles` give the network of an operating point."""

    architecture: Architecture
    image: Callable[[str], Network]
    takes: Literal["channels", "pixels", "frame"]
    """What the image network is given: see `network_inputs`."""
    vehicles: Callable[[str], Network]
    graph: Network
    backend: str
    tuning: Tuning = Tuning()  # noqa: RUF009


def onnx_networks(folder: Path, threads: int) -> Networks:
    """On the CPU. An exit's are loaded on first use."""
    manifest, threads = read_manifest(folder), threads or default_threads()
    takes: Literal["channels", "pixels"] = "pixels" if manifest.quantised else "channels"
    return Networks(
        manifest.architecture,
        cache(lambda name: OnnxNetwork(folder / manifest.image_file(name), threads, takes)),
        takes,
        cache(lambda name: OnnxNetwork(folder / manifest.vehicles_file(name), threads, "boxes")),
        OnnxNetwork(folder / GRAPH_ONNX, 1, "nodes"),
        f"ONNX Runtime on {threads} CPU threads, in {'int8' if manifest.quantised else 'float32'}",
        manifest.tuning,
    )
