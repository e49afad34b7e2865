"""An ensemble's members, fitted side by side."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import pandas as pd
import pytest
from helpers import TRAIN, quick, table_overrides

from mlrl import api
from mlrl.errors import MlrlError
from mlrl.training.workers import as_finished

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")


def refuse():
    raise MlrlError("too few patients")


@pytest.mark.parametrize(
    ("job", "kind", "message"),
    [
        (refuse, MlrlError, "too few patients"),
        (lambda: 1 / 0, RuntimeError, "ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), MlrlError, "fitted second was killed"),
    ],
)
def test_a_failure_is_raised_and_ends_the_other_workers(tmp_path, job, kind, message):
    def slow():
        time.sleep(0.5)
        (tmp_path / "late").touch()

    with pytest.raises(kind, match=message), closing(as_finished({"first": slow, "second": job}, 2)) as names:
        list(names)
    time.sleep(0.6)
    assert not (tmp_path / "late").exists()


def test_every_job_runs_once(tmp_path):
    jobs = {name: partial(os.mkdir, tmp_path / name) for name in "abcde"}
    assert sorted(as_finished(jobs, 2)) == sorted(path.name for path in tmp_path.iterdir()) == list("abcde")


def test_workers_end_with_a_killed_run_which_resumes_to_the_result_of_one_process(trained, planted_file, tmp_path):
    command = [*TRAIN, *table_overrides(planted_file), *quick("ensemble"), f"hydra.run.dir={tmp_path}"]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, stdout=subprocess.PIPE) as process:
        while len(list(tmp_path.glob("checkpoints/member-*/checkpoints/last.ckpt"))) < 2:
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
        process.communicate(timeout=20)  # the workers hold the pipe open for as long as they live
    assert not list(tmp_path.glob("checkpoints/member-1-*"))
    pd.testing.assert_frame_equal(api.train(f"resume={tmp_path}").predictions, trained("ensemble").predictions)
