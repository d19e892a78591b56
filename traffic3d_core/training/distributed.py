"""Training in several processes, as torchrun starts them. In one process, all of this does nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

_PATIENCE = timedelta(hours=24)  # the others wait while the first process runs the teachers


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Join torchrun's group, if there is one, and give this process's device."""
    if not distributed.is_torchelastic_launched():
        yield device
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def rank() -> int:
    """This process's number. Only the first writes files."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def processes() -> int:
    """How many there are."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def wait_for_all() -> None:
    """Until every process is here."""
    if distributed.is_initialized():
        distributed.barrier()


def add_gradients(parameters: list[nn.Parameter]) -> None:
    """Sum them over the processes. A parameter that a batch did not reach has a gradient of zero."""
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    if distributed.is_initialized():
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        distributed.all_reduce(flat := torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, total in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(total.view(gradient.shape))


def parallel(module: nn.Module) -> nn.Module:
    """The module, with its gradients averaged over the processes. A step need not reach every parameter."""
    return DistributedDataParallel(module, find_unused_parameters=True) if distributed.is_initialized() else module
