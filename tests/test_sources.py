"""MIMIC, OMOP, MEDS and Diabetes-130, on small made-up files and on the open data."""

import functools
import gzip
import hashlib
import http.server
import shutil
import threading
import zipfile

import pandas as pd
import pytest
from helpers import cohort_of, labels_of, quick, samples_of, write_tables

from mlrl import api
from mlrl.cohort.describe import describe
from mlrl.cohort.splits import TEST
from mlrl.commands.common import LatestRecords
from mlrl.errors import MlrlError
from mlrl.sources import diabetes130

TASKS = ["next_visit_mortality", "mortality_paper", "mortality", "readmission"]
COUNTS = {
    ("diabetes130", "diabetes130"): ([71518, 101766, 1652, 881], [(30234, 568), (16773, 573), None, (100100, 11348)]),
    ("mimic3", "mimic3_demo"): ([100, 129, 40, 275], [(29, 7), (14, 14), (88, 28), (88, 11)]),
    ("mimic4", "mimic4_demo"): ([100, 275, 15, 704], [(174, 10), (48, 20), (259, 25), (259, 52)]),
    ("mimic3", "synpuf_mimic3"): (
        [58460, 102841, 1501, 976],
        [(41248, 553), (23323, 619), (98207, 356), (98207, 9885)],
    ),
}
DEMO_ADMISSIONS = "data.inpatient_concepts=[9201,262,8870,8883,581385]"


def write(folder, **tables):
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text(text)
    return f"data.path={folder}"


@pytest.mark.parametrize(("source", "folder"), COUNTS)
def test_counts_on_the_open_data(real_data, source, folder):
    (totals, by_task), read = COUNTS[source, folder], LatestRecords()
    for task, expected in zip(TASKS, by_task, strict=True):
        overrides = f"data={source}", f"data.path={real_data / folder}", f"task={task}"
        if expected is None:
            with pytest.raises(MlrlError, match="needs dates of death"):
                cohort_of(*overrides, read=read)
            continue
        found = describe(cohort_of(*overrides, read=read))
        assert [found[key] for key in ("patients", "visits", "fatal_visits", "distinct_tokens")] == totals
        assert (found["samples"], found["positives"]) == expected


def test_meds_gives_the_same_samples_as_mimic4(real_data):
    mimic = cohort_of("data=mimic4", f"data.path={real_data}/mimic4_demo", "task=next_visit_mortality")
    meds = ["data=meds", f"data.path={real_data}/mimic4_demo_meds", "task=next_visit_mortality"]
    assert samples_of(cohort_of(*meds)) == samples_of(mimic)
    assert mimic.metadata.names["icd10:I50"] == "Heart failure"
    own_split = cohort_of(*meds, f"data.splits={real_data}/mimic4_demo_meds/metadata/subject_splits.parquet")
    assert (own_split.split == TEST).sum() == 10


@pytest.mark.parametrize(
    "overrides",
    [
        ["data=mimic3", "mimic3_demo"],
        ["data=mimic4", "mimic4_demo", "data.features=all"],
        ["data=meds", "mimic4_demo_meds", "data.features=all"],
        ["data=omop", "mimic4_demo_omop", DEMO_ADMISSIONS, "data.features=all", "task=readmission"],
        ["data=omop", "mimic4_demo_omop", DEMO_ADMISSIONS, "data.condition_types=[32821]", "task=next_visit_mortality"],
    ],
    ids=lambda overrides: overrides[1],
)
def test_mlrl_trains_on_the_demos_as_a_smoke_test(real_data, tmp_path, overrides):
    source, folder, *rest = overrides
    result = api.train(source, f"data.path={real_data / folder}", *rest, *quick("mlrl", 2), out=tmp_path).result
    assert result["smoke_test"]
    assert result["test_ci"] is None
    if source == "data=omop":
        counts = pd.read_json(tmp_path / "cohort.json", typ="series")
        assert counts[["patients", "visits", "fatal_visits"]].tolist() == [100, 852, 15]


def test_an_icd9_model_reads_mimic4_only_through_the_map(real_data, tmp_path, mlrl):
    api.train(
        "data=mimic3",
        f"data.path={real_data}/synpuf_mimic3",
        "model=lr",
        "model.inverse_penalties=[0.01]",
        "task=mortality_paper",
        "logger=csv",
        out=tmp_path,
    )
    command = [
        "predict",
        f"run={tmp_path}",
        "data=mimic4",
        f"data.path={real_data}/mimic4_demo",
        f"out={tmp_path}/risks.csv",
    ]
    assert "data.icd_map" in mlrl(*command, fails=True)
    mapping = f"data.icd_map={real_data}/gem/2018_I10gem.txt"
    assert "Wrote 100 probabilities" in mlrl(*command, mapping)
    mapped, unmapped = cohort_of(*command[2:4], mapping).metadata.noted.values()
    assert mapped / (mapped + unmapped) >= 0.98


