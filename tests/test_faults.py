"""Interruption, full disks, damaged files, an unreachable W&B server, and privacy."""

import contextlib
import errno
import json
import os
import pathlib
import random
import resource
import shutil
import signal
import socket
import subprocess
import time

import filelock
import forked
import pandas as pd
import pytest
from helpers import TRAIN, interrupt, planted_table, quick, table_overrides

from mlrl import api

KILLS = int(os.environ.get("MLRL_KILLS", "3"))
SIGNALS = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGKILL]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kill", range(KILLS))
def test_a_killed_run_resumes_to_the_unbroken_runs_predictions(kill, planted_file, tmp_path, mlrl):
    model, rng = ["mlrl", "med2vec", "deep_patient"][kill % 3], random.Random(kill)
    overrides = [*table_overrides(planted_file), *quick(model, 4), "optimizer.batch_size=20"]
    unbroken, folder = api.train(*overrides, out=tmp_path / "unbroken"), tmp_path / "killed"
    with forked.start([*TRAIN, *overrides, f"hydra.run.dir={folder}"], stdout=subprocess.DEVNULL) as process:
        while not (folder / "run.json").exists():
            assert process.poll() is None
            time.sleep(0.005)
        time.sleep(rng.uniform(0, unbroken.result["training_seconds"]))
        process.send_signal(SIGNALS[kill % 4])
    assert process.returncode != 0 or (folder / "result.json").exists()
    mlrl("train", f"resume={folder}")
    assert pd.read_parquet(folder / "predictions.parquet").equals(
        pd.read_parquet(unbroken.folder / "predictions.parquet")
    )
    assert (folder / "curves.csv").read_text() == (unbroken.folder / "curves.csv").read_text()


@pytest.mark.parametrize(
    ("model", "epochs"), [("deep_patient", 3), ("deep_patient", 6), ("med2vec", 1), ("mlrl_plus", 2), ("mlrl", 6)]
)
def test_resuming_within_and_between_stages(trained, planted_file, tmp_path, monkeypatch, model, epochs):
    expected = trained(model).folder
    interrupt(monkeypatch, [*table_overrides(planted_file), *quick(model)], tmp_path, epochs)
    api.train(f"resume={tmp_path}", "trainer=cpu")
    assert (
        contents(tmp_path / "model")[tmp_path / "model/weights.safetensors"]
        == (expected / "model/weights.safetensors").read_bytes()
    )


def test_resuming_refuses_changed_data_other_settings_and_a_damaged_checkpoint(tmp_path, monkeypatch, mlrl):
    table, path, folder = planted_table(200), tmp_path / "visits.csv", tmp_path / "run"
    table.to_csv(path, index=False)
    overrides = [*table_overrides(path), *quick("mlp")]
    interrupt(monkeypatch, overrides, folder, 1)
    before = contents(folder)
    assert "seed=0, not 1" in mlrl("train", *overrides, "seed=1", f"resume={folder}", fails=True)
    assert "other settings than this experiment" in mlrl("train", "experiment=paper", f"resume={folder}", fails=True)
    table.assign(code=table["code"].mask(table.index == 5, "9999")).to_csv(path, index=False)
    assert "data has changed" in mlrl("train", f"resume={folder}", fails=True)
    assert contents(folder) == before
    table.to_csv(path, index=False)
    checkpoint = folder / "checkpoints/last.ckpt"
    middle = len(before[checkpoint]) // 2
    for damaged in (
        before[checkpoint][:middle],
        before[checkpoint][:middle] + bytes(300) + before[checkpoint][middle + 300 :],
    ):
        checkpoint.write_bytes(damaged)
        assert "last.ckpt is missing or damaged" in mlrl("train", f"resume={folder}", fails=True)


def test_a_finished_run_is_never_overwritten(trained, planted_file, mlrl):
    folder = trained().folder
    before, same = contents(folder), [*table_overrides(planted_file), *quick("mlrl"), f"hydra.run.dir={folder}"]
    assert "holds a finished run with task.days=90" in mlrl("train", *same, "task.days=30", fails=True)
    assert "holds a finished run" in mlrl("cohort", f"out={folder}", fails=True)
    assert contents(folder) == before


