"""Cutting road users out of their pictures, with a promptable segmenter."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import cv2
import numpy as np
import torch

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.training.augmentation.cut_outs import PASTED, CutOut
from traffic3d_core.training.examples import Example
from traffic3d_core.training.model_labels import TWO_WHEELED
from traffic3d_core.training.precision import autocast
from traffic3d_core.training.supervision.object_targets import ray_headings
from traffic3d_core.training.teachers.pixels import normalised, resized, square_around

_SIDE_PX, _TILES = 1024, 4  # a pass is slow, so each sees a mosaic of so many objects a side
_TILE_PX = _SIDE_PX // _TILES
_MIN_HEIGHT_PX, _MIN_PASTED_PX, _MIN_CAR_HEIGHT_PX = 26, 50, 135
_MIN_CONTRAST = 16  # grey levels of deviation
_MIN_CONFIDENCE, _MIN_FILL, _MIN_VEHICLE_FILL = 0.75, 0.25, 0.55


@dataclass(frozen=True, eq=False)
class Tile:
    """The square around one road user of a frame. The segmenter gives it its `mask`."""

    frame: int
    frame_size: tuple[int, int]
    corner: Array
    scale: float
    """The frame's pixels to one of the tile's."""
    box: Array
    """In the tile's pixels."""
    whole: CutOut
    is_whole: bool
    mask: Array | None = None

    def cut_out(self) -> CutOut | None:
        """The road user alone, if all of it is seen, and it would be more than a blot on other ground."""
        assert self.mask is not None
        if not self.is_whole or self.whole.rgba[self.mask > 0].mean(axis=1).std() < _MIN_CONTRAST:
            return None
        x, y, width, height = cv2.boundingRect(self.mask)
        rgba = np.dstack([self.whole.rgba, cv2.GaussianBlur(255 * self.mask, (3, 3), 0.7)])[
            y : y + height, x : x + width
        ]
        scale = min(self.scale, 1)
        return replace(self.whole, rgba=cv2.resize(rgba, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def least_heights(objects: Sequence[Annotations], count: int) -> Array:
    """For each class, the height in pixels that about `count` of these road users reach. Cars are not rare."""
    label, box = (np.concatenate([getattr(each, name) for each in objects]) for name in ("label", "box_2d"))
    least = np.full(256, np.inf)
    for own in c.OBJECTS:
        tallest = np.sort(box[label == own, 3] - box[label == own, 1])[-(count // 4 if own == c.CAR else count) :]
        least[own] = max(tallest.min(initial=np.inf), _MIN_CAR_HEIGHT_PX if own == c.CAR else _MIN_HEIGHT_PX)
    return least


def is_wanted(objects: Annotations, least_heights_px: Array) -> Array:
    """For each road user, whether to cut it out."""
    return (objects.box_2d[:, 3] - objects.box_2d[:, 1] >= least_heights_px[objects.label]) & (objects.occlusion < 2)


def tiles(frame: int, example: Example, rows: Array, own_label: Array) -> Iterator[Tile]:
    """Of these road users, farthest first. One that a teacher has renamed from its `own_label` is not pasted."""
    found, (height, width) = example.objects, example.rgb.shape[:2]
    assert found is not None
    box, headings = found.box_2d, ray_headings(found, example.camera, example.ground)
    in_front = (box[:, 3] > box[:, None, 3] - 2) & ~np.eye(len(box), dtype=bool)
    is_whole = ((boxes.covered(box, box) * in_front).sum(axis=1) < 0.12) & (found.occlusion == 0)
    is_whole &= (box[:, :2] > 2).all(axis=1) & (box[:, 2:] < (width - 3, height - 3)).all(axis=1)
    is_whole &= PASTED[found.label] & (found.label == own_label) & (box[:, 3] - box[:, 1] >= _MIN_PASTED_PX)
    for row in rows[np.argsort(box[rows, 3])]:
        square, corner = square_around(example.rgb, box[row], 0.25)
        scale = len(square) / _TILE_PX
        whole = CutOut(resized(square, _TILE_PX, _TILE_PX).numpy(), found.label[row], headings[row], found.size[row])
        yield Tile(frame, (width, height), corner, scale, (box[row] - np.tile(corner, 2)) / scale, whole, is_whole[row])


def mask_labels(masked: Sequence[Tile]) -> Array:
    """The labels that the masks of one frame give, at half its size."""
    width, height = masked[0].frame_size
    labels = np.full((height // 2, width // 2), c.UNLABELLED, np.uint8)
    for tile in masked:
        matrix = np.column_stack([np.eye(2) * tile.scale, tile.corner + tile.scale / 2 - 1]) / 2
        is_inside = cv2.warpAffine(tile.mask, matrix, labels.shape[::-1], flags=cv2.INTER_NEAREST) > 0
        labels[is_inside] = TWO_WHEELED if tile.whole.label == c.RIDER else tile.whole.label
        if tile.whole.label == c.RIDER:  # the top of a rider's box is surely the rider
            waist = int((tile.corner[1] + tile.scale * (0.6 * tile.box[1] + 0.4 * tile.box[3])) / 2)
            labels[:waist][is_inside[:waist]] = c.RIDER
    return labels


class MaskTeacher:
    """SAM, prompted with boxes."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import SamModel  # slow to import, and only this class needs it

        self._device = device
        self._model = SamModel.from_pretrained(name).eval().to(device)

    def __call__(self, wanted: Iterable[Tile]) -> Iterator[Tile]:
        """Those whose masks are sure and fill their boxes, in order."""
        wanted = iter(wanted)
        while some := list(islice(wanted, _TILES**2)):
            yield from self._masked(some)

    @torch.no_grad()
    def _masked(self, some: list[Tile]) -> Iterator[Tile]:
        mosaic, prompts = np.zeros((_TILES, _TILE_PX, _TILES, _TILE_PX, 3), np.uint8), []
        for (row, column), tile in zip(np.ndindex(_TILES, _TILES), some, strict=False):
            mosaic[row, :, column] = tile.whole.rgba
            prompts.append(tile.box + _TILE_PX * np.array((column, row) * 2))
        pixels = normalised(torch.from_numpy(mosaic.reshape(1, _SIDE_PX, _SIDE_PX, 3)).to(self._device))
        with autocast(self._device):
            embeddings = self._model.get_image_embeddings(pixels).float()
        given = torch.from_numpy(np.array([prompts], np.float32)).to(self._device)
        out = self._model(image_embeddings=embeddings, input_boxes=given, multimask_output=False)
        logits = out.pred_masks[0, :, 0].unflatten(2, (_TILES, -1)).unflatten(1, (_TILES, -1)).cpu().numpy()
        for index, (tile, confidence) in enumerate(zip(some, out.iou_scores[0, :, 0].tolist(), strict=True)):
            own = logits[index, index // _TILES, :, index % _TILES]
            mask = (cv2.resize(own, (_TILE_PX, _TILE_PX)) > 0).view(np.uint8)
            x, y, width, height = cv2.boundingRect(mask)
            agreement = boxes.ious(tile.box[None], np.array([[x, y, x + width, y + height]]))[0, 0]
            least_fill = _MIN_VEHICLE_FILL if c.IS_VEHICLE[tile.whole.label] else _MIN_FILL
            if confidence > _MIN_CONFIDENCE and agreement > 0.7 and mask.sum() > least_fill * boxes.areas(tile.box):
                yield replace(tile, mask=mask)