MIMIC = {
    "patients": "subject_id,gender,dob,dod\n1,F,1800-01-01,2100-03-03\n",
    "admissions": "subject_id,hadm_id,admittime,dischtime,hospital_expire_flag,admission_type,discharge_location\n"
    "1,10,2100-01-01 10:00:00,2100-01-03 10:00:00,0,ELECTIVE,HOME\n"
    "1,11,2100-02-01 10:00:00,2100-02-03 10:00:00,0,URGENT,HOME\n"
    "1,12,2100-03-01 10:00:00,2100-03-03 10:00:00,1,URGENT,DEAD/EXPIRED\n",
    "diagnoses_icd": "subject_id,hadm_id,icd9_code\n1,10,0389\n1,10,4280\n1,99,4280\n",
    "d_icd_diagnoses": "icd9_code,long_title\n4280,Weak heart\n038,Blood poisoning\n",
    "labevents": "hadm_id,itemid,charttime,flag\n10,1,2100-01-02 10:00:00,abnormal\n10,2,2100-01-02 10:00:00,\n"
    "10,3,2100-01-03 10:00:01,abnormal\n,4,2100-01-02 10:00:00,abnormal\n",
}


def test_a_mimic_stay_that_is_still_going_on_gives_no_sample(tmp_path):
    tables = MIMIC | {"admissions": MIMIC["admissions"].replace("1,URGENT,DEAD/EXPIRED", "0,URGENT,STILL A PATIENT")}
    cohort = cohort_of("data=mimic3", write_tables(tmp_path, **tables), "task=readmission")
    assert cohort.records.open_stays.tolist() == [False, False, True]


def test_mimic3_in_the_full_releases_spelling(tmp_path):
    for name, text in MIMIC.items():
        header, _, body = text.partition("\n")
        quoted = ",".join(f'"{heading.upper()}"' for heading in header.split(","))
        (tmp_path / f"{name.upper()}.csv.gz").write_bytes(gzip.compress(f"{quoted}\n{body}".encode()))
    (tmp_path / "PRESCRIPTIONS.csv.gz").write_bytes(b"unreadable, but not needed")
    cohort = cohort_of("data=mimic3", f"data.path={tmp_path}", "data.features=[diagnoses,labs]")
    first = ["abnormal_lab:1", "icd9:038", "icd9:428"]
    assert samples_of(cohort) == {("1", "10"): (1, [first]), ("1", "11"): (1, [first, []])}
    assert cohort.metadata.names == {"icd9:038": "Blood poisoning", "icd9:4280": "Weak heart"}
    assert cohort.records.visits.age.tolist() == [90] * 3
    assert dict(cohort.metadata.excluded) == {
        "diagnoses rows with no known visit": 1,
        "labs rows with no known visit": 1,
        "labs rows dated after their visit's discharge": 1,
        "visits at or after a fatal one": 1,
    }
    with pytest.raises(MlrlError, match="past the 90 days"):
        cohort_of("data=mimic3", f"data.path={tmp_path}", "task.days=365")


def test_a_missing_table_or_the_wrong_release_is_named(tmp_path):
    with pytest.raises(MlrlError, match="no patients table"):
        cohort_of("data=mimic3", f"data.path={tmp_path}")
    with pytest.raises(MlrlError, match=r"no column anchor_year.*Is this data=mimic4"):
        cohort_of("data=mimic4", write(tmp_path, **MIMIC))


@pytest.mark.parametrize(
    ("destination", "marker"), [("discharge_to_concept_id", 4216643), ("discharged_to_concept_id", 0)]
)
def test_omop(tmp_path, destination, marker):
    person = -9223372036854775807
    path = write(
        tmp_path,
        person=f"person_id,gender_concept_id,year_of_birth\n{person},8532,1950\n",
        death=f"person_id,death_date\n{person},2020-03-05\n",
        visit_occurrence=f"visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date,{destination}\n"
        f"1,{person},9202,2020-01-01,2020-01-01,\n2,{person},9201,2020-02-01,2020-02-02,0\n3,{person},262,2020-03-01,2020-03-05,{marker}\n",
        condition_occurrence="visit_occurrence_id,condition_concept_id,condition_source_concept_id,"
        "condition_start_date,condition_type_concept_id\n"
        "1,316139,7,2020-01-01,32821\n2,201826,8,2020-02-01,32817\n2,111,7,2020-02-20,32821\n,222,7,2020-02-01,32821\n",
        measurement="visit_occurrence_id,measurement_concept_id,measurement_date,value_as_number,range_low,range_high\n"
        "2,5,2020-02-01,9.5,1,5\n2,6,2020-02-01,3,1,5\n",
        concept="concept_id\tconcept_name\tvocabulary_id\tconcept_code\n"
        "316139\tHeart failure\tSNOMED\t1\n7\tCHF\tICD9CM\t428.0\n8\tDiabetes\tICD10CM\tE11.9\n",
    )

    def history(*overrides):
        cohort = cohort_of("data=omop", path, "task=next_visit_mortality", *overrides)
        assert labels_of(cohort) == {"2": 1}
        return samples_of(cohort)[str(person), "2"][1]

    assert history() == [["condition:316139"], ["condition:201826"]]
    assert history("data.codes=icd") == [["icd9:428"], ["icd10:E11"]]
    assert history("data.condition_types=[32821]", "data.features=[diagnoses,labs]") == [
        ["condition:316139"],
        ["abnormal_lab:5"],
    ]
    assert cohort_of("data=omop", path).metadata.names == {"condition:316139": "Heart failure"}


