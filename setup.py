"""pip installs the core alone. colcon builds the whole package, from CMakeLists.txt."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["traffic3d_core*"]), "traffic3d_core.msg", "traffic3d_core.weights"],
    package_dir={"traffic3d_core.msg": "msg"},
)
