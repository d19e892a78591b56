"""The tables of docs/node.md and docs/world.md, from the code. `python -m traffic3d_ros.reference` prints them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields

from traffic3d_core import PipelineConfig, WorldConfig
from traffic3d_core.io.messages.outputs import OUTPUTS, Output
from traffic3d_core.io.messages.world import WORLD_OUTPUTS, WORLD_TOPICS
from traffic3d_ros.pipeline_node import FIXED
from traffic3d_ros.settings import NodeSettings
from traffic3d_ros.world_settings import WorldSettings


def _topics(folder: str, outputs: Mapping[str, Output]) -> str:
    return "".join(f"| `{folder}/{name}` | `{each.kind}` | {each.description} |\n" for name, each in outputs.items())


def _parameters(*kinds: type) -> str:
    return "".join(
        f"| `{f.name}`{' *' * (f.name in FIXED)} | {'' if f.default in (None, '', ()) else f'`{f.default}`'} "
        f"| {f.metadata['description']} |\n"
        for kind in kinds
        for f in fields(kind)
    )


def tables() -> tuple[str, str]:
    """The rows of the pipeline node's publications, and those of its parameters."""
    return _topics("~", OUTPUTS), _parameters(NodeSettings, PipelineConfig)


def world_tables() -> tuple[str, str]:
    """The same for the world's node."""
    return _topics(f"/{WORLD_TOPICS}", WORLD_OUTPUTS), _parameters(WorldSettings, WorldConfig)


if __name__ == "__main__":
    print(*tables(), *world_tables(), sep="\n")
