"""A setting is honoured or refused."""

import json

import pandas as pd
import pytest
from helpers import (
    cohort_of,
    config_of,
    labels_of,
    planted_table,
    samples_of,
    table_cohort,
    table_overrides,
    write_meds,
    write_tables,
)

from mlrl.errors import MlrlError

OMOP = {
    "person": "person_id,gender_concept_id,year_of_birth\n1,8532,1950\n",
    "visit_occurrence": "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_start_datetime,"
    "visit_end_date,visit_end_datetime\n1,1,9202,2020-01-01,2020-01-01 09:00,2020-01-01,2020-01-01 09:00\n"
    "2,1,9201,2020-02-01,,2020-02-03,2020-02-03 10:00\n3,1,9203,2020-04-01,,2020-04-02,\n"
    "4,1,581385,2020-06-01,,2020-06-03,\n",
    "condition_occurrence": "visit_occurrence_id,condition_concept_id,condition_start_date,condition_start_datetime,"
    "condition_type_concept_id\n1,11,2020-01-01,2020-01-01 09:20,0\n2,12,2020-02-03,2020-02-03 17:00,0\n",
    "drug_exposure": "visit_occurrence_id,drug_concept_id,drug_exposure_start_date,drug_exposure_start_datetime\n"
    "1,21,2020-01-01,2020-01-01 09:40\n1,22,2020-01-02,\n2,23,2020-02-03,2020-02-03 17:00\n",
}


def test_an_age_limit_needs_ages(tmp_path):
    table = planted_table(30)
    assert len(table_cohort(tmp_path, table.drop(columns="birth_date")).samples) == table["visit_id"].nunique()
    with pytest.raises(MlrlError, match=r"task\.min_age=65 needs birth dates"):
        table_cohort(tmp_path, table.drop(columns="birth_date"), "task.min_age=65")
    table.loc[table["patient_id"] == "planted-id-0", "birth_date"] = None
    assert "planted-id-0-0" in labels_of(table_cohort(tmp_path, table))
    assert "planted-id-0-0" not in labels_of(table_cohort(tmp_path, table, "task.min_age=65"))


def test_an_age_limit_applies_to_diabetes_130(real_data):
    data = "data=diabetes130", f"data.path={real_data}/diabetes130", "task=readmission"
    assert config_of(*data)["task"]["min_age"] == 0
    cohort = cohort_of(*data, "task.min_age=70")
    assert set(cohort.records.visits.age[cohort.samples.last]) == {75, 85, 90}


def test_a_named_column_is_read_and_the_run_says_what_else_there_is(tmp_path, mlrl):
    table = planted_table(30).assign(ATC="C03", ward="east")
    assert "drug:c03" in table_cohort(tmp_path, table, "data.columns.drugs=[ATC]").vocabulary.tokens
    only = table_cohort(tmp_path, table, "data.columns.drugs=[ATC]", "data.features=[diagnoses]")
    assert "drug:c03" not in only.vocabulary.tokens
    printed = mlrl("cohort", *table_overrides(tmp_path / "visits.csv"), "data.columns.drugs=[ATC]")
    assert "Reads diagnoses, drugs. data.features can add demographics, encounter. Columns not used: ward." in printed


@pytest.mark.parametrize(
    ("values", "tokens"),
    [
        (["0.83", "1.2"], {"measurement:creatinine"}),
        (["140", "<5"], {"measurement:creatinine"}),
        (["50912", "2160-0"], {"abnormal_lab:50912", "abnormal_lab:2160-0"}),
    ],
)
def test_results_under_labs_are_read_as_measurements(tmp_path, values, tokens):
    table = planted_table(30).assign(CREATININE=lambda frame: [values[row % 2] for row in frame.index])
    found = table_cohort(tmp_path, table, "data.columns.labs=[CREATININE]").vocabulary.tokens[1:]
    assert {token for token in found if not token.startswith("icd9:")} == tokens


def test_hundreds_of_whole_numbers_are_pointed_out(tmp_path):
    table = planted_table(100).assign(DRG=lambda frame: frame.index % 300)
    declared = table_cohort(tmp_path, table, "data.columns.encounter=[DRG]", "data.columns.categories=[DRG]")
    assert "drg:7" in declared.tokens.names.to_pylist() and "DRG" not in " ".join(declared.metadata.notes)
    assert (
        "DRG holds 300 different whole numbers"
        in table_cohort(tmp_path, table, "data.columns.encounter=[DRG]").metadata.notes[0]
    )


