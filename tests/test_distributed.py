import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import forked
import pandas as pd
import pytest
from helpers import ROOT, TRAIN, quick, table_overrides

from mlrl import api


def check_against_one_process(folder, planted_file):
    result, predictions = (
        json.loads((folder / "result.json").read_text()),
        pd.read_parquet(folder / "predictions.parquet"),
    )
    alone = api.load(folder).predict(pd.read_csv(planted_file, dtype=str), at="every_visit").set_index("visit_id")
    assert predictions["visit_id"].is_unique
    assert predictions["probability"].tolist() == pytest.approx(
        alone["probability"][predictions["visit_id"]].tolist(), abs=1e-6
    )
    # The curve was gathered from both processes, and the result computed by one.
    assert pd.read_csv(folder / "curves.csv")["val_auroc"].max() == pytest.approx(result["val"]["auroc"], abs=1e-6)
    assert result["test"]["auroc"] > 0.85
    return result


def test_a_sweep_of_two_process_runs_with_an_unsupervised_stage(planted_file, tmp_path):
    settings = [
        "model=med2vec,mlrl_plus",
        "model.width=16",
        "trainer=ddp",
        "trainer.accelerator=cpu",
        *(["trainer.strategy=ddp_fork"] * (sys.platform == "linux")),  # faster; test_plugins.py has a sweep that spawns
        "trainer.max_epochs=3",
    ]
    fast = ["optimizer.learning_rate=0.02", "optimizer.batch_size=100"]
    forked.run([*TRAIN, "-m", *table_overrides(planted_file), *settings, *fast, f"hydra.sweep.dir={tmp_path}"])
    folders = [path.parent for path in tmp_path.rglob("result.json")]
    assert len(folders) == len(list(tmp_path.glob("*/wandb/offline-run-*"))) == 2
    for folder in folders:
        check_against_one_process(folder, planted_file)


def test_two_nodes_under_torchrun_learn_what_one_process_learns(planted_file, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    overrides = [*table_overrides(planted_file), *quick("mlrl", 2), "optimizer.learning_rate=0.005"]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    settings = ["trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=1", "trainer.num_nodes=2"]

    def node(rank):
        training = [ROOT / "train.py", *overrides, *settings, f"hydra.run.dir={tmp_path}/{rank}"]
        return forked.run([*launch, f"--node-rank={rank}", *training], timeout=180).returncode

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(node, range(2))) == [0, 0]
    assert [path.name for path in tmp_path.iterdir()] == ["0"]
    result = check_against_one_process(tmp_path / "0", planted_file)
    assert result["test"]["auroc"] == pytest.approx(
        api.train(*overrides, out=tmp_path / "alone").result["test"]["auroc"], abs=0.01
    )
