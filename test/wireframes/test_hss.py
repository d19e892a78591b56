import numpy as np
import pytest

from traffic3d_core.wireframes import Wireframe
from traffic3d_core.wireframes.evaluation.hss import score


def line(y, x=0.0):
    return Wireframe.certain(np.array([[x, y, 0], [x + 10, y, 0]], float), np.array([[0, 1]]))


def test_the_truth_scores_one_and_nothing_scores_zero(gable):
    assert score(gable.wireframe, gable.wireframe) == pytest.approx((1, 1, 1))
    assert score(None, gable.wireframe) == score(line(2), line(0)) == (0, 0, 0)


def test_a_line_slid_along_itself():
    iou = 9.6 / 10.4
    assert score(line(0, 0.4), line(0)) == pytest.approx((2 * iou / (1 + iou), 1, iou))


def test_vertices_are_matched_on_all_distances_before_the_radius():
    """The two that nearly coincide are not paired, since the sum is least the other way."""
    ours = Wireframe.certain(np.array([[0, 0, 0], [-3, 0.1, 0]]), np.array([[0, 1]]))
    theirs = Wireframe.certain(np.array([[-0.4, 0, 0], [3, 0.1, 0]]), np.array([[0, 1]]))
    assert score(ours, theirs).vertex_f1 == 0


@pytest.mark.parametrize(
    ("noise_m", "organisers"),
    [(0.1, (0.8799, 1.0, 0.7856)), (0.25, (0.7714, 1.0, 0.6278)), (0.4, (0.6698, 1.0, 0.5035))],
)
def test_it_agrees_with_the_organisers(noise_m, organisers):
    """As hoho2025 0.2.2 scored them, with both thresholds at 0.5."""
    vertices = np.array([(x, y, z) for x in (0, 12) for y, z in ((0, 5), (4, 8), (8, 5))], float)
    edges = np.array([[0, 1], [1, 2], [3, 4], [4, 5], [0, 3], [1, 4], [2, 5]])
    ours = Wireframe.certain(vertices + noise_m * np.sin(np.arange(18)).reshape(6, 3), edges[1:])
    assert score(ours, Wireframe.certain(vertices, edges)) == pytest.approx(organisers, abs=1e-3)
