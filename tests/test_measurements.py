"""Test results, from a cell in a file to the numbers that a model gets."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from extracts import courses_of, planted_extract, write_extract
from helpers import MODELS, cohort_of, interrupt, planted_table, quick, write_meds, write_tables
from hypothesis import given
from hypothesis import strategies as st

from mlrl import api
from mlrl.cohort.normal_scores import as_scores, fit_knots
from mlrl.data.batch import Batch
from mlrl.data.histories import EncodedVisits, Histories
from mlrl.errors import MlrlError
from mlrl.scoring.saved import SavedModel
from mlrl.sources.measurements import names_of

END = "data.end=2100-01-01"
LAYOUT = "visits: {file: visits.csv}\nevents: [{file: labs.csv, feature: measurements}]"
VISITS = "patient_id,visit_id,admitted,discharged\na,1,2020-01-01 08:00,2020-01-05 10:00\n"
START = pd.Timestamp("2020-01-01")


def cohort_with(folder, labs, visits=VISITS, *overrides):
    data = write_extract(folder, {"visits": visits, "labs": labs}, LAYOUT)
    return cohort_of(*data, END, "task=readmission", *overrides)


def test_results_are_read_as_laboratories_write_them(tmp_path):
    cells = {
        "<0.2": {"": 0.2}, ">= 1000": {"": 1000}, "≤5,5": {"": 5.5}, "-3": {"": -3}, "1e3": {"": 1000},
        "5.4 H": {"": 5.4}, "5.4*": {"": 5.4}, "5.4 mmol/L": {" [mmol/l]": 5.4}, "98%": {" [%]": 98},
        "5.4 critical": {"": 5.4}, "6.1 (hemolyzed)": {"": 6.1},
        "150\xa0000": {"": 150_000}, ">100 000": {"": 100_000},
        "5.4↑": {"": 5.4}, "70 kg": {" [kg]": 70}, "4 x10^9/L": {" [x10^9/l]": 4}, "1O.5": {" = 1o.5": None},
        "7 µg/L (H)": {" [ug/l]": 7}, "120/80": {" systolic": 120, " diastolic": 80},
        "Positive": {" = positive": None}, "NEG.": {" = negative": None}, "2+": {" = 2+": None},
        "0-2": {" = 0-2": None}, "1:40": {" = 1:40": None},
        "___": {}, "N/A": {}, "inf": {}, "1e99": {}, "Specimen lost on its way, so please draw it again": {},
    }  # fmt: skip
    labs = pd.DataFrame({"visit_id": 1, "code": [f"t{n}" for n in range(len(cells))], "value": list(cells)})
    found = {token: course[1] for (_, token), course in courses_of(cohort_with(tmp_path, labs)).items()}
    assert found == {f"t{n}{suffix}": value for n, read in enumerate(cells.values()) for suffix, value in read.items()}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,025 4,5", [1.025, 4.5]),
        ("1,025 4.5", [1025, 4.5]),
        (">1,000 4.5", [1000, 4.5]),
        ("250.000 <0,2 >1.000", [250_000, 0.2, 1000]),
        ("1.025 4", [1.025, 4]),
        ("1,025 4", None),
        ("1,200 12,000 5,4", None),
    ],
)
def test_a_mark_before_three_digits_is_read_as_the_other_cells_suggest(tmp_path, cells, expected):
    def read(*overrides):
        labs = pd.DataFrame({"visit_id": 1, "code": list("abc"[: len(cells.split())]), "value": cells.split()})
        return [course[0] for course in courses_of(cohort_with(tmp_path, labs, VISITS, *overrides)).values()]

    if expected:
        assert read() == expected
    else:
        with pytest.raises(MlrlError, match=r"thousands or a decimal.*data\.decimal_comma"):
            read()
        assert read("data.decimal_comma=false")[0] > 1000 > read("data.decimal_comma=true")[0]


def test_the_columns_of_a_wide_file_share_their_decimal_mark(tmp_path):
    files = {"visits": VISITS, "labs": "visit_id;platelets;urea;ph\n1;250.000;6,5;7,352\n"}
    layout = LAYOUT.replace("measurements", "measurements, columns: {value: [platelets, urea, ph]}")
    cohort = cohort_of(*write_extract(tmp_path, files, layout), "task=readmission")
    assert [course[0] for course in courses_of(cohort).values()] == [7.352, 250_000, 6.5]
    assert cohort.metadata.conventions.decimal_comma


def test_a_few_patients_results_stay_out_of_the_saved_model(tmp_path):
    frames = planted_extract(200)
    frames["labs"].loc[:9, "RESULT"] = "Called Jane Doe"
    frames["labs"].loc[10:19, "TEST"] = "Viral load"
    run = api.train(*write_extract(tmp_path, frames), END, *quick("lr"), out=tmp_path / "run")
    for shareable in ("model/model.json", "cohort.json", "report.html"):
        assert not re.search("jane|viral", (run.folder / shareable).read_text(), re.IGNORECASE)


def test_one_test_in_two_units_is_kept_apart_and_pointed_out(tmp_path):
    labs = "visit_id,code,value,unit\n1,Glucose,90,mg/dL\n1,GLUCOSE,110,MG / DL\n1,glucose,5,mmol/L\n"
    cohort = cohort_with(tmp_path, labs)
    assert {token: course[4] for (_, token), course in courses_of(cohort).items()} == {
        "glucose [mg/dl]": 100,
        "glucose [mmol/l]": 5,
    }
    assert "several units" in cohort.metadata.notes[0] and "glucose [mg/dl, mmol/l]" in cohort.metadata.notes[0]


def test_one_file_has_one_order_of_day_and_month(tmp_path, monkeypatch):
    monkeypatch.setattr("mlrl.sources.batches.BATCH_ROWS", 1)
    labs = pd.DataFrame(
        {"patient_id": "a", "code": "k", "value": 4, "time": ["13/02/2019", "01/03/2019", "02/13/2019"]}
    )
    frames = {"visits": pd.DataFrame([["a", 1, START, START]], columns=VISITS.split()[0].split(","))}
    days = api.Records.from_frames(frames["visits"], labs[:2].assign(feature="measurements")).measurements.events().time
    assert days.astype("M8[D]").astype(str).tolist() == ["2019-02-13", "2019-03-01"]
    with pytest.raises(MlrlError, match="another order"):
        api.cohort(data=frames | {"measurements": labs})


def at(hours):
    return START + pd.Timedelta(hours=hours)


# Few hours, so that they often coincide; multiples of 24 are dates with no clock time.
hours = st.sampled_from([0, 9, 15, 24, 33, 48, 57, 60, 72, 96, 105, 240])
drawn_visits = st.lists(
    st.tuples(st.integers(0, 1), hours, st.sampled_from([0, 1, 6, 24, 48]), st.booleans()), min_size=1, max_size=4
)
drawn_results = st.lists(
    st.tuples(st.integers(0, 3), st.booleans(), hours, st.sampled_from("kn"), st.integers(-9, 9)), max_size=14
)


def records_from(visits, results):
    """A result names its visit, or only that visit's patient."""
    stays = [
        (patient, number, at(start), at(start + length), inpatient)
        for number, (patient, start, length, inpatient) in enumerate(visits)
    ]
    labs = [(visits[0][0], 0, at(-100), "k", 0)]
    for visit, is_named, hour, test, value in results:
        labs.append((visits[visit % len(visits)][0], visit % len(visits) if is_named else None, at(hour), test, value))
    return api.Records.from_frames(
        pd.DataFrame(stays, columns=["patient_id", "visit_id", "admitted", "discharged", "inpatient"]),
        pd.DataFrame(labs, columns=["patient_id", "visit_id", "time", "code", "value"]).assign(feature="measurements"),
    )


