"""A frame's vehicles as GLB or OBJ."""

from __future__ import annotations

from typing import Literal

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.scene import Scene

MeshFormat = Literal["glb", "obj"]
MARK = "Traffic3D vehicles"
_GLTF_FROM_OPTICAL = np.diag([1.0, -1, -1, 1])


def encode_meshes(scene: Scene, kind: MeshFormat) -> bytes:
    """One object for each vehicle, named by its label and id, such as car_3.

    Vertices are in the optical frame. glTF has y up, so in a GLB each object's transform turns it that way.
    """
    import trimesh  # a third of a second, which only this needs

    assert scene.meshes is not None
    world, faces = trimesh.Scene(metadata={"name": MARK}), scene.meshes.faces
    for row, vertices in zip(scene.meshes.node, scene.mesh_vertices, strict=True):
        name = f"{c.NAMES[scene.primitives.label[row]]}_{scene.nodes[row].id}"
        mesh = trimesh.Trimesh(vertices, faces, process=False, metadata={"name": name})
        world.add_geometry(mesh, name, name, transform=_GLTF_FROM_OPTICAL if kind == "glb" else None)
    if kind == "glb":
        return trimesh.exchange.gltf.export_glb(world)
    return (trimesh.exchange.obj.export_obj(world, digits=4, header=MARK) if world.geometry else f"# {MARK}\n").encode()
