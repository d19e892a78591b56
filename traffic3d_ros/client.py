"""A camera and a listener for a node that runs in another process."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import rclpy
from rclpy.executors import SingleThreadedExecutor

from traffic3d_core import Traffic3DError
from traffic3d_core.io.messages.transforms import header_message
from traffic3d_ros.messages import message_type, new
from traffic3d_ros.transport import profile_variables

_PATIENCE_S = 30.0
NODE_COMMAND = (sys.executable, "-m", "traffic3d_ros.pipeline_node", "--ros-args", "-r", "__ns:={namespace}")
WORLD_COMMAND = (*NODE_COMMAND[:2], "traffic3d_ros.world_node", *NODE_COMMAND[3:])


class Client:
    """Talks to the node in `process` over DDS."""

    def __init__(self, process: subprocess.Popen[bytes], namespace: str, context: Any) -> None:
        self.process = process
        self.node = rclpy.create_node("client", namespace=namespace, context=context, use_global_arguments=False)
        self.latest: dict[str, Any] = {}
        """The last message on each topic that is listened to."""
        self.others: list[subprocess.Popen[bytes]] = []
        self._executor = SingleThreadedExecutor(context=context)
        self._executor.add_node(self.node)

    def start(self, command: Sequence[str], log: IO[bytes] | None = None) -> subprocess.Popen[bytes]:
        """One more process, which ends with the first. `{namespace}` in the command is replaced."""
        parts = [part.replace("{namespace}", self.node.get_namespace()) for part in command]
        self.others.append(subprocess.Popen(parts, stdout=log, stderr=log))
        return self.others[-1]

    def wait_for(
        self, what: str, is_done: Callable[[], object], patience_s: float = _PATIENCE_S, spin_s: float = 0.05
    ) -> None:
        """Spin until something holds."""
        deadline = time.monotonic() + patience_s
        while not is_done():
            if self.process.poll() is not None:
                raise Traffic3DError(f"the node ended with status {self.process.returncode} before {what}")
            if time.monotonic() > deadline:
                raise Traffic3DError(f"gave up waiting for {what} after {patience_s:.0f} s")
            self._executor.spin_once(timeout_sec=spin_s)

    def listen(self, topic: str, kind: str) -> None:
        """Keep `latest[topic]` up to date."""
        self.node.create_subscription(message_type(kind), topic, partial(self.latest.__setitem__, topic), 10)

    def advertise(self, topic: str, kind: str, qos: Any = 10) -> Any:
        """A publisher, once the node has subscribed to it."""
        publisher = self.node.create_publisher(message_type(kind), topic, qos)
        self.wait_for(f"a subscription to {topic}", publisher.get_subscription_count)
        return publisher

    def call(self, service: str, kind: Any, **request: Any) -> Any:
        """The answer of one of the node's services."""
        client = self.node.create_client(kind, f"traffic3d/{service}")
        self.wait_for(f"the service {service}", client.service_is_ready)
        answer = client.call_async(kind.Request(**request))
        self.wait_for(f"an answer from {service}", answer.done)
        return answer.result()

    def exchange(self, send: Callable[[], object], header: Any, topics: Sequence[str]) -> None:
        """Send a frame until its results are in on these topics. Discovery is not instant, so the first may be lost."""
        resend_at = 0.0

        def is_answered() -> bool:
            nonlocal resend_at
            if all(topic in self.latest and self.latest[topic].header == header for topic in topics):
                return True
            if time.monotonic() > resend_at:
                send()
                resend_at = time.monotonic() + 1
            return False

        self.wait_for("a result", is_answered)


def frame_header(index: int, frame_id: str = "camera_optical") -> Any:
    """The header of a 10 Hz camera's frame."""
    return header_message(new, 10**9 + index * 10**8, frame_id)


@contextmanager
def running_node(command: Sequence[str] = NODE_COMMAND, log: IO[bytes] | None = None) -> Iterator[Client]:
    """Start a node in a namespace of its own, which replaces `{namespace}` in the command, and stop it afterwards."""
    namespace, context = f"/run_{uuid.uuid4().hex[:8]}", rclpy.Context()
    os.environ.update(profile_variables())
    context.init(args=[])
    with subprocess.Popen(
        [part.replace("{namespace}", namespace) for part in command], stdout=log, stderr=log
    ) as process:
        others: list[subprocess.Popen[bytes]] = []
        try:
            client = Client(process, namespace, context)
            others = client.others
            yield client
            client.node.destroy_node()
        finally:
            for each in (process, *others):
                each.send_signal(signal.SIGINT)
            for each in others:
                each.wait()
            context.try_shutdown()
