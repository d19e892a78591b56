"""Labelled road users as the nodes of a scene graph, which is how bags and users' folders hold them."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import Annotations, cut_off_share
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.scene import Node

_IGNORE = "ignore"
_LABELS = {name: label for label, name in enumerate(c.NAMES)} | {"obstacle": c.OBSTACLE, _IGNORE: c.UNLABELLED}
_HIDDEN = 2  # the level of occlusion at which an object is too hard to count


class _Truth(msgspec.Struct):
    label: str
    box_2d: tuple[float, float, float, float]
    id: int = -1
    score: float = 1.0
    center: tuple[float, float, float] = (0, 0, 0)
    size: tuple[float, float, float] = (0, 0, 0)
    orientation_xyzw: tuple[float, float, float, float] = (0, 0, 0, 1)


class _Graph(msgspec.Struct):
    nodes: list[_Truth]


def annotations_from_graph(graph: Any, camera: Camera | None) -> Annotations:
    """The road users of a scene's JSON. One with no size is a 2D label, and one that scores 0 is too hard to count."""
    try:
        nodes = msgspec.convert(graph, _Graph).nodes
    except msgspec.ValidationError as error:
        raise Traffic3DError(f"not a scene graph: {error}") from error
    if unknown := {node.label for node in nodes} - set(_LABELS):
        raise Traffic3DError(f"{min(unknown)!r} is not a Cityscapes class, nor {_IGNORE!r}")
    nodes = [node for node in nodes if c.IS_OBJECT[_LABELS[node.label]] or node.label == _IGNORE]
    if not nodes:
        return Annotations.from_boxes([], [])
    label, box_2d, track, score, center, size, xyzw = map(
        np.array, zip(*map(msgspec.structs.astuple, nodes), strict=True)
    )
    is_placed = (size.min(axis=1) > 0) & (camera is not None)
    rotation = np.where(is_placed[:, None, None], Rotation.from_quat(xyzw).as_matrix(), np.nan)
    center, size = (np.where(is_placed[:, None], column, np.nan) for column in (center, size))
    truncation = np.zeros(len(nodes))
    if camera:
        truncation[is_placed] = cut_off_share(center[is_placed], size[is_placed], rotation[is_placed], camera)
    label = np.array([_LABELS[name] for name in label])
    return Annotations(label, box_2d.astype(float), center, size, rotation, truncation, _HIDDEN * (score == 0), track)


def truth_nodes(objects: Annotations) -> list[Node]:
    """The other way. An id is the object's track."""
    nodes = []
    for index, label in enumerate(objects.label):
        box_2d = objects.box_2d[index].tolist()
        if label == c.UNLABELLED:
            nodes.append(Node(0, _IGNORE, "", 0.0, [0.0] * 3, [0.0] * 3, [0.0, 0.0, 0.0, 1.0], [0.0] * 9, box_2d))
            continue
        names = c.NAMES[label], c.SHAPE_NAMES[c.SHAPES[label]]
        placing = objects.center[index], objects.size[index], Rotation.from_matrix(objects.rotation[index]).as_quat()
        center, size, xyzw = (values.tolist() for values in placing)
        score = float(objects.occlusion[index] < _HIDDEN)
        nodes.append(Node(int(objects.track[index]), *names, score, center, size, xyzw, [0.0] * 9, box_2d))
    return nodes
