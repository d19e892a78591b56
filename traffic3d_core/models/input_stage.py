"""Preprocessing in torch, for a GPU. It must match the CPU's, in geometry/view.py and perception/preprocess.py."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from traffic3d_core.geometry.view import View
from traffic3d_core.models.architecture import EdgeMethod
from traffic3d_core.models.layout import CANNY_SHARPNESS, CANNY_WEIGHTS


def halve(image: Tensor) -> Tensor:
    """1×C×H×W at half the size."""
    return F.interpolate(image, (image.shape[2] // 2, image.shape[3] // 2), mode="bilinear")


def sampling_grid(view: View) -> Tensor | None:
    """For `resampled`, if the lens has distortion."""
    if not view.source.distortion:
        return None
    size = torch.tensor([view.reduced.width, view.reduced.height])
    return ((2 * torch.from_numpy(view.reduced_pixels()) + 1) / size - 1)[None]


def resampled(frame: Tensor, view: View, grid: Tensor | None) -> Tensor:
    """H×W×3 bytes as the view's 1×3×h×w floats, from 0 to 255."""
    image = frame.permute(2, 0, 1)[None].float()
    for _ in range(view.halvings):
        image = halve(image)
    if grid is None:
        return F.interpolate(image, (view.camera.height, view.camera.width), mode="bilinear").round()
    return F.grid_sample(image, grid, padding_mode="border", align_corners=False).round()


def _gradient(grey: Tensor) -> Tensor:
    padded = F.pad(grey, (1, 1, 1, 1), "reflect")
    across, down = padded[..., 2:] - padded[..., :-2], padded[..., 2:, :] - padded[..., :-2, :]
    return torch.hypot(
        across[..., 2:, :] + 2 * across[..., 1:-1, :] + across[..., :-2, :],
        down[..., 2:] + 2 * down[..., 1:-1] + down[..., :-2],
    )


def greyed(image: Tensor) -> Tensor:
    """B×3×H×W as B×1×H×W."""
    return (0.299 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]).round()


def five_channels(image: Tensor, grey: Tensor, rows: Tensor, method: EdgeMethod) -> Tensor:
    """B×5×H×W, from `rows` that are H, or B×H."""
    if method == "none":
        edges = torch.zeros_like(grey)
    elif method == "sobel":
        edges = (magnitude := _gradient(grey)) / magnitude.amax((1, 2, 3), keepdim=True).clamp(min=1)
    else:
        bell = (-(torch.arange(-2, 3, device=grey.device) ** 2) / 2).softmax(0)
        blurred = F.conv2d(F.pad(grey, (2, 2, 2, 2), "reflect"), torch.outer(bell, bell)[None, None])
        magnitude = _gradient(blurred) / 255
        soft = [weight * (CANNY_SHARPNESS * (magnitude - level)).sigmoid() for level, weight in CANNY_WEIGHTS.items()]
        edges = soft[0] + soft[1]
    planes = (image / 255, rows[..., None, :, None].expand_as(grey), edges)
    return torch.cat([each.permute(0, 2, 3, 1) for each in planes], 3).permute(0, 3, 1, 2)  # channels last
