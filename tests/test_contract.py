"""Scoring holds to what training did."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, planted_table, quick, table_overrides

from mlrl import api

LAYOUT = [
    "data.columns.patient_id=MRN",
    "data.columns.discharged_to=DISPO",
    "data.columns.code=[DX]",
    "data.columns.encounter=[albumin,crp,weight,troponin]",
    "data.features=all",
]


def local_table(patients, seed):
    """A hospital's own headings, day-first dates, four measurements, and an outpatient visit after each last stay."""
    table, rng = planted_table(patients, seed, prefix=f"{seed}-"), np.random.default_rng(seed)
    visits = table["visit_id"].unique()
    values = {"albumin": rng.normal(3.8, 0.5, len(visits)).round(1), "crp": rng.lognormal(2, 1.2, len(visits)).round(1)}
    values["weight"] = rng.normal(80, 18, len(visits)).clip(35).round()
    values["troponin"] = (rng.lognormal(-2, 1.5, len(visits)) * (rng.random(len(visits)) < 0.4)).round(3)
    table = table.join(pd.DataFrame(values, visits), on="visit_id").assign(inpatient=1)
    table["DISPO"] = np.where(table.groupby("visit_id")["code"].transform("min") == "4280", "hospice", "home")
    last = table.groupby("patient_id").tail(1)
    day = last["discharged"] + pd.Timedelta(days=5)
    clinic = last.assign(
        visit_id=last["visit_id"] + "c", admitted=day, discharged=day, inpatient=0, code="5000", DISPO=None
    )
    table = pd.concat([table, clinic], ignore_index=True).rename(columns={"patient_id": "MRN", "code": "DX"})
    return table.assign(
        **{name: table[name].dt.strftime("%d/%m/%Y") for name in ("admitted", "discharged", "death_date")}
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    local_table(700, 0).to_csv(folder / "visits.csv", index=False)
    return api.train(*table_overrides(folder / "visits.csv"), *LAYOUT, *quick("mlp"), out=folder / "run").folder


@pytest.fixture(scope="module")
def model(run):
    return api.load(run / "model")


@pytest.fixture
def living():
    return local_table(120, 1).drop(columns="death_date")


def by_patient(risks):
    return risks.set_index("patient_id")


def test_the_model_remembers_its_layout(run, model, living, tmp_path, mlrl):
    living.to_csv(tmp_path / "new.csv", index=False)
    shutil.copytree(run / "model", tmp_path / "model")
    command = ["predict", f"run={tmp_path}/model", "data=table", f"data.path={tmp_path}/new.csv"]
    mlrl(*command, f"out={tmp_path}/plain.parquet")
    mlrl(*command, *LAYOUT, f"out={tmp_path}/repeated.parquet")
    expected = pd.read_parquet(tmp_path / "repeated.parquet")
    assert expected["probability"].notna().all()
    usual_names = living.rename(columns={"MRN": "patient_id", "DX": "code", "DISPO": "discharged_to"})
    for found in (
        pd.read_parquet(tmp_path / "plain.parquet"),
        model.predict(living),
        model.predict(usual_names),
        model.predict(living.rename(columns={"DISPO": "to"}), columns={"discharged_to": "to"}),
    ):
        pd.testing.assert_frame_equal(found, expected)
    for column, named in (("DISPO", "discharged_to"), ("albumin", "albumin"), ("DX", "DX")):
        with pytest.raises(api.MlrlError, match=named):
            model.predict(living.head(1).drop(columns=column))


def test_the_saved_encoding_is_tried_after_utf8(tmp_path, mlrl):
    table = planted_table(300).assign(ward="Süd")
    table.to_csv(tmp_path / "old.csv", index=False, encoding="cp1252")
    table.to_csv(tmp_path / "new.csv", index=False)
    layout = "data.encoding=cp1252", "data.columns.encounter=[ward]"
    api.train(*table_overrides(tmp_path / "old.csv"), *layout, *quick("lr"), out=tmp_path / "run")
    for name in ("old.csv", "new.csv"):
        printed = mlrl("predict", f"run={tmp_path}/run", *table_overrides(tmp_path / name), f"out={tmp_path}/risks.csv")
        assert "does not know 0 of" in printed


def test_patients_are_scored_where_the_task_forecasts(model):
    table = local_table(120, 1)
    stays = table[table["inpatient"] == 1]
    dead = table.groupby("MRN")["death_date"].count() > 0
    risks = by_patient(model.predict(table))
    assert risks["visit_id"].to_dict() == stays.groupby("MRN")["visit_id"].last().to_dict()
    assert risks["probability"].isna().to_dict() == dead.to_dict()
    assert set(risks["reason"].dropna()) == {"a death is recorded"}
    assert risks["flagged"].isna().equals(risks["reason"].notna())
    assert risks["flagged"].dropna().tolist() == (risks["probability"].dropna() >= model.threshold).tolist()
    every = model.predict(table, at="every_visit")
    assert sorted(every["visit_id"]) == sorted(stays["visit_id"].unique())
    assert every["probability"].notna().all()


@pytest.mark.parametrize("at", ["latest_visit", "every_visit"])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"inpatient": 0}, "no inpatient stay"),
        ({"discharged": None, "inpatient": 1}, "still in hospital"),
        ({"birth_date": "2015-01-01"}, "under the age of 18"),
        ({"admitted": None, "discharged": None}, "no visit"),
        ({"DX": None}, "diagnoses are missing"),
        ({"DX": "CHF"}, "no ICD codes"),
        ({"DX": "I50.9"}, "system that the model never saw"),
        ({"albumin": 38.0}, "albumin is far outside"),
        ({"albumin": 0.0}, "albumin is far outside"),
        ({"crp": -99.0}, "crp is far outside"),
        ({"DISPO": "Home or self care"}, "discharged_to has a value that the model never saw"),
    ],
    ids=str,
)
def test_who_cannot_be_scored_has_a_reason_and_leaves_the_others_alone(model, living, change, reason, at):
    changed = living.copy()
    changed.loc[changed["MRN"] == "1-0", list(change)] = list(change.values())
    before, after = (by_patient(model.predict(table, at=at)) for table in (living, changed))
    assert after.loc[["1-0"], "reason"].str.contains(reason).all()
    assert after.loc[["1-0"], "probability"].isna().all()
    pd.testing.assert_frame_equal(after.drop("1-0"), before.drop("1-0"), atol=1e-6)


