"""What the pipeline gives for one frame. Positions are in metres, in the camera's optical frame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core import classes
from traffic3d_core.arrays import Array, Table
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.vehicles import keypoints, sphere

FORMAT_VERSION = 1
RELATIONS = ("on", "near", "ahead_of", "occludes")


@dataclass(frozen=True, eq=False)
class Primitives(Table):
    """The nodes of a scene, as columns. Stages name a node by its row."""

    label: Array
    score: Array
    center: Array
    size: Array
    """Along the node's own axes: x forward, y left, z up."""
    rotation: Array
    """N×3×3, whose columns are those axes."""
    covariance: Array
    """N×3×3, of the centre."""
    box_2d: Array

    @classmethod
    def none(cls) -> Primitives:
        """No rows."""
        return cls(np.zeros(0, np.int64), *(np.zeros((0, *shape)) for shape in ((), (3,), (3,), (3, 3), (3, 3), (4,))))


@dataclass(frozen=True, eq=False)
class Relations(Table):
    """The edges of a scene, as columns."""

    source: Array
    target: Array
    relation: Array
    """Indices into RELATIONS."""
    distance: Array


@dataclass(frozen=True, eq=False)
class Meshes(Table):
    """The surfaces of a scene's vehicles, as columns."""

    node: Array
    """Each one's row among the primitives."""
    shape: Array
    """N×V×3, in its node's own axes and as shares of its size, so that it moves with the node."""
    keypoints: Array
    """N×66×3: x and y in the input's pixels, and a confidence."""

    @classmethod
    def none(cls, vertices: int) -> Meshes:
        """No rows."""
        return cls(np.zeros(0, np.int64), np.zeros((0, vertices, 3), np.float32), np.zeros((0, keypoints.COUNT, 3)))

    @property
    def faces(self) -> Array:
        """The triangles that they share, anticlockwise seen from outside."""
        return sphere.faces(self.shape.shape[1])

    def vertices(self, primitives: Primitives) -> Array:
        """N×V×3, in the optical frame."""
        p = primitives[self.node]
        return self.shape @ (p.rotation * p.size[:, None]).transpose(0, 2, 1) + p.center[:, None]