@pytest.fixture(scope="module")
def tokenizer():
    results = [(value + 9, True, 9, test, value) for test in "kn" for value in range(-9, 10)]
    records = records_from([(patient, 9, 6, True) for patient in range(19)], results)
    chosen = cohort_of("data.patients=50").tokenizer.model_copy(update={"features": records.metadata.features})
    selection = chosen.select(records, None, records.metadata)
    fitted, _ = chosen.fit(selection, np.ones(len(selection.steps), bool), np.array([0, 99]), 99, records.metadata)
    assert {"measurement:k", "measurement:n"} <= fitted.normal_scores.keys()
    return fitted


@given(drawn_visits, drawn_results, drawn_results, hours)
def test_no_measurement_after_a_samples_time_changes_its_input(tokenizer, visits, results, others, hour):
    def inputs(drawn):
        """Of a sample at that hour for each patient, and of each at a discharge by then."""
        records, time = records_from(visits, drawn), at(hour).to_datetime64().astype("M8[s]")
        store = EncodedVisits.encode(tokenizer.tokenize(records, None, records.metadata), tokenizer)
        everyone = np.arange(len(records.patients))
        found = []
        for anchors in (
            api.Anchors.at_times(records, everyone, np.full(len(everyone), time)),
            api.Anchors.at_end_of(records, np.arange(len(records.visits))),
        ):
            histories = Histories.at(store, anchors.take((anchors.last >= 0) & (anchors.time <= time)))
            batches = (histories[np.array([row])] for row in range(len(histories)))
            found += [(batch.codes.tolist(), batch.values.tolist(), batch.days_ago.tolist()) for batch in batches]
        return found

    earlier = [result for result in results if result[2] <= hour]
    assert inputs(earlier + [result for result in others if result[2] > hour]) == inputs(results)


