import re
from dataclasses import fields
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["usage.md", "tracking.md"])
def test_the_python_example_runs(image_file, monkeypatch, page):
    monkeypatch.chdir(image_file.parent)
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    exec(example, names := {})
    assert 5 < names["cars"][0].center[2] < 60


def test_the_parameter_table_is_the_one_that_the_settings_give():
    pytest.importorskip("rclpy")
    from traffic3d_core import PipelineConfig
    from traffic3d_ros.pipeline_node import FIXED
    from traffic3d_ros.settings import NodeSettings

    rows = [
        f"| `{f.name}`{' *' * (f.name in FIXED)} | {'' if f.default in (None, '', ()) else f'`{f.default}`'} "
        f"| {f.metadata['description']} |\n"
        for f in (*fields(NodeSettings), *fields(PipelineConfig))
    ]
    assert "".join(rows) in (DOCS / "node.md").read_text(), "docs/node.md should have:\n" + "".join(rows)
