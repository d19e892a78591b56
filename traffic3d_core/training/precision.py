"""Training in bf16."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn


def _in_float32(layer: nn.Conv2d, x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(layer, x.float()).to(x.dtype)


@contextmanager
def mixed_precision(network: nn.Module, device: torch.device, enabled: bool) -> Iterator[None]:
    """Autocast to bf16. On a CPU, wide or strided depthwise filters stay in float32: in bf16 their gradients
    take up to ten times as long, which is a third of a step.
    """
    slow = [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d) and layer.groups > 1 and (layer.kernel_size, layer.stride) != ((3, 3), (1, 1))
    ]
    with torch.autocast(device.type, torch.bfloat16, enabled), ExitStack() as overrides:
        for layer in slow if enabled and device.type == "cpu" else ():
            overrides.enter_context(patch.object(layer, "forward", partial(_in_float32, layer)))
        yield