@given(drawn_results)
def test_a_course_is_what_pandas_makes_of_the_rows(tokenizer, results):
    records = records_from([(0, -200, 500, True)], results)
    rows = pd.DataFrame([(-100, "k", 0), *(result[2:] for result in results)], columns=["hour", "test", "value"])
    by_test = rows.drop_duplicates().sort_values(["hour", "value"]).groupby("test")["value"]
    expected = by_test.agg(["first", "last", "min", "max", "mean", "count"]).to_numpy()
    assert tokenizer.select(records, None, records.metadata).courses.values == pytest.approx(expected)


@given(st.lists(st.floats(-1e30, 1e30, width=64), min_size=1, max_size=30), st.floats(-1e30, 1e30))
def test_normal_scores_keep_the_order_and_stay_small(training, new):
    values = np.sort(np.array([*training, new], np.float32))
    knots = fit_knots(np.array(training, np.float32))
    scores = as_scores(np.column_stack([*[values] * 5, np.ones_like(values)]), np.zeros(len(values), int), [knots])[
        :, 0
    ]
    assert (np.diff(scores) >= 0).all() and np.abs(scores).max() < 4


def test_the_mimic_demo_gives_the_same_values_as_a_table_and_as_meds(real_data, tmp_path):
    hosp = real_data / "mimic4_demo/hosp"
    labs = pd.read_csv(hosp / "labevents.csv.gz", dtype=str)
    stays = pd.read_csv(hosp / "admissions.csv.gz", dtype=str)
    layout = """
    visits:
      file: stays.csv
      columns: {patient_id: subject_id, visit_id: hadm_id, admitted: admittime, discharged: dischtime}
    events:
      - file: labs.csv
        feature: measurements
        columns: {code: itemid, time: charttime, value: valuenum, unit: valueuom}
    """
    (tmp_path / "mimic").mkdir()
    for name in ("patients", "admissions"):
        (tmp_path / f"mimic/{name}.csv.gz").symlink_to(hosp / f"{name}.csv.gz")
    sources = {
        "tables": write_extract(tmp_path, {"stays": stays, "labs": labs}, layout),
        "meds": ("data=meds", f"data.path={real_data}/mimic4_demo_meds"),
        "mimic4": ("data=mimic4", f"data.path={hosp}"),
        # MEDS has no storetime, after which a result may belong to a later day.
        "charted": ("data=mimic4", write_tables(tmp_path / "mimic", labevents=labs.drop(columns="storetime").to_csv())),
    }
    values, courses = {}, {}
    for name, data in sources.items():
        cohort = cohort_of(*data, "task=readmission", "data.features=measurements")
        events = cohort.records.measurements.events("^measurement:50912$")
        values[name] = sorted(zip(events.patient, events.value, events.unit.text().to_pylist(), strict=True))
        courses[name] = {key: course for key, course in courses_of(cohort).items() if key[1] == "50912 [mg/dl]"}
    creatinine = labs.query("itemid == '50912'").drop_duplicates(["subject_id", "charttime", "valuenum"])["valuenum"]
    assert sorted(value for _, value, _ in values["mimic4"]) == sorted(creatinine.dropna().astype(np.float32))
    assert values["tables"] == values["meds"] == values["mimic4"]
    assert courses["tables"] == courses["meds"] == courses["charted"]
    assert np.mean([courses["mimic4"].get(key) == course for key, course in courses["meds"].items()]) > 0.95


