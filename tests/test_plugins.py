"""Models, tasks and sources from a user's own files. The files are those of docs/extending.md."""

import json
import sys
from pathlib import Path

import forked
import numpy as np
import pandas as pd
import pytest
from helpers import CAUSE, ROOT, example_files, interrupt, planted_table, samples_of, table_overrides

from mlrl import api

MLRL = str(Path(sys.executable).with_name("mlrl"))
ALL = "plugins=[my_model.py,my_forest.py,my_task.py,my_source.py]"
FAST = ["trainer.max_epochs=2", "optimizer.learning_rate=0.02", "optimizer.batch_size=100", "trainer.accelerator=cpu"]


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example_files(ROOT / "docs/extending.md", tmp_path)


def results(folder):
    return [json.loads(path.read_text()) for path in sorted(Path(folder).rglob("result.json"))]


def test_a_padded_model_works_in_every_command(planted_file, mlrl):
    data, mine = table_overrides(planted_file), "plugins=[my_model.py]"
    mlrl("train", mine, "model=visit_gru", *data, *FAST, "logger=csv", "hydra.run.dir=run")
    assert results("run")[0]["test"]["auroc"] > 0.85
    for command, out in (("predict", "risks.csv"), ("embed", "e"), ("explain", "x"), ("evaluate", "v")):
        mlrl(command, mine, "run=run", *data, f"out={out}")
    assert pd.read_csv("x/codes.csv")["code"][0] == CAUSE
    assert len(pd.read_parquet("e/visits.parquet")) == pd.read_csv(planted_file)["visit_id"].nunique()
    assert results("v")[0]["test"] == pytest.approx(results("run")[0]["test"], abs=1e-5)
    assert "visit_gru" in mlrl("probe", mine, "runs=run", "classifiers=[lr]")
    assert "model.width=32" in mlrl("train", mine, "model=visit_gru", "--help")


@pytest.mark.parametrize(
    "how", [["hydra/launcher=joblib"], ["hydra/launcher=submitit_local"], ["trainer=ddp"]], ids=str
)
def test_a_model_task_and_source_under_launchers_and_ddp(planted_file, tmp_path, how):
    choices = ["model=visit_gru,forest", "task=heart_failure", "data=my_export", f"data.path={planted_file}"]
    logger = "logger=wandb" if "trainer=ddp" in how else "logger=csv"
    command = [MLRL, "train", "-m", ALL, *choices, *how, *FAST, logger, "hydra.sweep.dir=sweep"]
    assert forked.run(command, figures="trainer=ddp" in how).stderr == ""
    found = [(result["model"], result["task"], result["data"]) for result in results("sweep")]
    assert found == [(model, "heart_failure", "my_export") for model in ("forest", "visit_gru")]
    for pattern in ("*/model/*", "*/result.json", "*/wandb/*/*.wandb", "report.html"):
        for path in (tmp_path / "sweep").glob(pattern):
            for private in ("my_model", "my_forest", "my_task", "planted-", str(tmp_path)):
                assert private.encode() not in path.read_bytes(), (path, private)


def test_a_saved_model_names_the_plugin_that_it_needs(planted_file):
    run = api.train(ALL, "model=forest", *table_overrides(planted_file), "logger=csv", out="run")
    assert run.result["test"]["auroc"] > 0.85
    predict = [MLRL, "predict", "run=run/model", *table_overrides(planted_file), "at=every_visit", "out=r.parquet"]
    refused = forked.run(predict, check=False)
    assert refused.stderr.startswith("Error: model=forest needs the plug-in that registers it. Add plugins=")
    forked.run([*predict, "plugins=my_forest.py"])
    joined = run.predictions.merge(pd.read_parquet("r.parquet"), on="visit_id")
    assert joined["probability_x"].tolist() == pytest.approx(joined["probability_y"].tolist())


def test_yaml_comes_through_config_dir_and_a_module_is_a_plugin(planted_file, tmp_path, mlrl, monkeypatch):
    Path("my_conf/model").mkdir()
    Path("my_conf/model/visit_gru.yaml").write_text("name: visit_gru\nwidth: 6 # of everything\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_model", raising=False)
    arguments = ["plugins=[my_model]", "--config-dir", "my_conf", "model=visit_gru"]
    mlrl("train", *arguments, *table_overrides(planted_file), *FAST, "logger=csv", "hydra.run.dir=run")
    assert results("run")[0]["settings"]["model.width"] == 6
    assert "of everything" in mlrl("train", *arguments, "--help")
    del sys.modules["my_model"]


