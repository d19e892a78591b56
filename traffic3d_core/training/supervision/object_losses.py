"""The object head's losses. The cells that describe a road user best learn it, as in TOOD (Feng et al.).

Every shape is fixed by the batch's, so that a GPU can replay the step.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from traffic3d_core import classes as c
from traffic3d_core.models import layout
from traffic3d_core.training.supervision import object_targets as columns

_CELLS = 9  # at most so many learn one road user
_CANDIDATES = 7  # along each side
_CORE = 0.35  # they lie within this share of its sides from its middle, or in the nearest cells
_HUMAN_WEIGHT = 1.4


def _overlaps(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of 4×… boxes."""
    own, other, shared, around = (
        (sides := (high - low).clamp(min=0))[0] * sides[1]
        for low, high in (
            (a[:2], a[2:]),
            (b[:2], b[2:]),
            (a[:2].maximum(b[:2]), a[2:].minimum(b[2:])),
            (a[:2].minimum(b[:2]), a[2:].maximum(b[2:])),
        )
    )
    union = own + other - shared + 1e-3
    return shared / union, shared / union - (around - union) / (around + 1e-3)


def _boxes(said: Tensor, middles: Tensor) -> Tensor:
    """4×…, from …×20 channels and the 2×… middles of their cells."""
    sides = said[..., layout.SIDES].movedim(-1, 0).contiguous().clamp(max=7).exp()
    return torch.cat([middles - sides[:2], middles + sides[2:]])


@torch.no_grad()
def _assign(said: Tensor, middles: Tensor, true: Tensor, size: torch.Size) -> tuple[Tensor, Tensor, Tensor]:
    """For each of B×N road users, nine cells: which, the heat that each should give, and its weight, or 0 for none."""
    true_box = true[..., columns.BOX].movedim(-1, 0)[..., None].contiguous()
    centre = (true_box[:2] + true_box[2:]) / 2
    reach = (_CORE * (true_box[2:] - true_box[:2])).clamp(min=layout.OBJECT_CELL_PX / 2 + 0.6)
    # The candidates are a lattice about its middle, which skips cells only where they are too many.
    lattice = torch.arange(_CANDIDATES, device=true.device) - _CANDIDATES // 2
    step = (2 * reach / layout.OBJECT_CELL_PX / _CANDIDATES).ceil()
    x, y = ((centre + 0.5) // layout.OBJECT_CELL_PX + step * lattice).long()
    x, y = x[..., None, :], y[..., None]
    is_inside = ((x >= 0) & (x < size[1]) & (y >= 0) & (y < size[0])).flatten(2)
    cells = (y * size[1] + x).flatten(2) * is_inside

    def at(values: Tensor) -> Tensor:
        return values.gather(-1, cells.flatten(1).expand(*values.shape[:-1], -1)).unflatten(-1, cells.shape[1:])

    offset = ((middles[:, cells] - centre).abs() / reach).amax(dim=0)
    iou = _overlaps(at(_boxes(said, middles[:, None])), true_box)[0]
    is_near = is_inside & (offset < 1) & (true[..., columns.CLASS, None] >= 0)
    fit = (at(said[..., layout.HEAT]).sigmoid().sqrt() * iou.square().square() + 1e-7 * (2 - offset)) * is_near
    fit, best = fit.topk(_CELLS, dim=2)
    cells, iou, offset = (each.gather(2, best) for each in (cells, iou, offset))
    claim = torch.where(fit > 0, iou + 1e-3 * (2 - offset), 0)
    strongest = claim.new_zeros(said.shape[:2]).scatter_reduce(1, cells.flatten(1), claim.flatten(1), "amax")
    is_own = (fit > 0) & (claim == at(strongest))
    fit = fit * is_own
    wanted = (fit / (fit.amax(dim=2, keepdim=True) + 1e-12)).sqrt() * (iou * is_own).amax(dim=2, keepdim=True)
    # A small road user has few cells, and must not count for much less.
    weight = (_CELLS / is_own.sum(dim=2, keepdim=True).clamp(min=1)).sqrt()
    weight = weight * torch.where(true[..., columns.CLASS, None] <= c.RIDER - c.OBJECTS[0], _HUMAN_WEIGHT, 1)
    return cells.flatten(1), wanted.flatten(1), (weight * is_own).flatten(1)


def _focal(logit: Tensor, heat: Tensor) -> Tensor:
    return (logit.sigmoid() - heat).square() * F.binary_cross_entropy_with_logits(logit, heat, reduction="none")


def object_loss(objects: Tensor, true: Tensor, is_background: Tensor) -> dict[str, Tensor]:
    """A focal loss on the heat, whose target is the box's IoU; and at each road user's cells its class, box,
    heading and size. B×20×h×w, against the targets of `object_targets`.
    """
    y, x = ((torch.arange(side, device=true.device) + 0.5) * layout.OBJECT_CELL_PX - 0.5 for side in objects.shape[2:])
    middles = torch.stack(torch.meshgrid(x, y, indexing="xy")).flatten(1)
    said = objects.float().permute(0, 2, 3, 1).flatten(1, 2)
    cells, heat, weight = _assign(said, middles, true, objects.shape[2:])
    logit = said[..., layout.HEAT]
    is_empty = is_background.flatten(1) & (torch.zeros_like(logit).scatter_add(1, cells, weight) == 0)
    said, middles = said.gather(1, cells[..., None].expand(-1, -1, said.shape[2])), middles[:, cells]
    true = true.repeat_interleave(_CELLS, dim=1)

    focal = (_focal(logit, torch.zeros_like(logit)) * is_empty).sum()
    focal = focal + (_focal(said[..., layout.HEAT], heat) * weight).sum()
    weight = (heat + 0.1) * weight
    total = weight.sum().clamp(min=20)

    box, true_box, angle = _boxes(said, middles), true[..., columns.BOX].movedim(-1, 0), true[..., columns.HEADING]
    sides, true_sides = (torch.cat([middles - each[:2], each[2:] - middles]).clamp(min=0) for each in (box, true_box))
    turns = torch.stack([f(n * angle) for n in (1, 2) for f in (torch.cos, torch.sin)], dim=2)
    heading = (said[..., layout.HEADING] - turns).nan_to_num()
    kind = true[..., columns.CLASS].clamp(min=0).long()
    each = {
        "class": 0.7 * F.cross_entropy(said[..., layout.CLASS].transpose(1, 2), kind, reduction="none"),
        "box": 3 * (1 - _overlaps(box, true_box)[1]) + ((sides + 4) / (true_sides + 4)).log().abs().mean(0),
        # Squared for the front, so that its length says how sure it is. L1 would always name the commoner end.
        "heading": 0.6 * heading[..., :2].square().sum(dim=2) + 0.8 * heading[..., 2:].abs().sum(dim=2),
        "size": 2 * (said[..., layout.SIZE] - true[..., columns.SIZE]).nan_to_num().abs().sum(dim=2),
    }
    return {"heat": 4 * focal / total} | {name: (loss * weight).sum() / total for name, loss in each.items()}
