"""Two local Ray workers, against one process."""

import json
import os
import shutil
import signal

import pytest

pytest.importorskip("ray")

from traffic3d_core import PipelineConfig
from traffic3d_core.cli.main import main
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.offline.bag_to_bag import BagToBag
from traffic3d_core.offline.fleet import Cluster, on_ray
from traffic3d_core.offline.results import make_jobs


@pytest.fixture
def fleet(drive_bag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [shutil.copytree(drive_bag, tmp_path / "fleet" / name) for name in ("a", "b")]


def test_a_killed_worker_and_a_bad_bag_cost_no_result(fleet, tmp_path):
    main(["run", "fleet", "--out", "alone", "--device", "cpu"])
    (bad := tmp_path / "bad.mcap").write_text("not a bag")

    def die_once_in_mid_bag(job, advance):
        def die(total):
            if job.bag.name == "a" and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)

        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
        return BagToBag()(job, die)

    jobs = make_jobs([bad, *fleet], tmp_path / "spread", CameraOptions(), PipelineConfig(device="cpu"), False)
    errors = {job.bag.name: outcome.error for job, outcome in on_ray(die_once_in_mid_bag, jobs, Cluster(workers=2))}
    assert (tmp_path / "died").exists()
    assert [name for name, error in errors.items() if error] == ["bad.mcap"]
    for name in ("a_traffic3d/a_traffic3d.mcap", "b_traffic3d/b_traffic3d.mcap"):
        assert (tmp_path / "spread" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()


def test_eval_on_workers_skips_what_is_finished_and_gives_the_same_figures(fleet, tmp_path, capfd):
    main(["eval", "bag", "fleet", "--out", "alone", "--device", "cpu"])
    shutil.copytree("alone/a_traffic3d", "spread/a_traffic3d")
    main(["eval", "bag", "fleet", "--out", "spread", "--device", "cpu", "--workers", "2"])
    assert capfd.readouterr().out.count("already done") == 1
    alone, spread = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("alone", "spread"))
    assert alone["frames"] == 8
    assert spread["metrics"] == alone["metrics"]