def test_a_run_of_a_plugin_resumes_exactly(planted_file, tmp_path, monkeypatch):
    overrides = [ALL, "model=visit_gru", *table_overrides(planted_file), *FAST, "logger=csv"]
    interrupt(monkeypatch, overrides, tmp_path / "stopped", 1)
    assert api.train("resume=stopped", ALL).predictions.equals(api.train(*overrides, out="whole").predictions)


def test_a_tasks_outcome_may_lie_in_codes_that_the_model_never_reads(planted_file):
    overrides = [ALL, "task=heart_failure", *table_overrides(planted_file), "data.features=[demographics]"]
    data = api.datamodule(*overrides, "task.days=150")
    assert {token.partition(":")[0] for token in data.vocabulary.tokens[1:]} == {"age", "sex"}
    table = pd.read_csv(planted_file, dtype={"code": str}, parse_dates=["discharged"])
    failure = table[table["code"] == "4280"].set_index("patient_id")["discharged"]
    stays = table.drop_duplicates("visit_id").set_index("visit_id")
    days = (stays["patient_id"].map(failure) - stays["discharged"]).dt.days
    samples = pd.concat(map(data.table, ("train", "val", "test"))).set_index("visit_id")
    assert samples["label"].to_dict() == days.between(1, 150).astype(int).to_dict()

    run = api.train(*overrides, "model=lr", "logger=csv", out="run")
    assert (
        api.load(run).evaluate(pd.read_csv(planted_file, dtype=str), end="2100-01-01").result["test"]
        == run.result["test"]
    )


def test_a_source_from_frames_gives_the_tables_samples(planted_file):
    shared = [ALL, f"data.path={planted_file}", "data.end=2022-06-01"]
    mine, table = api.datamodule(*shared, "data=my_export"), api.datamodule(*shared, "data=table", "data.features=all")
    assert samples_of(mine.cohort) == samples_of(table.cohort)


@pytest.mark.parametrize(
    "estimator",
    [
        "ensemble.HistGradientBoostingClassifier(max_iter=20)",
        "naive_bayes.GaussianNB(var_smoothing=0.1)",
        "svm.LinearSVC()",
        "pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())",
    ],
)
def test_classifiers_that_are_dense_or_give_no_probability(estimator):
    Path("other.py").write_text(
        "from sklearn import *\nfrom mlrl import api\n@api.register_model('other')\n"
        f"class Other(api.SklearnModel):\n    def estimator(self): return {estimator}\n"
    )
    run = api.train("plugins=other.py", "model=other", "logger=csv", data=planted_table(400), out="run")
    assert run.result["test"]["auroc"] > 0.8
    risks = api.load(run).predict(planted_table(400), at="every_visit").set_index("visit_id")["probability"]
    assert risks[run.predictions["visit_id"]].tolist() == pytest.approx(run.predictions["probability"].tolist())


def test_a_stored_estimator_cannot_bring_other_code():
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    class Plain(api.SklearnModel):
        def estimator(self):
            return LogisticRegression()

    model = Plain(api.Settings(), api.Vocabulary(["<unknown>"], {}))
    model.fitted = make_pipeline(FunctionTransformer(json.loads), LogisticRegression())
    with pytest.raises(api.MlrlError, match=r"json\.loads"):
        model.set_extra_state(model.get_extra_state())


def test_a_class_from_the_callers_own_process_needs_no_file():
    @api.register_model("largest")
    class Largest(api.EncoderModel):
        def __init__(self, settings, vocabulary):
            super().__init__(settings, vocabulary, width=8)
            self.embedding = api.CodeEmbedding(vocabulary, 8)

        def encode(self, batch):
            visits = (self.embedding(batch.codes).relu() * batch.code_mask[..., None]).amax(2)
            weights = batch.visit_mask / batch.visit_mask.sum(1, keepdim=True)
            return api.Encoding(visits.amax(1), attention=weights)

    run = api.train("model=largest", *FAST, "logger=csv", data=planted_table(400), out="run")
    explained = api.load(run).explain(planted_table(5, seed=1))
    assert np.allclose(explained["attention"], 1 / explained.groupby("patient_id")["visit_id"].transform("nunique"))


