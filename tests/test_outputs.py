"""No file is lost, none that may be shared says too much, and a damaged one gets a message."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import forked
import numpy as np
import pandas as pd
import pytest
from helpers import TRAIN, planted_table, quick, table_cohort, table_overrides
from wandb_files import read_run

from mlrl import api
from mlrl.cohort.fingerprints import fingerprints
from mlrl.evaluation.calibration import calibration_bins
from mlrl.files import locked


def shareable(folder):
    return {
        path.name
        for path in folder.rglob("*")
        if path.is_file() and path.stat().st_mode & 0o077 and path.stat().st_size
    }


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["train", "-m", "seed=0,1", "hydra.sweep.dir={}"], "summary.csv"),
        (["train", "-m", "seed=0,1", "hydra.sweep.dir={}"], "multirun.yaml"),
        (["train", "hydra.run.dir={}"], "predictions.parquet"),
        (["train", "hydra.run.dir={}"], "model/model.json"),
        (["train", "hydra.run.dir={}"], "report.html"),
        (["cohort", "out={}"], "samples.parquet"),
        (["predict", "run={run}", "out={}/mine.csv"], "mine.csv"),
        (["embed", "run={run}", "out={}"], "patients.parquet"),
        (["embed", "run={run}", "out={}"], "code_map.png"),
        (["explain", "run={run}", "out={}"], "codes.csv"),
        (["evaluate", "run={run}", "out={}"], "cohort.json"),
    ],
    ids=str,
)
def test_no_command_replaces_a_users_file(trained, planted_file, tmp_path, mlrl, command, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(planted_table(3).to_parquet() if path.suffix == ".parquet" else planted_file.read_bytes())
    before = path.read_bytes()
    data = table_overrides(path if name == "summary.csv" else planted_file)
    assert "would overwrite" in mlrl(
        *(part.format(tmp_path, run=trained().folder) for part in command), *data, fails=True
    )
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]
    assert path.read_bytes() == before


def test_a_command_replaces_its_own_files_unless_they_were_added_to(trained, planted_file, tmp_path, mlrl):
    data, run = table_overrides(planted_file), f"run={trained().folder}"
    commands = [
        ["cohort", *data, f"out={tmp_path}"],
        ["embed", run, *data, f"out={tmp_path}"],
        ["explain", run, *data, "sample=5", f"out={tmp_path}"],
        ["predict", run, *data, f"out={tmp_path}/risks.csv"],
    ]
    for command in commands * 2:
        assert "Wrote" in mlrl(*command)
    pd.read_csv(tmp_path / "risks.csv").assign(called="yes").to_csv(tmp_path / "risks.csv", index=False)
    assert "would overwrite" in mlrl(*commands[-1], fails=True)


def test_a_run_folder_is_safe_from_predict_and_a_users_files_from_its_report(trained, planted_file, tmp_path, mlrl):
    shutil.copytree(trained("lr").folder, tmp_path, dirs_exist_ok=True)
    for name in ("summary.csv", "splits.parquet", "report/performance.csv", "curves.csv"):
        assert name in mlrl(
            "predict", f"run={tmp_path}/model", *table_overrides(planted_file), f"out={tmp_path / name}", fails=True
        )
    (tmp_path / "report/.written").write_text("")
    assert "would overwrite" in mlrl("report", f"runs={tmp_path}", fails=True)


def test_evaluate_and_cohort_describe_no_handful_of_patients(trained, tmp_path, mlrl):
    table = planted_table(8, seed=2, prefix="new-")
    table.to_csv(tmp_path / "few.csv", index=False)
    data = table_overrides(tmp_path / "few.csv")
    assert "fewer than 11 patients" in mlrl(
        "evaluate", f"run={trained().folder}", *data, f"out={tmp_path}/out", fails=True
    )
    assert not (tmp_path / "out").exists()
    mlrl("cohort", *data, f"out={tmp_path}/out")
    table1 = json.loads((tmp_path / "out/cohort.json").read_text())["table1"]
    assert table1 == {"patients": 8, "visits": table["visit_id"].nunique()}


def test_a_run_tested_on_a_handful_of_patients_keeps_its_figures_private(tmp_path):
    planted_table(70).to_csv(tmp_path / "few.csv", index=False)
    run = api.train(*table_overrides(tmp_path / "few.csv"), *quick("mlp", 2), "logger=wandb", out=tmp_path / "run")
    (wandb_file,) = run.folder.glob("wandb/offline-run-*/*.wandb")
    assert read_run(wandb_file)[1] == []
    shutil.rmtree(run.folder / "wandb")
    assert shareable(run.folder) == {"cohort.json", "model.json", "weights.safetensors", ".written"}
    assert "Private: these figures" in (run.folder / "report.html").read_text()


def test_no_point_of_a_calibration_curve_is_a_handful_of_patients():
    rng = np.random.default_rng(0)
    patient = np.concatenate([np.zeros(200, int), np.arange(400)])
    probability = np.concatenate([rng.uniform(0.8, 0.9, 200), rng.uniform(0, 0.5, 400)])
    label = rng.random(600) < probability
    assert calibration_bins(label, probability)[2][-1] < 200
    assert calibration_bins(label, probability, patient)[2][-1] >= 210


def test_two_equal_sweeps_at_once_share_the_jobs(planted_file, tmp_path):
    command = [*TRAIN, "-m", *table_overrides(planted_file), *quick("mlp"), "seed=0,1,2", f"hydra.sweep.dir={tmp_path}"]
    with ThreadPoolExecutor() as pool:
        ended = list(pool.map(lambda _: forked.run(command, check=False), range(2)))
    assert [(process.returncode, process.stderr) for process in ended] == [(0, "")] * 2
    assert not list(tmp_path.rglob("failure.txt"))
    assert pd.read_csv(tmp_path / "summary.csv")["runs"].tolist() == [3]
    assert "multirun.yaml" not in shareable(tmp_path)


def test_a_job_that_another_process_holds_is_no_failure(planted_file, tmp_path, mlrl):
    command = ["train", "-m", *table_overrides(planted_file), *quick("lr"), f"hydra.sweep.dir={tmp_path}"]
    mlrl(*command)
    (result,) = tmp_path.glob("*/result.json")
    result.unlink()
    with locked(result.parent, wait=False):
        assert "Another process is still running" in mlrl(*command)
    assert not list(tmp_path.rglob("failure.txt"))


@pytest.mark.parametrize(
    ("name", "content", "command"),
    [
        ("curves.csv", "", "report runs"),
        ("curves.csv", "stage,epoch,train_loss\n", "report runs"),
        ("cohort.json", "{}", "report runs"),
        ("result.json", "{}", "report runs"),
        ("result.json", "[]", "train resume"),
        ("probes.csv", "", "report runs"),
        ("run.json", "{}", "train resume"),
        ("run.json", '{"identity": 1, "config": {}}', "probe runs"),
    ],
)
def test_a_damaged_run_file_is_named(trained, tmp_path, mlrl, name, content, command):
    shutil.copytree(trained("mlp").folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(content)
    assert f"{name} is missing or damaged" in mlrl(*f"{command}={tmp_path}".split(), fails=True)


def test_a_run_without_its_model_is_not_finished(trained, tmp_path, mlrl):
    shutil.copytree(trained("mlp").folder, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "model")
    assert "model/ is missing" in mlrl("train", f"resume={tmp_path}", fails=True)
    (tmp_path / "result.json").unlink()
    mlrl("train", f"resume={tmp_path}")
    assert (tmp_path / "model/model.json").read_bytes() == (trained("mlp").folder / "model/model.json").read_bytes()


def test_swapping_two_numeric_columns_changes_the_fingerprint(tmp_path):
    table = planted_table(30).assign(a=lambda frame: frame.index % 7, b=lambda frame: (frame.index + 3) % 7)
    first, swapped = (
        fingerprints(table_cohort(tmp_path, frame, "data.columns.encounter=[a,b]"))["inputs_fingerprint"]
        for frame in (table, table.rename(columns={"a": "b", "b": "a"}))
    )
    assert first != swapped
    assert first[:16] == swapped[:16]  # which is all that format 1 kept, and its runs are still checked against


@pytest.mark.parametrize(
    ("fault", "encoding"),
    [('1,1,2020-01-01,2020-01-02,"4280\n', "cp1252"), ("1,1,1,1,1,1,1\n", "utf-8"), ("1,1,1,1,1,1,1\n", "cp1252")],
)
def test_a_refusal_in_the_middle_of_a_large_file_exits_with_1(tmp_path, fault, encoding):
    rows = "1,1,2020-01-01,2020-01-02,4280\n" * 200_000
    (tmp_path / "large.csv").write_text(
        f'patient_id,visit_id,admitted,discharged,code\n{rows}  \n{fault}1,1,1,1,1"\n{rows * 4}'
    )
    command = [
        sys.executable,
        "-c",
        "from mlrl.cli import main; main()",
        "cohort",
        *table_overrides(tmp_path / "large.csv"),
    ]
    for _ in range(3):
        ended = subprocess.run([*command, f"data.encoding={encoding}"], capture_output=True, text=True)
        assert (ended.returncode, ended.stderr[:6]) == (1, "Error:")


@pytest.mark.filterwarnings("ignore:.*flock")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_will_do(planted_file, tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert api.train(*table_overrides(planted_file), *quick("lr"), out=tmp_path).result["test"]["auroc"] > 0.85


def test_only_train_runs_a_sweep(mlrl):
    assert "Only train runs a sweep" in mlrl("predict", "-m", "run=a,b", "out=risks.csv", fails=True)
