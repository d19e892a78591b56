"""The parameters that are the world node's own. The rest are WorldConfig's."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass

from traffic3d_core.config import check_settings, setting


@dataclass(frozen=True)
class WorldSettings:
    """About the cameras and TF."""

    cameras: str = setting("", "The namespaces of the cameras' nodes, with commas between. Empty means its own.")
    publish_tf: bool = setting(False, "Publish the vehicle's pose in odom on /tf, while nothing else does.")

    def __post_init__(self) -> None:
        check_settings(self)

    def topics(self) -> dict[str, str]:
        """Each camera's evidence."""
        names = [name.strip() for name in self.cameras.split(",") if name.strip()] or [""]
        return {name: posixpath.join(name, "traffic3d/evidence") for name in names}
