"""What the pipeline gives for one frame. Positions are in metres, in the camera's optical frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from traffic3d_core import classes
from traffic3d_core.arrays import Array, Table
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import quaternions, rigid
from traffic3d_core.vehicles import keypoints, sphere

FORMAT_VERSION = 1
RELATIONS = ("on", "near", "ahead_of", "occludes")
_NOMINAL: Any = None
_STATIC_HEADING_RAD, _TILT_RAD = 0.3, 0.03  # nominal standard deviations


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
    heading_variance: Array = _NOMINAL
    """In rad², about its own z. It includes the chance that the front is the back."""

    def __post_init__(self) -> None:
        if self.heading_variance is _NOMINAL:
            object.__setattr__(self, "heading_variance", np.full(len(self.label), _STATIC_HEADING_RAD**2))

    @property
    def orientation_covariance(self) -> Array:
        """N×3×3, about the optical frame's axes."""
        up = self.rotation[:, :, 2]
        return _TILT_RAD**2 * np.eye(3) + self.heading_variance[:, None, None] * up[:, :, None] * up[:, None]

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
    parked_chance: Array | None = None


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


class Pictures(Protocol):
    """The source of a scene's per-pixel outputs."""

    def coarse_labels(self) -> Array: ...

    def labels(self) -> Array: ...

    def depth(self) -> Array: ...

    @property
    def obstacles(self) -> tuple[Array, Array]: ...

    @property
    def free_ground(self) -> tuple[Array, Array]: ...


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene(SceneGraph):
    """What one camera's frame gives: the graph, its point cloud, and the per-pixel outputs."""

    camera: Camera
    cloud: Cloud
    pictures: Pictures = field(repr=False)
    ground_frame: Ground
    """The plane that the nodes were placed on: `ground`, or else the last one seen, or a level one."""
    operating_point: str
    meshes: Meshes | None
    """None unless they were asked for."""
    health: str
    """Why the camera cannot see, or else "ok"."""
    warnings: tuple[str, ...]
    """What a stream has found wrong with its input."""
    time_s: float | None
    frame_id: str
    odom_from_camera: Array | None
    """The camera's 4×4 pose; None when it is unknown."""
    is_pose_measured: bool
    """Whether that comes from the pictures, with an origin of its own, and not from odometry."""
    odom_frame_id: str
    camera_velocity: Array | None
    """Metres a second along the optical frame's axes, and then radians a second about them; None when unknown."""

    @property
    def obstacles(self) -> Array:
        """N×3 points on the surfaces that were seen to stand on the ground."""
        return self.pictures.obstacles[0]

    @property
    def obstacle_labels(self) -> Array:
        """The label of each."""
        return self.pictures.obstacles[1]

    @property
    def free_ground(self) -> Array:
        """N×3 points of drivable ground, up to the first thing on each bearing that is not known to be free."""
        return self.pictures.free_ground[0]

    @property
    def free_ground_labels(self) -> Array:
        """The label of each."""
        return self.pictures.free_ground[1]

    def shifted(self, offset: Array) -> Scene:
        """With the graph, the ground and the cloud in a parallel frame, in which the camera is at `offset`."""
        plane = Ground(self.ground_frame.normal, self.ground_frame.height - float(self.ground_frame.normal @ offset))
        cloud = replace(self.cloud, xyz=self.cloud.xyz + offset.astype(np.float32))
        nodes = replace(self.primitives, center=self.primitives.center + offset)
        pose = None if self.odom_from_camera is None else self.odom_from_camera @ rigid(np.eye(3), -offset)
        ground = self.ground and plane
        return replace(self, ground=ground, ground_frame=plane, primitives=nodes, cloud=cloud, odom_from_camera=pose)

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

    def to_dict(self) -> dict[str, Any]:
        """The scene graph, ready for `json.dump`."""
        graph: dict[str, Any] = super().to_dict() | {"health": self.health}
        if self.time_s is not None:
            graph["time_s"] = self.time_s
        if self.odom_from_camera is not None:
            graph["odom_from_camera"] = self.odom_from_camera.round(6).tolist()
        if self.camera_velocity is not None:
            graph["camera_velocity"] = self.camera_velocity.round(4).tolist()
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