@pytest.mark.parametrize("patients", [1, 120])
@pytest.mark.parametrize(
    ("change", "message"),
    [({"DX": None}, "diagnoses"), ({"DX": "CHF"}, "no ICD code"), ({"albumin": 38}, "albumin")],
    ids=str,
)
def test_data_in_which_nobody_can_be_read_is_refused(model, change, message, patients):
    with pytest.raises(api.MlrlError, match=message):
        model.predict(local_table(patients, 1).drop(columns="death_date").assign(**change))


def test_a_cell_that_is_no_code_counts_as_unknown(model, living):
    risks = by_patient(model.predict(pd.concat([living, living.head(1).assign(DX="CHF")])))
    assert risks["unknown_codes"].to_dict() == {patient: int(patient == "1-0") for patient in risks.index}


@pytest.mark.parametrize(
    ("field", "factor"), [("albumin", 10), ("albumin", 0.1), ("weight", 2.2), ("troponin", 1000), ("crp", 10)]
)
def test_a_field_on_another_scale_is_refused_by_name(model, living, field, factor):
    rescaled = living.assign(**{field: (living[field] * factor).round(2)})
    with pytest.raises(api.MlrlError, match=rf"{field} seems to be on another scale.*accept_fields=\[{field}\]"):
        model.predict(rescaled)
    assert model.predict(rescaled, accept_fields=[field])["probability"].notna().all()


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("discharged_to", lambda table: table.assign(DISPO="01")),
        ("discharged_to", lambda table: table.assign(DISPO=table["DISPO"].where(table.index < 5))),
        ("sex", lambda table: table.assign(sex=table["sex"].map({"F": 2, "M": 1}))),
        ("albumin", lambda table: table.assign(albumin=table["albumin"].astype(str) + " g/dL")),
        ("albumin", lambda table: table.drop(columns="albumin")),
    ],
)
def test_a_field_that_is_spelled_otherwise_or_mostly_missing_is_refused(model, living, field, change):
    with pytest.raises(api.MlrlError, match=rf"accept_fields=\[{field}\]"):
        model.predict(change(living))
    assert model.predict(change(living), accept_fields=field)["probability"].notna().all()


def test_patients_chosen_for_a_high_value_are_not_taken_for_another_unit(model):
    table = local_table(1500, 2).drop(columns="death_date").query("crp > 60")
    assert model.predict(table)["probability"].count() > 100


