"""A model folder's networks, ready to run."""

from __future__ import annotations

import ctypes
import logging
import os
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.runtime.architecture import Architecture
from traffic3d_core.runtime.manifest import GRAPH_ONNX, read_manifest

Network = Callable[..., dict[str, Array]]
"""From named input arrays to named output arrays, `without` those that are not wanted."""

_log = logging.getLogger(__name__)


def default_threads() -> int:
    """One for each core that we may use, up to four, past which a network this small gains little."""
    return min(4, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)


class OnnxNetwork:
    """An exported network on the CPU."""

    def __init__(self, model: Path | bytes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores idle between frames
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise Traffic3DError(f"{model!s:.200} is not a readable network: {str(error).splitlines()[0]}") from error
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [value.name for value in self._session.get_outputs()]

    def __call__(self, without: Collection[str] = (), **inputs: Array) -> dict[str, Array]:
        wanted = [name for name in self._outputs if name not in without]
        return dict(zip(wanted, self._session.run(wanted, {name: inputs[name] for name in self._inputs}), strict=True))


def has_nvidia_gpu() -> bool:
    """Ask the driver. Importing torch to ask would cost a machine without a GPU seconds, and hundreds of megabytes."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


@dataclass(frozen=True)
class Networks:
    """`image` and `vehicles` give the network of an operating point."""

    architecture: Architecture
    image: Callable[[str], Network]
    vehicles: Callable[[str], Network]
    graph: Network
    backend: str


def _on_cuda(folder: Path) -> Callable[[str], Network]:
    if not has_nvidia_gpu():
        raise Traffic3DError("device is cuda, but the NVIDIA driver reports no GPU")
    try:
        from traffic3d_core.models.model import load_model
        from traffic3d_core.runtime.torch_network import torch_networks
    except ImportError as error:
        raise Traffic3DError(f"{sys.executable} cannot import {error.name}: install the `gpu` extra") from error
    try:
        image = torch_networks(load_model(folder), "cuda").image
        image("balanced")(channels=np.zeros((1, 5, 64, 64), np.float32))
    except (RuntimeError, AssertionError) as error:  # a torch without CUDA raises the second
        raise Traffic3DError(f"torch cannot use the GPU: {str(error).splitlines()[0]}") from error
    return image


def load_networks(folder: Path, device: str, threads: int) -> Networks:
    """The image network on the chosen device, and the small ones on the CPU. An exit's are loaded on first use."""
    manifest, threads = read_manifest(folder), threads or default_threads()
    networks = Networks(
        manifest.architecture,
        cache(lambda point: OnnxNetwork(folder / manifest.image_file(point), threads)),
        cache(lambda point: OnnxNetwork(folder / manifest.vehicles_file(point), threads)),
        OnnxNetwork(folder / GRAPH_ONNX, 1),
        f"ONNX Runtime on {threads} CPU threads",
    )
    if device == "cuda" or (device == "auto" and has_nvidia_gpu()):
        try:
            return replace(networks, image=_on_cuda(folder), backend="torch on CUDA")
        except Traffic3DError as error:
            if device == "cuda":
                raise
            _log.warning("there is an NVIDIA GPU, but running on the CPU, because %s", error)
    return networks