def test_evaluate_applies_a_split(trained, tmp_path, mlrl):
    table = planted_table(300, seed=4, prefix="new-")
    table.to_csv(tmp_path / "new.csv", index=False)
    first_seen = table.groupby("patient_id")["admitted"].min()
    pd.DataFrame({"split": ["train", "test"] * 150}, index=first_seen.index).to_csv(tmp_path / "splits.csv")
    tested = {
        "data.test_after=2021-06-01": first_seen.index[first_seen > "2021-06-01"],
        f"data.splits={tmp_path}/splits.csv": first_seen.index[1::2],
    }
    for number, (setting, patients) in enumerate(tested.items()):
        data = [f"run={trained('lr').folder}", *table_overrides(tmp_path / "new.csv"), setting]
        mlrl("evaluate", *data, f"out={tmp_path}/{number}")
        assert set(pd.read_parquet(tmp_path / f"{number}/predictions.parquet")["patient_id"]) == set(patients)
        assert setting.partition("=")[0] in json.loads((tmp_path / f"{number}/result.json").read_text())["settings"]
        assert "chooses whom to test" in mlrl("predict", *data, f"out={tmp_path}/risks.csv", fails=True)


@pytest.mark.parametrize(
    "setting",
    [
        "data.code_level=category",
        "data.detail=false",
        "data.features=[drugs]",
        "data.max_visits=2",
        "data.fold=3",
        "data.end=2021-01-01",
        "task=readmission",
        "data.columns.drugs=[sex]",
    ],
)
def test_scoring_refuses_what_it_would_not_apply(trained, planted_file, tmp_path, mlrl, setting):
    command = ["predict", f"run={trained('lr').folder}", *table_overrides(planted_file), f"out={tmp_path}/risks.csv"]
    assert setting.partition("=")[0] in mlrl(*command, setting, fails=True)
    assert "Wrote" in mlrl(*command, "task=mortality", "data.code_level=full", "data.fold=0")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["task=next_visit_mortality", "+task.days=30"], "no use for task.days"),
        (["+task.unplanned=true"], "no use for task.unplanned"),
        (["task=mortality_paper", "+task.min_age=18"], "no use for task.min_age"),
        (["task=readmission", "task.unplanned=true"], "which admissions were planned"),
        (["data.icd_version=other", "data.icd_map={}/map.txt"], "no ICD diagnoses are read"),
        (["data.splits={}/splits.csv", "data.fold=1"], "data.fold and data.split_seed have no use"),
        (["data.columns.drugs=[planned]"], "no visit in this data has any"),
    ],
    ids=str,
)
def test_training_refuses_what_it_would_not_apply(tmp_path, settings, message):
    (tmp_path / "splits.csv").write_text("patient_id,split\n0,train\n1,val\n2,test\n")
    with pytest.raises(MlrlError, match=message):
        table_cohort(
            tmp_path, planted_table(9, prefix="").assign(planned=None), *(s.format(tmp_path) for s in settings)
        )


def test_a_stated_end_also_holds_for_labels_and_the_papers_task(tmp_path):
    text = "patient_id,visit_id,admitted,discharged,code,death_date\n" + "".join(
        f"a,{month},2020-0{month}-01,2020-0{month}-02,4280,2020-09-01\n" for month in (1, 2)
    )
    (tmp_path / "labels.csv").write_text("patient_id,time,label\na,2020-01-15,1\na,2020-08-01,1\n")
    labels = "task=labels", f"task.path={tmp_path}/labels.csv"
    assert labels_of(table_cohort(tmp_path, text, *labels, "data.end=null")) == {"1": 1, "2": 1}
    assert labels_of(table_cohort(tmp_path, text, *labels, "data.end=2020-06-01")) == {"1": 1}
    assert labels_of(table_cohort(tmp_path, text, "task=mortality_paper", "data.end=2020-06-01")) == {"2": 0}


