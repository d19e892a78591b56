import os

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
if os.environ.get("ROS_DISTRO") == "humble":  # which does not know the setting above
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
