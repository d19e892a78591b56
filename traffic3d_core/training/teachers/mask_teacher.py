"""Cutting road users out of their pictures, with a promptable segmenter."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

import cv2
import numpy as np
import torch

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.training.augmentation.cut_outs import PASTED, CutOut
from traffic3d_core.training.examples import Example
from traffic3d_core.training.supervision.object_targets import ray_headings
from traffic3d_core.training.teachers.teacher import normalised_pixels

_SIDE_PX, _TILES = 1024, 4  # a pass takes seconds, so each sees a mosaic of so many objects a side
_TILE_PX = _SIDE_PX // _TILES
_MIN_HEIGHT_PX, _MIN_CAR_HEIGHT_PX = 38, 135
_MIN_CONTRAST = 16  # grey levels of deviation
_MIN_CONFIDENCE, _MIN_FILL, _MIN_VEHICLE_FILL = 0.8, 0.25, 0.6


def _whole_objects(example: Example) -> Iterator[tuple[CutOut, Array]]:
    """Each large road user that nothing hides: the square around it, and its box in that."""
    if (found := example.objects) is None:
        return
    box, (height, width) = found.box_2d, example.rgb.shape[:2]
    in_front = (box[:, 3] > box[:, None, 3] - 2) & ~np.eye(len(box), dtype=bool)
    is_whole = ((boxes.covered(box, box) * in_front).sum(axis=1) < 0.12) & (found.occlusion == 0)
    is_whole &= (box[:, :2] > 2).all(axis=1) & (box[:, 2:] < (width - 3, height - 3)).all(axis=1)
    is_large = box[:, 3] - box[:, 1] >= np.where(found.label == c.CAR, _MIN_CAR_HEIGHT_PX, _MIN_HEIGHT_PX)
    headings = ray_headings(found, example.camera)
    for row in np.flatnonzero(is_whole & is_large & PASTED[found.label]):
        middle, side = (box[row, :2] + box[row, 2:]) / 2, round(1.25 * (box[row, 2:] - box[row, :2]).max())
        square = cv2.getRectSubPix(example.rgb, (side, side), middle.tolist())
        yield CutOut(square, found.label[row], headings[row], found.size[row]), box[row] - np.tile(middle - side / 2, 2)


class MaskTeacher:
    """SAM, prompted with boxes."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import SamModel  # slow to import, and only this class needs it

        self._device = device
        self._model = SamModel.from_pretrained(name).eval().to(device)

    def __call__(self, examples: Iterable[Example]) -> list[CutOut]:
        """Those of their road users whose masks are sure, and fill their boxes."""
        wanted, found = (pair for example in examples for pair in _whole_objects(example)), []
        while squares := list(islice(wanted, _TILES**2)):
            found += [cut_out for cut_out in self._masked(squares) if cut_out]
        return found

    @torch.no_grad()
    def _masked(self, squares: list[tuple[CutOut, Array]]) -> Iterator[CutOut | None]:
        mosaic, prompts = np.zeros((_TILES, _TILE_PX, _TILES, _TILE_PX, 3), np.uint8), []
        for (row, column), (square, box) in zip(np.ndindex(_TILES, _TILES), squares, strict=False):
            mosaic[row, :, column] = cv2.resize(square.rgba, (_TILE_PX, _TILE_PX), interpolation=cv2.INTER_CUBIC)
            prompts.append(_TILE_PX * (box / len(square.rgba) + (column, row) * 2))
        pixels = normalised_pixels(mosaic.reshape(_SIDE_PX, _SIDE_PX, 3), _SIDE_PX, _SIDE_PX).float().to(self._device)
        with torch.autocast(self._device.type, torch.bfloat16):
            embeddings = self._model.get_image_embeddings(pixels).float()
        given = torch.from_numpy(np.array([prompts], np.float32)).to(self._device)
        out = self._model(image_embeddings=embeddings, input_boxes=given, multimask_output=False)
        logits = out.pred_masks[0, :, 0].unflatten(2, (_TILES, -1)).unflatten(1, (_TILES, -1)).cpu().numpy()
        for index, (square, box) in enumerate(squares):
            mask = cv2.resize(logits[index, index // _TILES, :, index % _TILES], square.rgba.shape[:2])
            yield _trimmed(square, mask, box) if out.iou_scores[0, index, 0] > _MIN_CONFIDENCE else None


def _trimmed(square: CutOut, logits: Array, box: Array) -> CutOut | None:
    x, y, width, height = cv2.boundingRect((logits > 0).astype(np.uint8))
    fill = (logits > 0).sum() / boxes.areas(box)
    agreement = boxes.ious(box[None], np.array([[x, y, x + width, y + height]]))[0, 0]
    if agreement < 0.7 or fill < (_MIN_VEHICLE_FILL if c.IS_VEHICLE[square.label] else _MIN_FILL):
        return None
    if square.rgba[logits > 0].mean(axis=1).std() < _MIN_CONTRAST:  # on other ground, it would be a mere blot
        return None
    alpha = cv2.GaussianBlur(255 * (logits > 0).astype(np.uint8), (3, 3), 0.7)
    return CutOut(
        np.dstack([square.rgba, alpha])[y : y + height, x : x + width], square.label, square.heading, square.size
    )
