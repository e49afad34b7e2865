"""Reading test results, cell by cell and from each source."""

import numpy as np
import pandas as pd
import pytest
from extracts import courses_of, write_extract
from helpers import cohort_of, write_meds, write_tables

from mlrl import api
from mlrl.errors import MlrlError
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
    assert courses_of(cohort) == {("1", "7"): [1, 2, 1, 2, 1.5, 2, 2], ("2020-01-05", "7"): [9, 9, 9, 9, 9, 9, 1]}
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
    assert courses_of(cohort)["1", "10 [8840]"] == [1.5, 0.5, 0.5, 1.5, 1, 0.5, 2]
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