def test_two_runs_never_share_a_folder(tmp_path, mlrl, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = ["train", "data.patients=300", *quick("lr")]
    with filelock.FileLock(tmp_path / "busy/.lock"):
        assert "Another run is writing" in mlrl(*overrides, "hydra.run.dir=busy", fails=True)
    mlrl(*overrides)
    (folder,) = (tmp_path / "runs").iterdir()
    assert len(folder.name.rpartition("_")[2]) == 6  # microseconds


@contextlib.contextmanager
def files_limited_to(size):
    """Writes then fail midway, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_leaves_earlier_results_whole(trained, planted_file, tmp_path, mlrl, monkeypatch):
    data = table_overrides(planted_file)
    predict = ["predict", f"run={trained().folder}", *data, f"out={tmp_path}/risks.parquet"]
    mlrl(*predict)
    interrupt(monkeypatch, [*data, *quick("mlrl")], tmp_path / "run", 2)
    before = contents(tmp_path)
    del before[tmp_path / "run/run.json"]  # which is small enough to be written anew
    with files_limited_to(12_000):
        assert "Cannot write" in mlrl(*predict, "at=every_visit", fails=True)
        assert "Cannot write" in mlrl("train", f"resume={tmp_path}/run", fails=True)
    assert contents(tmp_path).items() > before.items()
    assert not list(tmp_path.rglob("*.draft"))
    assert api.train(f"resume={tmp_path}/run").result["test"] == trained().result["test"]


@pytest.mark.parametrize(
    "command",
    [["train", "hydra.run.dir={}/run"], ["train", "-m", "hydra.sweep.dir={}/sweep"], ["cohort", "out={}/cohort"]],
    ids=str,
)
def test_a_read_only_folder_gets_a_clear_message(tmp_path, mlrl, monkeypatch, command):
    def refuse(path, *_, **__):  # permissions would not stop the superuser
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    monkeypatch.setattr(pathlib.Path, "mkdir", refuse)
    assert "Read-only file system" in mlrl(*(part.format(tmp_path) for part in command), fails=True)


def test_an_unreachable_wandb_server_does_not_cost_the_run(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        environment = os.environ | {
            "WANDB_API_KEY": "0" * 40,
            "WANDB_BASE_URL": f"http://127.0.0.1:{unused.getsockname()[1]}",
        }
        command = [*TRAIN, "model=lr", "data.patients=300", "logger.timeout=2", f"hydra.run.dir={tmp_path}"]
        printed = forked.run(command, env=environment, timeout=120)
    assert "W&B failed while starting an online run" in printed.stderr
    assert "Traceback" not in printed.stderr
    assert json.loads((tmp_path / "result.json").read_text())["test"]["auroc"] > 0
    assert list(tmp_path.glob("wandb/offline-run-*"))


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not on PATH")
def test_a_default_run_on_local_data_opens_no_connection(planted_file, tmp_path):
    """strace also sees W&B's own process, which is not Python."""
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect", "-o", str(tmp_path / "trace")]
    command = [
        *TRAIN,
        *table_overrides(planted_file),
        *quick("mlrl", 1),
        "logger=wandb",
        f"hydra.run.dir={tmp_path}/run",
    ]
    subprocess.run([*trace, *command], check=True, capture_output=True)
    connections = [line for line in (tmp_path / "trace").read_text().splitlines() if "connect(" in line]
    assert connections
    assert all("AF_UNIX" in line for line in connections)


def test_files_with_patient_rows_are_their_owners_alone(trained, planted_file, tmp_path, mlrl):
    data, run = table_overrides(planted_file), f"run={trained().folder}"
    mlrl("cohort", *data, f"out={tmp_path}/cohort")
    mlrl("predict", run, *data, f"out={tmp_path}/risks.csv")
    for command in ("embed", "explain", "evaluate"):
        mlrl(command, run, *data, f"out={tmp_path}/{command}")
    private = []
    for path, content in (contents(tmp_path) | contents(trained().folder)).items():
        if b"planted-" in (pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else content):
            private.append(path.name)
            assert path.stat().st_mode & 0o077 == 0, path
    assert len(private) == 11