@pytest.mark.parametrize(
    ("plugin", "content", "message"),
    [
        ("absent.py", None, "does not exist"),
        ("absent", None, "no module that Python finds"),
        ("json.py", "", "name of another module"),
        ("taken.py", "from mlrl import api\n@api.register_model('mlrl')\nclass Mine: pass", "one of mlrl's own"),
        ("odd.py", "from mlrl import api\n@api.register_model('mine')\nclass Mine: pass", "must be a subclass"),
        ("empty.py", "", "add plugins=[FILE.py] or --config-dir"),
    ],
)
def test_a_plugin_that_cannot_work_gets_a_clear_message(mlrl, plugin, content, message):
    if content is not None:
        Path(plugin).write_text(content)
    assert message in mlrl("train", f"plugins=[{plugin}]", "model=mine", "data.patients=300", fails=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(states * batch.visit_mask[..., None]).sum(1)", "states[:, -1]", "differently alone and in a batch"),
        (".sum(2)", ".sum(2) / batch.code_mask.sum(2, keepdim=True)", "divides by a count that is zero"),
        ("(states * batch.visit_mask[..., None]).sum(1)", "states", "patient vector of shape"),
        ("Settings(api.Settings)", "Settings", "subclass of api.Settings"),
    ],
)
def test_the_usual_slips_are_caught_before_training(old, new, message, mlrl):
    Path("slip.py").write_text(Path("my_model.py").read_text().replace(old, new))
    assert message in mlrl("train", "plugins=slip.py", "model=visit_gru", "data.patients=300", fails=True)
    assert not list(Path().rglob("run.json"))


VARIANT = """
import torch
from mlrl import api
from mlrl.cohort.tasks import Mortality
from mlrl.models.mlp import MLP

@api.register_task("late_death")
class LateDeath(Mortality):
    min_age: int = 40

@api.register_model("variant")
class Variant(MLP):
    class Settings(MLP.Settings):
        scale_file: str | None = None

    def __init__(self, settings, vocabulary):
        super().__init__(settings, vocabulary)
        self.save_hyperparameters()
        # in the constructor

    def initialise(self, data):
        if self.settings.scale_file:
            self.embedding.weight.data *= float(open(self.settings.scale_file).read())

    def training_step(self, batch, batch_idx):
        return self.loss(batch)

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}
"""


def test_a_subclass_starts_from_its_parents_settings_and_resumes_with_its_scheduler(planted_file, monkeypatch):
    Path("variant.py").write_text(VARIANT)
    overrides = ["plugins=variant.py", "model=variant", "task=late_death", *table_overrides(planted_file), "logger=csv"]
    whole = api.train(*overrides, "trainer.max_epochs=4", out="whole")
    expected = {"model.width": 400, "optimizer.weight_decay": 30.0, "task.days": 90, "task.min_age": 40}
    assert whole.result["settings"].items() >= expected.items()
    interrupt(monkeypatch, [*overrides, "trainer.max_epochs=4"], Path("stopped"), 2)
    assert api.train("resume=stopped", "plugins=variant.py").curves.equals(whole.curves)


def test_a_models_files_tell_jobs_apart_and_stay_private(planted_file, tmp_path, mlrl):
    Path("variant.py").write_text(VARIANT)
    for scale in "15":
        Path(f"secret{scale}.txt").write_text(scale)
    overrides = ["plugins=variant.py", "model=variant", *table_overrides(planted_file), *FAST, "logger=csv"]
    mlrl("train", "-m", *overrides, "model.scale_file=secret1.txt,secret5.txt", "hydra.sweep.dir=sweep")
    assert len({result["val"]["brier"] for result in results("sweep")}) == len(pd.read_csv("sweep/summary.csv")) == 2
    for folder in tmp_path.glob("sweep/*/model"):
        assert "secret" not in (folder / "model.json").read_text() + (folder.parent / "result.json").read_text()
        assert api.load(folder).predict(planted_table(20, seed=1))["probability"].notna().any()
    Path("variant.py").write_text(VARIANT.replace("# in the constructor", "self.initialise(None)"))
    assert "Read its files in initialise" in mlrl("train", *overrides, "model.scale_file=secret1.txt", fails=True)


def test_the_documented_callback_and_hydras_folder_work_in_the_api():
    overrides = ["model=mlp", "callbacks=every_epoch", *FAST, "logger=csv", "hydra.run.dir=chosen"]
    run = api.train(*overrides, data=planted_table(300), config_dir="my_conf")
    assert run.folder == Path("chosen")
    assert len(list(run.folder.glob("epochs/*.ckpt"))) == 2


def test_yaml_without_a_name_says_so(mlrl):
    Path("my_conf/model").mkdir()
    Path("my_conf/model/visit_gru.yaml").write_text("width: 6")
    assert "`name: NAME`" in mlrl("train", ALL, "model=visit_gru", "--config-dir=my_conf", fails=True)
