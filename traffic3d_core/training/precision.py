"""Training in bf16, where the device has it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def fast_dtype(device: torch.device) -> torch.dtype:
    """bf16, or float32 on a device that would only emulate bf16, many times more slowly."""
    is_cuda = device.type == "cuda"
    is_native = torch.cuda.is_bf16_supported(False) if is_cuda else torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


def autocast(device: torch.device, enabled: bool = True) -> torch.autocast:
    """To `fast_dtype`. A CUDA graph must make its own casts, so none is cached."""
    enabled = enabled and fast_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


class _Float32ForBf16(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs and kwargs.get("dtype") == torch.bfloat16:
            kwargs = kwargs | {"dtype": torch.float32}
        return function(*args, **kwargs or {})


def step_optimiser(optimiser: torch.optim.Optimizer, device: torch.device) -> None:
    """In `fast_dtype`. Muon has no setting for it, and would orthogonalise in bf16 on any device."""
    with nullcontext() if fast_dtype(device) == torch.bfloat16 else _Float32ForBf16():
        optimiser.step()


def _leave_autocast(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    torch.set_autocast_enabled(inputs[0].device.type, False)
    return inputs[0].float()


def _enter_autocast(layer: nn.Conv2d, _: tuple[Tensor], output: Tensor) -> Tensor:
    torch.set_autocast_enabled(output.device.type, True)
    return output if layer.groups == 1 else output.bfloat16()


def _needs_float32(layer: nn.Conv2d, device: torch.device) -> bool:
    """A head's last layer, the only kind with a bias, gives logarithms that bf16 would round by 2%. On a CPU, wide or
    strided depthwise filters take up to ten times as long in bf16, which is a third of a step.
    """
    is_slow = device.type == "cpu" and layer.groups > 1 and (layer.kernel_size, layer.stride) != ((3, 3), (1, 1))
    return is_slow or layer.bias is not None


@contextmanager
def mixed_precision(network: nn.Module, device: torch.device, enabled: bool) -> Iterator[None]:
    """Autocast to bf16, but for the layers that need float32."""
    with autocast(device, enabled), ExitStack() as hooks:
        for layer in network.modules() if torch.is_autocast_enabled(device.type) else ():
            if isinstance(layer, nn.Conv2d) and _needs_float32(layer, device):
                hooks.enter_context(layer.register_forward_pre_hook(_leave_autocast))
                hooks.enter_context(layer.register_forward_hook(_enter_autocast))
        yield
