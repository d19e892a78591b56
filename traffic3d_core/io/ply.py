"""Point clouds as binary PLY."""

from __future__ import annotations

import io

import numpy as np
from plyfile import PlyData, PlyElement

from traffic3d_core.arrays import Array
from traffic3d_core.scene import Cloud
from traffic3d_core.world.voxels import Map

PLY_COMMENT = "Traffic3D cloud in the optical frame: x right, y down, z forward"
MAP_COMMENT = "Traffic3D map in the odometry frame: z up"


def encode_ply(cloud: Cloud, features: bool = False) -> bytes:
    """x, y, z, red, green, blue, label, instance and shape; and if asked, feature_0 to feature_63."""
    columns = dict(zip(("x", "y", "z", "red", "green", "blue"), (*cloud.xyz.T, *cloud.rgb.T), strict=True))
    columns |= {"label": cloud.label, "instance": cloud.instance, "shape": cloud.shape}
    if features:
        columns |= {f"feature_{index}": column for index, column in enumerate(cloud.features.T)}
    return _encode(columns, PLY_COMMENT)


def encode_map_ply(voxels: Map) -> bytes:
    """x, y and z as doubles, since an odometry's origin can be far away; red, green, blue and label."""
    columns = zip(("x", "y", "z", "red", "green", "blue"), (*voxels.xyz.T, *voxels.rgb.T), strict=True)
    return _encode(dict(columns) | {"label": voxels.label}, MAP_COMMENT)


def _encode(columns: dict[str, Array], comment: str) -> bytes:
    vertices = np.rec.fromarrays(list(columns.values()), [(name, column.dtype) for name, column in columns.items()])
    PlyData([PlyElement.describe(vertices, "vertex")], byte_order="<", comments=[comment]).write(file := io.BytesIO())
    return file.getvalue()
