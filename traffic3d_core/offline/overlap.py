"""Several frames at once, in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.frame import StampedFrame
from traffic3d_core.inference.networks import default_threads
from traffic3d_core.perception.observation import Observation
from traffic3d_core.scene import Scene
from traffic3d_core.stream import Stream

T = TypeVar("T")
R = TypeVar("R")
_WORKERS = 2  # one is in the network, which lets go of the interpreter, while the other decodes and encodes


def in_threads(work: Callable[[T], R], items: Iterable[T], workers: int = _WORKERS) -> Iterator[Future[R]]:
    """`work` on each item, as futures in order. Only a few items are read ahead, so memory stays flat."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers + 1:
                yield pending.popleft()
        yield from pending


class OverlappedStream(Stream):
    """A stream that works on several recorded frames at once, each with its share of the cores."""

    def __init__(self, config: PipelineConfig) -> None:
        super().__init__(replace(config, threads=max(1, (config.threads or default_threads()) // _WORKERS)))

    def run(
        self,
        items: Iterable[T],
        decode: Callable[[T], StampedFrame],
        encode: Callable[[T, Any, Scene], R],
        on_error: Callable[[T, Traffic3DError], None],
        locate: Callable[[Any], StampedFrame] = lambda frame: frame,
    ) -> Iterator[R]:
        """What `encode` makes of each item, its frame and its scene. `locate` gives frames their poses, in order."""

        def observe(item: T) -> tuple[T, Observation | Traffic3DError]:
            try:
                return item, self.pipeline.observe(decode(item))
            except Traffic3DError as error:
                return item, error

        def updated() -> Iterator[tuple[T, Observation]]:
            for item, seen in map(Future.result, in_threads(observe, items)):
                if isinstance(seen, Traffic3DError):
                    on_error(item, seen)
                else:
                    yield item, self.update(replace(seen, frame=locate(seen.frame)))

        encoded = in_threads(lambda pair: encode(pair[0], pair[1].frame, self.pipeline.describe(pair[1])), updated())
        return map(Future.result, encoded)
