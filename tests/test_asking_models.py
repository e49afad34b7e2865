"""Models of questions at admission and on dates, through every command."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from extracts import planted_extract, write_extract
from helpers import MODELS, as_saved, interrupt, planted_table, quick

from mlrl import api
from mlrl.errors import MlrlError

AT_ADMISSION = ["task=hospital_mortality", "task.exclude=[measurement:na<132]"]
ON_A_DATE = ["task=diagnosis", "task.codes=[icd9:428]", "task.at=year_end", "task.lookback_days=100"]


def with_deaths_in_hospital(patients, **keys):
    """Those whose first creatinine is high die in their stay. The one at 50 hours gives that away, but too late."""
    frames = planted_extract(patients, **keys)
    labs = frames["labs"]
    dies = labs["RESULT"][:patients].astype(float).to_numpy() > 1.2
    labs.loc[patients : 2 * patients - 1, "RESULT"] = np.where(dies, "3.0", "1.0")
    return frames | {"people": frames["people"].assign(DOD=frames["stays"]["DIS"].where(dies))}


@pytest.fixture(scope="module")
def hospital_files(tmp_path_factory):
    return write_extract(tmp_path_factory.mktemp("hospital"), with_deaths_in_hospital(400))


@pytest.fixture(scope="module")
def at_admission(hospital_files, tmp_path_factory):
    return api.train(*hospital_files, *AT_ADMISSION, *quick("mlrl"), out=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def on_a_date(tmp_path_factory):
    return api.train(*ON_A_DATE, *quick("retain", 2), data=planted_table(), out=tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("model", MODELS)
def test_every_model_trains_within_a_stay_and_scores_as_it_was_tested(hospital_files, tmp_path, model):
    run = api.train(*hospital_files, *AT_ADMISSION, *quick(model, 1), out=tmp_path)
    risks = api.load(run).predict(with_deaths_in_hospital(400))
    both = as_saved(run).merge(risks, on=["patient_id", "visit_id", "time"])
    assert len(both) == len(as_saved(run))
    assert both["probability_x"].to_numpy() == pytest.approx(both["probability_y"].to_numpy(), abs=1e-4)


def test_patients_in_hospital_now_get_the_risk_that_they_would_get_later(at_admission):
    model, later = api.load(at_admission), with_deaths_in_hospital(30, seed=1)
    assert at_admission.result["val"]["auroc"] > 0.9
    now = later | {"people": later["people"].assign(DOD=None), "dx": later["dx"].iloc[:1]}
    now["stays"] = later["stays"].assign(DIS=later["stays"]["DIS"].iloc[:1], DRG=later["stays"]["DRG"].iloc[:1])
    now["labs"] = later["labs"].drop(range(31, 60))
    expected, risks = model.predict(later), model.predict(now, at="in_hospital")
    pd.testing.assert_frame_equal(risks[1:], expected[1:], atol=1e-6)
    assert risks["reason"][0] == "not in hospital"
    low_sodium = later["labs"].query("TEST == 'Na'")["RESULT"].astype(float).to_numpy() < 132
    assert (expected["reason"] == "a code of task.exclude by then").fillna(False).tolist() == low_sodium.tolist()

    # Those who have only open stays can be scored, and so can one alone.
    alone = {name: frame[frame.iloc[:, 0].isin(["p1", "v1"])] for name, frame in now.items()}
    assert model.predict(alone)["probability"].item() == pytest.approx(expected["probability"][1], abs=1e-6)
    alone["stays"] = alone["stays"].assign(ADM=pd.Timestamp(datetime.now()).floor("s") - pd.Timedelta(hours=3))
    assert model.predict(alone)["reason"].item() == "not yet 24 hours in hospital"


def test_an_extract_that_ends_before_a_risks_time_is_pointed_out(at_admission, caplog):
    frames = with_deaths_in_hospital(1, seed=2)
    frames = frames | {"stays": frames["stays"].assign(DIS=None), "labs": frames["labs"].drop(1)}
    api.load(at_admission).predict(frames | {"people": frames["people"].assign(DOD=None)})
    assert "before the time of 1 of the risks" in caplog.text


def test_the_other_commands_read_a_stay_only_as_far_as_the_question_does(at_admission, tmp_path, mlrl):
    keys = [
        f"run={at_admission.folder}",
        *write_extract(tmp_path / "new", with_deaths_in_hospital(80, seed=3, prefix="n")),
    ]
    for command in ("explain", "embed", "evaluate"):
        assert "24 hours into each inpatient stay" in mlrl(command, *keys, f"out={tmp_path / command}")
    explained = pd.read_csv(tmp_path / "explain/explanations.csv")
    assert {code.partition(":")[0] for code in explained["code"]} == {"age", "sex", "measurement"}
    assert explained["discharged"].isna().all() and explained["count"].max() == 1
    assert len(pd.read_parquet(tmp_path / "embed/patients.parquet")) == 80
    tested = pd.read_parquet(tmp_path / "evaluate/predictions.parquet").set_index("patient_id")["probability"]
    assert explained.groupby("patient_id")["probability"].first().to_dict() == pytest.approx(tested.to_dict(), abs=1e-5)
    assert "Probing mlrl" in mlrl("probe", f"runs={at_admission.folder}", "classifiers=[lr]")
    later = ["task=hospital_mortality", "task.hours=48", f"out={tmp_path}/risks.csv"]
    assert "trained with task.hours=24" in mlrl("predict", *keys, *later, fails=True)


def test_a_model_of_year_ends_scores_each_patient_at_their_own_latest_or_on_any_day(on_a_date):
    model, table = api.load(on_a_date), planted_table()
    every = model.predict(table, at="every_visit")
    both = on_a_date.predictions.merge(every, on=["patient_id", "visit_id", "time"])
    assert len(both) == len(on_a_date.predictions)
    assert both["probability_x"].to_numpy() == pytest.approx(both["probability_y"].to_numpy(), abs=1e-5)

    latest = model.predict(table).set_index("patient_id")
    alive = table[table["death_date"].isna()].groupby("patient_id")["discharged"].max()
    assert (latest.loc[alive.index, "time"].dt.year == alive.dt.year).all()
    one = latest["probability"].dropna().index[0]
    alone = model.predict(table[table["patient_id"] == one])
    assert alone["probability"].item() == pytest.approx(latest.loc[one, "probability"], abs=1e-6)

    on_a_day = model.predict(table, at="2021-06-30")
    reasons = {"a death is recorded", "no visit", "still in hospital", "a code of task.codes by then"}
    assert set(on_a_day["reason"].dropna()) == reasons
    explained = model.explain(table, at="2021-06-30").groupby("patient_id")["probability"].first()
    assert explained.to_dict() == pytest.approx(on_a_day.set_index("patient_id")["probability"].dropna().to_dict())
    with pytest.raises(MlrlError, match="gives a risk at each year end, so at=in_hospital has no use"):
        model.predict(table, at="in_hospital")


def test_a_run_keeps_its_codes_and_needs_their_file_no_more(tmp_path, monkeypatch):
    (tmp_path / "secret-name.txt").write_text("icd9:505\n")
    overrides = ["task=mortality", "task.at=visit", "task.index=first", f"task.require={tmp_path}/secret-name.txt"]
    table = planted_table()
    interrupt(monkeypatch, [*overrides, *quick("mlp", 2)], tmp_path / "run", 1, data=table)
    (tmp_path / "secret-name.txt").unlink()
    run = api.train(f"resume={tmp_path / 'run'}", "data=table", data=table)
    assert run.result["settings"]["task.require"] == ["icd9:505"]

    alive = table[table["death_date"].isna()]
    risks = api.load(run).predict(alive).set_index("patient_id")
    first = alive.query("code == '5050'").groupby("patient_id")["visit_id"].first()
    assert risks.loc[risks["probability"].notna(), "visit_id"].to_dict() == first.to_dict()
    assert set(risks["reason"].dropna()) == {"no code of task.require by then"}
