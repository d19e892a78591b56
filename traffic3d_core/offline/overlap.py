"""Several frames at once, in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from traffic3d_core.config import PipelineConfig
from traffic3d_core.inference.networks import default_threads
from traffic3d_core.pipeline import Pipeline

T = TypeVar("T")
R = TypeVar("R")
_LANES = 2  # one is in the network, which lets go of the interpreter, while the other decodes and encodes


def pipeline_for_lanes(config: PipelineConfig) -> Pipeline:
    """A pipeline that leaves each lane its share of the cores."""
    return Pipeline(replace(config, threads=max(1, (config.threads or default_threads()) // _LANES)))


def in_lanes(work: Callable[[T], R], items: Iterable[T], lanes: int = _LANES) -> Iterator[Future[R]]:
    """`work` on each item, as futures in order. Only a few items are read ahead, so memory stays flat."""
    with ThreadPoolExecutor(lanes) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > lanes + 1:
                yield pending.popleft()
        yield from pending
