"""Our Fast DDS profile, whose shared memory has room for images."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_OTHER_TRANSPORT_VARIABLES = ("FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")
_SHARED_MEMORY, _ROOMY_BYTES = Path("/dev/shm"), 256 * 2**20  # each process takes a segment, and Docker has 64 MB


def profile_variables() -> dict[str, str]:
    """What to add to a process's environment before ROS starts in it. Nothing, if the user has set up the transport."""
    if any(map(os.environ.get, _PROFILE_VARIABLES + _OTHER_TRANSPORT_VARIABLES)):
        return {}
    in_range = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") in ("LOCALHOST", "OFF")
    is_local = (in_range and os.environ.get("ROS_DISTRO") != "humble") or os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    is_small = _SHARED_MEMORY.exists() and shutil.disk_usage(_SHARED_MEMORY).free < _ROOMY_BYTES
    name = f"{'localhost' if is_local else 'network'}{'_small' if is_small else ''}.xml"
    return dict.fromkeys(_PROFILE_VARIABLES, str(Path(__file__).parent / "profiles" / name))
