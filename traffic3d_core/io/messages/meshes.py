"""VehicleMeshes."""

from __future__ import annotations

import array
from typing import Any

import numpy as np

from traffic3d_core.io.messages import New
from traffic3d_core.scene import Scene


def meshes_message(new: New, header: Any, scene: Scene) -> Any:
    """The triangles once, and each vehicle's vertices."""
    assert scene.meshes is not None
    meshes = [
        new(
            "traffic3d_ros/VehicleMesh",
            id=scene.nodes[row].id,
            vertices=array.array("f", vertices.astype(np.float32).tobytes()),
            keypoints=array.array("f", keypoints.astype(np.float32).tobytes()),
        )
        for row, vertices, keypoints in zip(scene.meshes.node, scene.mesh_vertices, scene.meshes.keypoints, strict=True)
    ]
    faces = array.array("H", scene.meshes.faces.astype(np.uint16).tobytes())
    return new("traffic3d_ros/VehicleMeshes", header=header, faces=faces, meshes=meshes)
