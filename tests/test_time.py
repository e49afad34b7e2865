"""Events have a time and a full code, and a sample is a patient at a time."""

import numpy as np
import pandas as pd
import pytest
from helpers import MODELS, as_saved, planted_table, quick, samples_of, table_cohort
from hypothesis import given
from hypothesis import strategies as st

from mlrl import api

VISITS = pd.DataFrame(
    {
        "patient_id": "a",
        "visit_id": ["1", "2", "3"],
        "admitted": ["2020-01-01 08:00", "2020-03-01", "2020-06-01 08:00"],
        "discharged": ["2020-01-03 12:00", "2020-03-05", None],
    }
)


def events_frame(*rows):
    columns = ["visit_id", "feature", "code", "time", "value", "unit"]
    return pd.DataFrame([(*row, None, None, None)[:6] for row in rows], columns=columns)


def test_each_event_is_kept_with_its_full_code_and_when_it_became_known():
    events = events_frame(
        ("1", "diagnoses", "428.0", "2020-01-01 08:00"),
        ("1", "drugs", "Heparin", "2020-01-02 09:30"),
        ("1", "drugs", "dated to a day", "2020-01-02"),
        ("1", "drugs", "dated to the last day", "2020-01-03"),
        ("1", "labs", "late", "2020-01-09 10:00"),
        ("2", "diagnoses", "250.01"),
        ("3", "diagnoses", "584.9", "2020-06-01 08:00"),
        ("3", "drugs", "insulin", "2020-06-01 09:00"),
    )
    found = api.Records.from_frames(VISITS, events, features=["diagnoses", "drugs", "labs"]).events
    assert dict(zip(found.code.text().to_pylist(), map(str, found.time), strict=True)) == {
        "icd9:4280": "2020-01-03T12:00:00",
        "drug:heparin": "2020-01-02T09:30:00",
        "drug:dated to a day": "2020-01-02T23:59:59",
        "drug:dated to the last day": "2020-01-03T12:00:00",
        "abnormal_lab:late": "2020-01-09T10:00:00",
        "icd9:25001": "2020-03-05T23:59:59",
        "icd9:5849": "NaT",
        "drug:insulin": "2020-06-01T09:00:00",
    }


def test_records_train_and_predict_and_units_stay_apart(tmp_path):
    table = planted_table(300)
    stays = table.drop_duplicates("visit_id")
    weights = stays[["visit_id"]].assign(feature="encounter", code="Weight", value=np.arange(len(stays)) % 40 + 50)
    weights["unit"] = np.where(np.arange(len(stays)) % 2, "kg", "lb")
    late = stays[["visit_id"]].assign(feature="drugs", code="late", time=stays["discharged"] + pd.Timedelta(days=2))
    early = stays[["visit_id"]].assign(feature="drugs", code="early", time=stays["admitted"])
    events = pd.concat([table[["visit_id", "code"]].assign(feature="diagnoses"), weights, late, early])
    records = api.Records.from_frames(stays.drop(columns="code"), events)
    vocabulary = api.datamodule("data.end=2100-01-01", data=records).vocabulary
    assert {"weight_kg", "weight_lb", "age"} <= vocabulary.bins.keys()
    assert "drug:early" in vocabulary.tokens and "drug:late" not in vocabulary.tokens
    assert api.datamodule("data.features=[diagnoses]", data=records).vocabulary.fields == {"<unknown>", "icd9"}

    run = api.train(*quick("lr"), "data.end=2100-01-01", data=records, out=tmp_path)
    risks = api.load(run).predict(records, at="every_visit").set_index("visit_id")["probability"]
    assert risks[run.predictions["visit_id"]].tolist() == pytest.approx(run.predictions["probability"].tolist())
    assert records.metadata.end is None and not records.metadata.excluded
    with pytest.raises(api.MlrlError, match=r"data\.icd_version has no use"):
        api.cohort("data.icd_version=10", data=records)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (events_frame(("1", "notes", "x")), "is no feature"),
        (events_frame(("1", "labs", "creatinine", None, 1.2)), "is a value, and labs have none"),
        (pd.DataFrame({"visit_id": ["1"]}), "code"),
        (events_frame(("V1", "diagnoses", "4280")), "belongs to a known visit.*'V1'"),
        (pd.DataFrame(), "at least one row"),
    ],
)
def test_frames_that_cannot_be_read_say_why(events, message):
    with pytest.raises(api.MlrlError, match=message):
        api.Records.from_frames(VISITS, events)


moments = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), max_size=12)


@given(moments, moments)
def test_the_next_event_is_the_patients_first_after_the_anchor(asked, happened):
    def columns(pairs):
        patient, second = np.array(pairs, int).reshape(-1, 2).T
        return patient, second.astype("M8[s]")

    class Happened:
        patient, time = columns(happened)

        def take(self, _):
            return self

    found = api.Anchors(*columns(asked), None, None).time_of_next(Happened())
    expected = [
        min((at for who, at in happened if who == patient and at > time), default=None) for patient, time in asked
    ]
    assert [None if np.isnat(time) else int(time.astype(int)) for time in found] == expected


def labels_after_last_stay(table, days, label):
    last = table.groupby("patient_id")["discharged"].max()
    return pd.DataFrame({"patient_id": last.index, "time": (last + pd.Timedelta(days=days)).dt.date, "label": label})


