"""Timing."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Mapping

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.runtime.architecture import Architecture
from traffic3d_core.runtime.networks import OnnxNetwork

UNET_SIZE = (256, 832)


def paper_unet(threads: int) -> Callable[[], object]:
    """One pass of the paper's UNet alone, on ONNX Runtime. Untrained weights time the same. Needs torch."""
    from traffic3d_core.models.export import export_image_network
    from traffic3d_core.models.image_network import ImageNetwork

    network = OnnxNetwork(export_image_network(ImageNetwork(Architecture("paper", width=32)), "balanced"), threads)
    channels = np.random.default_rng(0).random((1, 5, *UNET_SIZE), np.float32)
    return lambda: network(channels=channels)


def time_in_turns(jobs: Mapping[str, Callable[[], object]], seconds: float, turns: int = 4) -> dict[str, Array]:
    """Milliseconds for each call. The jobs take turns, so that a busy spell on the machine falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    gc.freeze()  # or a full collection would walk all of torch, which only the UNet needs
    for _ in range(turns):
        for name, job in jobs.items():
            job()  # its weights come back into the cache
            end = (now := time.perf_counter()) + seconds / turns
            while now < end:
                job()
                start, now = now, time.perf_counter()
                times[name].append(1000 * (now - start))
    return {name: np.array(values) for name, values in times.items()}
