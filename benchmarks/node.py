"""The live node's latency, frame loss and behaviour under overload. Keep it on loopback.

scripts/with-env python benchmarks/node.py latency IMAGE
"""

from __future__ import annotations

import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import tyro
from rclpy.serialization import serialize_message

from traffic3d_core import Camera, Stream
from traffic3d_core.arrays import Array
from traffic3d_core.io.images import read_image
from traffic3d_core.io.messages.camera import image_message
from traffic3d_core.io.messages.transforms import header_message
from traffic3d_core.io.messages.world import WORLD_OUTPUTS, WORLD_TOPICS
from traffic3d_core.memory import keep_freed_memory
from traffic3d_ros.client import NODE_COMMAND, WORLD_COMMAND, Client, running_node
from traffic3d_ros.messages import message_type, new

_FOV_DEG = 81.4
_STAMP = slice(4, 12)  # in a serialised message that begins with a header


def _stream_ms(images: list[Array], period_s: float) -> float:
    """With the same pauses between frames, in which caches go cold and cores sleep."""
    stream, camera, times = Stream(), Camera.from_fov(images[0].shape[1], len(images[0]), _FOV_DEG), []
    for rgb in islice(cycle(images), 60):
        start_s = time.perf_counter()
        stream(rgb, camera, start_s)
        times.append(time.perf_counter() - start_s)
        time.sleep(max(0, period_s - times[-1]))
    return 1000 * float(np.median(times[10:]))


class _Camera:
    """Publishes its images again and again, and times the graphs that come back. Both stay serialised."""

    def __init__(self, client: Client, *images: Array) -> None:
        self.client, self.sent, self.latencies_ms = client, 0, []
        self.from_world = Counter[str]()
        header = header_message(new, 0, "camera")
        self._messages = [bytearray(serialize_message(image_message(new, header, rgb))) for rgb in images]
        client.node.create_subscription(
            message_type("traffic3d_ros/SceneGraph"), "traffic3d/scene_graph", self._on_graph, 10, raw=True
        )
        self._diagnostics: dict[str, str] = {}
        kind = message_type("diagnostic_msgs/DiagnosticArray")
        client.node.create_subscription(kind, "/diagnostics", self._on_diagnostics, 10)
        self._publisher = client.advertise("image", "sensor_msgs/Image")

    def _on_graph(self, data: bytes) -> None:
        self.latencies_ms.append((time.monotonic_ns() - np.frombuffer(data[_STAMP], "<u4") @ (10**9, 1)) / 1e6)

    def _on_diagnostics(self, message: Any) -> None:
        self._diagnostics |= {pair.key: pair.value for pair in message.status[0].values}

    def play(self, hz: float, seconds: float) -> None:
        def send() -> None:
            start_s = time.monotonic()
            for index in range(round(hz * seconds)):
                time.sleep(max(0, start_s + index / hz - time.monotonic()))
                message = self._messages[self.sent % len(self._messages)]
                message[_STAMP] = np.array(divmod(time.monotonic_ns(), 10**9), "<u4").tobytes()
                self._publisher.publish(bytes(message))
                self.sent += 1

        (thread := threading.Thread(target=send)).start()
        self.client.wait_for("the last frame", lambda: not thread.is_alive(), seconds + 60)

    def diagnostic(self, key: str) -> Any:
        self._diagnostics.pop(key, None)
        self.client.wait_for("diagnostics", lambda: key in self._diagnostics)
        return self._diagnostics[key]

    def memory_mb(self) -> Array:
        """Of the node, and then of the world's."""
        states = [Path(f"/proc/{each.pid}/status").read_text() for each in (self.client.process, *self.client.others)]
        return np.array([int(re.findall(r"VmRSS:\s*(\d+)", state)[0]) / 1024 for state in states])

    def add_world(self) -> None:
        """Start its node, and count what comes on its topics, so that they are all built."""
        self.client.start(WORLD_COMMAND)
        for name in ("scene_graph", "detections", "markers", "grid", "map"):
            kind, topic = message_type(WORLD_OUTPUTS[name].kind), f"{WORLD_TOPICS}/{name}"
            self.client.node.create_subscription(kind, topic, partial(self._on_world, name), 10, raw=True)

    def _on_world(self, name: str, _: bytes) -> None:
        self.from_world[name] += 1


@contextmanager
def _warm_camera(images: list[Array], world: bool) -> Iterator[_Camera]:
    mounted = ["-p", "mount_pose:=[0.0, 0.0, 0.0]"] * world
    with running_node([*NODE_COMMAND, "-p", f"fov_deg:={_FOV_DEG}", *mounted]) as client:
        camera = _Camera(client, *images)
        if world:
            camera.add_world()
        camera.play(10, 2)
        camera.diagnostic("backend")
        camera.latencies_ms.clear()
        camera.from_world.clear()
        yield camera


def main(
    test: Literal["latency", "loss", "overload"], image: Path, /, seconds: float = 20, world: bool = False
) -> None:
    """latency is at half a Stream's rate, loss at 1080p and 20 Hz, and overload at 120 Hz.

    Args:
        test: Which of those.
        image: An image, or a folder of a drive's frames, which is played in a loop.
        seconds: How long to play.
        world: Also run the world's node.
    """
    keep_freed_memory()
    paths = sorted(image.iterdir()) if image.is_dir() else [image]
    images = [cv2.resize(read_image(path), (1920, 1080) if test == "loss" else (1242, 375)) for path in paths]
    own_ms = _stream_ms(images, 0)
    print(f"a Stream alone: {own_ms:.1f} ms, and {_stream_ms(images, own_ms / 500):.1f} ms at half its rate")
    with _warm_camera(images, world) as camera:
        sent, received = camera.sent, int(camera.diagnostic("frames_received"))
        hz = {"latency": 500 / own_ms, "loss": 20, "overload": 120}[test]
        camera.play(hz, min(seconds, 60))
        after_a_minute_mb = camera.memory_mb()
        camera.play(hz, max(seconds - 60, 0))
        camera.diagnostic("backend")
        received = int(camera.diagnostic("frames_received")) - received
        print(f"sent {camera.sent - sent}; the node received {received}, and answered {len(camera.latencies_ms)}")
        print(
            "image published to graph received: median {:.1f} ms, 99th percentile {:.1f} ms".format(
                *np.percentile(camera.latencies_ms, (50, 99))
            )
        )
        for name, now_mb, then_mb in zip(("node", "world"), camera.memory_mb(), after_a_minute_mb, strict=False):
            print(f"the {name}'s memory: {now_mb:.0f} MB; {now_mb - then_mb:+.1f} MB after the first minute")
        if world:
            print(f"messages from the world: {dict(camera.from_world)}")


if __name__ == "__main__":
    tyro.cli(main)
