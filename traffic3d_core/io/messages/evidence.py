"""Evidence, from a camera's node to the world's."""

from __future__ import annotations

import array
from dataclasses import replace
from typing import Any

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.transforms import stamp_ns
from traffic3d_core.scene import Motions, Primitives
from traffic3d_core.world.evidence import Evidence, Surfaces

_USER_SHAPES = {
    "score": (),
    "center": (3,),
    "size": (3,),
    "rotation": (3, 3),
    "covariance": (3, 3),
    "box_2d": (4,),
    "heading_variance": (),
}


def _flat(values: Any, code: str = "d") -> array.array[Any]:
    return array.array(code, np.asarray(values, code).tobytes())


def evidence_message(
    new: New, header: Any, evidence: Evidence, camera_position: tuple[float, ...], mount_pose: tuple[float, ...]
) -> Any:
    """An Evidence."""
    surfaces, pose, motions = evidence.surfaces(), evidence.odom_from_camera, evidence.motions
    tracks = motions and {
        "velocity_kind": motions.kind,
        "track_id": _flat(motions.id, "I"),
        "velocity": _flat(motions.velocity),
        "velocity_covariance": _flat(motions.covariance),
    }
    return new(
        "traffic3d_ros/Evidence",
        header=header,
        health=evidence.health,
        camera_position=np.array(camera_position, np.float64),
        mount_pose=_flat(mount_pose),
        odom_from_camera=_flat(() if pose is None else pose),
        pose_is_measured=evidence.is_pose_measured,
        ground=np.append(evidence.ground.normal, evidence.ground.height),
        view=evidence.view,
        user_label=_flat(evidence.users.label, "B"),
        **{f"user_{name}": _flat(getattr(evidence.users, name)) for name in _USER_SHAPES},
        **(tracks or {}),
        free=_flat(evidence.free, "f"),
        obstacles=_flat(evidence.obstacles, "f"),
        obstacle_labels=_flat(evidence.obstacle_labels, "B"),
        surfaces=_flat(surfaces.xyz, "f"),
        surface_labels=_flat(surfaces.label, "B"),
        surface_errors=_flat(surfaces.error_m, "f"),
    )


def evidence_from_message(message: Any) -> Evidence:
    """The other way. One that is not whole and finite is an error."""

    def column(name: str, *shape: int) -> Array:
        values = np.asarray(getattr(message, name), np.float64)
        if values.size != np.prod(shape) or not np.isfinite(values).all():
            raise Traffic3DError(f"an Evidence's {name} must be {np.prod(shape)} finite numbers")
        return values.reshape(shape)

    label, obstacle_labels, surface_labels = (
        np.asarray(labels, np.uint8) for labels in (message.user_label, message.obstacle_labels, message.surface_labels)
    )
    if not c.IS_OBJECT[label].all():
        raise Traffic3DError("an Evidence's user_label must be those of road users")
    count, ground = len(label), column("ground", 4)
    users = {name: column(f"user_{name}", count, *shape) for name, shape in _USER_SHAPES.items()}
    surfaces = Surfaces(
        column("surfaces", len(surface_labels), 3), surface_labels, column("surface_errors", len(surface_labels))
    )
    evidence = Evidence(
        stamp_ns(message.header) / 1e9,
        message.health,
        Ground(ground[:3], float(ground[3])),
        column("odom_from_camera", 4, 4) if len(message.odom_from_camera) else None,
        message.pose_is_measured,
        column("view", 4),
        Primitives(label.astype(np.int64), **users),
        None,
        column("free", len(message.free) // 3, 3),
        column("obstacles", len(obstacle_labels), 3),
        obstacle_labels,
        lambda: surfaces,
    )
    if not message.velocity_kind:
        return evidence
    velocity, spread = column("velocity", count, 3), column("velocity_covariance", count, 3, 3)
    motions = Motions(column("track_id", count).astype(np.int64), velocity, spread, message.velocity_kind)
    return replace(evidence, motions=motions)
