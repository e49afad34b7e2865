"""Runs of release 0.1.0: one of each model, and some that were interrupted."""

import json
import tarfile

import helpers
import pandas as pd
import pytest
from helpers import ROOT

from mlrl import api
from mlrl.stored import read_result, read_run

MODELS = [name for name in helpers.MODELS if name != "ensemble"]  # those of 0.1.0
INTERRUPTED = [
    "mlrl-1", "retain-2", "bilstm_att-1", "mlp-3", "transformer-1", "mlrl_plus-2",
    "med2vec-1", "med2vec-2", "med2vec-3", "deep_patient-6", "deep_patient-7",
]  # fmt: skip


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/fixtures/format1_runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def stored(name):
    return pd.read_parquet(f"finished/{name}/predictions.parquet")


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_gives_its_scores(name):
    risks = api.load(f"finished/{name}").predict(pd.read_csv("visits.csv", dtype=str), at="every_visit")
    found = risks.set_index("visit_id")["probability"][stored(name)["visit_id"]]
    assert found.tolist() == pytest.approx(stored(name)["probability"].tolist(), abs=1e-5)


def test_a_model_of_labels_still_reads_no_time_since_the_last_visit():
    run = api.load("finished/labels").evaluate(pd.read_csv("visits.csv", dtype=str), "labels.csv", end="2100-01-01")
    expected = stored("labels").query("split == 'test'")["probability"]
    assert run.predictions["probability"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)


@pytest.mark.draws_figures
def test_the_runs_give_a_report_and_can_be_probed(mlrl, tmp_path):
    mlrl("probe", "runs=finished", "classifiers=[lr]")
    summary = pd.read_csv("finished/summary.csv").query("task == 'mortality'").set_index("model")["auroc"]
    results = {name: json.loads((tmp_path / "finished" / name / "result.json").read_text()) for name in MODELS}
    assert summary.to_dict() == pytest.approx({name: result["test"]["auroc"] for name, result in results.items()})


@pytest.mark.parametrize("folder", INTERRUPTED)
def test_an_interrupted_run_goes_on_to_where_it_would_have_ended(folder):
    run, expected = api.train(f"resume=interrupted/{folder}"), stored(folder.partition("-")[0])
    assert run.predictions["probability"].tolist() == pytest.approx(expected["probability"].tolist(), abs=1e-3)
    assert api.NeuralModel.load_from_checkpoint(run.folder / "checkpoints/best.ckpt").hparams["model"]["name"] in folder


def test_a_run_on_mimic_is_still_read_without_measurements_and_events_with_no_visit(tmp_path):
    folder = tmp_path / "finished/lr"
    run, result, cohort = (json.loads((folder / f"{name}.json").read_text()) for name in ("run", "result", "cohort"))
    run["config"]["data"] |= {"name": "mimic4", "features": ["all"]}
    for settings in (run["identity"]["settings"], result["settings"]):
        settings |= {"data.name": "mimic4", "data.features": ["all"]}
    cohort |= {"features": ["diagnoses", "labs"], "excluded": {"labs rows with no known visit": 3}}
    for name, content in (("run", run), ("result", result), ("cohort", cohort)):
        (folder / f"{name}.json").write_text(json.dumps(content))
    run = read_run(folder)
    assert run["config"]["data"]["features"] == ["diagnoses", "labs"] and run["config"]["data"]["require_visit_id"]
    assert run["identity"]["settings"] == read_result(folder)["settings"]
    assert run["identity"]["settings"]["data.require_visit_id"]
    assert api.load(folder)._saved.card.tokenizer.requires_visit_id
