"""Extracts of several files, and their layouts."""

import json
import shutil

import pandas as pd
import pytest
import yaml
from extracts import LAYOUT, courses_of, planted_extract, write_extract
from helpers import ROOT, blocks, cohort_of, quick, samples_of

from mlrl import api
from mlrl.errors import MlrlError
from mlrl.sources import build_source

END = "data.end=2100-01-01"
EXTRACT = planted_extract(30)
VISITS = "patient_id,visit_id,admitted,discharged\na,1,2020-01-01 08:00,2020-01-05 10:00\n"


def read(folder, frames=EXTRACT, layout=LAYOUT, *overrides, **options):
    cohort = cohort_of(*write_extract(folder, frames, layout, **options), END, *overrides)
    return samples_of(cohort), courses_of(cohort)


def records_of(folder, layout, **files):
    write_extract(folder, files, layout)
    return build_source({"name": "tables", "path": folder, "features": "all"}).read()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(tmp_path_factory.mktemp("clean"))


def test_each_file_gives_its_tokens(clean):
    samples, courses = clean
    label, (tokens,) = samples["p0", "v0"]
    assert label == EXTRACT["people"]["DOD"].notna()[0]
    expected = {f"icd9:{code.strip()[:3]}" for code in EXTRACT["dx"]["ICD"][0].split(";")}
    expected |= {f"drg:{int(EXTRACT['stays']['DRG'][0])}", "measurement:creatinine [mg/dl]", "measurement:na [mmol/l]"}
    assert expected <= set(tokens) and not any("race" in token for token in tokens)
    first, last = EXTRACT["labs"].query("CSN == 'v0' and TEST == 'Creatinine'")["RESULT"].astype(float)
    mean = (first + last) / 2
    assert courses["v0", "creatinine [mg/dl]"] == pytest.approx([first, last, *sorted([first, last]), mean, last, 2])


def saved_as(change):
    return {name: change(frame) for name, frame in EXTRACT.items()}


SAVED_AS = {
    "shuffled": saved_as(lambda frame: frame.sample(frac=1, random_state=0).iloc[:, ::-1]),
    "upper case": saved_as(lambda frame: frame.to_csv(index=False).upper()).copy(),
    "tabs under a title": saved_as(lambda frame: "Extract of 2021\n\n" + frame.to_csv(index=False, sep="\t")),
    "blank rows": saved_as(
        lambda frame: frame.to_csv(index=False).replace("\n", "\n\n" + "," * (frame.shape[1] - 1) + "\n")
    ),
    "day first": saved_as(lambda frame: frame.to_csv(index=False, date_format="%d/%m/%Y %H:%M")),
    "NULL": saved_as(lambda frame: frame.to_csv(index=False, na_rep="NULL")),
    "decimal commas": EXTRACT | {"labs": EXTRACT["labs"].to_csv(index=False, sep=";").replace(".", ",")},
    "categories as numbers": EXTRACT | {"stays": EXTRACT["stays"].astype({"DRG": float})},
    "zero for no visit": EXTRACT
    | {"labs": EXTRACT["labs"].assign(MRN=EXTRACT["labs"]["CSN"].str.replace("v", "p"), CSN=0)},
    "rows twice": saved_as(lambda frame: pd.concat([frame, frame])),
    "results by patient": EXTRACT
    | {"labs": EXTRACT["labs"].rename(columns={"CSN": "MRN"}).replace("^v", "p", regex=True)},
}


@pytest.mark.parametrize("spelling", SAVED_AS)
def test_every_spelling_gives_the_clean_result(tmp_path, clean, spelling):
    assert repr(read(tmp_path, SAVED_AS[spelling])).lower() == repr(clean).lower()


@pytest.mark.parametrize("file", ["labs", "labs/*", "labs/**/*.parquet"])
def test_a_file_may_come_in_parts(tmp_path, clean, file, monkeypatch):
    monkeypatch.setattr("mlrl.sources.batches.BATCH_ROWS", 7)
    (tmp_path / "labs").mkdir()
    EXTRACT["labs"][:50].to_parquet(tmp_path / "labs/0.parquet")
    EXTRACT["labs"][50:].to_parquet(tmp_path / "labs/1.parquet")
    (tmp_path / "labs/_SUCCESS").touch()
    if file == "labs":
        (tmp_path / "labs/README.txt").write_text("The labs of 2020")
    assert read(tmp_path, EXTRACT, LAYOUT.replace("labs.csv", f'"{file}"')) == clean


