import pytest

from traffic3d_core import Traffic3DError
from traffic3d_core.evaluation.report import check_report_replaceable


def test_a_users_own_metrics_are_not_replaced(tmp_path):
    (tmp_path / "metrics.json").write_text('{"source": "my run", "settings": {"lr": 0.1}}')
    with pytest.raises(Traffic3DError, match="not a Traffic3D result"):
        check_report_replaceable(tmp_path)