def names_in(cohort):
    return set(names_of(cohort.tokens.names.to_pylist(), cohort.metadata.names).values())


def test_a_result_is_known_when_it_is_stored_and_ordered_by_when_it_was_taken(tmp_path):
    path = write_tables(
        tmp_path,
        patients="subject_id,gender,dod,anchor_year,anchor_age\n1,F,,2020,60\n",
        admissions="subject_id,hadm_id,admittime,dischtime,hospital_expire_flag,race,insurance\n"
        "1,1,2020-01-01 08:00,2020-01-05 10:00,0,WHITE - RUSSIAN,Medicare\n",
        labevents="subject_id,hadm_id,itemid,charttime,storetime,value,valuenum\n"
        "1,1,7,2020-01-02 06:00,2020-01-02 12:00,___,1\n1,,7,2020-01-02 07:00,2020-01-02 08:00,<2,\n"
        "1,1,7,2020-01-05 09:00,2020-01-05 11:00,9,9\n",
        d_labitems="itemid,label\n7,Troponin\n",
    )
    cohort = cohort_of("data=mimic4", path, "task=readmission", "data.features=measurements", "data.fold=1")
    assert courses_of(cohort) == {("1", "7"): [1, 2, 1, 2, 1.5, 2], ("2020-01-05", "7"): [9, 9, 9, 9, 9, 1]}
    assert names_in(cohort) == {"Troponin"}
    groups = {name: column.text().to_pylist() for name, column in cohort.records.visits.groups.items()}
    assert groups == {"race": ["white"], "insurance": ["medicare"]}


def test_omop_gives_results_their_names_and_groups(tmp_path):
    path = write_tables(
        tmp_path,
        person="person_id,gender_concept_id,year_of_birth,race_concept_id,ethnicity_source_value\n1,8532,1950,8516,Other\n",
        visit_occurrence="visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date\n"
        "1,1,9201,2020-01-01,2020-01-05\n2,1,9201,2021-01-01,2021-01-05\n",
        measurement="person_id,visit_occurrence_id,measurement_concept_id,measurement_date,value_as_number,"
        "value_as_concept_id,value_source_value,unit_concept_id,unit_source_value\n"
        "1,1,10,2020-01-02,1.5,0,1.5,8840,mg/dL\n1,,10,2020-01-03,,0,<0.5,8840,\n1,1,11,2020-01-02,,9191,POS,0,\n"
        "1,1,11,2020-01-03,,12,,0,\n1,1,0,2020-01-02,4,0,,0,\n",
        payer_plan_period="person_id,payer_plan_period_start_date,payer_plan_period_end_date,payer_source_value\n"
        "1,2019-01-01,2020-01-01,Medicaid\n",
        concept="concept_id,concept_name,vocabulary_id,concept_code\n"
        "10,Creatinine,LOINC,1\n11,Nitrite,LOINC,2\n12,Trace,LOINC,3\n8840,milligram per deciliter,UCUM,mg/dL\n",
    )
    cohort = cohort_of("data=omop", path, "task=readmission", "data.features=measurements", "data.fold=1")
    assert courses_of(cohort)["1", "10 [8840]"] == [1.5, 0.5, 0.5, 1.5, 1, 2]
    names = {"Creatinine [milligram per deciliter]", "Nitrite = positive", "Nitrite = Trace"}
    assert names_in(cohort) == names
    groups = {name: column.text().to_pylist() for name, column in cohort.records.visits.groups.items()}
    assert groups == {"race": ["black"] * 2, "ethnicity": ["other"] * 2, "insurance": ["medicaid", None]}


