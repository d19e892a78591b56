"""What differs between users' machines, and what a long-lived node must not pile up."""

import builtins
import gc
import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from traffic3d_core import Pipeline, Traffic3DError
from traffic3d_core.inference import devices
from traffic3d_ros import transport
from traffic3d_ros.bag_topics import bag_topics


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize(("free_mb", "segment_mb"), [(64, 4), (4096, 16)])
def test_a_rigs_processes_fit_in_the_shared_memory(monkeypatch, is_local, free_mb, segment_mb):
    monkeypatch.setattr(os, "environ", {"ROS_LOCALHOST_ONLY": str(int(is_local))})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_mb * 2**20))
    (path,) = set(transport.profile_variables().values())
    profile = ElementTree.parse(path)
    assert int(profile.findtext(".//{*}segment_size")) == segment_mb * 2**20
    assert ("UDPv4" in [kind.text for kind in profile.iterfind(".//{*}type")]) != is_local


def test_a_package_built_for_another_numpy_does_not_stop_the_fall_back_to_the_cpu(monkeypatch, caplog):
    def broken(name, *arguments, real=builtins.__import__, **options):
        if name == "torch":
            raise ValueError("numpy.dtype size changed")
        return real(name, *arguments, **options)

    monkeypatch.setattr(devices, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(builtins, "__import__", broken)
    assert "CPU" in Pipeline().networks.backend
    assert "numpy.dtype size changed" in caplog.text


def test_the_launch_file_learns_a_bags_topics_from_another_process(drive_bag):
    expected = {"cameras": {"/camera/image_raw": "/camera/camera_info"}, "odometry": "/odom"}
    assert bag_topics(drive_bag, "", []) == bag_topics(drive_bag, "image_raw", ["camera"]) == expected
    with pytest.raises(Traffic3DError, match="0 image topics under /rear/; it has /camera/image_raw"):
        bag_topics(drive_bag, "", ["rear"])
    assert "traffic3d_core" not in (Path(__file__).parents[2] / "launch/pipeline.launch.py").read_text()
    code = "import sys, traffic3d_ros.transport; assert 'traffic3d_core' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_cleaning_up_lets_go_of_the_networks():
    rclpy = pytest.importorskip("rclpy")
    from traffic3d_ros.pipeline_node import PipelineNode

    rclpy.init(args=["--ros-args", "-p", "device:=cpu"])
    gc.disable()  # or a chance collection would hide the fault
    try:
        node = PipelineNode()
        node.trigger_configure()
        node.trigger_activate()
        processing = weakref.ref(node._processing)
        node.trigger_deactivate()
        node.trigger_cleanup()
        assert processing() is None
        node.destroy_node()
    finally:
        gc.enable()
        rclpy.shutdown()
