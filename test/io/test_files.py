import pytest

from traffic3d_core import Traffic3DError
from traffic3d_core.io.files import claimed


def test_a_result_has_one_writer_at_a_time_and_a_claim_leaves_nothing(tmp_path):
    with claimed(tmp_path / "a/b/drive"), claimed(tmp_path / "a/b/other"):
        for _ in range(2):
            with pytest.raises(Traffic3DError, match="another run is writing"), claimed(tmp_path / "a/b/drive"):
                pass
    assert not list(tmp_path.iterdir())
