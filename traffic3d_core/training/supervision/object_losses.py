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
_CORE = 0.35  # they lie within this share of its sides from its middle, or in the nearest cells
_HUMAN_WEIGHT = 1.4


def _overlaps(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of …×4 boxes."""
    own, other, shared, around = (
        (sides := (high - low).clamp(min=0))[..., 0] * sides[..., 1]
        for low, high in (
            (a[..., :2], a[..., 2:]),
            (b[..., :2], b[..., 2:]),
            (a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:])),
            (a[..., :2].minimum(b[..., :2]), a[..., 2:].maximum(b[..., 2:])),
        )
    )
    union = own + other - shared + 1e-3
    return shared / union, shared / union - (around - union) / (around + 1e-3)


@torch.no_grad()
def _assign(heat: Tensor, box: Tensor, middles: Tensor, true: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each of B×K cells: the row of its road user, the heat that it should give, and its weight, or 0 for none."""
    true_box = true[:, :, None, columns.BOX]
    reach = (_CORE * (true_box[..., 2:] - true_box[..., :2])).clamp(min=layout.OBJECT_CELL_PX / 2 + 0.6)
    offset = ((middles - (true_box[..., :2] + true_box[..., 2:]) / 2).abs() / reach).amax(dim=3)
    iou = _overlaps(box[:, None], true_box)[0]
    is_near = (offset < 1) & (true[..., columns.CLASS, None] >= 0)
    fit = (heat[:, None].sigmoid().sqrt() * iou**4 + 1e-7 * (2 - offset)) * is_near
    is_chosen = is_near & (fit >= fit.topk(min(_CELLS, fit.shape[2]), dim=2).values[..., -1:])
    owner = torch.where(is_chosen, iou + 1e-3 * (1 - offset), -1).argmax(dim=1)
    is_own = is_chosen & (owner[:, None] == torch.arange(true.shape[1], device=owner.device)[:, None])
    fit = fit * is_own
    wanted = (fit / (fit.amax(dim=2, keepdim=True) + 1e-12)).sqrt() * (iou * is_own).amax(dim=2, keepdim=True)
    # A small road user has few cells, and must not count for much less.
    weight = (_CELLS / is_own.sum(dim=2, keepdim=True).clamp(min=1)).sqrt()
    weight = weight * torch.where(true[..., columns.CLASS, None] <= c.RIDER - c.OBJECTS[0], _HUMAN_WEIGHT, 1)
    return owner, wanted.amax(dim=1), (weight * is_own).amax(dim=1)


def object_loss(objects: Tensor, true: Tensor, is_background: Tensor) -> dict[str, Tensor]:
    """A focal loss on the heat, whose target is the box's IoU; and at each road user's cells its class, box,
    heading and size. B×20×h×w, against the targets of `object_targets`.
    """
    y, x = ((torch.arange(side, device=true.device) + 0.5) * layout.OBJECT_CELL_PX - 0.5 for side in objects.shape[2:])
    middles = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).flatten(0, 1)
    said = objects.float().permute(0, 2, 3, 1).flatten(1, 2)
    logit, sides = said[..., layout.HEAT], said[..., layout.SIDES].clamp(max=7).exp()
    box = torch.cat([middles - sides[..., :2], middles + sides[..., 2:]], dim=2)
    owner, heat, weight = _assign(logit, box, middles, true)
    true = true.gather(1, owner[..., None].expand(-1, -1, true.shape[2]))

    focal = (logit.sigmoid() - heat).square() * F.binary_cross_entropy_with_logits(logit, heat, reduction="none")
    focal = focal * torch.where(weight > 0, weight, is_background.flatten(1))
    weight = (heat + 0.1) * weight
    total = weight.sum().clamp(min=20)

    true_box, angle = true[..., columns.BOX], true[..., columns.HEADING]
    true_sides = torch.cat([middles - true_box[..., :2], true_box[..., 2:] - middles], dim=2).clamp(min=0)
    turns = torch.stack([f(n * angle) for n in (1, 2) for f in (torch.cos, torch.sin)], dim=2)
    heading = (said[..., layout.HEADING] - turns).nan_to_num()
    kind = true[..., columns.CLASS].clamp(min=0).long()
    each = {
        "class": 0.7 * F.cross_entropy(said[..., layout.CLASS].transpose(1, 2), kind, reduction="none"),
        "box": 3 * (1 - _overlaps(box, true_box)[1]) + ((sides + 4) / (true_sides + 4)).log().abs().mean(2),
        # Squared for the front, so that its length says how sure it is. L1 would always name the commoner end.
        "heading": 0.6 * heading[..., :2].square().sum(dim=2) + 0.8 * heading[..., 2:].abs().sum(dim=2),
        "size": 2 * (said[..., layout.SIZE] - true[..., columns.SIZE]).nan_to_num().abs().sum(dim=2),
    }
    return {"heat": 4 * focal.sum() / total} | {name: (loss * weight).sum() / total for name, loss in each.items()}
