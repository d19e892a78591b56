"""The scene graph as users read it: lists of nodes and edges, and their JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from traffic3d_core import classes
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import quaternions
from traffic3d_core.scene.tables import RELATIONS, Motions, Primitives, Relations, node_ids

FORMAT_VERSION = 1


class Node(NamedTuple):
    """A road user, or a piece of the static scene."""

    id: int
    label: str
    shape: str
    score: float
    center: list[float]
    size: list[float]
    orientation_xyzw: list[float]
    position_covariance: list[float]
    box_2d: list[float]
    orientation_covariance: Sequence[float] = (0.0,) * 9
    velocity_kind: str = "none"
    velocity: list[float] | None = None
    velocity_covariance: list[float] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Only a tracked node has the keys of a velocity."""
        return dict(zip(self._fields if self.velocity else _UNTRACKED_FIELDS, self))  # noqa: B905


_UNTRACKED_FIELDS = Node._fields[:-3]


class Edge(NamedTuple):
    """A relation that holds from one node to another."""

    source: int
    target: int
    relation: str
    distance: float


@dataclass(frozen=True, eq=False)
class SceneGraph:
    """Nodes, edges and the ground."""

    ground: Ground | None
    """None when no road was seen."""
    primitives: Primitives
    relations: Relations
    is_metric: bool
    """False under the paper's geometry."""
    motions: Motions | None
    """None unless it was tracked."""

    @property
    def road_users(self) -> int:
        """Their number. They are the first nodes."""
        return int(np.count_nonzero(classes.IS_OBJECT[self.primitives.label]))

    @cached_property
    def nodes(self) -> list[Node]:
        """Road users first, best score first, and then the static scene."""
        p = self.primitives
        if not len(p):
            return []
        orientation = quaternions(p.rotation)
        numbers = ((p.score, 4), (p.center, 4), (p.size, 4), (orientation, 7), (p.covariance.reshape(-1, 9), 8))
        more = ((p.box_2d, 2), (p.orientation_covariance.reshape(-1, 9), 6))
        columns = [column.round(digits).tolist() for column, digits in numbers + more]
        names = [classes.LABEL_NAMES[label] for label in p.label.tolist()]
        shapes = [classes.SHAPE_NAMES[shape] for shape in classes.SHAPES[p.label].tolist()]
        rates: list[Iterable[Any]] = [[], [], []]
        if m := self.motions:
            rates = [[m.kind] * len(m.id), m.velocity.round(4).tolist(), m.covariance.reshape(-1, 9).round(6).tolist()]
        rates = [chain(own, repeat(none)) for own, none in zip(rates, ("none", None, None), strict=True)]
        return list(map(Node, node_ids(len(p), self.motions).tolist(), names, shapes, *columns, *rates))

    @cached_property
    def edges(self) -> list[Edge]:
        """Every relation that holds."""
        return list(map(Edge._make, self.edge_rows()))

    def edge_rows(self) -> Iterable[tuple[int, int, str, float]]:
        """The fields of each of the `edges`, which is quicker where they are only passed on."""
        r, ids = self.relations, node_ids(len(self.primitives), self.motions)
        names = map(RELATIONS.__getitem__, r.relation.tolist())
        return zip(ids[r.source].tolist(), ids[r.target].tolist(), names, r.distance.round(4).tolist(), strict=True)

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dump`."""
        return graph_dict(self.nodes, self.edge_rows(), self.ground, self.is_metric)


def graph_dict(
    nodes: list[Node], edges: Iterable[tuple[int, int, str, float]], ground: Ground | None, is_metric: bool
) -> dict[str, Any]:
    """The layout of a scene's JSON."""
    return {
        "format_version": FORMAT_VERSION,
        "metric": is_metric,
        "ground": ground and {"normal": ground.normal.round(7).tolist(), "height": round(float(ground.height), 4)},
        "nodes": [node.to_dict() for node in nodes],
        "edges": [{"source": a, "target": b, "relation": name, "distance": m} for a, b, name, m in edges],
    }
