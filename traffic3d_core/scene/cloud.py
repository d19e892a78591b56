"""A scene's labelled point cloud."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from traffic3d_core import classes
from traffic3d_core.arrays import Array
from traffic3d_core.scene.tables import Motions, Primitives, node_ids


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points on the nodes' surfaces."""

    xyz: Array
    """N×3 float32."""
    label: Array
    """Cityscapes train ids."""
    instance: Array
    """The id of each point's node."""
    point_features: Callable[[], Array] = field(repr=False)

    @classmethod
    def on(
        cls, nodes: Primitives, xyz: Array, row: Array, motions: Motions | None, embed: Callable[[], Array]
    ) -> Cloud:
        """From points, the row of each one's node, and a function that gives the nodes' embeddings."""
        labels, ids = nodes.label.astype(np.uint8), node_ids(len(nodes), motions)
        return cls(xyz, labels.take(row), ids.take(row), lambda: embed()[row])

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def shape(self) -> Array:
        """0 for a cuboid, 1 a cylinder, 2 a cone and 3 a plane."""
        return classes.SHAPES[self.label]

    @property
    def rgb(self) -> Array:
        """N×3 uint8: the colour of each point's class."""
        return classes.COLOURS.take(self.label, axis=0)

    @cached_property
    def features(self) -> Array:
        """N×64: the graph network's embedding of each point's node, made on first use."""
        return self.point_features()
