"""Large general models that supply the labels, depth and boxes which a training frame lacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Frame, points_in_view
from traffic3d_core.training.augmentation.bonnets import paint_bonnet
from traffic3d_core.training.supervision.label_sets import class_probabilities, set_cross_entropy

_PATCHES = 1150  # a picture is scaled to about this many
_CELLS = 2  # output cells along a patch
_COCO = {1: c.PERSON, 2: c.BICYCLE, 3: c.CAR, 4: c.MOTORCYCLE, 6: c.BUS, 7: c.TRAIN, 8: c.TRUCK}


def normalised_pixels(rgb: Array, width: int, height: int) -> Tensor:
    """ImageNet-normalised, 1×3×H×W."""
    scaled = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if width < rgb.shape[1] else cv2.INTER_CUBIC)
    normalised = (scaled / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return torch.from_numpy(normalised).permute(2, 0, 1)[None].bfloat16()


@dataclass(frozen=True)
class _Lesson:
    features: Tensor
    labels: Tensor
    log_cell_m: Tensor
    """Log of the metres that one output cell spans at its depth; NaN where unknown."""


class DenseTeacher:
    """A frozen vision transformer with a small head, fitted on the frames that have labels or LiDAR."""

    def __init__(self, encoder: str, device: torch.device) -> None:
        self._device = device
        self._encoder = timm.create_model(encoder, pretrained=True, dynamic_img_size=True)
        self._encoder.eval().to(device, torch.bfloat16)
        self._seen: dict[Frame, Tensor] = {}
        self.head = nn.Sequential(
            nn.Dropout2d(0.1),
            nn.Conv2d(2 * self._encoder.num_features, 128, 1),
            nn.GELU(),
            nn.Conv2d(128, 128, 3, padding=1, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(128, 64 * _CELLS**2, 1),
            nn.PixelShuffle(_CELLS),
            nn.GELU(),
            nn.Conv2d(64, c.BONNET + 2, 3, padding=1, padding_mode="replicate"),
        ).to(device)

    @torch.no_grad()
    def _features(self, rgb: Array) -> Tensor:
        patch, blocks = self._encoder.patch_embed.patch_size[0], len(self._encoder.blocks)
        scale = min((_PATCHES / rgb[..., 0].size) ** 0.5, 1 / patch)
        pixels = normalised_pixels(rgb, *(patch * round(side * scale) for side in rgb.shape[1::-1])).to(self._device)
        layers = self._encoder.forward_intermediates(
            pixels, [blocks * 2 // 3, blocks - 1], norm=True, intermediates_only=True
        )
        return torch.cat(layers, dim=1).contiguous(memory_format=torch.channels_last)

    def _lesson(self, frame: Frame, rng: np.random.Generator) -> _Lesson:
        rgb = frame.image()
        labels = frame.labels() if frame.labels else np.full(rgb.shape[:2], c.UNLABELLED, np.uint8)
        if frame.points is None and rng.random() < 0.4:
            rgb, hidden = paint_bonnet(rgb, rng)
            labels = np.where(hidden, np.uint8(c.BONNET), labels)
        features = self._features(rgb)
        rows, columns = (_CELLS * side for side in features.shape[2:])
        log_cell_m = np.full((rows, columns), np.nan, np.float32)
        if frame.points and frame.camera:
            self._seen[frame] = features
            camera = frame.camera.resized(columns, rows)
            row, column, depth_m = points_in_view(frame.points(), camera)
            log_cell_m[row, column] = np.log(depth_m / camera.fy)
        labels = cv2.resize(labels, (columns, rows), interpolation=cv2.INTER_NEAREST_EXACT)
        return _Lesson(features, *(torch.from_numpy(a)[None].to(self._device) for a in (labels, log_cell_m)))

    def fit(self, frames: Sequence[Frame], steps: int, rng: np.random.Generator, advance: Callable[[], None]) -> None:
        """Train the head. `advance` is called for each frame, and then for each step."""
        lessons = []
        for frame in frames:
            lessons.append(self._lesson(frame, rng))
            advance()
        counts = torch.cat([lesson.labels.flatten() for lesson in lessons]).bincount(minlength=256)
        counts[c.UNLABELLED] = 0
        rarity = 1 / torch.log(1.1 + counts / counts.sum().clamp(min=1))
        optimiser = torch.optim.AdamW(self.head.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1.5e-3, total_steps=steps, pct_start=0.1)
        for _ in range(steps):
            for index in rng.integers(len(lessons), size=4):
                lesson = lessons[index]
                out = self._forward(lesson.features)
                known = lesson.log_cell_m.isfinite()
                each = set_cross_entropy(class_probabilities(out[:, :-1]), lesson.labels)
                loss = (each * rarity[lesson.labels.long()]).mean() / 4
                loss += (out[:, -1][known] - lesson.log_cell_m[known]).abs().sum() / known.sum().clamp(min=1)
                loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            advance()
        self.head.eval()

    def _forward(self, features: Tensor) -> Tensor:
        with torch.autocast(self._device.type, torch.bfloat16):
            return self.head(features).float()

    @torch.no_grad()
    def __call__(self, frame: Frame) -> tuple[Array, Array]:
        """Labels, UNLABELLED where in doubt, and the log of metres a pixel; both at half the frame's size."""
        rgb = frame.image()
        cells = self._forward(self._seen.pop(frame) if frame in self._seen else self._features(rgb))
        out = F.interpolate(cells, (rgb.shape[0] // 2, rgb.shape[1] // 2), mode="bilinear")[0]
        confidence, labels = out[:-1].softmax(0).max(0)
        labels[confidence < 0.55] = c.UNLABELLED
        log_pixel_m = out[-1] + np.log(cells.shape[2] / rgb.shape[0])
        return labels.byte().cpu().numpy(), log_pixel_m.half().cpu().numpy()


class BoxTeacher:
    """A DETR trained on COCO."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoModelForObjectDetection  # slow to import, and only this class needs it

        self._device = device
        self._model = AutoModelForObjectDetection.from_pretrained(name).eval().to(device)

    @torch.no_grad()
    def __call__(self, rgb: Array) -> Array:
        """Rows of label, score, x0, y0, x1, y1."""
        height, width = rgb.shape[:2]
        scale = min((450_000 / (width * height)) ** 0.5, 1.5)
        pixels = normalised_pixels(rgb, round(width * scale), round(height * scale)).to(self._device)
        with torch.autocast(self._device.type, torch.bfloat16):
            out = self._model(pixel_values=pixels.float())
        probabilities = out.logits[0].float().softmax(-1)[:, list(_COCO)].cpu().numpy()
        boxes = self._model.bbox_predictor(out.last_hidden_state[0].float()).sigmoid()  # bf16 would round to 4 px
        middle, extent = np.split(boxes.cpu().numpy() * ((width, height) * 2), 2, axis=1)
        label, score = np.array(list(_COCO.values()))[probabilities.argmax(1)], probabilities.sum(1)
        return np.column_stack([label, score, middle - extent / 2 - 0.5, middle + extent / 2 - 0.5])[score > 0.3]
