"""Labels and depth for every pixel, from a vision transformer and a small head that we fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import ANYTHING_STANDING
from traffic3d_core.training.augmentation.bonnets import paint_bonnet
from traffic3d_core.training.augmentation.canvas import Canvas
from traffic3d_core.training.augmentation.cut_outs import CutOuts
from traffic3d_core.training.augmentation.obstacles import paint_marks, paste_obstacles
from traffic3d_core.training.augmentation.weather import weathered
from traffic3d_core.training.augmentation.windows import MIRROR, Window
from traffic3d_core.training.examples import Example
from traffic3d_core.training.precision import autocast, fast_dtype
from traffic3d_core.training.supervision import losses
from traffic3d_core.training.supervision.label_sets import class_probabilities, set_cross_entropy, set_overlap_loss
from traffic3d_core.training.teachers.pixels import normalised, resized, sure_labels
from traffic3d_core.training.workers import batches_by_shape

_PATCHES, _FIRST_PATCHES = 1800, 1000  # a picture is scaled to about this many
_CELLS = 4  # output cells along a patch
_CELL_PX, _USUAL_LOG_PIXEL_M = 4, -4.2  # of the canvas on which a lesson is painted
_CROP = (20, 28)  # rows and columns of the patches that a lesson gives to one step
_BATCH = {"cuda": 32, "cpu": 4}
_ENCODER_LR, _LAYER_DECAY, _HEAD_LR = 3e-5, 0.85, 5e-4  # for fine-tuning


class Lesson(NamedTuple):
    """One picture's features, its colours at the output's cells, and its targets there. All have channels last."""

    features: Tensor
    colours: Tensor
    labels: Tensor
    log_cell_m: Tensor
    """Log of the metres that one output cell spans at its depth; NaN where unknown."""


def _conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="replicate"), nn.GELU())


class _Head(nn.Module):
    """Upsamples the features four times over, with the picture's own colours to show where the borders lie."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.patches = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(inputs, 192, 1), nn.GELU())
        self.context = nn.Sequential(_conv(192, 192), nn.Conv2d(192, 192, 3, padding=2, dilation=2))
        self.upsampling = nn.Sequential(
            *(nn.Conv2d(192, 4 * 96, 1), nn.PixelShuffle(2), nn.GELU(), _conv(96, 96)),
            *(nn.Conv2d(96, 4 * 48, 1), nn.PixelShuffle(2)),
        )
        self.colours = nn.Sequential(_conv(3, 24), _conv(24, 48))
        self.cells = nn.Sequential(_conv(48, 48), _conv(48, 48), nn.Conv2d(48, c.OBSTACLE + 2, 1))

    def forward(self, features: Tensor, colours: Tensor) -> Tensor:
        with autocast(features.device):
            x = self.patches(features.permute(0, 3, 1, 2))
            x = self.upsampling(x + self.context(x)) + self.colours(colours.permute(0, 3, 1, 2))
            out: Tensor = self.cells(x).float()
        return torch.cat([out[:, :-1], out[:, -1:] - 2.5], dim=1)  # a cell is some 8 cm across


class _FirstHead(nn.Sequential):
    """The head that model folders of formats 1 to 3 hold. It has half the resolution, and knows no obstacles."""

    def __init__(self, inputs: int) -> None:
        middle = (*_conv(128, 128), nn.Conv2d(128, 256, 1), nn.PixelShuffle(2), nn.GELU(), _conv(64, c.BONNET + 2)[0])
        super().__init__(nn.Identity(), nn.Conv2d(inputs, 128, 1), nn.GELU(), *middle)

    def forward(self, features: Tensor, _: Tensor | None = None) -> Tensor:
        out = F.interpolate(super().forward(features.permute(0, 3, 1, 2).float()), scale_factor=2.0, mode="bilinear")
        return torch.cat([out[:, :-1], torch.full_like(out[:, :1], -30), out[:, -1:] - np.log(2)], dim=1)


