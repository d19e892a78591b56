"""Gathering the messages along a graph's edges at the nodes where they end.

Torch scatters them, which suits a batch of many graphs. ONNX Runtime would scatter one number at a time, so an export
multiplies by the incidence matrix instead, which takes under half the time on one scene's graph.
"""

from __future__ import annotations

import torch
from torch import Tensor


def _incidence(target: Tensor, nodes: int) -> Tensor:
    """N×E: whether edge e ends at node n."""
    return torch.arange(nodes, device=target.device)[:, None] == target


def _sums(messages: Tensor, target: Tensor, nodes: int) -> Tensor:
    return messages.new_zeros(nodes, *messages.shape[1:]).index_add(0, target, messages)


def mean_at_nodes(messages: Tensor, target: Tensor, nodes: int) -> Tensor:
    """E×C gives N×C, with zeros for a node that gets none."""
    if torch.compiler.is_exporting():
        weights = _incidence(target, nodes).float()
        return weights / weights.sum(1, keepdim=True).clamp(min=1) @ messages
    return _sums(messages, target, nodes) / _sums(torch.ones_like(messages[:, :1]), target, nodes).clamp(min=1)


def attend_at_nodes(messages: Tensor, logits: Tensor, target: Tensor, nodes: int) -> Tensor:
    """E×H×C gives N×H×C, weighted by the softmax of E×H `logits` over each node's edges. Each node must have one."""
    if torch.compiler.is_exporting():
        weights = (logits.T[:, None] + torch.where(_incidence(target, nodes), 0.0, -torch.inf)).softmax(dim=2)
        return (weights @ messages.transpose(0, 1)).transpose(0, 1)
    highest = logits.new_full((nodes, logits.shape[1]), -torch.inf)
    highest.scatter_reduce_(0, target[:, None].expand_as(logits), logits.detach(), "amax")
    weights = (logits - highest[target]).exp()[..., None]
    return _sums(weights * messages, target, nodes) / _sums(weights, target, nodes)
