"""Labels and depth against the truth."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.camvid import CAMVID_CLASSES
from traffic3d_core.datasets.carla import OLD_CARLA_CLASSES
from traffic3d_core.datasets.frame import LABEL_SETS, points_in_view
from traffic3d_core.geometry.camera import Camera

_MAX_DEPTH_M, _SKY_M = 50.0, 80.0


class LabelScheme:
    """The classes that a data set is scored on, each a set of ours. One that two sets share goes to the later."""

    def __init__(self, members: dict[str, tuple[int, ...]]) -> None:
        self.names = list(members)
        self._table = np.full(256, len(members))
        for index, labels in enumerate(members.values()):
            self._table[[*labels, LABEL_SETS.index(labels)]] = index

    def confusion(self, labels: Array, truth: Array) -> Array:
        """Counts by true class (row) and given class, with a last column for pixels given none."""
        side = len(self.names) + 1
        pairs = self._table[truth] * side + self._table[labels]
        return np.bincount(pairs.ravel(), minlength=side * side).reshape(side, side)[:-1]

    def borders(self, truth: Array) -> Array:
        """The pixels within two of a change of true class."""
        classes = self._table[truth].astype(np.uint8)
        return cv2.morphologyEx(classes, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0


CITYSCAPES = LabelScheme({name: (label,) for label, name in enumerate(c.NAMES)})
SCHEMES = {"camvid": LabelScheme(CAMVID_CLASSES), "carla-old": LabelScheme(OLD_CARLA_CLASSES)}
"""Of the layouts that do not tell all of Cityscapes' classes apart."""


def class_ious(confusion: Array) -> Array:
    """Intersection over union by class; NaN for one that the truth does not have."""
    right, present = np.diag(confusion), confusion.sum(axis=1)
    return np.where(present > 0, right / np.maximum(present + confusion.sum(axis=0)[:-1] - right, 1), np.nan)


def relative_depth_errors(depth_m: Array, points: Array, camera: Camera) -> tuple[Array, Array]:
    """|ours - true| / true, and true, at each point within 50 m. Sky counts as 80 m, and unknown as wholly wrong."""
    row, column, true = points_in_view(points[points[:, 2] <= _MAX_DEPTH_M], camera)
    return np.abs(np.nan_to_num(depth_m[row, column], nan=0, posinf=_SKY_M) - true) / true, true
