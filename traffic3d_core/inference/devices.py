"""Choosing between CUDA and the CPU. CUDA is used only once it has matched the CPU on a check frame."""

from __future__ import annotations

import ctypes
import logging
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.view import View
from traffic3d_core.inference.networks import Networks, onnx_networks
from traffic3d_core.perception.preprocess import network_inputs

LEAST_SAME_LABELS, MOST_DEPTH_ERROR, MOST_OBJECT_ERROR = 0.95, 0.08, 0.25
_CHECK_FRAME = Path(__file__).with_name("check_frame.jpg")  # a simulated street

_log = logging.getLogger(__name__)


def has_nvidia_gpu() -> bool:
    """Ask the driver. Importing torch to ask would cost a machine without a GPU seconds, and hundreds of megabytes."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def choose_networks(config: PipelineConfig) -> Networks:
    """Stages 1 and 2 on the device that the settings choose, and the small networks on the CPU."""
    networks = onnx_networks(config.model_folder, config.threads)
    if config.device == "cuda" or (config.device == "auto" and has_nvidia_gpu()):
        try:
            if not has_nvidia_gpu():
                raise Traffic3DError("device is cuda, but the NVIDIA driver reports no GPU")
            return accelerated(networks, config.model_folder, "cuda")
        except Traffic3DError as error:
            if config.device == "cuda":
                raise
            _log.warning("there is an NVIDIA GPU, but running on the CPU, because %s", error)
    return networks


def accelerated(on_cpu: Networks, folder: Path, device: str) -> Networks:
    """With the image network in half precision on a torch device, if every operating point passes the check."""
    try:
        import torch

        from traffic3d_core.inference.cuda_graphs import WARM_UP_STEPS
        from traffic3d_core.inference.torch_model import load_model
        from traffic3d_core.inference.torch_network import torch_networks
    except ImportError as error:
        raise Traffic3DError(f"{sys.executable} cannot import {error.name}: install the `gpu` extra") from error
    except Exception as error:  # torch's packages import what they find, such as a system's pandas built for NumPy 1
        raise Traffic3DError(f"the `gpu` extra does not import: {type(error).__name__}: {error}") from error
    try:
        image = torch_networks(load_model(folder), device, torch.float16).image
        networks = replace(on_cpu, image=image, takes="frame", backend=f"torch on {device.upper()}, in half precision")
        for exit_name in on_cpu.architecture.exits_by_name:
            check_agreement(networks, on_cpu, exit_name, WARM_UP_STEPS if device == "cuda" else 0)
    except (RuntimeError, AssertionError, OSError) as error:  # a torch without CUDA raises the second
        raise Traffic3DError(f"torch cannot use the GPU: {str(error).splitlines()[0]}") from error
    return networks


def check_agreement(ours: Networks, theirs: Networks, exit_name: str, warm_up_runs: int = 0) -> None:
    """Raise an error if two ways of running one model see the check frame differently."""
    rgb = cv2.cvtColor(cv2.imdecode(np.fromfile(_CHECK_FRAME, np.uint8), cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)
    view = View(Camera.from_fov(rgb.shape[1], rgb.shape[0], 80), ours.architecture.exits_by_name[exit_name].focal_px)
    for _ in range(warm_up_runs):  # so that it is the replayed CUDA graph that is checked
        ours.image(exit_name)((), **network_inputs(rgb, view, ours.architecture, ours.takes))
    one, other = (n.image(exit_name)((), **network_inputs(rgb, view, n.architecture, n.takes)) for n in (ours, theirs))
    faults = []
    if (same := (one["labels"] == other["labels"]).mean()) < LEAST_SAME_LABELS:
        faults.append(f"only {same:.0%} of the labels are the same")
    for name, what, most in (("log_pixel_m", "log depth", MOST_DEPTH_ERROR), ("objects", "objects", MOST_OBJECT_ERROR)):
        if name in one and not (error := np.abs(one[name] - other[name]).mean()) <= most:
            faults.append(f"the maps of {what} differ by {error:.2f} on average")
    if faults:
        raise Traffic3DError(
            f"{ours.backend} disagrees with {theirs.backend} on the check frame: {', and '.join(faults)}"
        )
