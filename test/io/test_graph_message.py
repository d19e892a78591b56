import pytest

from traffic3d_core import Pipeline, Stream
from traffic3d_core.io.bags.types import new, serialize
from traffic3d_core.io.messages.graph import graph_message, node_message
from traffic3d_core.io.messages.transforms import header_message, vector


def field_by_field(header, scene):
    ground = scene.ground and {
        "has_ground": True,
        "ground_normal": vector(new, scene.ground.normal),
        "ground_height": scene.ground.height,
    }
    nodes = [node_message(new, node) for node in scene.nodes]
    edges = [new("traffic3d_ros/SceneEdge", **edge._asdict()) for edge in scene.edges]
    return new("traffic3d_ros/SceneGraph", header=header, nodes=nodes, edges=edges, metric=True, **(ground or {}))


@pytest.fixture(scope="module")
def scenes(shot, camera):
    return Stream()(shot.rgb, camera, 1.0), Pipeline()(0 * shot.rgb, camera)


@pytest.mark.parametrize("frame_id", ["", "a", "abc", "abcd", "abcdefg", "caméra"])
def test_the_bytes_are_those_of_the_general_serialiser_at_any_alignment(scenes, frame_id):
    header = header_message(new, 1_500_000_000, frame_id)
    assert scenes[0].nodes[0].velocity and not scenes[1].nodes
    for scene in scenes:
        assert serialize(graph_message(new, header, scene)) == serialize(field_by_field(header, scene))
