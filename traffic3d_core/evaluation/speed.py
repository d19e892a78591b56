"""Timing."""

from __future__ import annotations

import gc
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.pipeline import Pipeline


class TimedPipeline:
    """A job: the next frame, from the array to the graph as a dictionary and the cloud. It keeps each stage's times."""

    def __init__(self, pipeline: Pipeline, frames: Sequence[tuple[Array, Camera]]) -> None:
        self._pipeline, self._upcoming, self._last_s = pipeline, cycle(frames), 0.0
        self.stage_ms: dict[str, list[float]] = defaultdict(list)
        pipeline.after_stage = self._lap

    def _lap(self, stage: str) -> None:
        start_s, self._last_s = self._last_s, time.perf_counter()
        self.stage_ms[stage].append(1000 * (self._last_s - start_s))

    def __call__(self) -> None:
        self._last_s = time.perf_counter()
        self._pipeline(*next(self._upcoming)).to_dict()
        self._lap("to_dict")

    @property
    def share_outside_networks(self) -> float:
        """Of the sum of the stages' medians."""
        medians = {stage: float(np.median(ms)) for stage, ms in self.stage_ms.items()}
        return sum(ms for stage, ms in medians.items() if "network" not in stage) / sum(medians.values())


def time_in_turns(jobs: Mapping[str, Callable[[], object]], seconds: float, turns: int = 8) -> dict[str, Array]:
    """Milliseconds for each call. The jobs take turns, so that a busy spell on the machine falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    gc.freeze()  # or a full collection would walk all of torch, which only the peers need
    for _ in range(turns):
        for name, job in jobs.items():
            job()  # its weights come back into the cache
            end = (now := time.perf_counter()) + seconds / turns
            while now < end:
                job()
                start, now = now, time.perf_counter()
                times[name].append(1000 * (now - start))
    return {name: np.array(values) for name, values in times.items()}
