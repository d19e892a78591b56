"""Make or update the development environment, and print its folder. `with-env` calls this.

It runs before anything is installed, so it uses the standard library alone.
"""

from __future__ import annotations

import configparser
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCED_ROS = os.environ.get("ROS_DISTRO") if os.environ.get("AMENT_PREFIX_PATH") else None
HOME = ROOT / ".environment" / f"{SOURCED_ROS or 'wheels'}-python{sys.version_info[0]}.{sys.version_info[1]}"
VENV = HOME / "venv"
LINKED = ("traffic3d_core", "traffic3d_ros", "launch", "config")
QUICK_BUILD = ROOT / "scripts/quick_build.cmake"
PINS = [ROOT / "requirements/development.txt", *([] if SOURCED_ROS else [ROOT / "requirements/ros-wheels.txt"])]


def shell(script: str) -> None:
    """Run bash in the environment's folder, and keep its output for a failure."""
    script = f"exec 2>&1\nunset PYTHONDONTWRITEBYTECODE\n{script}"  # the build starts the same generators many times
    subprocess.run(["bash", "-ec", script], cwd=HOME, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True)


def when_changed(name: str, inputs: list[object], action: Callable[[], None]) -> None:
    """Do a step, unless it last finished with the same inputs."""
    stamp, digest = HOME / f"{name}.done", hashlib.sha256(repr([ROOT, inputs]).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"traffic3d: setting up the {name} in {HOME}", file=sys.stderr)
        stamp.unlink(missing_ok=True)
        action()
        stamp.write_text(digest)


def make_venv() -> None:
    """An empty virtual environment, which sees a sourced ROS 2's Python packages."""
    options = ["--system-site-packages"] if SOURCED_ROS else []
    shell(shlex.join([sys.executable, "-m", "venv", "--clear", *options, str(VENV)]))


def install_dependencies() -> None:
    """All the pinned packages."""
    print("traffic3d: the first time, this downloads about 3 GB, most of it torch", file=sys.stderr)
    pip_install(*(f"--requirement={pin}" for pin in PINS))


def install_build_dependencies() -> None:
    """Of the pinned packages, those that build the nodes."""
    lists = [f"--requirement={path}" for path in (ROOT / "requirements/build.in", *PINS[1:])]
    pip_install(f"--constraint={PINS[0]}", *lists, "numpy")


def install_core_dependencies() -> None:
    """Of the pinned packages, those that run the nodes."""
    (settings := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    pip_install(f"--constraint={PINS[0]}", *settings["options"]["install_requires"].split())


def pip_install(*arguments: str) -> None:
    """Into the virtual environment. Most modules are never imported, so each is compiled only if it is."""
    shell(shlex.join(["venv/bin/python", "-m", "pip", "install", "--quiet", "--no-compile", *arguments]))


def build_package() -> None:
    """Build with colcon. The install links to the sources, so an edit needs no new build."""
    # The wheels' CMake files name include folders on the machine that built them.
    for path in VENV.glob("share/**/*.cmake"):
        path.write_text(re.sub(r'"/opt/python/[^"]*"', '""', path.read_text()))
    for folder in ("source", "build", "install"):
        shutil.rmtree(HOME / folder, ignore_errors=True)
    # CMake refuses NumPy's headers if they lie inside the package's own folder, as this environment does.
    (HOME / "source").mkdir()
    for name in ("CMakeLists.txt", "package.xml", "msg", "scripts", *LINKED):
        (HOME / "source" / name).symlink_to(ROOT / name)
    search_paths = {"PATH": VENV / "bin"}
    if not SOURCED_ROS:
        search_paths |= {"AMENT_PREFIX_PATH": VENV, "CMAKE_PREFIX_PATH": VENV, "LD_LIBRARY_PATH": VENV / "lib"}
    exports = "".join(
        f"export {name}={shlex.quote(str(path))}${{{name}:+:${name}}}\n" for name, path in search_paths.items()
    )
    packages = [HOME / "source", *([] if SOURCED_ROS else (ROOT / "scripts/stand_ins").iterdir())]
    build = ["python", "-m", "colcon", "build", "--symlink-install", "--merge-install", "--paths", *map(str, packages)]
    cmake = ["--cmake-args", "-Wno-dev", "--no-warn-unused-cli", f"-DPython3_EXECUTABLE={VENV}/bin/python"]
    if not SOURCED_ROS:
        cmake.append(f"-DCMAKE_PROJECT_INCLUDE={QUICK_BUILD}")
    shell(exports + shlex.join(build + cmake))
    (HOME / "activate.sh").write_text(f"{exports}source {shlex.quote(str(HOME / 'install/local_setup.bash'))}\n")


def main() -> None:
    """Bring each part up to date."""
    if not (3, 10) <= sys.version_info < (3, 15):  # ONNX Runtime and ROS 2 have no later build
        sys.exit(f"traffic3d: needs Python 3.10 to 3.14, and {sys.executable} is {sys.version.split()[0]}: set $PYTHON")
    HOME.mkdir(parents=True, exist_ok=True)
    pins: list[object] = [sys.version, *(pin.read_text() for pin in PINS)]
    definitions = [ROOT / "CMakeLists.txt", ROOT / "package.xml", QUICK_BUILD, *sorted(ROOT.glob("msg/**/*.msg"))]
    linked = sorted(path for folder in LINKED for path in (ROOT / folder).rglob("*") if "__pycache__" not in path.parts)
    package = [pins, linked, *(path.read_text() for path in definitions)]
    with (HOME / "lock").open("w") as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            when_changed("interpreter", [sys.version], make_venv)
            when_changed("build-dependencies", pins, install_build_dependencies)
            if "--no-extras" in sys.argv:
                rest = pool.submit(when_changed, "core-dependencies", pins, install_core_dependencies)
            else:
                rest = pool.submit(when_changed, "dependencies", pins, install_dependencies)
            when_changed("package", package, build_package)  # it reads no package that the rest adds
            rest.result()
        except subprocess.CalledProcessError as error:
            print(error.stdout.decode(errors="replace"), file=sys.stderr)
            sys.exit(
                "traffic3d: set-up failed, as shown above. It needs Python's venv and headers, make and a C++ compiler"
            )
    print(HOME)


if __name__ == "__main__":
    main()
