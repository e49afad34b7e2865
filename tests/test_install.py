import json
import os
import subprocess
import sys

import forked
import pandas as pd
import pytest
from helpers import MODELS, NEURAL_MODELS, ROOT, blocks, example_files, is_file, planted_table, table_overrides

OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--quiet"]
PREDICT_WITH_EACH = """
import json, sys, mlrl.cli
assert mlrl.cli.__file__.startswith(sys.argv[1])
for arguments in json.loads(sys.argv[2]):
    mlrl.cli.main(arguments)
"""


@pytest.mark.parametrize("source", [str(ROOT), f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_trains_and_predicts_outside_the_checkout(source, trained, planted_file, tmp_path):
    if source.startswith("git") and not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    site, data = tmp_path / "site", table_overrides(planted_file)
    subprocess.run([sys.executable, "-m", "pip", "install", *OFFLINE, f"--target={site}", source], check=True)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    # A barely trained model's scores are so alike that calibration would magnify their last bit past the tolerance.
    learning = ["trainer.max_epochs=1", "optimizer.learning_rate=0.002", "optimizer.batch_size=100"]
    train = ["train", "model=mlrl", *data, *learning, "logger=csv", "hydra.run.dir=run"]
    forked.run([site / "bin/mlrl", *train], figures=True, **outside)
    runs = [tmp_path / "run", *(trained(model).folder for model in MODELS if not source.startswith("git"))]
    predictions = [["predict", f"run={run}/model", *data, "at=every_visit", f"out={run.name}.csv"] for run in runs]
    forked.run([sys.executable, "-c", PREDICT_WITH_EACH, site, json.dumps(predictions)], **outside)
    for run in runs:
        expected = pd.read_parquet(run / "predictions.parquet").query("split == 'test'")
        found = pd.read_csv(tmp_path / f"{run.name}.csv").set_index("visit_id")["probability"]
        assert found[expected["visit_id"]].tolist() == pytest.approx(expected["probability"].tolist(), abs=1e-5)


def test_the_extending_pages_python_runs_on_an_installed_copy(tmp_path):
    site, page = tmp_path / "site", ROOT / "docs/extending.md"
    subprocess.run([sys.executable, "-m", "pip", "install", *OFFLINE, f"--target={site}", ROOT], check=True)
    example_files(page, tmp_path)
    planted_table(400).to_csv(tmp_path / "visits.csv", index=False)
    checks = f"""
import my_model
assert api.__file__.startswith({str(site)!r})
assert scores["probability"].corr(scores["label"]) > 0.5
for name in {[*NEURAL_MODELS, "visit_gru"]}:
    model, trainer = api.build_model(name, data), Trainer(max_steps=2)
    trainer.fit(model, data)
    trainer.save_checkpoint("last.ckpt")
    assert trainer.test(type(model).load_from_checkpoint("last.ckpt"), data) == trainer.test(model, data)
api.train("model=visit_gru", "logger=csv", "trainer.max_epochs=1", "data=table", "data.path=visits.csv")
"""
    examples = "".join(code for code in blocks(page, "python") if not is_file(code))
    script = f"import torch; torch.manual_seed(0)\n{examples}{checks}"
    forked.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
