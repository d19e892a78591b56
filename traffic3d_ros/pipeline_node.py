"""The node: camera topics in, scenes out."""

from __future__ import annotations

import gc
import logging
import sys
import traceback
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.node import Node
from rclpy.parameter import Parameter

from traffic3d_core import PipelineConfig, Traffic3DError, WorldConfig
from traffic3d_core.memory import keep_freed_memory
from traffic3d_core.pipeline import FIXED_SETTINGS
from traffic3d_ros.diagnostics import ERROR, WARN, Diagnostics, Problem
from traffic3d_ros.parameters import changed, declare
from traffic3d_ros.process import ros_process, spin
from traffic3d_ros.processing import Processing
from traffic3d_ros.settings import NodeSettings
from traffic3d_ros.world_settings import WorldSettings

FIXED = (*FIXED_SETTINGS, "view_frame", "autostart")
"""The parameters that a configured node keeps."""
_WATCH_PERIOD_S = 0.1


class PipelineNode(LifecycleNode):
    """Configuring builds everything, activating subscribes, and cleaning up undoes it all."""

    def __init__(self) -> None:
        super().__init__("traffic3d")
        logging.getLogger("traffic3d_core").addHandler(_ToRos(self))
        self.settings, self._config = declare(
            self, NodeSettings, PipelineConfig, fixed=FIXED, others=(WorldSettings, WorldConfig)
        )
        self.add_on_set_parameters_callback(self._on_parameters)
        self.failure = ""
        """Why configuring last failed."""
        self._processing: Processing | None = None
        self._is_active = False
        self._diagnostics = Diagnostics(self, "pipeline")
        # On the steady clock, because simulated time stands still until a bag plays.
        self.create_timer(_WATCH_PERIOD_S, self._watch, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def on_configure(self, _: Any) -> TransitionCallbackReturn:
        try:
            self._processing, self.failure = Processing(self, self.settings, self._config), ""
        except Exception as error:  # rclpy would swallow it
            self.failure = str(error) if isinstance(error, Traffic3DError | OSError) else traceback.format_exc()
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, _: Any) -> TransitionCallbackReturn:
        assert self._processing is not None
        inputs, backend = self._processing.inputs, self._processing.pipeline.networks.backend
        try:
            inputs.open()
        except Exception:  # as above
            self.get_logger().error(f"cannot activate: {traceback.format_exc()}")
            inputs.close()
            return TransitionCallbackReturn.FAILURE
        self._is_active, kind = True, "rectified" if inputs.options.rectified else "raw"
        self.get_logger().info(f"ready: {kind} images from {inputs.image_topic}, with {backend}")
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, _: Any) -> TransitionCallbackReturn:
        if self._processing and self._is_active:
            self._processing.inputs.close()
            self.get_logger().info(f"stopped; {self._processing.inputs.worker.dropped} frames gave way to newer ones")
        self._is_active = False
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        if self._processing:
            self._processing.outputs.destroy()
        self._processing = None
        gc.collect()  # its callbacks make a cycle, which would hold the networks and their threads for a long time
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _LifecycleNodeMixin__change_state(self, transition_id: int) -> TransitionCallbackReturn:
        """rclpy raises for a transition that the state does not allow, and whoever asked would wait for ever."""
        try:
            return super()._LifecycleNodeMixin__change_state(transition_id)
        except RuntimeError as error:
            self.get_logger().error(f"refused a lifecycle transition: {error}")
            return TransitionCallbackReturn.FAILURE

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        values = {parameter.name: parameter.value for parameter in parameters}
        try:
            settings, config = changed(self.settings, values), changed(self._config, values)
            if self._processing:
                before, after = vars(self.settings) | vars(self._config), vars(settings) | vars(config)
                if fixed := [name for name in FIXED if before[name] != after[name]]:
                    raise Traffic3DError(f"{fixed[0]} can be set only at start-up, or after a lifecycle cleanup")
                self._processing.change(settings, config)
        except (Traffic3DError, OSError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings, self._config = settings, config
        return SetParametersResult(successful=True)

    def _watch(self) -> None:
        """Follow the publishers, and say what is wrong."""
        if self._processing and self._is_active:
            self._processing.inputs.follow()
            problems = self._diagnostics.excusing_stopped_time(self._processing.problems())
        elif self.failure:
            problems = [Problem(ERROR, f"cannot configure: {self.failure}")]
        else:
            problems = [Problem(WARN, f"not active: waiting to be {'activated' if self._processing else 'configured'}")]
        if self._diagnostics.is_due(problems):
            values = self._processing.values() if self._processing else {}
            self._diagnostics.publish(problems, "running", self.resolve_topic_name("image"), values)


class _ToRos(logging.Handler):
    """The core's warnings, in the node's log."""

    def __init__(self, node: Node) -> None:
        super().__init__(logging.WARNING)
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.warning(record.getMessage())


def main() -> None:
    """Run until SIGINT or SIGTERM."""
    keep_freed_memory()
    with ros_process("pipeline_node") as stop:
        node = PipelineNode()
        if node.settings.autostart:
            if node.trigger_configure() != TransitionCallbackReturn.SUCCESS:
                raise Traffic3DError(node.failure)
            if node.trigger_activate() != TransitionCallbackReturn.SUCCESS:
                sys.exit(1)
        spin(node, stop)
        node.on_cleanup(None)
        node.destroy_node()


if __name__ == "__main__":
    main()