@dataclass(frozen=True, eq=False)
class Motions:
    """What tracking adds to the road users, row for row."""

    id: Array
    velocity: Array
    """N×3 metres a second, along the optical frame's axes."""
    covariance: Array
    kind: Literal["relative", "over_ground"]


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
    velocity_kind: str = "none"
    velocity: list[float] | None = None
    velocity_covariance: list[float] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Only a tracked node has the keys of a velocity."""
        return dict(zip(self._fields[: None if self.velocity else -3], self, strict=False))


class Edge(NamedTuple):
    """A relation that holds from one node to another."""

    source: int
    target: int
    relation: str
    distance: float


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


class Pictures(Protocol):
    """The source of a scene's per-pixel outputs."""

    def coarse_labels(self) -> Array: ...

    def labels(self) -> Array: ...

    def depth(self) -> Array: ...

    def obstacles(self) -> Array: ...

    def free_ground(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class Scene:
    """A scene graph and its point cloud."""

    camera: Camera
    ground: Ground | None
    """None when no road was seen."""
    primitives: Primitives
    relations: Relations
    cloud: Cloud
    is_metric: bool
    """False under the paper's geometry."""
    pictures: Pictures = field(repr=False)
    operating_point: str = "balanced"
    """The one that gave it."""
    meshes: Meshes | None = None
    """None unless they were asked for."""
    motions: Motions | None = None
    """None unless it went through a tracker."""

    @property
    def road_users(self) -> int:
        """How many of the first nodes are."""
        return int(np.count_nonzero(classes.IS_OBJECT[self.primitives.label]))

    @cached_property
    def obstacles(self) -> Array:
        """N×3 points on the surfaces that were seen to stand on the ground."""
        return self.pictures.obstacles()

    @cached_property
    def free_ground(self) -> Array:
        """N×3 points of the ground that was seen."""
        return self.pictures.free_ground()

    def shifted(self, offset: Array) -> Scene:
        """With the graph, the ground and the cloud in a parallel frame, in which the camera is at `offset`."""
        ground = self.ground and Ground(self.ground.normal, self.ground.height - float(self.ground.normal @ offset))
        cloud = replace(self.cloud, xyz=self.cloud.xyz + offset.astype(np.float32))
        return replace(
            self,
            ground=ground,
            primitives=replace(self.primitives, center=self.primitives.center + offset),
            cloud=cloud,
        )

    @cached_property
    def mesh_vertices(self) -> Array:
        """N×V×3 in the optical frame, for the rows of `meshes`."""
        return self.meshes.vertices(self.primitives) if self.meshes else np.zeros((0, 0, 3))

    @cached_property
    def labels(self) -> Array:
        """H×W uint8 Cityscapes train ids, in the input's pixels. 255 is our own bonnet, or unknown."""
        return self.pictures.labels()

    @cached_property
    def depth(self) -> Array:
        """H×W float32 metres along z, in the input's pixels. NaN is unknown, and +Inf is sky."""
        return self.pictures.depth()

    @cached_property
    def nodes(self) -> list[Node]:
        """Road users first, best score first, and then the static scene."""
        p = self.primitives
        if not len(p):
            return []
        orientation = Rotation.from_matrix(p.rotation).as_quat()
        numbers = ((p.score, 4), (p.center, 4), (p.size, 4), (orientation, 7), (p.covariance.reshape(-1, 9), 8))
        columns = [column.round(digits).tolist() for column, digits in (*numbers, (p.box_2d, 2))]
        names = [classes.NAMES[label] for label in p.label]
        shapes = [classes.SHAPE_NAMES[shape] for shape in classes.SHAPES[p.label]]
        nodes = list(map(Node, node_ids(len(p), self.motions).tolist(), names, shapes, *columns))
        if m := self.motions:
            rates = zip(m.velocity.round(4).tolist(), m.covariance.reshape(-1, 9).round(6).tolist(), strict=True)
            for row, (velocity, covariance) in enumerate(rates):
                nodes[row] = nodes[row]._replace(
                    velocity_kind=m.kind, velocity=velocity, velocity_covariance=covariance
                )
        return nodes

    @cached_property
    def edges(self) -> list[Edge]:
        """Every relation that holds."""
        r, ids = self.relations, node_ids(len(self.primitives), self.motions)
        names = [RELATIONS[relation] for relation in r.relation.tolist()]
        return list(map(Edge, ids[r.source].tolist(), ids[r.target].tolist(), names, r.distance.round(4).tolist()))

    def to_dict(self) -> dict[str, Any]:
        """The scene graph, ready for `json.dump`."""
        graph = graph_dict(self.nodes, self.edges, self.ground, self.is_metric)
        if self.meshes:
            faces = self.meshes.faces.tolist()
            for row, vertices in zip(self.meshes.node, self.mesh_vertices.round(4).tolist(), strict=True):
                graph["nodes"][row]["mesh"] = {"vertices": vertices, "faces": faces}
        return graph


def node_ids(count: int, motions: Motions | None) -> Array:
    """The id of each row: its track's, or else the row itself."""
    ids = np.arange(count, dtype=np.uint32)
    if motions:
        ids[: len(motions.id)] = motions.id
    return ids


def graph_dict(nodes: list[Node], edges: list[Edge], ground: Ground | None, is_metric: bool) -> dict[str, Any]:
    """The layout of a scene's JSON."""
    return {
        "format_version": FORMAT_VERSION,
        "metric": is_metric,
        "ground": ground and {"normal": ground.normal.round(7).tolist(), "height": round(float(ground.height), 4)},
        "nodes": [node.to_dict() for node in nodes],
        "edges": [edge._asdict() for edge in edges],
    }