@pytest.mark.parametrize("model", MODELS)
def test_labels_a_day_and_a_thousand_days_after_a_discharge_get_their_own_scores(model, tmp_path):
    table = planted_table(200)
    labels = pd.concat([labels_after_last_stay(table, 1, 1), labels_after_last_stay(table, 1000, 0)])
    run = api.train(*quick(model, 1), data=table, labels=labels, out=tmp_path)
    assert run.result["test"]["auroc"] > 0.95
    predictions = run.predictions
    assert predictions.groupby("patient_id")["time"].diff().dropna().dt.days.eq(999).all()

    late = as_saved(run).query("label == 0").iloc[0]
    risks = api.load(run).predict(table, at=late["time"].date()).set_index("patient_id")
    if table.loc[table["patient_id"] == late["patient_id"], "death_date"].isna().all():
        assert risks.loc[late["patient_id"], "probability"] == pytest.approx(late["probability"], abs=1e-5)
    validation = api.load(run).evaluate(table, labels, out=tmp_path / "validation")
    assert validation.result["test"] == pytest.approx(run.result["test"], abs=1e-5)


def test_a_model_is_never_asked_beyond_the_times_that_it_learned_from(tmp_path):
    table = planted_table(300).drop(columns="death_date")
    sick = table.groupby("patient_id")["code"].agg(lambda codes: "4280" in set(codes))
    run = api.train(*quick("transformer"), data=table, labels=labels_after_last_stay(table, 60, sick), out=tmp_path)
    model = api.load(run)
    at_discharge, years_later = (
        model.predict(table, at=at).set_index("patient_id") for at in ("latest_visit", "2040-01-01")
    )
    expected = run.predictions.set_index("patient_id")["probability"]
    for risks in (at_discharge, years_later):
        assert risks["probability"][expected.index].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    assert years_later["time"].eq("2040-01-01 23:59:59").all()


def test_a_date_reads_only_what_had_ended_and_is_for_label_models_alone(trained, tmp_path):
    table = planted_table(200)
    labels = pd.concat([labels_after_last_stay(table, 1, 1), labels_after_last_stay(table, 400, 0)])
    model = api.load(api.train(*quick("lr"), data=table, labels=labels, out=tmp_path))
    risks = model.predict(table, at="2021-06-30").set_index("patient_id")
    known = model.predict(table[table["discharged"] <= "2021-06-30"], at="2021-06-30").set_index("patient_id")
    pd.testing.assert_frame_equal(risks.loc[known.index], known)
    assert set(risks.drop(known.index)["reason"]) == {"no visit"}
    explained = model.explain(table, at="2021-06-30").groupby("patient_id")["probability"].first()
    assert explained.to_dict() == pytest.approx(risks["probability"].dropna().to_dict(), abs=1e-6)
    dead = table.groupby("patient_id")["death_date"].first() <= "2021-06-30"
    assert set(risks.index[risks["reason"] == "a death is recorded"]) == set(dead.index[dead])
    with pytest.raises(api.MlrlError, match="at=2021-06-30 has no use"):
        api.load(trained("lr")).predict(table, at="2021-06-30")


def test_a_forecasts_time_is_when_its_discharge_was_known(tmp_path):
    table = VISITS.assign(code="4280")
    cohort = table_cohort(tmp_path, table, "task=readmission")
    assert list(samples_of(cohort)) == [("a", "1"), ("a", "2")]
    assert list(map(str, cohort.samples.time)) == ["2020-01-03T12:00:00", "2020-03-05T23:59:59"]
    assert not cohort.samples.days_since_visit(cohort.records).any()


def test_time_zones_that_differ_between_frames_are_brought_to_one():
    times = pd.to_datetime(["2020-01-01 08:00", "2020-01-03 12:00", "2020-01-03 17:00"]).tz_localize("Asia/Tokyo")
    visits = pd.DataFrame({"patient_id": "a", "visit_id": "1", "admitted": times[:1], "discharged": times[1:2]})
    events = pd.DataFrame(
        {"visit_id": "1", "feature": "drugs", "code": "morphine", "time": times[2:].tz_convert("UTC")}
    )
    assert str(api.Records.from_frames(visits, events, features="drugs").events.time[0]) == "2020-01-03T17:00:00"
    assert str(events["time"].dt.tz) == "UTC"


def test_moved_label_times_are_other_samples_and_midnight_in_a_frame_must_be_clear(tmp_path):
    table = planted_table(200)
    sick = table.groupby("patient_id")["code"].agg(lambda codes: "4280" in set(codes))
    at_discharge, later = (labels_after_last_stay(table, days, sick) for days in (0, 9))
    first = api.train(*quick("lr"), data=table, labels=at_discharge, out=tmp_path / "first")
    with pytest.raises(api.MlrlError, match="data has changed"):
        api.train(*quick("lr"), data=table, labels=later, out=first.folder)
    second = api.train(*quick("lr"), data=table, labels=later.astype({"time": "M8[s]"}), out=tmp_path / "second")
    assert first.result["fingerprint"] != second.result["fingerprint"]
    with pytest.raises(api.MlrlError, match=r"200 lie on the day of a discharge"):
        api.cohort(data=table, labels=at_discharge.astype({"time": "M8[s]"}))


@pytest.mark.parametrize("feature", ["diagnoses", "procedures", "drugs", "labs", "demographics", "encounter"])
def test_frames_may_lack_a_feature_that_a_model_reads(feature):
    other = "labs" if feature == "drugs" else "drugs"
    records = api.Records.from_frames(VISITS, events_frame(("1", other, "x")), features=[feature, other])
    assert records.events.feature.among([other]).sum() == 1
    assert (feature in records.metadata.features) == (feature == "encounter")  # which the dates give