class DenseTeacher:
    """`picture` and `lesson` need no device, so workers may call them."""

    def __init__(self, encoder: str, device: torch.device) -> None:
        self._device, self._dtype = device, fast_dtype(device)
        self._encoder = timm.create_model(encoder, pretrained=True, dynamic_img_size=True)
        self._encoder.eval().to(device, self._dtype)
        self._patch = self._encoder.patch_embed.patch_size[0]
        self._patches = _PATCHES
        self._lessons: list[Lesson] = []
        self._rarity = torch.ones(256, device=device)
        self.head: nn.Module = (
            _Head(2 * self._encoder.num_features).eval().to(device).to(memory_format=torch.channels_last)
        )

    def load(self, weights: dict[str, Tensor]) -> None:
        """Take a fitted head."""
        if "1.weight" in weights:
            self.head, self._patches = _FirstHead(2 * self._encoder.num_features).to(self._device), _FIRST_PATCHES
        self.head.load_state_dict(weights)

    def _size(self, width: int, height: int) -> tuple[int, int]:
        scale = (self._patches / (width * height)) ** 0.5
        return self._patch * round(width * scale), self._patch * round(height * scale)

    def picture(self, rgb: Array) -> Tensor:
        """At the size that the teacher takes."""
        return resized(rgb, *self._size(*rgb.shape[1::-1]))

    def lesson(self, example: Example, rng: np.random.Generator) -> tuple[list[Array], Tensor]:
        """The labels and depth of a random part of an example, and its picture."""
        source, zoom = example.camera, np.exp(rng.uniform(0, 0.45)) if rng.random() < 0.5 else 1
        width, height = self._size(source.width, source.height)
        large = source.resized(round(zoom * width), round(zoom * height))
        cx, cy = (large.cx, large.cy) - rng.random(2) * (large.width - width, large.height - height)
        is_mirrored = rng.random() < 0.5
        camera = replace(large, width=width, height=height, cx=width - 1 - cx if is_mirrored else cx, cy=cy)
        window = Window(source, camera, MIRROR if is_mirrored else np.eye(3))
        size = [_CELLS * side // self._patch for side in (width, height)]
        window = replace(window, camera=camera.resized(*(_CELL_PX * side for side in size)))
        rgb, labels = window.cut(example.rgb, 1, 0, blend=True), window.cut(example.labels, _CELL_PX, c.UNLABELLED)
        measured, taught = window.depths(example, _CELL_PX)
        log_cell_m = np.where(np.isfinite(measured), measured, taught) + np.float32(np.log(_CELL_PX))
        # A general model that has seen made-up things on the road goes on to find real ones, such as cones.
        guess = np.where(np.isfinite(taught), taught, np.float32(_USUAL_LOG_PIXEL_M))
        canvas = Canvas(window.camera, window.ground(example.ground), rgb, labels, measured, guess, is_to_scale=True)
        if rng.random() < 0.4:
            paint_marks(canvas, rng)
        if rng.random() < 0.3:
            paste_obstacles(canvas, example.rgb, CutOuts(), np.zeros((0, 4)), rng)
        if not (labels == c.BONNET).any() and (labels != c.UNLABELLED).any() and rng.random() < 0.25:
            rgb, hidden = paint_bonnet(rgb, rng)
            labels[hidden[_CELL_PX // 2 :: _CELL_PX, _CELL_PX // 2 :: _CELL_PX]] = c.BONNET
        log_cell_m[np.isin(labels, (c.BONNET, c.OBSTACLE))] = np.nan
        return [labels, log_cell_m], resized(weathered(rgb, rng) if rng.random() < 0.6 else rgb, width, height)

    def _inputs(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        pixels, blocks = normalised(pictures), len(self._encoder.blocks)
        with autocast(self._device, self._encoder.training):
            layers = self._encoder.forward_intermediates(
                pixels.to(self._dtype), [blocks * 2 // 3, blocks - 1], norm=True, intermediates_only=True
            )
        colours = F.adaptive_avg_pool2d(pixels, tuple(_CELLS * side for side in layers[0].shape[2:])).to(self._dtype)
        return torch.cat([layer.permute(0, 2, 3, 1) for layer in layers], dim=3), colours.permute(0, 2, 3, 1)

    @torch.no_grad()
    def add_lessons(self, lessons: Iterable[tuple[list[Array], Tensor]]) -> None:
        """Keep their features, on the device."""
        for targets, pictures in batches_by_shape(lessons, self._device):
            for features, colours, own in zip(*self._inputs(pictures), targets, strict=True):
                self._lessons.append(Lesson(features, colours, *(torch.from_numpy(a).to(self._device) for a in own)))

    def fit(self, steps: int, rng: np.random.Generator, advance: Callable[[], None]) -> None:
        """Train the head on all the lessons so far. `advance` is called after each step."""
        counts = torch.cat([lesson.labels.flatten() for lesson in self._lessons]).bincount(minlength=256)
        counts[c.UNLABELLED] = 0
        self._rarity = (counts / counts.sum().clamp(min=1) + 0.002) ** -0.2
        crop = np.minimum(_CROP, np.min([lesson.features.shape[:2] for lesson in self._lessons], axis=0))
        optimiser = torch.optim.AdamW(self.head.train().parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1.5e-3, total_steps=steps, pct_start=0.11)
        for _ in range(steps):
            chosen = rng.integers(len(self._lessons), size=_BATCH[self._device.type])
            parts = zip(*(_cropped(self._lessons[index], crop, rng) for index in chosen), strict=True)
            features, colours, labels, log_cell_m = map(torch.stack, parts)
            out = self.head(features, colours)
            loss, error = self._label_loss(out[:, :-1], labels), out[:, -1] - log_cell_m
            (loss + 3 * error.nan_to_num().abs().sum() / error.isfinite().sum().clamp(min=1)).backward()
            nn.utils.clip_grad_norm_(self.head.parameters(), 2.0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            advance()
        self.head.eval()

    def _label_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        chances = class_probabilities(logits)
        each = set_cross_entropy(chances, labels) * self._rarity[labels.long()]
        return each.mean() + set_overlap_loss(chances, labels)

    def fine_tune(self, batches: Iterable[dict[str, Tensor]], steps: int) -> None:
        """Train the encoder along with the fitted head, on so many batches of crops such as the student's."""
        self._lessons.clear()
        blocks = self._encoder.float().train().requires_grad_(False).blocks.requires_grad_()
        rates = [_HEAD_LR, *(_ENCODER_LR * _LAYER_DECAY**depth for depth in range(len(blocks)))]
        groups = [{"params": list(part.parameters())} for part in (self.head.train(), *reversed(blocks))]
        optimiser = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, steps, pct_start=0.05, cycle_momentum=False)
        for batch in batches:
            size = [side // _CELLS * self._patch for side in batch["labels"].shape[1:]]
            pictures = F.interpolate(batch["rgb"].permute(0, 3, 1, 2).float(), size, mode="bilinear")
            out = self.head(*self._inputs(pictures.permute(0, 2, 3, 1)))
            measured, taught = batch["measured_depth"], batch["taught_depth"]
            depth = losses.depth_loss(
                out[:, -1] - np.log(_CELL_PX), measured, taught, batch["is_to_scale"], gradient_weight=1
            )
            (self._label_loss(out[:, :-1], batch["labels"]) + 3 * depth).backward()
            nn.utils.clip_grad_norm_([each for group in groups for each in group["params"]], 2.0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        self._encoder.eval().to(self._dtype)
        self.head.eval()

    @torch.no_grad()
    def __call__(self, pictures: Tensor, heights: list[int]) -> Iterable[tuple[Array, Array]]:
        """For each picture, its labels, and the log of the metres that a pixel spans in a frame of this height."""
        out = self.head(*self._inputs(pictures))
        if isinstance(self.head, _Head):
            out = (out + self.head(*self._inputs(pictures.flip(2))).flip(3)) / 2
        labels = sure_labels(out[:, :-1], [side // 2 for side in pictures.shape[1:3]])
        labels[labels == c.OBSTACLE] = ANYTHING_STANDING  # it may be any street furniture
        log_pixel_m = out[:, -1].cpu().numpy() + np.log(out.shape[2] / np.array(heights))[:, None, None]
        return zip(labels, log_pixel_m.astype(np.float16), strict=True)


def _cropped(lesson: Lesson, crop: Array, rng: np.random.Generator) -> list[Tensor]:
    top, left = rng.integers(np.subtract(lesson.features.shape[:2], crop) + 1).tolist()
    rows, columns = crop.tolist()
    return [
        part[cells * top : cells * (top + rows), cells * left : cells * (left + columns)]
        for part, cells in zip(lesson, (1, _CELLS, _CELLS, _CELLS), strict=True)
    ]
