"""Prints the topics of a bag's cameras, for the launch file, whose own interpreter may lack our libraries."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.camera import find_image_topic, find_info_topic, image_topics
from traffic3d_core.io.bags.odometry import BagOdometry
from traffic3d_core.io.bags.reader import Bag


def bag_topics(path: Path, image_topic: str, namespaces: list[str]) -> dict[str, object]:
    """The image and CameraInfo topics of one camera, of those in these namespaces, or of all; and the odometry's."""
    with Bag(path) as bag:
        if namespaces:
            images = [_image_topic_in(bag, namespace, image_topic) for namespace in namespaces]
        else:
            images = (not image_topic and image_topics(bag)) or [find_image_topic(bag, image_topic)]
        infos = dict.fromkeys(images, "")
        for topic in images:
            with suppress(Traffic3DError):  # a parameter may give the calibration, and the node says so if none does
                infos[topic] = find_info_topic(bag, topic, None)
        return {"cameras": infos, "odometry": "".join(BagOdometry(bag, None).topics)}


def _image_topic_in(bag: Bag, namespace: str, name: str) -> str:
    start, topics = f"/{namespace.strip('/')}/{name}", image_topics(bag)
    if len(found := [topic for topic in topics if f"/{topic.lstrip('/')}".startswith(start)]) == 1:
        return found[0]
    if name:
        return find_image_topic(bag, start)
    raise Traffic3DError(f"{bag.path} has {len(found)} image topics under {start}; it has {', '.join(topics)}")


if __name__ == "__main__":
    try:
        print(json.dumps(bag_topics(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])))
    except (Traffic3DError, OSError) as error:
        sys.exit(str(error))
