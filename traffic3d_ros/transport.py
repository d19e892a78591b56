"""Our Fast DDS profile, whose shared memory has room for images."""

from __future__ import annotations

import os
from pathlib import Path

_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_OTHER_TRANSPORT_VARIABLES = ("FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")


def profile_variables() -> dict[str, str]:
    """What to add to a process's environment before ROS starts in it. Nothing, if the user has set up the transport."""
    if any(map(os.environ.get, _PROFILE_VARIABLES + _OTHER_TRANSPORT_VARIABLES)):
        return {}
    in_range = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") in ("LOCALHOST", "OFF")
    is_local = (in_range and os.environ.get("ROS_DISTRO") != "humble") or os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    return dict.fromkeys(
        _PROFILE_VARIABLES, str(Path(__file__).parent / "profiles" / ("localhost.xml" if is_local else "network.xml"))
    )
