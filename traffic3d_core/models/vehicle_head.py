"""An exit's vehicle head: from 2D boxes to keypoints, shape and pose."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align

from traffic3d_core import classes as c
from traffic3d_core.models import layout
from traffic3d_core.models.architecture import Exit
from traffic3d_core.models.keypoint_heads import REGION_CELLS, CoordinateHead, HeatmapHead
from traffic3d_core.models.layers import conv
from traffic3d_core.models.shape_attention import ShapeAttention
from traffic3d_core.vehicles.keypoints import COUNT

_MARGIN = 0.1  # of the box's side, all round: a keypoint on the outline must not fall off a tight box
_CHANNELS, _WIDTH, _CLASS_DIM = 64, 96, 8


def regions_of(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The top left corner and the sides of what is looked at for each box."""
    sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=2)
    return boxes[:, :2] - _MARGIN * sides, (1 + 2 * _MARGIN) * sides


class VehicleHead(nn.Module):
    """RoIAlign on an exit's features; keypoints from that; and shape and pose from those and the box."""

    typical_sizes_m: Tensor

    def __init__(self, width: int, spec: Exit) -> None:
        super().__init__()
        self.register_buffer("typical_sizes_m", torch.tensor(c.TYPICAL_SIZES_M).float(), persistent=False)
        self.region = nn.Sequential(conv(width, _CHANNELS, 1), conv(_CHANNELS, _CHANNELS))
        self.summary = nn.Sequential(conv(_CHANNELS, 16, 1), nn.Flatten(), nn.Linear(16 * REGION_CELLS**2, _CHANNELS))
        self.keypoints = (CoordinateHead if spec.keypoints == "coordinates" else HeatmapHead)(_CHANNELS)
        self.embedding = nn.Embedding(len(c.NAMES), _CLASS_DIM)
        cues = _CHANNELS + 3 * COUNT + _CLASS_DIM + 3
        self.object = nn.Sequential(nn.Linear(cues, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU())
        self.shape = ShapeAttention(_WIDTH, spec.vertices)
        self.pose = nn.Linear(_WIDTH, 9)

    def forward(
        self, features: Tensor, boxes: Tensor, label: Tensor, intrinsics: Tensor, image: Tensor | None = None
    ) -> dict[str, Tensor]:
        """B×C×h×w at stride 8; and for each of N vehicles its box, class, fx fy cx cy, and index in the batch.

        Gives `keypoints` in pixels, `vertices` in the unit box, `center` and `size` in metres, `yaw` to the left
        of the camera's axis, and `deviation_m` of the depth.
        """
        corner, sides = regions_of(boxes)
        index = torch.zeros_like(label) if image is None else image
        windows = torch.cat([index[:, None].float(), corner + 0.5, corner + sides + 0.5], dim=1)
        regions = self.region(
            roi_align(features.float(), windows, REGION_CELLS, 1 / layout.OBJECT_CELL_PX, 2, aligned=True)
        )
        summary = self.summary(regions)
        logits = self.keypoints(
            F.relu(regions + summary[..., None, None])
        )  # which end is the front shows only in the whole
        found = self.keypoints.decode(logits.detach())
        at, confidence = found[..., :2], found[..., 2:]
        ray = (corner + sides / 2 - intrinsics[:, 2:]) / intrinsics[:, :2]
        evidence = torch.cat([(at - 0.5) * confidence.sqrt(), confidence], dim=2).flatten(1)
        cues = [summary, 2 * evidence, self.embedding(label), sides.log() - 4, ray[:, 1:]]
        objects = self.object(torch.cat(cues, dim=1))
        shift, farther, doubt, heading, resize = self.pose(objects).split([2, 1, 1, 2, 3], dim=1)
        typical = self.typical_sizes_m[label]
        z = intrinsics[:, 1:2] * typical[:, 2:] * 1.3 / sides[:, 1:] * (0.3 * farther).exp()
        return {
            "keypoints": torch.cat([corner[:, None] + at * sides[:, None], confidence], dim=2),
            "vertices": self.shape(objects),
            "center": torch.cat([(ray + 0.3 * shift * sides / intrinsics[:, :2]) * z, z], dim=1),
            "deviation_m": (0.1 * z.detach() * doubt.exp())[:, 0],
            "yaw": torch.atan2(heading[:, 1], heading[:, 0]) - ray[:, 0].atan(),
            "size": typical * (0.2 * resize).exp(),
        } | ({} if image is None else {"keypoint_logits": logits})
