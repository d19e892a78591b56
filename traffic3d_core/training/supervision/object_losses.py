"""The object head's losses. The cells about a road user's middle learn it, and their heat learns their box's IoU.

Every shape is fixed by the batch's, so that a GPU can replay the step.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from traffic3d_core import classes as c
from traffic3d_core.models import layout
from traffic3d_core.training.supervision import object_targets as columns

_LATTICE = 5  # at most so many cells along each side learn one road user
_USUAL_CELLS = 9
_FALL = 0.4  # of the heat, from the core's middle to its edge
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


def _lattice(true: Tensor, size: torch.Size) -> tuple[Tensor, Tensor]:
    """For each of B×N road users, cells spread over its core, and how far out each lies: 1 or more if it is not in."""
    true_box = true[..., columns.BOX].movedim(-1, 0)[..., None].contiguous()
    centre = (true_box[:2] + true_box[2:]) / 2
    reach = (columns.CORE * (true_box[2:] - true_box[:2])).clamp(min=layout.OBJECT_CELL_PX / 2 + 0.6)
    step = (2 * reach / layout.OBJECT_CELL_PX / _LATTICE).ceil()
    at = (centre + 0.5) // layout.OBJECT_CELL_PX + step * (torch.arange(_LATTICE, device=true.device) - _LATTICE // 2)
    across, down = ((at + 0.5) * layout.OBJECT_CELL_PX - 0.5 - centre).abs() / reach
    x, y = at[0, ..., None, :].long(), at[1, ..., None].long()
    is_real = (x >= 0) & (x < size[1]) & (y >= 0) & (y < size[0]) & (true[..., columns.CLASS, None, None] >= 0)
    offset = torch.where(is_real, across[..., None, :].maximum(down[..., None]), 1)
    return ((y * size[1] + x) * is_real).flatten(2), offset.flatten(2)


@torch.no_grad()
def _assign(cells: Tensor, offset: Tensor, iou: Tensor, true: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The heat that each of those cells should give, and its weight. One that two claim goes to the better fit."""
    claim = torch.where(offset < 1, iou + 1e-3 * (2 - offset), 0)
    strongest = claim.new_zeros(len(cells), count).scatter_reduce(1, cells.flatten(1), claim.flatten(1), "amax")
    is_own = (offset < 1) & (claim == strongest.gather(1, cells.flatten(1)).view_as(claim))
    bell = (1 - _FALL * offset.square()) * is_own
    # A small road user has few cells, and must not count for much less.
    weight = (_USUAL_CELLS / is_own.sum(dim=2, keepdim=True).clamp(min=1)).sqrt()
    weight = weight * torch.where(true[..., columns.CLASS, None] <= c.RIDER - c.OBJECTS[0], _HUMAN_WEIGHT, 1)
    return (iou * bell / bell.amax(dim=2, keepdim=True).clamp(min=0.1)).flatten(1), (weight * is_own).flatten(1)


def _focal(logit: Tensor, heat: Tensor) -> Tensor:
    return (logit.sigmoid() - heat).square() * F.binary_cross_entropy_with_logits(logit, heat, reduction="none")


def object_loss(objects: Tensor, true: Tensor, background: Tensor) -> dict[str, Tensor]:
    """A focal loss on the heat, whose target is the box's IoU; and at each road user's cells its class, box,
    heading and size. B×20×h×w, against the targets of `object_targets`.
    """
    y, x = ((torch.arange(side, device=true.device) + 0.5) * layout.OBJECT_CELL_PX - 0.5 for side in objects.shape[2:])
    middles = torch.stack(torch.meshgrid(x, y, indexing="xy")).flatten(1)
    said = objects.float().permute(0, 2, 3, 1).flatten(1, 2)
    cells, offset = _lattice(true, objects.shape[2:])
    logit, flat = said[..., layout.HEAT], cells.flatten(1)
    said, middles = said.gather(1, flat[..., None].expand(-1, -1, said.shape[2])), middles[:, flat]
    rows, true = true, true.repeat_interleave(_LATTICE**2, dim=1)
    box, true_box, angle = _boxes(said, middles), true[..., columns.BOX].movedim(-1, 0), true[..., columns.HEADING]
    iou, generalised_iou = _overlaps(box, true_box)
    heat, weight = _assign(cells, offset, iou.view_as(offset), rows, logit.shape[1])

    is_other = torch.zeros_like(logit).scatter_add(1, flat, weight) == 0
    focal = (_focal(logit, torch.zeros_like(logit)) * background.flatten(1) * is_other).sum()
    focal = focal + (_focal(said[..., layout.HEAT], heat) * weight).sum()
    weight = (heat + 0.1) * weight
    total = weight.sum().clamp(min=20)

    sides, true_sides = (torch.cat([middles - each[:2], each[2:] - middles]).clamp(min=0) for each in (box, true_box))
    turns = torch.stack([f(n * angle) for n in (1, 2) for f in (torch.cos, torch.sin)], dim=2)
    heading = (said[..., layout.HEADING] - turns).nan_to_num()
    kind = true[..., columns.CLASS].clamp(min=0).long()
    each = {
        "class": 0.7 * F.cross_entropy(said[..., layout.CLASS].transpose(1, 2), kind, reduction="none"),
        "box": 3 * (1 - generalised_iou) + ((sides + 4) / (true_sides + 4)).log().abs().mean(0),
        # Squared for the front, so that its length says how sure it is. L1 would always name the commoner end.
        "heading": 0.6 * heading[..., :2].square().sum(dim=2) + 0.8 * heading[..., 2:].abs().sum(dim=2),
        "size": 2 * (said[..., layout.SIZE] - true[..., columns.SIZE]).nan_to_num().abs().sum(dim=2),
    }
    return {"heat": 4 * focal / total} | {name: (loss * weight).sum() / total for name, loss in each.items()}