def test_meds_without_numbers_has_no_measurements(tmp_path):
    events = [
        (1, "2020-01-01", "HOSPITAL_ADMISSION"),
        (1, "2020-01-02", "HOSPITAL_DISCHARGE"),
        (1, "2020-01-02", "ICD9CM/486"),
    ]
    metadata = cohort_of(*write_meds(tmp_path, events), "task=readmission", "data.features=all").metadata
    assert "measurements" not in metadata.features + metadata.unread_features


@pytest.fixture(scope="module")
def extract():
    frames = planted_extract(600)
    frames["labs"].loc[[3, 603, 604], "RESULT"] = ["1e29", "-9999", "1e29"]
    return frames


@pytest.fixture(scope="module")
def trained_on_values(extract, tmp_path_factory):
    runs, data = {}, write_extract(tmp_path_factory.mktemp("extract"), extract)

    def run(model):
        if model not in runs:
            epochs = 15 if model == "deep_patient" else 5
            runs[model] = api.train(*data, END, *quick(model, epochs), out=tmp_path_factory.mktemp(model))
        return runs[model]

    return run


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_from_values_though_some_are_wild(trained_on_values, extract, model):
    run = trained_on_values(model)
    assert run.result["val"]["auroc"] > (0.7 if model == "deep_patient" else 0.85)

    # A code's effect is that of leaving its test out, and its row has the real values.
    one = {name: frame[frame.filter(["MRN", "CSN"]).isin(["p7", "v7"]).any(axis=1)] for name, frame in extract.items()}
    one["people"] = one["people"].assign(DOD=pd.NaT)
    saved = api.load(run)
    row = saved.explain(one).set_index("code").loc["measurement:creatinine [mg/dl]"]
    without = saved.predict(one | {"labs": one["labs"].query("TEST != 'Creatinine'")})["probability"][0]
    assert row["effect"] == pytest.approx(saved.predict(one)["probability"][0] - without, abs=1e-4)
    assert [row["first"], row["last"]] == pytest.approx(one["labs"]["RESULT"][:2].astype(float).tolist())


def test_a_run_with_values_resumes_to_the_same_risks(trained_on_values, extract, tmp_path, monkeypatch):
    interrupt(monkeypatch, [*write_extract(tmp_path, extract), END, *quick("mlrl", 5)], tmp_path / "run", 2)
    resumed, unbroken = api.train(f"resume={tmp_path}/run"), trained_on_values("mlrl")
    assert resumed.predictions["probability"].tolist() == pytest.approx(unbroken.predictions["probability"].tolist())


def test_the_padded_values_give_what_the_flat_ones_do(trained_on_values, extract, tmp_path):
    embedding = SavedModel.load(trained_on_values("retain").folder).module.embedding
    batch = api.datamodule(*write_extract(tmp_path, extract), END).train[np.arange(9)]
    assert (batch.value_mask.sum() == len(batch.measured)) and not (batch.value_mask & ~batch.code_mask).any()
    padded = (embedding(batch.codes, batch.values) * batch.code_mask[..., None]).sum(2)
    assert torch.allclose(batch.unpad(padded), embedding.sum_by_visit(batch)[batch.step_visit], atol=1e-5)
    linear = torch.nn.Linear(padded.shape[-1], 5, bias=False)
    table, rows = embedding.of_batch(batch).through(linear)
    assert torch.allclose(table[rows], linear(embedding(batch.tokens, batch.token_values)), atol=1e-5)
    again = Batch.from_padded(batch.codes, batch.code_mask, batch.visit_mask, values=batch.values)
    assert torch.equal(again.values, batch.values)


