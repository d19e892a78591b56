"""Which of a bag's topics says where the camera was."""

from __future__ import annotations

from contextlib import suppress

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.messages.odometry import OdometryReader

CAMERA_POSE_TOPIC = "/traffic3d/camera_pose"


class BagOdometry:
    """`ego` has the bag's static transforms, and is to be fed the messages on `topics`: one topic, or none."""

    def __init__(self, bag: Bag, given: str | None) -> None:
        found = bag.named("Odometry")
        found = [bag.among(given, found, "Odometry")] if given else found
        self.topics = found if len(found) == 1 else [topic for topic in found if topic == "/odom"]
        self.unchosen = f"choose --odom-topic from {', '.join(found)}" if found and not self.topics else ""
        """What to do, if there are several."""
        self.ego = OdometryReader("".join(self.topics))
        for record in bag.records(["/tf_static"]):
            with suppress(Traffic3DError):
                self.ego.add_transforms(bag.decode(record))
