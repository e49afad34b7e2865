"""Sweeps, the comparison, the report, the probes and the W&B runs."""

import json
import os
import shutil
import socket
import subprocess
from collections import defaultdict
from pathlib import Path

import forked
import pandas as pd
import pytest
from helpers import ROOT, TRAIN, cohort_of, planted_table, quick, table_overrides
from playwright.sync_api import sync_playwright
from wandb_files import read_run

from mlrl import api
from mlrl.analysis import representations
from mlrl.commands import common
from mlrl.commands.dashboard import workspace
from mlrl.config import CONF
from mlrl.data.datamodule import CohortDataModule
from mlrl.report.comparison import compare
from mlrl.report.runs import find_runs
from mlrl.report.tables import latex
from mlrl.scoring.saved import SavedModel

SWEEP = ["model=lr,mlp", "seed=0,1", "trainer.max_epochs=2"]
HTML = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def sweep(planted_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted-sweep")
    command = [*TRAIN, "-m", *SWEEP, *table_overrides(planted_file), f"hydra.sweep.dir={folder}"]
    # A key and an online default must not be enough to send a user's own data anywhere.
    environment = os.environ | {"WANDB_API_KEY": "0" * 40, "WANDB_MODE": "online"}
    printed = subprocess.run(
        command, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=environment
    )
    assert printed.stderr == ""
    assert "AUROC difference" in printed.stdout
    return folder


def results(folder):
    return {path.parent: json.loads(path.read_text()) for path in sorted(folder.rglob("result.json"))}


def summary(folder):
    return pd.read_csv(folder / "summary.csv").set_index("label").sort_index()


def test_the_summary_pairs_each_model_with_lr(sweep):
    aurocs = pd.DataFrame({"model": r["model"], "auroc": r["test"]["auroc"]} for r in results(sweep).values()).groupby(
        "model"
    )["auroc"]
    table = summary(sweep)
    assert table["runs"].tolist() == [2, 2]
    assert table["auroc"].tolist() == pytest.approx(aurocs.mean().tolist())
    assert table["auroc_std"].tolist() == pytest.approx(aurocs.std().tolist())
    mlp = table.loc["mlp"]
    assert mlp["reference"] == "lr"
    assert mlp["difference"] == pytest.approx(aurocs.mean()["mlp"] - aurocs.mean()["lr"], abs=1e-6)
    assert mlp["difference_low"] < mlp["difference"] < mlp["difference_high"]


def test_wandb_has_one_offline_run_for_each_job_and_nothing_private(sweep, planted_file):
    groups = set()
    for folder, result in results(sweep).items():
        (path,) = folder.glob("wandb/offline-run-*/*.wandb")
        run, history = read_run(path)
        groups.add(run.run_group)
        assert run.job_type == result["model"]
        assert history[-1]["test/auroc"] == result["test"]["auroc"]
        assert sum("val/auroc" in row for row in history) == result["epochs"]
        assert len(list(path.parent.glob("files/media/table/charts/*"))) == 4
        uploaded = [path, *(file for file in path.parent.glob("files/**/*") if file.is_file())]
        for file in [
            *uploaded,
            *folder.glob("model/*"),
            folder / "result.json",
            sweep / "report.html",
            sweep / "summary.csv",
        ]:
            for private in (
                "planted-",
                str(ROOT),
                f"{Path.home()}/",
                "staging",
                str(planted_file.parent.parent),
                *[socket.gethostname()] * (len(socket.gethostname()) > 5),
            ):
                assert private.encode() not in file.read_bytes(), (file, private)
    assert len(groups) == 1


def test_the_dashboard_keeps_apart_what_the_report_keeps_apart(planted_file, tmp_path, mlrl):
    varied = ["model=lr", "model.last_visit=true,false", "task.min_age=18,50", "data.fold=0,1"]
    mlrl("train", "-m", *varied, *table_overrides(planted_file), f"hydra.sweep.dir={tmp_path}")
    keys = [key.name for key in workspace("team", "mlrl", "view").runset_settings.groupby]
    groups = defaultdict(set)
    for folder in results(tmp_path):
        run, _ = read_run(next(folder.glob("wandb/offline-run-*/*.wandb")))
        config = {item.key: json.loads(item.value_json) for item in run.config.update}
        assert config["settings"]["task"]["days"] == 90
        groups[tuple(config[key] for key in keys)].add(folder)
    comparisons = compare(find_runs(tmp_path))
    rows = [{run.folder for run in row.runs} for comparison in comparisons for row in comparison.rows]
    assert sorted(map(sorted, groups.values())) == sorted(map(sorted, rows))
    assert (len({table for table, _ in groups}), len(rows)) == (len(comparisons), 4) == (2, 4)


def test_the_dashboard_shows_only_what_runs_log(sweep):
    _, history = read_run(next(sweep.glob("mlp*/wandb/offline-run-*/*.wandb")))
    logged = {key for row in history for key in row}
    bars, lines, charts = (section.panels for section in workspace("team", "mlrl", "view").sections)
    assert {panel.metrics[0] for panel in bars} | {panel.y[0] for panel in lines} <= logged
    assert {panel.query["summaryTable"]["tableKey"] for panel in charts} <= logged


def test_running_a_sweep_again_reads_once_skips_what_is_finished_and_survives_a_failure(
    sweep, planted_file, tmp_path, mlrl, monkeypatch
):
    shutil.copytree(sweep, tmp_path, dirs_exist_ok=True)
    finished, reads, read = results(tmp_path), [], common.read_records
    monkeypatch.setattr(common, "read_records", lambda settings: reads.append(settings) or read(settings))
    overrides = ["model=mlp", "model.width=-1,400,8", *SWEEP[1:], "logger=csv", f"hydra.sweep.dir={tmp_path}"]
    error = mlrl("train", "-m", *overrides, *table_overrides(planted_file), fails=True)
    assert "model.width=-1" in error and error.count("mlp-fold0-seed1-") == 2
    assert len(reads) == 1
    assert all(results(tmp_path)[folder] == result for folder, result in finished.items())
    assert summary(tmp_path)["runs"].to_dict() == {"lr": 2, "mlp model.width=400": 2, "mlp model.width=8": 2}
    assert "These jobs failed" in (tmp_path / "report.html").read_text()
    corrected = mlrl("train", "-m", "model=mlp", *overrides[2:], *table_overrides(planted_file))
    assert corrected.count("(finished earlier)") == 2


def test_folds_are_paired_within_themselves_and_other_samples_stay_apart(planted_file, tmp_path, mlrl):
    common_overrides = [
        "train",
        "-m",
        *table_overrides(planted_file),
        "trainer.max_epochs=1",
        "logger=csv",
        f"hydra.sweep.dir={tmp_path}",
    ]
    mlrl(*common_overrides, "model=lr", "data.fold=0,1,2")
    mlrl(*common_overrides, "model=mlp", "data.fold=1,2")
    mlrl(*common_overrides, "model=mlp", "task.days=60")
    mlrl(*common_overrides, "model=mlp", "task.min_age=50")
    auroc = {(r["model"], r["fold"]): r["test"]["auroc"] for r in results(tmp_path).values() if r["fold"]}
    table = pd.read_csv(tmp_path / "summary.csv")
    assert sorted(table["runs"]) == [1, 1, 2, 3]
    expected = sum(auroc["mlp", fold] - auroc["lr", fold] for fold in (1, 2)) / 2
    assert table.query("runs == 2")["difference"].item() == pytest.approx(expected, abs=1e-6)
    assert table.groupby("fingerprint").filter(lambda rows: len(rows) == 1)["reference"].isna().tolist() == [True]
    mlrl("report", f"runs={tmp_path}", "reference=mlp")
    assert pd.read_csv(tmp_path / "summary.csv").query("model == 'lr'")["reference"].item().startswith("mlp")


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_parallel_sweep_gives_the_serial_summary(sweep, planted_file, tmp_path, launcher):
    command = [
        *TRAIN,
        "-m",
        *SWEEP,
        *table_overrides(planted_file),
        "logger=csv",
        f"hydra/launcher={launcher}",
        f"hydra.sweep.dir={tmp_path}",
    ]
    forked.run(command)
    pd.testing.assert_frame_equal(
        *(summary(folder).drop(columns="training_seconds") for folder in (tmp_path, sweep)), atol=1e-5
    )


@pytest.mark.parametrize("path", sorted(CONF.glob("experiment/search_*.yaml")), ids=lambda path: path.stem)
def test_a_search_never_scores_test_patients(planted_file, tmp_path, mlrl, path):
    overrides = [
        f"experiment={path.stem}",
        "hydra.sweeper.n_trials=2",
        "trainer.max_epochs=1",
        "logger=csv",
        f"hydra.sweep.dir={tmp_path}",
    ]
    assert "test patients were not read" in mlrl("train", "-m", *overrides, *table_overrides(planted_file))
    assert [result["test"] for result in results(tmp_path).values()] == [None, None]
    assert {
        split for folder in results(tmp_path) for split in pd.read_parquet(folder / "predictions.parquet")["split"]
    } == {"val"}


@pytest.mark.draws_figures
def test_probes_fill_table_5(trained, tmp_path, mlrl):
    for model in ("lr", "bilstm"):
        shutil.copytree(trained(model).folder, tmp_path / model)
    mlrl("probe", f"runs={tmp_path}")
    probes = pd.read_csv(tmp_path / "probes.csv").set_index(["representation", "classifier"])["auroc"].unstack()
    assert probes.shape == (2, 5)
    assert (probes > 0.8).all(axis=None)
    assert {"representations.csv", "representations.tex", "probes_auroc.pdf", "performance.tex", "roc.pdf"} <= {
        path.name for path in tmp_path.glob("report/*")
    }


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "vectors"])
def test_sequences_past_the_memory_bound_are_computed_again(raw, trained, planted_file, monkeypatch):
    data = CohortDataModule(cohort_of(*table_overrides(planted_file)), 1, 0)
    arguments = None if raw else SavedModel.load(trained().folder).module, [data.train], data.vocabulary
    (whole,) = representations.represent(*arguments)
    monkeypatch.setattr(representations, "MOST_HELD_STEPS", 700)
    (bounded,) = representations.represent(*arguments)
    assert 0 < len(bounded.held) < len(whole.held)
    for (batch, visits), (expected, expected_visits) in zip(bounded.sequences(), whole.held, strict=True):
        assert batch.label.equal(expected.label)
        assert batch.tokens.equal(expected.tokens) if raw else visits.equal(expected_visits)


def test_latex_keeps_text_as_text():
    assert r"a\_b \textbackslash{}input\{x\} 5\% \\" in latex(pd.DataFrame({"Model": [r"a_b \input{x} 5%"]}))


@pytest.mark.draws_figures
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_pages_open_offline_fit_a_phone_and_keep_html_as_text(tmp_path, mlrl):
    table = planted_table(400, prefix=HTML).replace({"sex": {"F": HTML}})
    table.to_csv(tmp_path / "visits.csv", index=False)
    data = table_overrides(tmp_path / "visits.csv")
    run = api.train(*data, *quick("mlrl", 2), "data.features=all", out=tmp_path / "run").folder
    mlrl("explain", f"run={run}", *data, "sample=5", f"out={tmp_path}")
    flags = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, requests = browser.new_page(viewport={"width": 380, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        for path in (run / "report.html", tmp_path / "timeline.html"):
            requests.clear()
            page.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert HTML in page.inner_text("body")
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
        browser.close()
