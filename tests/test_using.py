"""predict, embed, explain, evaluate and the API."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import CAUSE, ROOT, planted_table, quick, table_overrides

from mlrl import api
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data import histories
from mlrl.models import build_model

FORMAT_1 = ROOT / "tests/fixtures/format1"


def saved(frame, tmp_path):
    frame.to_csv(tmp_path / "new.csv", index=False)
    return table_overrides(tmp_path / "new.csv")


def test_a_format_1_model_and_run_folder_still_open(tmp_path, mlrl):
    risks = api.load(FORMAT_1).predict(pd.read_csv(FORMAT_1 / "visits.csv", dtype=str), at="every_visit")
    assert risks["probability"].tolist() == pytest.approx(
        pd.read_csv(FORMAT_1 / "expected.csv")["probability"].tolist(), abs=1e-6
    )
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    assert f"{json.loads((FORMAT_1 / 'result.json').read_text())['test']['auroc']:.3f}" in mlrl(
        "report", f"runs={tmp_path}"
    )


def test_predict_needs_no_labels_and_counts_unknown_codes(trained, tmp_path, mlrl):
    frame = planted_table(20, seed=1).drop(columns="death_date")
    frame.loc[0, "code"] = "9999"
    mlrl("predict", f"run={trained().folder}", *saved(frame, tmp_path), f"out={tmp_path}/risks.csv")
    risks = pd.read_csv(tmp_path / "risks.csv")
    assert risks["visit_id"].tolist() == frame.groupby("patient_id", sort=False)["visit_id"].last().tolist()
    assert risks["unknown_codes"].tolist() == [1] + [0] * 19
    assert api.load(trained().folder).predict(frame)["probability"].tolist() == pytest.approx(
        risks["probability"].tolist()
    )


def test_the_size_of_scoring_batches_changes_nothing(trained, monkeypatch):
    model, frame = api.load(trained().folder), planted_table(10, seed=1)
    expected = model.explain(frame)
    monkeypatch.setattr(histories, "CODES_PER_SCORING_BATCH", 20)
    pd.testing.assert_frame_equal(model.explain(frame), expected, atol=1e-5)


def test_data_that_the_model_cannot_read_is_refused(trained, planted_file, tmp_path):
    model, frame = api.load(trained().folder), planted_table(20, seed=1)
    with pytest.raises(api.MlrlError, match=r"icd10 codes.*data\.icd_map"):
        model.predict(frame.assign(code="I50.9"))
    with pytest.raises(api.MlrlError, match="does not know most of these codes, such as 'icd9:999'"):
        model.predict(frame.assign(code="9999"))
    rich = api.load(api.train(*table_overrides(planted_file), *quick("lr"), "data.features=all", out=tmp_path).folder)
    with pytest.raises(api.MlrlError, match="trained with age"):
        rich.predict(frame.drop(columns="birth_date"))
    with pytest.raises(api.MlrlError, match="asks for demographics"):
        rich.predict(frame.drop(columns=["birth_date", "sex"]))


def test_ids_that_look_like_formulas_or_sql_stay_text(trained, tmp_path, mlrl):
    ids = ["=1+1", "@SUM(A1)", "x'); DROP TABLE visits;--", "-12", "007"]
    frame = planted_table(5, prefix="").replace({"patient_id": {str(number): name for number, name in enumerate(ids)}})
    for name in ("risks.csv", "risks.parquet"):
        mlrl("predict", f"run={trained().folder}", *saved(frame, tmp_path), f"out={tmp_path / name}")
    assert set(pd.read_parquet(tmp_path / "risks.parquet")["patient_id"]) == set(ids)
    assert set(pd.read_csv(tmp_path / "risks.csv")["patient_id"]) == {"'=1+1", "'@SUM(A1)", *ids[2:]}


def test_an_effect_is_the_change_when_the_code_is_removed(trained):
    model, frame = api.load(trained().folder), planted_table(4, seed=3)
    explanations = model.explain(frame)
    assert explanations.groupby("patient_id").apply(
        lambda rows: rows.drop_duplicates("visit_id")["attention"].sum()
    ).tolist() == pytest.approx([1] * 4)
    for row in explanations.itertuples():
        in_visit = frame["visit_id"] == row.visit_id
        for removed, effect in (
            (in_visit & frame["code"].str.startswith(row.code[5:]), row.effect),
            (in_visit, row.visit_effect),
        ):
            without = frame.drop(columns="death_date").assign(code=frame["code"].mask(removed))
            risks = model.predict(without, accept_fields="diagnoses").set_index("patient_id")["probability"]
            assert row.probability - risks[row.patient_id] == pytest.approx(effect, abs=1e-6)


def test_explain_for_a_cohort_and_for_named_patients(trained, planted_file, tmp_path, mlrl):
    command = ["explain", f"run={trained().folder}", *table_overrides(planted_file), f"out={tmp_path}"]
    mlrl(*command, "sample=100")
    assert pd.read_csv(tmp_path / "codes.csv")["code"][0] == CAUSE
    mlrl(*command, "patients=[planted-id-3]")
    assert set(pd.read_csv(tmp_path / "explanations.csv")["patient_id"]) == {"planted-id-3"}
    assert "'nobody'" in mlrl(*command, "patients=nobody", fails=True)


@pytest.mark.draws_figures
def test_vectors_come_with_their_ids_and_names(real_data, tmp_path, mlrl):
    data = ["data=mimic4", f"data.path={real_data}/mimic4_demo"]
    api.train(*data, *quick("mlrl", 1), "data.max_vocabulary=60", out=tmp_path / "run")
    mlrl("embed", f"run={tmp_path}/run/model", f"out={tmp_path}")
    codes = pd.read_parquet(tmp_path / "codes.parquet").set_index("code")
    assert codes.loc["icd10:I50", ["name", "chapter"]].tolist() == ["Heart failure", "Circulatory"]
    assert (tmp_path / "code_map.png").read_bytes().startswith(b"\x89PNG")


def test_embed_writes_a_vector_for_each_patient_and_visit(trained, planted_file, tmp_path, mlrl):
    mlrl("embed", f"run={trained().folder}", *table_overrides(planted_file), f"out={tmp_path}")
    for name, key in (("patients", "patient_id"), ("visits", "visit_id")):
        vectors = pd.read_parquet(tmp_path / f"{name}.parquet")
        assert sorted(vectors[key]) == sorted(set(pd.read_csv(planted_file)[key]))
        assert np.stack(vectors["vector"]).shape[1] == 16


@pytest.mark.parametrize("name", ["mlrl", "retain", "transformer"])
def test_a_visits_vector_knows_nothing_of_later_visits(trained, name, monkeypatch):
    monkeypatch.setattr(histories, "CODES_PER_SCORING_BATCH", 20)  # so that some batches hold no latest visit
    model, frame = api.load(trained(name).folder), planted_table(8, seed=1)
    whole, first = (model.embed(rows) for rows in (frame, frame[frame["visit_id"].str.endswith("-0")]))
    early = whole["visits"].set_index("visit_id")["vector"][first["visits"]["visit_id"]]
    assert len(whole["visits"]) > len(whole["patients"]) == 8
    assert np.stack(early) == pytest.approx(np.stack(first["visits"]["vector"]), abs=1e-5)


def test_evaluate_leaves_out_the_patients_that_the_run_has_seen(trained, tmp_path, mlrl):
    run = trained()
    refreshed = saved(pd.concat([planted_table(), planted_table(100, seed=2, prefix="new-")]), tmp_path)
    splits = pd.read_parquet(run.folder / "splits.parquet")
    printed = mlrl("evaluate", f"run={run.folder}", *refreshed, f"out={tmp_path}/a")
    assert f"{(splits['split'] != 'test').sum()} patients whom the run trained or validated on" in printed
    scored = set(pd.read_parquet(tmp_path / "a/predictions.parquet")["patient_id"])
    assert scored == set(splits.query("split == 'test'")["patient_id"]) | {f"new-{number}" for number in range(100)}
    result = json.loads((tmp_path / "a/result.json").read_text())
    assert result["threshold"] == run.result["threshold"]
    assert result["test_ci"]["auroc"][0] > 0.8

    learned_from = planted_table().merge(splits.query("split != 'test'")[["patient_id"]])
    (tmp_path / "seen").mkdir()
    only_seen = ["evaluate", f"run={run.folder}", *saved(learned_from, tmp_path / "seen"), f"out={tmp_path}/c"]
    assert "No sample is left to test" in mlrl(*only_seen, fails=True)

    alone = ["evaluate", f"run={run.folder}/model", *refreshed, f"out={tmp_path}/b"]
    assert "patients_are_new=true" in mlrl(*alone, fails=True)
    assert "task.name=mortality" in mlrl(*alone, "task=readmission", fails=True)
    assert "external validation" in (mlrl(*alone, "patients_are_new=true") and (tmp_path / "b/report.html").read_text())


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.safetensors", lambda content: content[:-1] + b"\x01", "damaged"),
        ("model.json", lambda content: content[:100], "damaged"),
        ("model.json", lambda content: content.replace(b"icd9:428", b"icd9:429"), "damaged"),
        ("model.json", lambda content: content.replace(b'"format": 1', b'"format": 3'), "Upgrade mlrl"),
    ],
)
def test_a_damaged_or_newer_model_gets_a_clear_message(tmp_path, name, damage, message):
    shutil.copytree(FORMAT_1 / "model", tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(api.MlrlError, match=message):
        api.load(tmp_path)


@pytest.mark.parametrize("name", ["os.system", "..cli", "layers"])
def test_a_model_name_cannot_reach_other_code(name):
    with pytest.raises(api.MlrlError, match="needs the plug-in"):
        build_model({"name": name}, Vocabulary([], {}))


def test_no_output_overwrites_an_input(trained, tmp_path, mlrl):
    data, run = saved(planted_table(5), tmp_path), trained().folder
    (tmp_path / "link.csv").symlink_to(tmp_path / "new.csv")
    for out in (tmp_path / "new.csv", tmp_path / "link.csv", run / "predictions.parquet"):
        before = out.read_bytes()
        assert "would overwrite" in mlrl("predict", f"run={run}", *data, f"out={out}", fails=True)
        assert out.read_bytes() == before


def test_a_missing_extra_names_its_install_command(mlrl, tmp_path, monkeypatch):
    for module in (
        "lightgbm",
        "wandb_workspaces",
        "hydra_plugins.hydra_joblib_launcher",
        "hydra_plugins.hydra_optuna_sweeper",
    ):
        monkeypatch.setitem(sys.modules, module, None)
    assert 'pip install ".[lightgbm]"' in mlrl("train", "model=lightgbm", f"hydra.run.dir={tmp_path}/run", fails=True)
    assert 'pip install ".[dashboard]"' in mlrl("dashboard", fails=True)
    assert 'pip install ".[joblib]"' in mlrl("train", "-m", "hydra/launcher=joblib", fails=True)
    assert 'pip install ".[optuna]"' in mlrl("train", "-m", "experiment=search_lr", fails=True)
