"""Preparing data in other processes, beside the one that runs a network."""

from __future__ import annotations

import gc
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.training import distributed

T = TypeVar("T")
R = TypeVar("R")
_FEWEST_ITEMS = 16  # fewer are not worth a process
_ECHO_GAP = 100  # fresh batches between two uses of one


class _Mapped(Dataset[Any]):
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self._function, self._items = function, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Any:
        try:
            return self._function(self._items[index])
        except Traffic3DError as error:  # the loader would turn its one line into a traceback
            return error


def in_workers(function: Callable[[T], R], items: Sequence[T], device: torch.device) -> Iterator[R]:
    """`function` of each item, in order and a few ahead. A GPU is fed by all cores but one, and a CPU by one."""
    cores = len(os.sched_getaffinity(0)) // distributed.processes()
    workers = 0 if len(items) < _FEWEST_ITEMS else max(1, cores - 1) if device.type == "cuda" else 1
    loader = DataLoader(
        _Mapped(function, items),
        batch_size=None,
        collate_fn=lambda result: result,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=lambda _: gc.freeze(),  # a worker must not free its parent's garbage on the GPU
        multiprocessing_context="fork" if workers else None,
    )
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # for the workers: threads do not survive a fork
    results = iter(loader)
    cv2.setNumThreads(threads)
    for result in results:
        if isinstance(result, Traffic3DError):
            raise result
        yield result


def echoed(
    batches: Iterable[dict[str, torch.Tensor]], times: int, device: torch.device
) -> Iterator[dict[str, torch.Tensor]]:
    """Each batch on the device, followed by earlier ones, so that each comes about so many times."""
    recent: deque[dict[str, torch.Tensor]] = deque(maxlen=1 + (times - 1) * _ECHO_GAP)
    for batch in batches:
        recent.appendleft({name: value.to(device, non_blocking=True) for name, value in batch.items()})
        yield from (recent[echo * _ECHO_GAP % len(recent)] for echo in range(times))


def batches_by_shape(
    pairs: Iterable[tuple[T, torch.Tensor]], device: torch.device
) -> Iterator[tuple[list[T], torch.Tensor]]:
    """Pictures of one shape, stacked on the device, and what came with each. A CPU gains nothing by a batch."""
    waiting: dict[tuple[int, ...], list[tuple[T, torch.Tensor]]] = defaultdict(list)

    def stacked(shape: tuple[int, ...]) -> tuple[list[T], torch.Tensor]:
        found = waiting.pop(shape)
        return [each for each, _ in found], torch.stack([picture.to(device) for _, picture in found])

    for pair in pairs:
        waiting[shape := tuple(pair[1].shape)].append(pair)
        if len(waiting[shape]) == (16 if device.type == "cuda" else 1):
            yield stacked(shape)
    yield from map(stacked, list(waiting))
