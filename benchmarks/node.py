"""The live node's latency, frame loss and behaviour under overload. Keep it on loopback.

scripts/with-env python benchmarks/node.py latency IMAGE
"""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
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
from traffic3d_core.memory import keep_freed_memory
from traffic3d_ros.client import NODE_COMMAND, Client, running_node
from traffic3d_ros.messages import message_type, new

_FOV_DEG = 81.4
_STAMP = slice(4, 12)  # in a serialised message that begins with a header


def _stream_ms(rgb: Array, period_s: float) -> float:
    """With the same pauses between frames, in which caches go cold and cores sleep."""
    stream, camera, times = Stream(), Camera.from_fov(rgb.shape[1], rgb.shape[0], _FOV_DEG), []
    for _ in range(60):
        start_s = time.perf_counter()
        stream(rgb, camera, start_s)
        times.append(time.perf_counter() - start_s)
        time.sleep(max(0, period_s - times[-1]))
    return 1000 * float(np.median(times[10:]))


class _Camera:
    """Publishes one image again and again, and times the graphs that come back. Both stay serialised."""

    def __init__(self, client: Client, rgb: Array) -> None:
        self.client, self.sent, self.latencies_ms = client, 0, []
        self._message = bytearray(serialize_message(image_message(new, header_message(new, 0, "camera"), rgb)))
        client.node.create_subscription(
            message_type("traffic3d_ros/SceneGraph"), "traffic3d/scene_graph", self._on_graph, 10, raw=True
        )
        client.listen("/diagnostics", "diagnostic_msgs/DiagnosticArray")
        self._publisher = client.advertise("image", "sensor_msgs/Image")

    def _on_graph(self, data: bytes) -> None:
        self.latencies_ms.append((time.monotonic_ns() - np.frombuffer(data[_STAMP], "<u4") @ (10**9, 1)) / 1e6)

    def play(self, hz: float, seconds: float) -> None:
        def send() -> None:
            start_s = time.monotonic()
            for index in range(round(hz * seconds)):
                time.sleep(max(0, start_s + index / hz - time.monotonic()))
                self._message[_STAMP] = np.array(divmod(time.monotonic_ns(), 10**9), "<u4").tobytes()
                self._publisher.publish(bytes(self._message))
                self.sent += 1

        (thread := threading.Thread(target=send)).start()
        self.client.wait_for("the last frame", lambda: not thread.is_alive(), seconds + 60)

    def diagnostic(self, key: str) -> Any:
        self.client.latest.pop("/diagnostics", None)
        self.client.wait_for("diagnostics", lambda: "/diagnostics" in self.client.latest)
        return next(pair.value for pair in self.client.latest["/diagnostics"].status[0].values if pair.key == key)

    def memory_mb(self) -> float:
        return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.client.process.pid}/status").read_text())[0]) / 1024


@contextmanager
def _warm_camera(rgb: Array) -> Iterator[_Camera]:
    with running_node([*NODE_COMMAND, "-p", f"fov_deg:={_FOV_DEG}"]) as client:
        camera = _Camera(client, rgb)
        camera.play(10, 2)
        camera.diagnostic("backend")
        camera.latencies_ms.clear()
        yield camera


def main(test: Literal["latency", "loss", "overload"], image: Path, /, seconds: float = 20) -> None:
    """latency is at half a Stream's rate, loss at 1080p and 20 Hz, and overload at 120 Hz."""
    keep_freed_memory()
    rgb = cv2.resize(read_image(image), (1920, 1080) if test == "loss" else (1242, 375))
    own_ms = _stream_ms(rgb, 0)
    print(f"a Stream alone: {own_ms:.1f} ms, and {_stream_ms(rgb, own_ms / 500):.1f} ms at half its rate")
    with _warm_camera(rgb) as camera:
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
        now_mb = camera.memory_mb()
        print(f"memory: {now_mb:.0f} MB; {now_mb - after_a_minute_mb:+.1f} MB after the first minute")


if __name__ == "__main__":
    tyro.cli(main)
