"""How the parts that frames give add up to a figure, with a bootstrap interval."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from traffic3d_core.arrays import Array
from traffic3d_core.evaluation.pixels import class_ious

_RESAMPLES, _Z_95 = 200, 1.96
_RECALL_LEVELS = np.arange(1, 41) / 40
Statistic = Literal["ratio", "share", "median", "miou", "ap", "coco"]


class Part(Struct, array_like=True):
    """What one frame adds to one figure."""

    statistic: Statistic
    rows: list[list[float]]
    objects: list[str] = []
    """A name for each object that was counted, which is the same in every frame that shows it."""

    def of(self, objects: list[str]) -> Part:
        """The same, as resting on these objects."""
        return Part(self.statistic, self.rows, objects)


def ratio(part: float, whole: float) -> Part:
    """The figure is the sum of the parts over the sum of the wholes."""
    return Part("ratio", [[float(part), float(whole)]])


def share(part: float, whole: float, objects: Sequence[str] = ()) -> Part:
    """A ratio of counts, whose interval is never narrower than so few trials allow."""
    return Part("share", [[float(part), float(whole)]], list(objects))


def median(values: Array) -> Part:
    """The figure is the median of all values."""
    return Part("median", values.reshape(-1, 1).tolist())


def mean_iou(confusion: Array) -> Part:
    """The figure is the mean IoU of the summed confusion matrices. Only cells that count something are kept."""
    return Part("miou", [[*map(float, cell), float(confusion[tuple(cell)])] for cell in np.argwhere(confusion)])


def average_precision(scores: Array, is_right: Array, wanted: int) -> Part:
    """The figure is the mean, over 40 levels of recall, of the best precision at that recall or more."""
    return Part("ap", [*np.column_stack([scores, is_right, 0 * scores]).tolist(), [-1.0, 0.0, float(wanted)]])


def coco_precision(scores: Array, is_right: Array, wanted: int) -> Part:
    """Likewise over 101 levels from 0, and averaged over the criteria that are the columns of `is_right`."""
    last = [-1.0, *[0.0] * is_right.shape[1], float(wanted)]
    return Part("coco", [*np.column_stack([scores, is_right, 0 * scores]).tolist(), last])


def confusion_of(rows: Array, weight: Array | float = 1, classes: int = 0) -> Array:
    """The matrix that `mean_iou` took apart."""
    true, given = rows[:, :2].T.astype(np.int64)
    side = max(classes, int(rows[:, :2].max(initial=0)) + 1)
    return np.bincount(true * (side + 1) + given, rows[:, 2] * weight, side * (side + 1)).reshape(side, side + 1)


def _ratio(rows: Array, weight: Array) -> float:
    part, whole = weight @ rows
    return part / whole if whole else np.nan


def _median(rows: Array, weight: Array) -> float:
    return float(np.median(np.repeat(rows[:, 0], weight))) if weight.any() else np.nan


def _mean_iou(rows: Array, weight: Array) -> float:
    return float(np.nanmean(class_ious(confusion_of(rows, weight)))) if weight.any() else np.nan


def _average_precision(rows: Array, weight: Array, levels: Array = _RECALL_LEVELS) -> float:
    if not (wanted := weight @ rows[:, 2]):
        return np.nan
    ranked = np.repeat(rows, weight * (rows[:, 0] >= 0), axis=0)
    right = np.cumsum(ranked[np.argsort(-ranked[:, 0], kind="stable"), 1])
    best = np.maximum.accumulate(np.append(right / np.arange(1, len(right) + 1), 0)[::-1])[::-1]
    return float(best[np.searchsorted(right / wanted, levels - 1e-9)].mean())


def _coco_precision(rows: Array, weight: Array) -> float:
    each = [
        _average_precision(rows[:, [0, column, -1]], weight, np.linspace(0, 1, 101))
        for column in range(1, rows.shape[1] - 1)
    ]
    return float(np.mean(each))


_STATISTICS: dict[Statistic, Callable[[Array, Array], float]] = {
    "ratio": _ratio,
    "share": _ratio,
    "median": _median,
    "miou": _mean_iou,
    "ap": _average_precision,
    "coco": _coco_precision,
}


class Figure(Struct):
    """A value, its 95% interval, and how many frames had the ground truth for it."""

    value: float
    interval_95: tuple[float, float]
    frames: int
    objects: int | None = None
    """How many different objects it rests on, if it is about objects."""
    is_resampled: bool = True
    """False for a share, whose interval holds however few were counted."""


def _gathered(frames: Iterable[dict[str, Part]]) -> Iterator[tuple[str, list[Part], Array, float]]:
    """The name, parts, rows and value of each figure that is defined."""
    gathered: dict[str, list[Part]] = defaultdict(list)
    for found in frames:
        for name, part in found.items():
            gathered[name].append(part)
    for name, parts in gathered.items():
        rows = np.array([row for part in parts for row in part.rows])
        if len(rows) and np.isfinite(value := _STATISTICS[parts[0].statistic](rows, np.ones(len(rows), np.int64))):
            yield name, parts, rows, float(value)


def _resampled(parts: Sequence[Part], rows: Array) -> tuple[float, float]:
    frame = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])
    draws = np.random.default_rng(0).multinomial(len(parts), np.full(len(parts), 1 / len(parts)), _RESAMPLES)
    low, high = np.nanpercentile(
        [_STATISTICS[parts[0].statistic](rows, times[frame]) for times in draws], (2.5, 97.5)
    ).tolist()
    return low, high


def _wilson(value: float, trials: float) -> tuple[float, float]:
    spread = _Z_95**2 / trials
    middle, half = value + spread / 2, np.sqrt(spread * value * (1 - value) + spread**2 / 4)
    return max(float(middle - half) / (1 + spread), 0), min(float(middle + half) / (1 + spread), 1)


def _figure(parts: Sequence[Part], rows: Array, value: float) -> Figure:
    """Resampling frames knows nothing of one object that is seen many times, nor of a few that all went one way."""
    low, high = _resampled(parts, rows)
    sightings = [name for part in parts for name in part.objects]
    objects = len(set(sightings))
    is_share = parts[0].statistic == "share" or (parts[0].statistic == "ap" and objects > 0)
    if is_share:
        least, most = _wilson(value, objects or float(rows[:, 1].sum()))
        low, high = min(low, least), max(high, most)
    elif objects:  # as wide as if an object's sightings were all alike
        low, high = (value + (end - value) * (len(sightings) / objects) ** 0.5 for end in (low, high))
        low = max(low, min(float(rows.min()), 0))
    return Figure(value, (low, high), len(parts), objects or None, not is_share)


def figures(frames: Iterable[dict[str, Part]]) -> dict[str, Figure]:
    """Each figure that the frames' parts define."""
    return {name: _figure(parts, rows, value) for name, parts, rows, value in _gathered(frames)}


def values(frames: Iterable[dict[str, Part]]) -> dict[str, float]:
    """The same, without their intervals."""
    return {name: value for name, _, _, value in _gathered(frames)}
