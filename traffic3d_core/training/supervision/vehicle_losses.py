"""DyPRSI's losses on keypoints, translation, rotation and shape. Each is a mean over vehicles."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from traffic3d_core.models.vehicle_head import VehicleHead, regions_of

# The paper adds its terms as they are. Here they share a trunk with labels and depth, which metres would drown.
_WEIGHTS = {"keypoints": 0.25, "translation": 0.1, "rotation": 0.5, "shape": 8.0, "space": 0.03, "size": 2.0}


def translation_loss(center: Tensor, deviation: Tensor, true: Tensor) -> Tensor:
    """|x - x̂| + |y - ŷ| + √2 |z - ẑ| / u + log u."""
    error = (center - true).abs()
    return (error[:, 0] + error[:, 1] + math.sqrt(2) * error[:, 2] / deviation + deviation.log()).mean()


def rotation_loss(yaw: Tensor, true: Tensor) -> Tensor:
    """L1, the shorter way round."""
    return ((yaw - true + math.pi) % (2 * math.pi) - math.pi).abs().mean()


def shape_loss(vertices: Tensor, true: Tensor) -> Tensor:
    """The squared distance between vertices. A mean, so that it weighs the same at each resolution."""
    return (vertices - true).square().sum(dim=2).mean()


def _spaces(vertices: Tensor, yaw: Tensor, center: Tensor) -> Tensor:
    """A mesh (x forward, y left, z up) rotated and moved, only rotated, and only moved, in the optical frame."""
    forward, left, up = vertices.unbind(dim=2)
    cos, sin = yaw.cos()[:, None], yaw.sin()[:, None]
    rotated = torch.stack([-sin * forward - cos * left, -up, cos * forward - sin * left], dim=2)
    return torch.stack(
        [rotated + center[:, None], rotated, torch.stack([-left, -up, forward], dim=2) + center[:, None]]
    )


def space_loss(ours: tuple[Tensor, Tensor, Tensor], true: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    """The L1 distance between vertices, summed over three spaces. Each side is vertices in metres, yaw and centre."""
    return (_spaces(*ours) - _spaces(*true)).abs().sum(dim=(0, 3)).mean()


def vehicle_losses(head: VehicleHead, features: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Run a head on the batch's vehicles, and give each weighted term."""
    box, image, size = batch["vehicle_box"], batch["vehicle_image"], batch["vehicle_size"]
    out = head(features, box, batch["vehicle_label"], batch["intrinsics"][image], image)
    corner, sides = regions_of(box)
    at = (batch["vehicle_keypoints"][..., :2] - corner[:, None]) / sides[:, None]
    is_visible = batch["vehicle_keypoints"][..., 2:] * ((at >= 0) & (at < 1)).all(dim=2, keepdim=True)
    true = batch[f"vehicle_vertices_{out['vertices'].shape[1]}"] * size[:, None]
    placed = out["vertices"] * out["size"][:, None], out["yaw"], out["center"]
    terms = {
        "keypoints": head.keypoints.loss(out["keypoint_logits"], torch.cat([at.clamp(0, 1), is_visible], dim=2)),
        "translation": translation_loss(out["center"], out["deviation_m"], batch["vehicle_center"]),
        "rotation": rotation_loss(out["yaw"], batch["vehicle_yaw"]),
        "shape": shape_loss(out["vertices"] * size[:, None], true),
        "space": space_loss(placed, (true, batch["vehicle_yaw"], batch["vehicle_center"])),
        "size": (out["size"] / size).log().abs().mean(),
    }
    return {name: _WEIGHTS[name] * term for name, term in terms.items()}