def test_a_sicker_population_is_scored_with_a_note_of_what_shifted(model, living, caplog):
    model.predict(living)
    assert not caplog.messages
    sicker = living.assign(
        albumin=(living["albumin"] - 1.2).round(1), crp=(living["crp"] * 3).round(1), DISPO="hospice"
    )
    assert model.predict(sicker)["probability"].notna().all()
    medians, commoner, rarer = caplog.messages
    assert "albumin 2.6 (from 3.8)" in medians and "crp" in medians and "age" not in medians
    assert "discharged_to:hospice" in commoner and "discharged_to:home" in rarer


@pytest.mark.parametrize(
    "change",
    [
        {"sex": None},
        {"birth_date": None},
        {"albumin": None},
        {"DISPO": None},
        {"DX": "V66.7"},
        {"DX": "38"},
        {"crp": 900.0},
        {},
    ],
    ids=str,
)
def test_a_patient_scores_the_same_alone_as_in_a_batch(model, living, change):
    """Their one stay has dates that could have the day or the month first."""
    one = living.head(1).assign(MRN="x", visit_id="x", admitted="03/04/2021", discharged="05/04/2021").assign(**change)
    options = {"pad_codes": True} if change == {"DX": "38"} else {}
    alone, together = (
        by_patient(model.predict(table, **options)).loc["x"] for table in (one, pd.concat([living, one]))
    )
    assert 0 < alone["probability"] == pytest.approx(together["probability"], abs=1e-6)


def test_a_code_of_both_versions_is_the_models_in_a_mixed_batch(model, living):
    one = living.head(1).assign(MRN="x", visit_id="x", DX="V66.7")
    mixed = pd.concat([living, one, one.assign(MRN="y", visit_id="y", DX="I50.9")])
    assert by_patient(model.predict(mixed))["probability"]["x"] == pytest.approx(model.predict(one)["probability"][0])


def test_ids_that_lost_their_zeros_are_still_the_same_patients(tmp_path, mlrl):
    plain = planted_table(400, prefix="")
    plain.to_csv(tmp_path / "resaved.csv", index=False)
    plain.assign(patient_id=plain["patient_id"].str.zfill(7)).to_csv(tmp_path / "padded.csv", index=False)
    split = pd.Series(np.resize(["train", "train", "val", "test"], 400), name="split").rename_axis("patient_id")
    split.to_csv(tmp_path / "splits.csv")
    padded = table_overrides(tmp_path / "padded.csv")
    run = api.train(*padded, f"data.splits={tmp_path}/splits.csv", *quick("lr"), out=tmp_path / "run")
    assert pd.read_parquet(run.folder / "splits.parquet")["split"].tolist() == split.tolist()
    mlrl("evaluate", f"run={run.folder}", *table_overrides(tmp_path / "resaved.csv"), f"out={tmp_path}/again")
    assert json.loads((tmp_path / "again/result.json").read_text())["test"] == pytest.approx(run.result["test"])
    (tmp_path / "labels.csv").write_text("patient_id,time,label\n7,2030-01-01,1\n")
    assert "give 1 samples" in mlrl("cohort", *padded, "task=labels", f"task.path={tmp_path}/labels.csv")


def test_evaluate_says_plainly_that_the_risks_are_too_low(trained, tmp_path, mlrl):
    table = planted_table(300, seed=5, prefix="new-")
    last = table.groupby("patient_id")["discharged"].transform("max")
    table.assign(death_date=last + pd.Timedelta(days=9)).to_csv(tmp_path / "new.csv", index=False)
    printed = mlrl("evaluate", f"run={trained('lr').folder}", *table_overrides(tmp_path / "new.csv"), f"out={tmp_path}")
    predictions = pd.read_parquet(tmp_path / "predictions.parquet")
    ratio = predictions["label"].sum() / predictions["probability"].sum()
    assert f"Observed over expected outcomes: {ratio:.2f}. The risks are too low" in printed


def test_a_format_1_model_takes_its_layout_from_its_run_folder(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format1", tmp_path, dirs_exist_ok=True)
    result = json.loads((tmp_path / "result.json").read_text())
    result["settings"]["data.columns.sex"] = "GENDER"
    (tmp_path / "result.json").write_text(json.dumps(result))
    table = pd.read_csv(tmp_path / "visits.csv", dtype=str).rename(columns={"sex": "GENDER"})
    risks = api.load(tmp_path).predict(table, at="every_visit")["probability"]
    assert risks.tolist() == pytest.approx(pd.read_csv(tmp_path / "expected.csv")["probability"].tolist(), abs=1e-6)
    (tmp_path / "result.json").unlink()
    with pytest.raises(api.MlrlError, match="trained with sex"):
        api.load(tmp_path).predict(table)