MEDS = {
    "MIMIC_IV_MEDS": (
        "hadm_id",
        [
            ("01-01", "HOSPITAL_ADMISSION//URGENT//HOME", 1, None),
            ("01-03", "DIAGNOSIS//ICD//9//4280", 1, None),
            ("01-03", "HOSPITAL_DISCHARGE//HOME", 1, None),
            ("02-01", "HOSPITAL_ADMISSION//URGENT//HOME", 2, None),
            ("02-05", "DIAGNOSIS//ICD//10//I509", 2, None),
            ("02-05", "HOSPITAL_DISCHARGE//DIED", 2, None),
        ],
    ),
    "meds_etl": (
        "visit_id",
        [
            ("01-01", "Visit/IP", 1, "01-03"),
            ("01-02", "ICD9CM/428.0", 1, None),
            ("02-01", "Visit/IP", 2, "02-05"),
            ("02-04", "ICD10CM/I50.9", 2, None),
        ],
    ),
    "diagnoses alone": ("visit_id", [("01-03", "ICD9CM/428.0", 1, None), ("02-05", "ICD10CM/I50.9", 2, None)]),
}


@pytest.mark.parametrize("with_ids", [True, False])
@pytest.mark.parametrize("converter", MEDS)
def test_meds(tmp_path, converter, with_ids):
    id_column, events = MEDS[converter]
    frame = pd.DataFrame([*events, ("02-05", "MEDS_DEATH", None, None)], columns=["time", "code", id_column, "end"])
    frame = frame.assign(
        subject_id=7, **{name: pd.to_datetime("2020-" + frame[name].astype("string")) for name in ("time", "end")}
    )
    (tmp_path / "data").mkdir()
    (frame if with_ids else frame.drop(columns=id_column)).to_parquet(tmp_path / "data" / "0.parquet")
    overrides = "data=meds", f"data.path={tmp_path}"
    assert list(samples_of(cohort_of(*overrides, "task=next_visit_mortality")).values()) == [(1, [["icd9:428"]])]
    assert list(samples_of(cohort_of(*overrides, "task=mortality_paper")).values()) == [
        (1, [["icd9:428"], ["icd10:I50"]])
    ]
    everything = cohort_of(*overrides, "task=next_visit_mortality", "data.features=all").tokens
    assert not [
        name
        for name in everything.names.take(everything.ids).to_pylist()
        if "died" in name.lower() or "death" in name.lower()
    ]


DIABETES = (
    "encounter_id,patient_nbr,gender,age,discharge_disposition_id,readmitted,diag_1,diag_2,diag_3\n"
    "100,1,Male,[60-70),11,NO,428,?,?\n99,1,Male,[60-70),1,<30,38,250.01,V58\n"
)


@pytest.fixture
def uci(tmp_path, monkeypatch):
    """A loopback server in the place of UCI's, and the requests that it gets."""
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("folder/diabetic_data.csv", DIABETES)
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(diabetes130, "URL", f"http://127.0.0.1:{server.server_port}/data.zip")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield requests
        server.shutdown()


def test_diabetes_is_fetched_once_and_checked(uci, tmp_path, monkeypatch):
    with pytest.raises(MlrlError, match="checksum"):
        cohort_of("data=diabetes130")
    assert not (tmp_path / "cache").exists()
    monkeypatch.setattr(diabetes130, "CSV_SHA256", hashlib.sha256(DIABETES.encode()).hexdigest())
    for _ in range(2):
        assert samples_of(cohort_of("data=diabetes130")) == {("1", "99"): (1, [["icd9:038", "icd9:250", "icd9:V58"]])}
    assert len(uci) == 2
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "data.zip").unlink()
    with pytest.raises(MlrlError, match=r"Cannot download.*data\.path"):
        cohort_of("data=diabetes130")


def test_a_file_in_the_diabetes_layout_is_not_taken_for_public(tmp_path):
    cohort = cohort_of("data=diabetes130", write(tmp_path, diabetic_data=DIABETES), "task=readmission")
    assert labels_of(cohort) == {"99": 1}
    assert not cohort.metadata.public