def test_a_stated_version_fills_the_blanks_of_a_column(tmp_path):
    text = "patient_id,visit_id,admitted,discharged,code,icd_version\n"
    text += "a,1,2020-01-01,2020-01-02,V5861,\nb,2,2020-01-01,2020-01-02,V451,10\n"
    samples = samples_of(table_cohort(tmp_path, text, "task=readmission", "data.icd_version=9"))
    assert [visits for _, visits in samples.values()] == [[["icd9:V58"]], [["icd10:V45"]]]


def test_the_meds_demos_drugs_join_the_stays_that_they_fall_in(real_data):
    data = "data=meds", f"data.path={real_data}/mimic4_demo_meds", "data.features=[drugs]"
    records = cohort_of(*data).records
    events = pd.concat(map(pd.read_parquet, (real_data / "mimic4_demo_meds/data").rglob("*.parquet")))
    drugs = events.loc[events["code"].str.startswith("MEDICATION//START//"), ["subject_id", "time"]]
    stays = pd.read_csv(real_data / "mimic4_demo/hosp/admissions.csv.gz", parse_dates=["admittime", "dischtime"])
    pairs = drugs.reset_index(drop=True).reset_index().merge(stays, on="subject_id")
    inside = pairs.query("admittime <= time <= dischtime")["index"].nunique()
    assert len(drugs) == 14_180 == len(records.events)
    joined = (records.events.visit >= 0).sum()
    assert inside <= joined <= inside * 1.01  # the rest are dated at midnight on a day of admission


def test_meds_events_with_no_visit_id_are_placed_one_by_one(tmp_path):
    events = [
        (1, "2020-01-01 08:00", "HOSPITAL_ADMISSION"),
        (1, "2020-01-02", "ICD9CM/428.0"),
        (1, "2020-01-05 10:00", "HOSPITAL_DISCHARGE//HOME"),
        (1, "2020-01-05 18:00", "ICD9CM/427.5"),
        (1, "2020-01-05 23:59", "ICD9CM/486"),
        (1, "2020-03-01", "HOSPITAL_ADMISSION"),
        (1, "2020-03-01", "HOSPITAL_DISCHARGE//HOME"),
        (2, "2020-01-01", "HOSPITAL_ADMISSION", 7),
        (2, "2020-01-02", "ICD9CM/250.00", 7),
        (2, "2020-01-02", "NDC/123"),
        (2, "2020-01-03", "HOSPITAL_DISCHARGE//HOME", 7),
    ]
    overrides = "task=readmission", "data.end=2021-01-01", "data.features=[diagnoses,drugs]"
    assert samples_of(cohort_of(*write_meds(tmp_path, events), *overrides)) == {
        ("1", "1/2020-01-01"): (0, [["icd9:428", "icd9:486"]]),
        ("1", "1/2020-03-01"): (0, [["icd9:428", "icd9:486"], ["icd9:427"], []]),
        ("2", "7"): (0, [["drug:123", "icd9:250"]]),
    }


def test_an_omop_visit_of_no_length_keeps_its_days_events(tmp_path):
    data = "data=omop", write_tables(tmp_path, **OMOP), "task=readmission", "data.end=2021-01-01"
    history = samples_of(cohort_of(*data, "data.features=[diagnoses,drugs]"))["1", "2"][1]
    assert history == [["condition:11", "drug:21"], ["condition:12"]]
    assert set(labels_of(cohort_of(*data))) == {"2", "4"}  # an observation over two midnights is a stay
    assert set(labels_of(cohort_of(*data, "data.inpatient_concepts=[9201]"))) == {"2"}


@pytest.mark.parametrize(("source", "folder"), [("mimic4", "mimic4_demo"), ("meds", "mimic4_demo_meds")])
def test_observation_stays_can_be_read_as_outpatient(real_data, source, folder):
    data = f"data={source}", f"data.path={real_data / folder}"
    kinds = pd.read_csv(real_data / "mimic4_demo/hosp/admissions.csv.gz")["admission_type"]
    assert cohort_of(*data).records.visits.inpatient.all()
    outpatient = ~cohort_of(*data, "data.observation_stays=outpatient").records.visits.inpatient
    assert outpatient.sum() == kinds.str.contains("OBSERVATION").sum()


def test_lr_reads_the_last_visit_except_under_the_papers_protocol():
    assert config_of("model=lr")["model"]["last_visit"]
    assert not config_of("model=lr", "experiment=paper")["model"]["last_visit"]