def test_new_results_are_held_to_those_of_training(trained_on_values):
    model, new = api.load(trained_on_values("lr")), planted_extract(40, seed=1, prefix="new")
    labs, is_creatinine = new["labs"], new["labs"]["TEST"] == "Creatinine"
    rescaled = labs.copy()
    rescaled.loc[is_creatinine, "RESULT"] = (labs["RESULT"][is_creatinine].astype(float) * 88).astype(str)
    for changed, message in (
        (rescaled, "creatinine seems to be on another scale"),
        (rescaled.replace("mg/dL", "umol/L"), r"creatinine \[umol/l\] has a unit that the model never saw"),
        (labs[~is_creatinine], "trained with creatinine, which this data lacks"),
    ):
        with pytest.raises(MlrlError, match=message):
            model.predict(new | {"labs": changed}, at="every_visit")
        assert (
            model.predict(new | {"labs": changed}, "every_visit", accept_fields="measurements")["reason"].isna().all()
        )
    one_wild = labs.assign(RESULT=labs["RESULT"].mask(labs.index == 80, "14000"))
    reasons = model.predict(new | {"labs": one_wild}, at="every_visit").set_index("patient_id")["reason"].dropna()
    assert list(reasons.index) == ["newp0"] and "na is far outside" in reasons.iloc[0]


def test_a_day_after_the_last_visit_is_read_checked_and_explained(extract, tmp_path, mlrl):
    stays = extract["stays"]
    labs = extract["labs"].assign(MRN=extract["labs"]["CSN"].str.replace("v", "p"))
    labs = labs.assign(AT=labs["AT"] + pd.Timedelta(days=2), CSN=None)  # so the deciding result follows the discharge
    labels = pd.DataFrame({"patient_id": stays["MRN"], "time": stays["DIS"] + pd.Timedelta(days=5)})
    labels["label"] = extract["people"]["DOD"].notna()
    data = write_extract(tmp_path, extract | {"labs": labs, "people": extract["people"].assign(DOD=None)})
    run = api.train(*data, *quick("lr"), labels=labels, out=tmp_path / "run")
    assert run.result["val"]["auroc"] > 0.9

    mlrl("explain", f"run={run.folder}", *data, "at=2023-01-01", "patients=[p7]", f"out={tmp_path}/why")
    assert "<b>No visit</b>" in (tmp_path / "why/timeline.html").read_text()
    wild = labs.iloc[[1200]].assign(AT=pd.Timestamp("2022-12-01"), RESULT="14000")
    frames = extract | {"labs": pd.concat([labs, wild]), "people": extract["people"].assign(DOD=None)}
    for day, refused in (("2022-11-30", []), ("2022-12-01", ["p0"])):
        assert api.load(run).predict(frames, at=day).dropna(subset="reason")["patient_id"].tolist() == refused


def test_a_tables_column_of_results_stays_one_for_a_single_patient(tmp_path):
    table = planted_table(300).assign(ALT=lambda frame: (frame.groupby("visit_id").ngroup() * 7 % 1200).astype(str))
    run = api.train(*quick("lr"), END, "data.columns.labs=[ALT]", data=table, out=tmp_path)
    tested = run.predictions.merge(table.drop_duplicates("visit_id")[["visit_id", "ALT"]])
    row = tested[tested["ALT"].str.len() == 4].iloc[0]
    risks = api.load(run).predict(table[table["patient_id"] == row["patient_id"]], at="every_visit")
    assert risks.set_index("visit_id")["probability"][row["visit_id"]] == pytest.approx(row["probability"])
