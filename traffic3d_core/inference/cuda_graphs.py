"""Replaying a step as a CUDA graph. Our network is so small that a GPU would otherwise wait for Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
WARM_UP_STEPS = 3


class GraphedStep:
    """Calls `step` with a batch on the GPU. The shapes of the batch and the `variant` must decide all that it does.

    A call may write over the outputs of the one before.
    """

    def __init__(self, step: Callable[[Tensors, Any], Tensors], device: torch.device) -> None:
        self._step, self._device, self._stream = step, device, torch.cuda.Stream(device)
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensors, Tensors]] = {}

    def __call__(self, batch: Tensors, variant: Hashable) -> Tensors:
        key = (variant, *(value.shape for value in batch.values()))
        self._calls[key] += 1
        if key not in self._graphs:
            inputs = {name: value.to(self._device) for name, value in batch.items()}
            torch.cuda.synchronize()
            if self._calls[key] <= WARM_UP_STEPS:
                with torch.cuda.stream(self._stream):
                    outputs = self._step(inputs, variant)
                torch.cuda.synchronize()
                return outputs
            # Other threads may go on using the GPU meanwhile.
            with torch.cuda.graph(
                graph := torch.cuda.CUDAGraph(), stream=self._stream, capture_error_mode="thread_local"
            ):
                self._graphs[key] = graph, inputs, self._step(inputs, variant)
        graph, inputs, outputs = self._graphs[key]
        for name, value in batch.items():
            inputs[name].copy_(value, non_blocking=True)
        graph.replay()
        return outputs
