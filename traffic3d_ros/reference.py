"""The tables of docs/node.md, from the code. `python -m traffic3d_ros.reference` prints them."""

from __future__ import annotations

from dataclasses import fields

from traffic3d_core import PipelineConfig
from traffic3d_core.io.messages.outputs import OUTPUTS
from traffic3d_ros.pipeline_node import FIXED
from traffic3d_ros.settings import NodeSettings


def tables() -> tuple[str, str]:
    """The rows of the publications, and those of the parameters."""
    topics = (f"| `~/{name}` | `{output.kind}` | {output.description} |\n" for name, output in OUTPUTS.items())
    parameters = (
        f"| `{f.name}`{' *' * (f.name in FIXED)} | {'' if f.default in (None, '', ()) else f'`{f.default}`'} "
        f"| {f.metadata['description']} |\n"
        for f in (*fields(NodeSettings), *fields(PipelineConfig))
    )
    return "".join(topics), "".join(parameters)


if __name__ == "__main__":
    print(*tables(), sep="\n")