@pytest.mark.parametrize("role", ["code", "value"])
def test_a_wide_file_reads_as_a_long_one(tmp_path, role):
    long = EXTRACT["labs"].drop(columns="unit")
    wide = long.pivot(index=["CSN", "AT"], columns="TEST", values="RESULT").reset_index()
    layout = LAYOUT.replace("code: TEST, value: RESULT", f"{role}: [Creatinine, Na, Nitrite]")
    assert read(tmp_path / "wide", EXTRACT | {"labs": wide}, layout) == read(tmp_path, EXTRACT | {"labs": long})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "value: RESULT",
            "value: RESLT",
            r"no column RESLT\. It has: 'CSN', 'AT', 'TEST'.*events entry 2 .* columns\.value",
        ),
        ("inputs: [DRG]", "inputs: [DRG, ward]", r"no column ward\. It has: 'MRN'.*visits has it under inputs"),
        (", columns: {code: ICD}", "", r"no column code\. It has: 'CSN', 'ICD'.*events entry 1"),
        ("file: dx.csv", "file: dz.csv", r"events entry 1 names dz\.csv.*It has: 'dx\.csv'"),
        ("groups:", "group:", "patients: group is no key here. Use file, columns, inputs, groups"),
        ("birth_date:", "born:", "patients, columns: born is no role here. Use patient_id, birth_date"),
        ("feature: diagnoses", "feature: dx", "events, entry 1, feature: .*'diagnoses'"),
        ("feature: measurements", "feature: labs", "entry 2: labs have no value or unit. Use feature: measurements"),
        ("visits:", "stays:", "stays is no key here"),
        ("inputs: [DRG]", "inputs: [DRG]\n  inputs: [MRN]", "inputs stands twice"),
        ("inputs: [DRG]", "inputs: [DRG", "Cannot read the layout"),
        ("  inputs: [DRG]\n", "", "DRG is a category. List it as an input"),
        ("groups: [race]", "inputs: [dod]", "patients: dod is listed as an input, but it tells how"),
        (", discharged: DIS", "", "has no column discharged. Its other columns are: DIS"),
        (", admitted: ADM, discharged: DIS", "", "has dates under ADM, DIS"),
        ("{code: ICD}", "{code: ICD, visit_id: ICD}", "No row of dx.csv belongs to a known visit"),
        (", time: AT", "", "entry 2 has no time, but labs.csv has dates under AT"),
        ("{code: TEST,", "{visit_id: null, code: TEST,", "entry 2 needs a visit_id, or else a patient_id and a time"),
        ("patient_id: MRN, birth", "patient_id: race, birth", "is not among the patients"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_layout_is_named(tmp_path, old, new, message):
    with pytest.raises(MlrlError, match=message):
        late = EXTRACT["labs"].assign(AT=EXTRACT["labs"]["AT"] + pd.Timedelta(days=2))
        read(tmp_path, EXTRACT | {"labs": late}, LAYOUT.replace(old, new))


def test_dates_that_change_nothing_need_not_be_named_and_lost_rows_are_pointed_out(tmp_path):
    labs = EXTRACT["labs"].assign(CSN=EXTRACT["labs"]["CSN"].mask(EXTRACT["labs"]["TEST"] == "Na", "other"))
    cohort = cohort_of(*write_extract(tmp_path, EXTRACT | {"labs": labs}, LAYOUT.replace(", time: AT", "")))
    assert cohort.metadata.notes[0].startswith("25% of the rows of labs.csv are left out")


def test_a_quoted_tilde_is_a_separator_and_no_null(tmp_path):
    layout = 'patients: ~\nvisits: {file: visits.csv}\nevents: [{file: drugs.csv, feature: drugs, separator: "~"}]'
    events = records_of(tmp_path, layout, visits=VISITS, drugs="visit_id,code\n1,a~ b~\n").events
    assert events.code[events.feature.among(["drugs"])].text().to_pylist() == ["drug:a", "drug:b"]


def test_parts_must_have_the_same_columns(tmp_path):
    parts = {"labs_1": EXTRACT["labs"], "labs_2": EXTRACT["labs"].rename(columns={"unit": "uom"})}
    with pytest.raises(MlrlError, match=r"labs_1\.csv and labs_2\.csv, only one has a column unit"):
        read(tmp_path, EXTRACT | parts, LAYOUT.replace("labs.csv", "labs_*.csv"))


def test_a_date_and_a_clock_time_may_have_a_column_each(tmp_path, clean):
    stays, labs = EXTRACT["stays"], EXTRACT["labs"]
    frames = {
        "stays": stays.assign(DIS=stays["DIS"].dt.strftime("%m/%d/%Y 00:00"), HOUR=stays["DIS"].dt.strftime("%H:%M")),
        "labs": labs.assign(AT=labs["AT"].dt.date, HOUR=labs["AT"].dt.strftime("%H%M").astype(int)),
    }
    layout = LAYOUT.replace(": DIS", ": [DIS, HOUR]").replace(": AT", ": [AT, HOUR]")
    records = records_of(tmp_path, layout, **EXTRACT | frames)
    assert set(records.visits.discharged) == set(stays["DIS"].to_numpy("M8[s]"))
    assert set(records.measurements.events().time) == set(labs["AT"].to_numpy("M8[s]"))


def test_a_vital_status_is_no_input(tmp_path):
    frames = planted_extract(80)
    frames["people"]["status"] = frames["people"]["DOD"].isna().map({True: "Alive", False: "Deceased"})
    with pytest.raises(MlrlError, match=r"status calls \d+ patients dead in visits that are not marked as fatal"):
        read(tmp_path, frames, LAYOUT.replace("groups: [race]", "inputs: [status]"))


def test_flags_may_be_given_by_value_and_stay_text(tmp_path):
    visits = "patient_id,visit_id,NO,status,age\na,1,01,No,89\na,2,2,yes,>89\nb,3,,,999\nc,4,1.0,NO,0.5\n"
    layout = "visits: {file: visits.csv, columns: {inpatient: {column: NO, is: 01}, died: {column: status, is: [Yes]}}}"
    found = records_of(tmp_path, layout, visits=visits).visits
    assert found.inpatient.tolist() == [True, False, False, True]
    assert (found.died.tolist(), found.survived.tolist()) == ([False, True, False, False], [True, False, False, True])
    assert str(found.age.tolist()) == "[89.0, 90.0, nan, 0.0]"


@pytest.mark.parametrize("task", ["mortality", "readmission"])
def test_visits_without_dates_answer_no_question_about_time(tmp_path, task):
    layout = LAYOUT.replace("admitted: ADM, discharged: DIS", "admitted: null")
    with pytest.raises(MlrlError, match=f"task={task} needs dates"):
        cohort_of(*write_extract(tmp_path, EXTRACT, layout), f"task={task}")


def test_what_is_known_at_admission_has_that_time(tmp_path):
    layout = (
        "patients: {file: people.csv, inputs: income}\nvisits: {file: visits.csv, inputs: a, inputs_at_admission: b}"
    )
    visits = VISITS.replace("\n", ",a,b\n", 1).replace(":00\n", ":00,x,y\n")
    events = records_of(tmp_path, layout, visits=visits, people="patient_id,income\na,low\nb,high\n").events
    assert dict(zip(events.code.text().to_pylist(), events.time.astype(str), strict=True)) == {
        "income:low": "2020-01-01T08:00:00",
        "b:y": "2020-01-01T08:00:00",
        "a:x": "2020-01-05T10:00:00",
        "length_of_stay": "2020-01-05T10:00:00",
    }


def test_an_event_with_no_visit_joins_its_stay_or_else_its_day(tmp_path):
    visits = VISITS + "a,2,2020-01-02 09:00,2020-01-02 12:00\na,3,2020-03-01 08:00,2020-03-02 10:00\n"
    drugs = pd.DataFrame(
        [
            ("a", "2019-12-01 10:00", "before"),
            ("a", "2020-01-03", "inside"),
            ("a", "2020-01-05", "maybe after"),
            ("a", "2020-02-01 10:00", "between"),
            ("a", "2020-02-01 18:00", "between too"),
            ("a", "2020-03-02 10:01", "after"),
            ("a", None, "never"),
            ("b", "2020-01-03", "nobody's"),
        ],
        columns=["patient_id", "time", "code"],
    )
    layout = "visits: {file: visits.csv}\nevents: [{file: drugs.csv, feature: drugs}]"
    data = *write_extract(tmp_path, {"visits": visits, "drugs": drugs}, layout), END, "task=readmission"
    cohort = cohort_of(*data, "data.features=drugs")
    history = [["drug:before"], [], ["drug:inside"], ["drug:maybe after"], ["drug:between", "drug:between too"], []]
    assert samples_of(cohort) == {("a", "1"): (0, history[:3]), ("a", "3"): (0, history)}
    assert (len(cohort.records.visits), cohort.metadata.excluded["drugs rows with no known visit"]) == (3, 2)
    assert samples_of(cohort_of(*data, "data.features=encounter")).keys() == samples_of(cohort).keys()
    with pytest.raises(MlrlError, match="no visit in this data has any"):
        cohort_of(*data, "data.features=drugs", "data.require_visit_id=true")


def test_a_code_with_no_visit_is_never_read_before_its_time(tmp_path):
    visits = VISITS + "a,2,2020-01-05,2020-01-05\nb,3,2020-01-01,\nb,4,2021-01-01 09:00,2021-01-01 12:00\n"
    visits = visits.replace("\n", ",{}\n").format("inpatient", 1, 0, 1, 0)
    codes = "patient_id,time,code\na,2020-01-01,I10\na,2020-01-05 06:00,I11\na,2020-01-05 22:00,I46\n"
    codes += "b,2020-01-09,I12\nb,2021-01-01 10:00,I13\nb,2021-01-02,I14\n"
    layout = "visits: {file: visits.csv}\nevents: [{file: codes.csv, feature: diagnoses}]"
    events = records_of(tmp_path, layout, visits=visits, codes=codes).events
    diagnoses = events.take(events.feature.among(["diagnoses"]))
    assert diagnoses.visit.tolist() == [0, 0, 1, 2, 3, -1]


def test_visits_may_be_numbered_afresh_for_each_patient(tmp_path):
    files = {
        "visits": VISITS + "b,1,2020-01-01 08:00,2020-01-05 10:00\n",
        "labs": "patient_id,visit_id,code,value\nb,1,k,5\na,1,k,4\na,2,k,3\nc,1,k,2\n",
    }
    layout = "visits: {file: visits.csv}\nevents: [{file: labs.csv, feature: measurements}]"
    cohort = cohort_of(*write_extract(tmp_path, files, layout), "task=readmission", "data.visit_ids_per_patient=true")
    results = cohort.records.measurements.events()
    assert (results.patient.tolist(), results.value.tolist()) == ([0, 1], [4, 5])


def test_a_column_called_name_names_codes_only_if_it_follows_them(tmp_path):
    layout = "visits: {file: visits.csv}\nevents: [{file: drugs.csv, feature: drugs}]"
    drugs = "visit_id,code,name\n1,B01,{}\n1,B01,{}\n"
    assert records_of(tmp_path, layout, visits=VISITS, drugs=drugs.format("Heparin", "Heparin")).metadata.names == {
        "drug:b01": "Heparin"
    }
    assert not records_of(tmp_path, layout, visits=VISITS, drugs=drugs.format("Ann", "Bo")).metadata.names
    assert not records_of(tmp_path, layout, visits=VISITS, drugs="visit_id,code,name\n1,x,Ann\n").metadata.names


def test_a_window_that_outlasts_a_patients_follow_up_is_left_out(tmp_path):
    people = EXTRACT["people"].assign(observed_until=EXTRACT["people"]["DOD"].fillna(pd.Timestamp("2030-01-01")))
    alive, left = people.index[people["DOD"].isna()], EXTRACT["stays"]["DIS"]
    people.loc[alive[0], "observed_until"] = left[alive[0]] + pd.Timedelta(days=89)
    people.loc[alive[1], "observed_until"] = left[alive[1]] + pd.Timedelta(days=90)
    samples, _ = read(tmp_path, EXTRACT | {"people": people})
    assert set(people["MRN"]) - {patient for patient, _ in samples} == {people["MRN"][alive[0]]}
    followed = people.assign(observed_until="2023-12-31")
    data = write_extract(tmp_path, EXTRACT | {"people": followed})
    assert str(cohort_of(*data, "task=mortality").metadata.end) == "2023-12-31"
    people.loc[alive[:5], "observed_until"] = left[alive[:5]]
    with pytest.raises(MlrlError, match=r"5 of 30 forecasts outlast.*data\.end"):
        read(tmp_path, EXTRACT | {"people": people})


def test_a_model_remembers_its_layout_and_reports_by_group(tmp_path, mlrl):
    frames = planted_extract(1500)
    frames["dx"] = frames["dx"].assign(ICD=frames["dx"]["ICD"].replace("250.00", "E11.9"))
    absolute = LAYOUT.replace("dx.csv", str(tmp_path / "site/dx.csv"))
    data = write_extract(tmp_path / "site", frames, absolute)
    run = api.train(*data, END, "data.icd_map=true", *quick("lr"), out=tmp_path / "run")
    assert {"race: black", "race: white"} <= {group["group"] for group in run.result["subgroups"]}
    assert str(tmp_path) not in (run.folder / "model/model.json").read_text() + json.dumps(run.result)

    shutil.rmtree(tmp_path / "site")
    new = write_extract(tmp_path / "new", frames, layout=None)
    mlrl("predict", f"run={run.folder}", *new, "at=every_visit", f"out={tmp_path}/risks.csv")
    expected = run.predictions.set_index("visit_id")["probability"]
    in_python = api.load(run).predict(frames | {"labs": frames["labs"].set_index("CSN")}, at="every_visit")
    for risks in (pd.read_csv(tmp_path / "risks.csv"), in_python):
        assert risks.set_index("visit_id")["probability"][expected.index].tolist() == pytest.approx(expected.tolist())
    again = api.train(
        END, "data.icd_map=true", *quick("lr"), data=frames | {"layout": yaml.safe_load(LAYOUT)}, out=tmp_path / "again"
    )
    assert again.result["inputs_fingerprint"] == run.result["inputs_fingerprint"]


def test_frames_need_no_layout_if_they_have_the_names_of_the_roles():
    names = {
        "MRN": "patient_id",
        "CSN": "visit_id",
        "ADM": "admitted",
        "DIS": "discharged",
        "TEST": "code",
        "RESULT": "value",
    }
    frames = {"visits": EXTRACT["stays"].rename(columns=names), "measurements": EXTRACT["labs"].rename(columns=names)}
    assert api.cohort("task=readmission", END, data=frames).description["features"] == ["measurements", "encounter"]
    with pytest.raises(MlrlError, match="Nothing says what the frame dx holds"):
        api.cohort(data=frames | {"dx": EXTRACT["dx"]})


def test_the_layouts_in_the_docs_read_such_files(tmp_path):
    three_files, undated, *_ = blocks(ROOT / "docs/tables.md", "yaml")
    assert len(three_files.splitlines()) <= 15
    stays, dx, labs, wide = blocks(ROOT / "docs/tables.md", "csv")
    found = records_of(tmp_path, three_files, stays=stays, diagnoses=dx, labs=labs)
    assert (found.visits.inpatient.tolist(), found.measurements.events("creatinine").value.tolist()) == (
        [1, 0],
        [1.5, 3],
    )
    assert {"icd10:I509", "icd10:N179"} <= set(found.events.code.text().to_pylist())
    found = records_of(tmp_path, undated, stays=wide)
    assert (found.metadata.dated, found.visits.died.tolist(), len(found.measurements)) == (False, [False, True], 3)
