"""Point clouds as binary PLY."""

from __future__ import annotations

import io

import numpy as np
from plyfile import PlyData, PlyElement

from traffic3d_core.scene import Cloud

PLY_COMMENT = "Traffic3D cloud in the optical frame: x right, y down, z forward"


def encode_ply(cloud: Cloud, features: bool = False) -> bytes:
    """x, y, z, red, green, blue, label, instance and shape; and if asked, feature_0 to feature_63."""
    columns = dict(zip(("x", "y", "z", "red", "green", "blue"), (*cloud.xyz.T, *cloud.rgb.T), strict=True))
    columns |= {"label": cloud.label, "instance": cloud.instance, "shape": cloud.shape}
    if features:
        columns |= {f"feature_{index}": column for index, column in enumerate(cloud.features.T)}
    vertices = np.rec.fromarrays(list(columns.values()), [(name, column.dtype) for name, column in columns.items()])
    PlyData([PlyElement.describe(vertices, "vertex")], byte_order="<", comments=[PLY_COMMENT]).write(
        file := io.BytesIO()
    )
    return file.getvalue()
